"""Backbones as Keras models from pixels, 0 to 255, to one vector a picture."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from whosaid.config.backbone import Backbone
from whosaid.core.errors import InputError
from whosaid.inference.graphs import export_graph
from whosaid.training.features.frozen_transformers import FrozenVit, StoredWeights, can_fold
from whosaid.training.features.model_files import ModelFiles, link
from whosaid.training.features.published import published_input


@contextmanager
def _loading(backbone: Backbone) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Keras, keras-hub, safetensors, h5py and json each have their own
        raise InputError(
            f"{backbone.name}: its files cannot be loaded as a picture backbone ({str(error)[:200]}). Correct the "
            "backbone section, fetch the files again, or export the model to ONNX as docs/encoders.md shows."
        ) from error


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
    values = keras.layers.Dense(64)(keras.layers.Flatten()(values))
    if backbone.mode == "finetune":  # without this, Adam's first steps on all-positive inputs kill nine units in ten
        values = keras.layers.LayerNormalization(center=False, scale=False)(values)
    return keras.layers.ReLU()(values)


def _pixels(pixels: Any, backbone: Backbone, weights: Path) -> Any:
    return keras.layers.Flatten()(keras.layers.Rescaling(1 / 255)(pixels))


def _published(pixels: Any, backbone: Backbone, weights: Path) -> Any:
    import keras_hub  # two seconds that the other backbones need not pay

    files = ModelFiles(str(weights))
    config, options = files.json("config.json"), {}
    with _loading(backbone):
        if "registered_name" in config and not _is_keras_hubs_own(config):
            raise ValueError("its config.json names code that is not keras-hub's")
        if "model_type" in config or "image_shape" in config.get("config", {}):
            options["image_shape"] = pixels.shape[1:]
        if config.get("model_type") == "vit":  # its converter leaves this out
            options["layer_norm_epsilon"] = config.get("layer_norm_eps", 1e-12)
        if config.get("architecture", "").startswith("hgnetv2"):  # its converter goes by the tag, and would drop them
            options["use_learnable_affine_block"] = any(".lab." in name for name in _stored_names(weights))
        with _with_task_prefix(weights, config.get("model_type")) as preset:
            model = keras_hub.models.Backbone.from_preset(str(preset), load_weights=backbone.pretrained, **options)
        picture = published_input(backbone, files)
        mean, std = np.array(picture.mean), np.array(picture.std)
        scaled = keras.layers.Rescaling((1 / (255 * std)).tolist(), (-mean / std).tolist())(pixels)
        output = model(dict.fromkeys(model.input, scaled) if isinstance(model.input, dict) else scaled)
        output = list(output.values())[-1] if isinstance(output, dict) else output  # the last stage's feature map
        if len(output.shape) == 4:
            return keras.layers.GlobalAveragePooling2D()(output)
        if len(output.shape) == 2:
            return output
    has_class_token = "Swin" not in type(model).__name__ and getattr(model, "use_class_token", True)
    pooling = backbone.pooling or ("first" if has_class_token else "mean")
    return output[:, 0] if pooling == "first" else keras.layers.GlobalAveragePooling1D()(output)


def _stored_names(weights: Path) -> list[str]:
    file = weights / "model.safetensors"
    return safe_open(file, "numpy").keys() if file.exists() else []


@contextmanager
def _with_task_prefix(weights: Path, model_type: str | None) -> Iterator[Path]:
    """keras-hub knows these models' weights only by the names that they have inside a classifier."""
    file = weights / "model.safetensors"
    if model_type not in ("vit", "deit") or "layernorm.bias" not in _stored_names(weights):
        yield weights
        return
    with tempfile.TemporaryDirectory() as scratch:
        save_file(
            {f"{model_type}.{name}": values for name, values in load_file(file).items()}, Path(scratch, file.name)
        )
        yield link({"config.json": str(weights / "config.json")}, Path(scratch))


def _is_keras_hubs_own(config: dict[str, Any]) -> bool:
    """Keras's safe mode refuses lambdas further in."""
    return config["registered_name"].startswith(("keras_hub>", "keras_nlp>")) and "Backbone" in config["class_name"]


_BUILDERS = {"inception-v3": _inception, "small-cnn": _small_cnn, "pixels": _pixels}


def build_backbone(backbone: Backbone, weights: Path, precision: str = "float32") -> keras.Model:
    """`weights` is a folder of the pretrained files; `precision` names a Keras dtype policy."""
    keras.utils.set_random_seed(0)  # weights that are not loaded are the same in every process
    keras.config.set_dtype_policy(precision)
    try:
        size = published_input(backbone, ModelFiles(str(weights))).size
        pixels = keras.Input((size, size, 3))
        return keras.Model(pixels, _BUILDERS.get(str(backbone.name), _published)(pixels, backbone, weights))
    finally:
        keras.config.set_dtype_policy("float32")


def frozen_backbone(backbone: Backbone, weights: Path) -> tuple[Callable[[tf.Tensor], tf.Tensor], list[tf.Variable]]:
    """A function of 8-bit pixels, and its variables."""
    files = ModelFiles(str(weights))
    if backbone.pretrained and backbone.pooling != "mean" and can_fold(config := files.json("config.json")):
        with _loading(backbone):
            stored = StoredWeights(weights)
            return FrozenVit(stored, config, published_input(backbone, files)), stored.variables
    model = build_backbone(backbone, weights)
    return lambda pixels: model(tf.cast(pixels, tf.float32), training=False), [v.value for v in model.variables]


def store_backbone(backbone: Backbone, weights: Path, folder: Path) -> None:
    embed, variables = frozen_backbone(backbone, weights)
    size = published_input(backbone, ModelFiles(str(weights))).size
    pixels = tf.TensorSpec([None, size, size, 3], tf.uint8)
    export_graph(folder, lambda inputs: {"embedding": embed(inputs["pixels"])}, variables, {"pixels": pixels})
