"""The encoders that a config can name by a word. This module imports no model code."""

from dataclasses import dataclass

import numpy as np

RANDOM_WEIGHTS = "random"
HASHING = "hashing"
DEFAULT_BACKBONE = "dinov2-small"
_E5, _MINILM = "intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = (
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"  # tried where texts are not English
)
DEFAULT_TEXT_ENCODERS = (_E5, _MINILM, HASHING, MULTILINGUAL_ENCODER)
# The commits that were tested. Other models of the hub are pinned when a run starts, or by backbone.revision.
PINNED_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    _E5: "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    _MINILM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    MULTILINGUAL_ENCODER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
USUAL_SCALINGS: dict[str, dict[str, object]] = {
    "as for ImageNet": {"mean": IMAGENET_MEAN.tolist(), "std": IMAGENET_DEVIATION.tolist()},
    "from -1 to 1": {"mean": 0.5, "std": 0.5},
    "from 0 to 1": {"mean": 0, "std": 1},
    "from 0 to 255": {"mean": 0, "std": 1 / 255},
}


@dataclass(frozen=True)
class BackboneEntry:
    image_size: int  # the default
    smallest_size: int
    size_step: int = 1
    hub_model: str | None = None
    pretrained: bool = True
    finetune_learning_rate: float = 3e-4


BACKBONES = {
    "dinov2-small": BackboneEntry(
        224, 14, size_step=14, hub_model="facebook/dinov2-small", finetune_learning_rate=1e-5
    ),
    "resnet18": BackboneEntry(224, 32, hub_model="timm/resnet18.a1_in1k", finetune_learning_rate=2e-3),
    "resnet50": BackboneEntry(224, 32, hub_model="timm/resnet50.a1_in1k", finetune_learning_rate=2e-3),
    "inception-v3": BackboneEntry(299, 75),
    "small-cnn": BackboneEntry(32, 4, pretrained=False, finetune_learning_rate=1e-3),
    "pixels": BackboneEntry(16, 1, pretrained=False, finetune_learning_rate=1e-3),
}


def finetune_learning_rate(name: str) -> float:
    """A config is read without the hub. Of timm's models keras-hub loads only convolutional ones, which bear more."""
    if name in BACKBONES:
        return BACKBONES[name].finetune_learning_rate
    return 3e-4 if name.startswith("timm/") else 2e-5
