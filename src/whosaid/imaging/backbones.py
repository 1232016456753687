"""Backbones as Keras models from pixels, 0 to 255, to one vector a picture."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from whosaid.config.model import Backbone
from whosaid.errors import InputError

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])


def _imagenet_scaled(pixels: Any) -> Any:
    scale, offset = 1 / (255 * _IMAGENET_DEVIATION), -_IMAGENET_MEAN / _IMAGENET_DEVIATION
    return keras.layers.Rescaling(scale.tolist(), offset.tolist())(pixels)


def _from_hub_files(backbone: Backbone, weights: Path, kind: str, **options: Any) -> keras.Model:
    import keras_hub  # two seconds that a backbone without weights need not pay

    try:
        return getattr(keras_hub.models, kind).from_preset(str(weights), **options)
    except Exception as error:  # keras-hub, safetensors and json each have their own
        raise InputError(
            f"{backbone.weights or backbone.name}: these are not weights for {backbone.name} ({str(error)[:200]}). "
            "Correct backbone.weights, or download the files again."
        ) from error


def _dinov2(pixels: Any, backbone: Backbone, weights: Path) -> Any:
    model = _from_hub_files(backbone, weights, "DINOV2Backbone", image_shape=pixels.shape[1:])
    return model({"images": _imagenet_scaled(pixels)})[:, 0]  # the class token


def _resnet(pixels: Any, backbone: Backbone, weights: Path) -> Any:
    model = _from_hub_files(backbone, weights, "ResNetBackbone")
    return keras.layers.GlobalAveragePooling2D()(model(_imagenet_scaled(pixels)))


def _pixels(pixels: Any, backbone: Backbone, weights: Path) -> Any:
    return keras.layers.Flatten()(keras.layers.Rescaling(1 / 255)(pixels))


_BUILDERS: dict[str, Callable[[Any, Backbone, Path], Any]] = {
    "dinov2-small": _dinov2,
    "resnet18": _resnet,
    "pixels": _pixels,
}


def build_backbone(backbone: Backbone, weights: Path) -> keras.Model:
    """`weights` is a folder that `fetch_weights` filled."""
    pixels = keras.Input((backbone.image_size, backbone.image_size, 3))
    return keras.Model(pixels, _BUILDERS[backbone.name](pixels, backbone, weights))
