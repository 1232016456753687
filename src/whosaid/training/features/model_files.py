"""A pretrained model's files, from the hub at one commit or from the user's folder. No code and no pickle is read."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from whosaid.config.backbone import Backbone
from whosaid.config.backbone_table import BACKBONES, PINNED_REVISIONS, RANDOM_WEIGHTS
from whosaid.config.section import package_code
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.formats import digest, write_json

_USED = re.compile(r"([^/]+|\d_\w+/[^/]+|onnx/[^/]+)\.(json|safetensors|weights\.h5|onnx|onnx[._]data)")
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|model(_\d+)?\.weights\.(h5|json)")
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_OF_TEXT_ENCODERS = ["tokenizer.json", "tokenizer_config.json", "config.json", "modules.json", "1_Pooling/config.json"]
_OF_TEXT_ENCODERS += ["sentence_bert_config.json", "config_sentence_transformers.json"]
_DESCRIPTIONS = ("config.json", "preprocessor_config.json", "image_converter.json")  # of a picture model
_HUB_FILES = ("config.json", "model.safetensors")
_LAYOUTS: dict[str, dict[str, Any]] = {  # what the config.json of a built-in name says
    "resnet18": {"architecture": "resnet18"},
    "resnet50": {"architecture": "resnet50"},
    "dinov2-small": {"model_type": "dinov2", "hidden_size": 384, "num_hidden_layers": 12, "num_attention_heads": 6}
    | {"patch_size": 14, "mlp_ratio": 4, "use_swiglu_ffn": False},
}
_UNTRAINED = {"image_size": 224, "layerscale_value": 1.0, "hidden_dropout_prob": 0.0, "drop_path_rate": 0.0}
_KERAS_SUFFIXES = (".weights.h5", ".h5", ".keras")  # Keras tells its formats apart by name


class DownloadError(InputError):
    """A choice among encoders goes on without this one."""


def link(addresses: Mapping[str, str], folder: Path) -> Path:
    """Gather files under new names, without a copy of those that are on this machine."""
    for name, address in addresses.items():
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        # ONNX Runtime refuses weights that lie outside their model's folder.
        if storage.is_remote(address) or name.endswith("data"):
            storage.copy(address, target)
        else:
            target.symlink_to(Path(address).absolute())
    return folder


class ModelFiles:
    """The files below an address."""

    def __init__(self, address: str, names: Iterable[str] | None = None) -> None:
        self.title = address
        self._address = address
        if names is None and not storage.is_folder(address):
            if address.endswith(_PICKLES):
                raise self._pickled()
            if storage.is_file(address):
                raise InputError(f"{address}: name the folder with this file and its config.json, or an ONNX export.")
            raise InputError(f"{address}: no such folder. Correct backbone.name; its path starts at the config's.")
        self.names = storage.list_files(address) if names is None else list(names)

    @classmethod
    def of_onnx(cls, address: str) -> "ModelFiles":
        """With the files in which exporters keep large weights, and a text encoder's tokenizer and description."""
        if not storage.is_file(address):
            raise InputError(f"{address}: no such file. Correct backbone.name; its path starts at the config's folder.")
        folder, _, name = address.rpartition("/")
        beside = [f"{name}.data", f"{name}_data", f"{PurePosixPath(name).stem}.data"]
        beside += _OF_TEXT_ENCODERS if storage.is_file(storage.join(folder, _OF_TEXT_ENCODERS[0])) else []
        files = cls(folder, [name, *(other for other in beside if storage.is_file(storage.join(folder, other)))])
        files.title = address
        files.identity = "sha256:" + storage.sha256(*map(files.address, files.names))
        return files

    @cached_property
    def identity(self) -> str:
        used = [name for name in self.names if _USED.fullmatch(name)]
        return "sha256:" + digest({name: storage.sha256(self.address(name)) for name in used})

    def address(self, name: str) -> str:
        return storage.join(self._address, name)

    def json(self, name: str) -> Any:
        """Empty where there is no such file."""
        try:
            return json.loads(storage.read_bytes(self.address(name))) if name in self.names else {}
        except ValueError as error:
            raise InputError(f"{self.title}: its {name} is not valid JSON ({error}). Fetch it again.") from None

    def weights(self) -> list[str]:
        return [name for name in self.names if _WEIGHTS.fullmatch(name)]

    def with_weights(self, onnx_file: str) -> list[str]:
        return [name for name in self.names if name.startswith(onnx_file) or name.endswith(".data")]

    def required_weights(self) -> list[str]:
        if "config.json" in self.names and (names := self.weights()):
            return names
        if any(name.endswith(_PICKLES) for name in self.names) and not self.weights():
            raise self._pickled()
        raise InputError(f"{self.title}: a model needs config.json and model.safetensors, or keras-hub's own files.")

    def _pickled(self) -> InputError:
        return InputError(
            f"{self.title}: its weights are a pickle, which can run code and is not opened. Save them as safetensors, "
            "or export the model to ONNX as docs/encoders.md shows."
        )

    def link(self, names: Iterable[str], folder: Path) -> Path:
        return link({name: self.address(name) for name in names}, folder)


