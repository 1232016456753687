"""What a picture backbone's publisher says of its input, in the files of transformers, timm or keras-hub."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from whosaid.config.backbone import Backbone
from whosaid.config.backbone_table import IMAGENET_DEVIATION, IMAGENET_MEAN
from whosaid.core.errors import InputError
from whosaid.inference.prepare import Framing
from whosaid.training.features.model_files import ModelFiles

DESCRIPTIONS = ("config.json", "preprocessor_config.json", "image_converter.json")
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")


@dataclass(frozen=True)
class PictureInput:
    """`mean` and `std` are of pixels from 0 to 1."""

    size: int = 224
    mean: tuple[float, ...] = tuple(IMAGENET_MEAN.tolist())
    std: tuple[float, ...] = tuple(IMAGENET_DEVIATION.tolist())
    framing: Framing = field(default_factory=Framing)

    def as_configured(self, backbone: Backbone) -> "PictureInput":
        framing = self.framing
        if backbone.resize == "stretch":
            framing = Framing(framing.interpolation)
        elif backbone.resize == "crop" and framing.stretch:
            framing = replace(framing, stretch=False, rounds_offset=True)
        framing = replace(
            framing,
            interpolation=backbone.interpolation or framing.interpolation,
            crop_share=backbone.crop_share or framing.crop_share,
        )
        size = backbone.image_size or self.size
        return PictureInput(size, backbone.mean or self.mean, backbone.std or self.std, framing)


def published_input(backbone: Backbone, files: ModelFiles) -> PictureInput:
    """The config's keys win over the publisher's."""
    config = files.json("config.json")
    try:
        if "pretrained_cfg" in config:
            published = _of_timm(config["pretrained_cfg"])
        elif processor := files.json("preprocessor_config.json"):
            published = _of_transformers(processor)
        elif converter := files.json("image_converter.json"):
            published = _of_keras_hub(converter["config"])
        elif backbone.mean and backbone.std:
            published = PictureInput(config.get("image_size", PictureInput.size))
        else:
            raise InputError(
                f"{files.title}: it does not say how pictures are scaled, so it may be no picture backbone. Add its "
                "preprocessor_config.json, or set backbone.mean and backbone.std."
            )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{files.title}: the description of its input cannot be used ({error!r}).") from error
    return published.as_configured(backbone)


def _channels(values: Any) -> tuple[float, ...]:
    return tuple(np.broadcast_to(np.array(values, float), 3).tolist())


def _side(size: Any) -> int:
    sides = set(size.values() if isinstance(size, dict) else np.ravel(size).tolist()) - {None}
    if len(sides) != 1:
        raise ValueError(f"the size {size} is not square")
    return int(sides.pop())


def _interpolation(name: str) -> str:
    return name if name in _INTERPOLATIONS else "bicubic"


def _of_timm(described: dict[str, Any]) -> PictureInput:
    stretch = described.get("crop_mode") == "squash"
    framing = Framing(_interpolation(described["interpolation"]), stretch, described.get("crop_pct", 0.875), True)
    size = _side(described["input_size"][1:])
    return PictureInput(size, _channels(described["mean"]), _channels(described["std"]), framing)


def _of_transformers(described: dict[str, Any]) -> PictureInput:
    fitted = _side(described["size"])
    size = _side(described["crop_size"]) if described.get("do_center_crop") else fitted
    stretch = not (isinstance(described["size"], dict) and described["size"].get("shortest_edge"))
    interpolation = _interpolation(Image.Resampling(described.get("resample", Image.Resampling.BILINEAR)).name.lower())
    mean, std = (described["image_mean"], described["image_std"]) if described.get("do_normalize", True) else (0, 1)
    top = 255 * described.get("rescale_factor", 1 / 255) if described.get("do_rescale", True) else 255
    framing = Framing(interpolation, stretch, min(1.0, size / fitted))
    return PictureInput(size, _channels(np.divide(mean, top)), _channels(np.divide(std, top)), framing)


def _of_keras_hub(described: dict[str, Any]) -> PictureInput:
    std = 1 / (255 * np.array(described.get("scale") or 1.0))
    mean = -np.array(described.get("offset") or 0.0) * std
    framing = Framing(
        _interpolation(described.get("interpolation", "")), not described.get("crop_to_aspect_ratio", True)
    )
    return PictureInput(
        _side(described.get("image_size") or PictureInput.size), _channels(mean), _channels(std), framing
    )
