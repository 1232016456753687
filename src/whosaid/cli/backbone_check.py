"""The part of `whosaid check` that finds a missing or unfit backbone."""

import os

from whosaid.cli.console import held_back_stderr
from whosaid.config import Config
from whosaid.config.backbone import Backbone
from whosaid.core import messages
from whosaid.data.screening import ItemTraits
from whosaid.training.features.model_files import DownloadError


def check_backbone(config: Config, traits: ItemTraits) -> str:
    """A line about the items and their encoder. One that the user brought is loaded and tried, which takes a while."""
    if traits.kind == "features" and not config.backbone.name:
        return f"{traits.noun} of {traits.width} numbers, from {', '.join(traits.form.columns[:30] or ['features'])}"
    candidates = config.backbone.candidates(traits.kind)
    if len(candidates) == 1:
        return f"{traits.noun}, through {_tried(config, traits, *candidates.popitem())}"
    lines = []
    for label, backbone in candidates.items():
        try:
            lines.append(_tried(config, traits, label, backbone))
        except DownloadError as error:
            messages.warning(f"a run would skip {label}: {error}")
    return f"{traits.noun}, through the best of: {' | '.join(lines)}"


def _tried(config: Config, traits: ItemTraits, label: str, backbone: Backbone) -> str:
    ours = backbone.source in ("built-in", "hashing") and not (backbone.weights or backbone.revision)
    if ours or not config.backbone.name:
        return label
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with held_back_stderr():
        from whosaid.training.features.encoders import try_encoder

        return try_encoder(backbone, config.normalize, traits)