class HubFiles(ModelFiles):
    def __init__(self, model: str, revision: str | None) -> None:
        import huggingface_hub

        self._model = model
        self.title = f"huggingface.co/{model}"
        revision = revision or PINNED_REVISIONS.get(model)
        try:
            listing = huggingface_hub.model_info(model, revision=revision)
            self._commit, self.names = str(listing.sha), [file.rfilename for file in listing.siblings or ()]
        except Exception as error:  # the client's own errors, and those of whichever HTTP library it uses
            kept = huggingface_hub.try_to_load_from_cache(model, "config.json", revision=revision)
            if not isinstance(kept, str):
                raise self._unreachable(error) from error
            self._commit, self.names = Path(kept).parent.name, storage.list_files(str(Path(kept).parent))
        self.identity = f"{model}@{self._commit}"

    def address(self, name: str) -> str:
        from huggingface_hub import hf_hub_download

        try:
            return hf_hub_download(self._model, name, revision=self._commit)
        except Exception as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: Exception) -> DownloadError:
        return DownloadError(
            f"{self.title} could not be downloaded ({type(error).__name__}). Check the backbone's name and revision, "
            "the network, and HF_TOKEN for a gated model; or put its files into a folder and name that as ./FOLDER."
        )


def model_files(backbone: Backbone) -> ModelFiles:
    """Of a hub id, a folder or an ONNX file."""
    name = str(backbone.name)
    if backbone.source == "hub":
        return HubFiles(name, backbone.revision)
    return ModelFiles.of_onnx(name) if backbone.source == "onnx" else ModelFiles(name)


def _user_files(backbone: Backbone, address: str) -> dict[str, str]:
    """Each file's address, by the name it is stored under."""
    hub_model = BACKBONES[str(backbone.name)].hub_model
    if not hub_model:
        suffix = next((suffix for suffix in _KERAS_SUFFIXES if address.endswith(suffix)), None)
        if not suffix or not storage.is_file(address):
            raise InputError(
                f"{address}: backbone.weights must name a .h5 or .keras file of {backbone.name}'s weights."
            )
        return {f"model{suffix}": address}
    files, layout = ModelFiles(address, storage.list_files(address)), _LAYOUTS[str(backbone.name)]
    if not (set(_HUB_FILES) <= set(files.names) and layout.items() <= files.json("config.json").items()):
        raise InputError(
            f"{address}: these are not weights for {backbone.name}. backbone.weights must name a folder with the "
            f"config.json and model.safetensors of huggingface.co/{hub_model}."
        )
    return {name: files.address(name) for name in _HUB_FILES}


def own_files(backbone: Backbone) -> dict[str, str]:
    """The addresses that a user's own encoder asks for, by the names under which it will find them."""
    own = backbone.own_class()
    if not hasattr(own, "files"):
        return {}
    settings = own.Settings(**backbone.own_settings()) if hasattr(own, "Settings") else None
    return {PurePosixPath(address).name: str(address) for address in own.files(settings)}


def weights_identity(backbone: Backbone) -> str | None:
    """What can be told without asking the hub: the hash of the user's files, or the published weights' name."""
    if backbone.source == "list":
        return digest([weights_identity(own) for own in backbone.listed.values()])
    if backbone.source in ("folder", "onnx"):
        identity = model_files(backbone).identity
        return identity if backbone.pretrained else f"{RANDOM_WEIGHTS}:{identity}"
    if backbone.source == "hub" and not backbone.pretrained:
        return RANDOM_WEIGHTS
    if backbone.source == "own":
        return "sha256:" + digest([package_code(backbone.import_path), storage.sha256(*own_files(backbone).values())])
    if backbone.source != "built-in" or not backbone.pretrained:
        return None
    if backbone.weights:
        return storage.sha256(*_user_files(backbone, backbone.weights).values())
    if not (hub_model := BACKBONES[str(backbone.name)].hub_model):
        return "keras/imagenet"
    return f"{hub_model}@{backbone.revision or PINNED_REVISIONS[hub_model]}"


def gather_picture_model(backbone: Backbone, files: ModelFiles | None, folder: Path) -> None:
    """Into `folder`, as `build_backbone` looks for them. A built-in name has no `files`."""
    folder.mkdir(parents=True, exist_ok=True)
    if files:
        described = [name for name in _DESCRIPTIONS if name in files.names]
        files.link(described + (files.weights() if backbone.pretrained else []), folder)
    elif not backbone.pretrained:
        write_json(folder / "config.json", _LAYOUTS.get(str(backbone.name), {}) | _UNTRAINED)
    elif backbone.weights:
        link(_user_files(backbone, backbone.weights), folder)
    elif hub_model := BACKBONES[str(backbone.name)].hub_model:
        HubFiles(hub_model, backbone.revision).link(_HUB_FILES, folder)
    else:
        _download_inception(folder / "model.weights.h5")


def _download_inception(file: Path) -> None:
    import keras

    try:
        model = keras.applications.InceptionV3(include_top=False, weights="imagenet")
    except Exception as error:  # Keras raises a bare Exception when a download fails
        raise DownloadError(
            f"Keras could not download Inception-v3's ImageNet weights ({str(error)[:300]}). Check the network, or "
            "name a copy of that file in backbone.weights; `random` there trains from scratch."
        ) from error
    model.save_weights(file)
