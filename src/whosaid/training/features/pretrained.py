"""Where a backbone's pretrained weights come from: the model hub, Keras, or the user's own copy."""

from pathlib import Path, PurePosixPath

from whosaid.config.backbone import Backbone
from whosaid.config.backbone_table import BACKBONES, PINNED_REVISIONS, RANDOM_WEIGHTS
from whosaid.config.section import package_code
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.formats import digest
from whosaid.training.features.model_files import HubFiles, ModelFiles

HUB_FILES = ("config.json", "model.safetensors")
_KERAS_SUFFIXES = (".weights.h5", ".h5", ".keras")  # Keras tells its formats apart by name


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
    files = {name: storage.join(address, name) for name in HUB_FILES}
    if missing := [name for name, file in files.items() if not storage.is_file(file)]:
        raise InputError(
            f"{address}: no {' or '.join(missing)} here. backbone.weights must name a folder with these files of "
            f"huggingface.co/{hub_model}."
        )
    return files


def own_files(backbone: Backbone) -> dict[str, str]:
    """The addresses that a user's own encoder asks for, by the names under which it will find them."""
    own = backbone.own_class()
    if not hasattr(own, "files"):
        return {}
    settings = own.Settings(**backbone.own_settings()) if hasattr(own, "Settings") else None
    return {PurePosixPath(address).name: str(address) for address in own.files(settings)}


def weights_identity(backbone: Backbone) -> str | None:
    """What can be told without asking the hub: the hash of the user's files, or the published weights' name."""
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


def built_in_weights(backbone: Backbone, scratch: Path) -> dict[str, str]:
    """The address of each pretrained file, by the name under which `build_backbone` looks for it."""
    if not backbone.pretrained:
        return {}
    if backbone.weights:
        return _user_files(backbone, backbone.weights)
    if hub_model := BACKBONES[str(backbone.name)].hub_model:
        files = HubFiles(hub_model, backbone.revision)
        return {name: files.address(name) for name in HUB_FILES}
    import keras

    try:
        model = keras.applications.InceptionV3(include_top=False, weights="imagenet")
    except Exception as error:  # Keras raises a bare Exception when a download fails
        raise InputError(
            f"Keras could not download Inception-v3's ImageNet weights ({str(error)[:300]}). Check the network, or "
            "name a copy of that file in backbone.weights; `random` there trains from scratch."
        ) from error
    model.save_weights(scratch / "inception.weights.h5")
    return {"model.weights.h5": str(scratch / "inception.weights.h5")}
