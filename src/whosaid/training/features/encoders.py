"""From the `backbone` section and the kind of item to an encoder, and to the files that it runs from."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

import tensorflow as tf

from whosaid.config.backbone import Backbone
from whosaid.config.backbone_table import BACKBONES, DEFAULT_TEXT_ENCODER
from whosaid.core import messages, storage
from whosaid.core.code_version import installed_versions
from whosaid.core.errors import InputError
from whosaid.data.screening import ItemTraits
from whosaid.inference import dicom
from whosaid.inference.decode import Depth
from whosaid.inference.encoder import EncoderSpec
from whosaid.inference.graphs import export_graph
from whosaid.inference.onnx_encoders import OnnxNetwork, picture_input
from whosaid.inference.prepare import Preparation
from whosaid.training.features.backbones import frozen_backbone
from whosaid.training.features.model_files import ModelFiles, link
from whosaid.training.features.pretrained import built_in_weights, model_files, own_files, weights_identity
from whosaid.training.features.published import DESCRIPTIONS, PictureInput, published_input
from whosaid.training.features.sentence_models import sentence_settings, store_sentence_model

_HASHED_WIDTH = 4096

Writer = Callable[[Path], object]


@dataclass(frozen=True)
class Plan:
    spec: EncoderSpec
    write: Writer  # into a folder: what `Embedder` loads, or for fine-tuning the weights to start from
    cache_settings: dict[str, Any]  # all that decides an item's entry in the cache


def plan_encoder(backbone: Backbone, normalize: str, traits: ItemTraits) -> Plan:
    """Fetches descriptions and no weights, so a run whose cache has the encoder does not pay for those."""
    backbone.require_kind(traits.kind, normalize)
    if backbone.source == "own":
        spec, write = _own(backbone, normalize, traits)
    elif traits.kind == "features":
        spec, write = EncoderSpec("features", "the items' own features", "vectors"), _no_files
    elif traits.kind == "text":
        spec, write = _for_text(backbone)
    else:
        backbone = backbone.for_pictures()
        spec, write = (_onnx_pictures if backbone.source == "onnx" else _keras_pictures)(backbone, normalize, traits)
    libraries = spec.libraries | installed_versions(*(dicom.LIBRARIES if traits.dicom else ()))
    spec = replace(spec, width=traits.width, columns=traits.form.columns, libraries=libraries)
    return Plan(spec, write, _cache_settings(spec, backbone))


def _cache_settings(spec: EncoderSpec, backbone: Backbone) -> dict[str, Any]:
    items = spec.preparation.cache_settings if spec.preparation else {"kind": spec.kind}
    if spec.runtime is None:
        return items
    if backbone.source != "built-in":
        return items | {"runtime": spec.runtime, "weights": spec.weights, "settings": spec.settings}
    # As the first release keyed them, whose weights are those of the pinned commits.
    weights = spec.weights if backbone.revision or not spec.weights else spec.weights.partition("@")[0]
    return items | {"backbone": backbone.name, "weights": weights}


def _no_files(folder: Path) -> None:
    pass


def _preparation(picture: PictureInput, normalize: str, traits: ItemTraits) -> Preparation:
    plain = Preparation(picture.size, normalize, depth=Depth(traits.form.bit_depth))
    return plain if normalize == "fundus" else replace(plain, framing=picture.framing)


def _own(backbone: Backbone, normalize: str, traits: ItemTraits) -> tuple[EncoderSpec, Writer]:
    path, picture = backbone.import_path, PictureInput().as_configured(backbone)
    packages = packages_distributions().get(path.partition(":")[0].partition(".")[0], [])
    if not packages:
        messages.warning(f"{path} is in no installed package, so whoever serves the model must put it on their path")
    spec = EncoderSpec(
        traits.kind,
        str(backbone.name),
        path,
        weights_identity(backbone),
        _preparation(picture, normalize, traits) if traits.kind == "image" else None,
        settings=backbone.own_settings(),
        libraries=installed_versions(*packages),
    )
    return spec, partial(link, own_files(backbone))


def _for_text(backbone: Backbone) -> tuple[EncoderSpec, Writer]:
    if backbone.source == "hashing":
        return EncoderSpec("text", "hashing", "hashing", settings={"width": backbone.width or _HASHED_WIDTH}), _no_files
    backbone = backbone.model_copy(update={"name": backbone.name or DEFAULT_TEXT_ENCODER})
    files = model_files(backbone)
    settings = sentence_settings(backbone, files)
    libraries = (
        installed_versions("tokenizers", "onnxruntime") if settings["onnx_file"] else installed_versions("tokenizers")
    )
    spec = EncoderSpec(
        "text", backbone.public_name, "sentences", files.identity, settings=settings, libraries=libraries
    )
    return spec, partial(store_sentence_model, files, settings["onnx_file"])


def _onnx_pictures(backbone: Backbone, normalize: str, traits: ItemTraits) -> tuple[EncoderSpec, Writer]:
    files = model_files(backbone)
    name, write = files.names[0], partial(files.link, files.names)
    with tempfile.TemporaryDirectory() as scratch:
        network = OnnxNetwork(write(Path(scratch)) / name, backbone.output)
    fixed_size = picture_input(network)[2]
    picture = PictureInput(fixed_size or PictureInput.size).as_configured(backbone)
    if fixed_size not in (None, picture.size):
        raise InputError(f"{files.title}: it takes pictures of {fixed_size} pixels. Remove backbone.image_size.")
    if not (backbone.mean and backbone.std):
        messages.warning(f"{name} gets pictures scaled as for ImageNet. Set backbone.mean and backbone.std to say how")
    settings = {"file": name, "mean": picture.mean, "std": picture.std, "output": backbone.output}
    spec = EncoderSpec(
        "image",
        name,
        "onnx",
        files.identity,
        _preparation(picture, normalize, traits),
        settings=settings | {"pooling": backbone.pooling or "first"},
        libraries=installed_versions("onnxruntime"),
    )
    return spec, write


def _keras_pictures(backbone: Backbone, normalize: str, traits: ItemTraits) -> tuple[EncoderSpec, Writer]:
    files = None
    settings: dict[str, Any] = {}
    if backbone.name in BACKBONES:
        picture, weights = PictureInput().as_configured(backbone), weights_identity(backbone)
    else:
        files = model_files(backbone)
        if backbone.pretrained:
            files.required_weights()
        picture, weights = published_input(backbone, files), files.identity
        settings = {"mean": picture.mean, "std": picture.std, "pooling": backbone.pooling}
        settings["pretrained"] = backbone.pretrained
    frozen = backbone.mode == "frozen"
    preparation = _preparation(picture, normalize, traits)
    spec = EncoderSpec("image", backbone.public_name, "graph" if frozen else None, weights, preparation)

    def write(folder: Path) -> None:
        with _pretrained(backbone, files) as pretrained:
            if not frozen:
                storage.copy(pretrained, folder)
                return
            embed, variables = frozen_backbone(backbone, pretrained)
        pixels = tf.TensorSpec([None, picture.size, picture.size, 3], tf.uint8)
        export_graph(folder, lambda inputs: {"embedding": embed(inputs["pixels"])}, variables, {"pixels": pixels})

    return replace(spec, settings=settings), write


@contextmanager
def _pretrained(backbone: Backbone, files: ModelFiles | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "pretrained")
        folder.mkdir()
        if files is None:
            yield link(built_in_weights(backbone, Path(scratch)), folder)
        else:
            described = [name for name in DESCRIPTIONS if name in files.names]
            yield files.link(described + (files.weights() if backbone.pretrained else []), folder)
