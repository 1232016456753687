"""The backbones that a config can name. This module imports no model code."""

from dataclasses import dataclass

import numpy as np

RANDOM_WEIGHTS = "random"
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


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
