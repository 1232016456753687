"""Backbones as Keras models from pixels, 0 to 255, to one vector a picture."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from whosaid.config.backbone_table import IMAGENET_DEVIATION, IMAGENET_MEAN
from whosaid.config.learning import Backbone
from whosaid.core.errors import InputError
from whosaid.training.features.frozen_dinov2 import FrozenDinov2


def _imagenet_scaled(pixels: Any) -> Any:
    scale, offset = 1 / (255 * IMAGENET_DEVIATION), -IMAGENET_MEAN / IMAGENET_DEVIATION
    return keras.layers.Rescaling(scale.tolist(), offset.tolist())(pixels)


@contextmanager
def _loading(backbone: Backbone) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Keras, keras-hub, safetensors, h5py and json each have their own
        raise InputError(
            f"{backbone.weights or backbone.name}: these are not weights for {backbone.name} ({str(error)[:200]}). "
            "Correct backbone.weights, or download the files again."
        ) from error


def _from_keras_hub(
    kind: str, backbone: Backbone, weights: Path, layout: dict[str, Any], **options: Any
) -> keras.Model:
    import keras_hub  # two seconds that the other backbones need not pay

    model_class = getattr(keras_hub.models, kind)
    if not backbone.pretrained:
        return model_class(**layout, **options)
    with _loading(backbone):
        model = model_class.from_preset(str(weights), **options)
        if differences := [key for key, value in layout.items() if model.get_config()[key] != value]:
            raise ValueError(f"another {differences[0]}")
    return model


def _dinov2(pixels: Any, backbone: Backbone, weights: Path) -> Any:
    layout = {"patch_size": 14, "num_layers": 12, "hidden_dim": 384, "num_heads": 6, "intermediate_dim": 1536}
    model = _from_keras_hub("DINOV2Backbone", backbone, weights, layout, image_shape=pixels.shape[1:])
    return model({"images": _imagenet_scaled(pixels)})[:, 0]  # the class token


def _resnet(block_type: str, blocks: list[int], pixels: Any, backbone: Backbone, weights: Path) -> Any:
    layout = {
        "input_conv_filters": [64],
        "input_conv_kernel_sizes": [7],
        "stackwise_num_filters": [64, 128, 256, 512],
        "stackwise_num_blocks": blocks,
        "stackwise_num_strides": [1, 2, 2, 2],
        "block_type": block_type,
    }
    model = _from_keras_hub("ResNetBackbone", backbone, weights, layout)
    return keras.layers.GlobalAveragePooling2D()(model(_imagenet_scaled(pixels)))


def _inception(pixels: Any, backbone: Backbone, weights: Path) -> Any:
    model = keras.applications.InceptionV3(include_top=False, weights=None)
    if backbone.pretrained:
        with _loading(backbone):
            model.load_weights(next(weights.glob("model.*")))
    return keras.layers.GlobalAveragePooling2D()(model(keras.layers.Rescaling(1 / 127.5, -1)(pixels)))


def _small_cnn(pixels: Any, backbone: Backbone, weights: Path) -> Any:
    values = keras.layers.Rescaling(1 / 127.5, -1)(pixels)
    for filters in (16, 32):
        values = keras.layers.Conv2D(filters, 3, padding="same", use_bias=False)(values)
        values = keras.layers.ReLU()(keras.layers.BatchNormalization()(values))
        values = keras.layers.MaxPooling2D()(values)
    if (excess := values.shape[1] // 8) > 1:
        values = keras.layers.AveragePooling2D(excess)(values)
    return keras.layers.Dense(64, activation="relu")(keras.layers.Flatten()(values))


def _pixels(pixels: Any, backbone: Backbone, weights: Path) -> Any:
    return keras.layers.Flatten()(keras.layers.Rescaling(1 / 255)(pixels))


_BUILDERS: dict[str, Callable[[Any, Backbone, Path], Any]] = {
    "dinov2-small": _dinov2,
    "resnet18": partial(_resnet, "basic_block", [2, 2, 2, 2]),
    "resnet50": partial(_resnet, "bottleneck_block", [3, 4, 6, 3]),
    "inception-v3": _inception,
    "small-cnn": _small_cnn,
    "pixels": _pixels,
}


def build_backbone(backbone: Backbone, weights: Path, precision: str = "float32") -> keras.Model:
    """`weights` is a folder that `fetch_weights` filled; `precision` names a Keras dtype policy."""
    keras.utils.set_random_seed(0)  # weights that are not loaded are the same in every process
    keras.config.set_dtype_policy(precision)
    try:
        pixels = keras.Input((backbone.image_size, backbone.image_size, 3))
        return keras.Model(pixels, _BUILDERS[backbone.name](pixels, backbone, weights))
    finally:
        keras.config.set_dtype_policy("float32")


def frozen_backbone(backbone: Backbone, weights: Path) -> tuple[Callable[[tf.Tensor], tf.Tensor], list[tf.Variable]]:
    """A function of 8-bit pixels, and its variables."""
    if backbone.name == "dinov2-small" and backbone.pretrained:
        with _loading(backbone):
            folded = FrozenDinov2(weights, backbone.image_size)
        return folded, folded.variables
    model = build_backbone(backbone, weights)
    return lambda pixels: model(tf.cast(pixels, tf.float32), training=False), [v.value for v in model.variables]
