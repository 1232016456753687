"""The backbones that a config can name. This module imports no model code."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BackboneEntry:
    image_size: int  # the default
    smallest_size: int
    size_step: int = 1
    hub_model: str | None = None


BACKBONES = {
    "dinov2-small": BackboneEntry(224, smallest_size=14, size_step=14, hub_model="facebook/dinov2-small"),
    "resnet18": BackboneEntry(224, smallest_size=32, hub_model="timm/resnet18.a1_in1k"),
    "pixels": BackboneEntry(16, smallest_size=1),
}
