"""From the `backbone` section and the kind of item to an encoder, and to the files that it runs from.

TensorFlow takes seconds to import, so only the writing of a graph does that.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import packages_distributions
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whosaid.config import Config
from whosaid.config.backbone import Backbone
from whosaid.core import messages, storage
from whosaid.core.code_version import installed_versions
from whosaid.core.errors import InputError
from whosaid.core.store import read_sealed
from whosaid.data.items import ItemForm, Location, item_key, read_items
from whosaid.data.prepared import store_encoder
from whosaid.data.screening import ItemTraits
from whosaid.data.set_aside import SetAside
from whosaid.inference import dicom
from whosaid.inference.contents import NOUNS, Depth, ItemError
from whosaid.inference.encoder import Embedder, EncoderSpec
from whosaid.inference.onnx_encoders import OnnxNetwork, picture_input
from whosaid.inference.prepare import Preparation
from whosaid.inference.text_encoders import TOKENIZER_FILE
from whosaid.training.features.cache import ItemCache
from whosaid.training.features.model_files import (
    ModelFiles,
    gather_picture_model,
    link,
    model_files,
    own_files,
    weights_identity,
)
from whosaid.training.features.published import PictureInput, published_input, sentence_settings

_HASHED_WIDTH = 4096

Writer = Callable[[Path], object]


@dataclass(frozen=True)
class Plan:
    spec: EncoderSpec
    write: Writer  # into a folder: what `Embedder` loads, or for fine-tuning the weights to start from
    cache_settings: dict[str, Any]  # all that decides an item's entry in the cache
    members: tuple["Plan", ...] = ()  # of a pair

    def store(self, cache_uri: str) -> str:
        """Returns the address of a frozen encoder's archive."""
        archive = ItemCache.for_settings(cache_uri, self.cache_settings).backbone_archive
        if read_sealed(archive) is None:
            store_encoder(self.write, archive)
        return archive


class Encoded(NamedTuple):
    rows: dict[str, np.ndarray]  # each split's usable ones
    embeddings: dict[str, np.ndarray]  # of those, as [items, views, width]; none where the encoder is fine-tuned
    failures: list[SetAside]
    decoded: int  # how many items were new to the cache


def plan_encoder(backbone: Backbone, normalize: str, traits: ItemTraits) -> Plan:
    """Fetches descriptions and no weights, so a run whose cache has the encoder does not pay for those.

    Of several candidates it takes the first.
    """
    backbone.require_kind(traits.kind, normalize)
    backbone = next(iter(backbone.candidates(traits.kind).values()))
    if backbone.source == "own":
        spec, write = _own(backbone, normalize, traits)
    elif traits.kind == "features":
        spec, write = EncoderSpec("features", "the items' own features", "vectors"), _no_files
    elif traits.kind == "text":
        spec, write = _for_text(backbone)
    else:
        spec, write = (_onnx_pictures if backbone.source == "onnx" else _keras_pictures)(backbone, normalize, traits)
    libraries = spec.libraries | installed_versions(*(dicom.LIBRARIES if traits.dicom else ()))
    spec = replace(spec, width=traits.width, columns=traits.form.columns, libraries=libraries)
    return Plan(spec, write, _cache_settings(spec, backbone))


def plan_choice(config: Config, traits: ItemTraits, chosen: Mapping[str, float]) -> Plan:
    """`chosen` has one candidate's label, or two with their scales."""
    candidates = config.backbone.candidates(traits.kind)
    members = tuple(plan_encoder(candidates[name], config.normalize, traits) for name in chosen)
    if len(members) == 1:
        return members[0]
    specs, scales = [member.spec for member in members], list(chosen.values())
    pair = replace(
        specs[0],
        name=" + ".join(spec.name for spec in specs),
        runtime="pair",
        weights=" + ".join(spec.weights for spec in specs if spec.weights) or None,
        settings={"members": [spec.to_json() for spec in specs], "scales": scales},
        libraries=specs[0].libraries | specs[1].libraries,
    )

    def write(folder: Path) -> None:
        for place, member in enumerate(members):
            (folder / str(place)).mkdir()
            member.write(folder / str(place))

    return Plan(pair, write, {"members": [member.cache_settings for member in members], "scales": scales}, members)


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
    files = model_files(backbone)
    settings = sentence_settings(backbone, files)
    libraries = installed_versions("tokenizers", *(["onnxruntime"] if settings["onnx_file"] else []))
    spec = EncoderSpec(
        "text", backbone.public_name, "sentences", files.identity, settings=settings, libraries=libraries
    )
    return spec, partial(_store_sentence_model, files, settings["onnx_file"])


