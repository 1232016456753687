"""The part of `whosaid check` that finds a missing or unfit backbone."""

import os

from whosaid.cli.quiet import held_back_stderr
from whosaid.config import Config
from whosaid.data.screening import ItemTraits


def check_backbone(config: Config, traits: ItemTraits) -> str:
    """A line about the items and their encoder. One that the user brought is loaded and tried, which takes a while."""
    backbone = config.backbone
    if backbone.source in ("default", "built-in", "hashing") and not (backbone.weights or backbone.revision):
        return f"{traits.noun}, through {backbone.name or 'the default encoder'}"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with held_back_stderr():
        from whosaid.training.features.embedding import try_encoder

        return f"{traits.noun}, through {try_encoder(config, traits)}"
