"""The part of `whosaid check` that finds a missing or unfit backbone."""

import os

from whosaid.cli.console import held_back_stderr
from whosaid.config import Config
from whosaid.config.backbone_table import DEFAULT_BACKBONE, DEFAULT_TEXT_ENCODER
from whosaid.data.screening import ItemTraits


def check_backbone(config: Config, traits: ItemTraits) -> str:
    """A line about the items and their encoder. One that the user brought is loaded and tried, which takes a while."""
    backbone = config.backbone
    if backbone.source in ("default", "built-in", "hashing") and not (backbone.weights or backbone.revision):
        if traits.kind == "features":
            return (
                f"{traits.noun} of {traits.width} numbers, from {', '.join(traits.form.columns[:30] or ['features'])}"
            )
        default = DEFAULT_TEXT_ENCODER if traits.kind == "text" else DEFAULT_BACKBONE
        return f"{traits.noun}, through {backbone.name or default}"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with held_back_stderr():
        from whosaid.training.features.encoders import try_encoder

        return f"{traits.noun}, through {try_encoder(config, traits)}"