def _store_sentence_model(files: ModelFiles, onnx_file: str | None, folder: Path) -> None:
    if onnx_file:
        files.link(files.with_weights(onnx_file), folder)
    else:
        from whosaid.training.features.frozen_transformers import store_bert

        with tempfile.TemporaryDirectory() as scratch:
            weights, config = files.link(files.required_weights(), Path(scratch)), files.json("config.json")
            try:
                store_bert(weights, config, folder)
            except Exception as error:  # safetensors has its own types
                raise InputError(f"{files.title}: its weights do not fit its config.json ({error!r:.200}).") from error
    files.link([TOKENIZER_FILE], folder)


def _onnx_pictures(backbone: Backbone, normalize: str, traits: ItemTraits) -> tuple[EncoderSpec, Writer]:
    files = model_files(backbone)
    name, write = files.names[0], partial(files.link, files.names)
    with tempfile.TemporaryDirectory() as scratch:
        network = OnnxNetwork(write(Path(scratch)) / name, backbone.output)
    fixed_size = picture_input(network)[2]
    picture = PictureInput(fixed_size or PictureInput.size).as_configured(backbone)
    if fixed_size not in (None, picture.size):
        raise InputError(f"{files.title}: it takes pictures of {fixed_size} pixels. Remove backbone.image_size.")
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
    if backbone.source == "built-in":
        picture, weights = PictureInput().as_configured(backbone), weights_identity(backbone)
    else:
        files = model_files(backbone)
        if backbone.pretrained:
            files.required_weights()
        picture, weights = published_input(backbone, files), files.identity
        settings = {"mean": picture.mean, "std": picture.std, "pooling": backbone.pooling}
        settings["pretrained"] = backbone.pretrained
    runtime = "graph" if backbone.mode == "frozen" else None
    spec = EncoderSpec("image", backbone.public_name, runtime, weights, _preparation(picture, normalize, traits))
    return replace(spec, settings=settings), partial(_store_keras_backbone, backbone, files)


def _store_keras_backbone(backbone: Backbone, files: ModelFiles | None, folder: Path) -> None:
    from whosaid.training.features.backbones import store_backbone

    with tempfile.TemporaryDirectory() as scratch:
        gather_picture_model(backbone, files, weights := Path(scratch))
        if backbone.mode == "frozen":
            store_backbone(backbone, weights, folder)
        else:
            storage.copy(weights, folder)


@contextmanager
def loaded_encoder(backbone: Backbone, normalize: str, traits: ItemTraits) -> Iterator[tuple[EncoderSpec, Embedder]]:
    """A backbone that would be fine-tuned is loaded frozen."""
    with tempfile.TemporaryDirectory() as scratch:
        plan = plan_encoder(backbone.model_copy(update={"mode": "frozen"}), normalize, traits)
        plan.write(Path(scratch))
        yield plan.spec, Embedder(plan.spec, Path(scratch))


def read_unchanged(hashes: Mapping[Location, str], form: ItemForm) -> Iterator[tuple[Location, bytes]]:
    for location, content in read_items(hashes, form):
        if item_key(content, form) != hashes[location]:
            noun = NOUNS[form.kind or "image"].removesuffix("s")
            raise InputError(f"{location}: the {noun} changed while the run was reading it. Start the run again.")
        yield location, content


def embed_items(config: Config, traits: ItemTraits, locations: Sequence[Location]) -> np.ndarray:
    """A row for each of `locations`. `screen_items` finds both those and the traits."""
    vectors: dict[Location, np.ndarray] = {}
    with loaded_encoder(config.backbone, config.normalize, traits) as (spec, embed):
        contents = read_items(locations, traits.form)
        while batch := dict(islice(contents, spec.batch_size)):
            try:
                prepared = [spec.prepare(content) for content in batch.values()]
            except ItemError as error:
                raise InputError(f"{config.data.items}: an item cannot be used: {error}.") from None
            vectors.update(zip(batch, embed(prepared)[:, 0], strict=True))
    return np.stack([vectors[location] for location in locations])


def try_encoder(backbone: Backbone, normalize: str, traits: ItemTraits) -> str:
    """Raises what a run would, for a missing or unfit backbone. Returns a line that describes the encoder."""
    with loaded_encoder(backbone, normalize, traits) as (spec, embed):
        sample: str | np.ndarray
        if spec.preparation:
            size = spec.image_size
            sample = np.random.default_rng(0).integers(256, size=(size, size, 3), dtype=np.uint8)
        else:
            sample = "A short text." if spec.kind == "text" else np.ones(spec.width or 1, np.float32)
        return f"{spec}; {embed([sample, sample]).shape[2]:,} numbers an item"
