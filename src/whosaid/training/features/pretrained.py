"""Where a backbone's pretrained weights come from: the model hub, Keras, or the user's own copy."""

from pathlib import Path

from whosaid.config.backbone_table import BACKBONES
from whosaid.config.learning import Backbone
from whosaid.core import storage
from whosaid.core.errors import InputError

HUB_FILES = ("config.json", "model.safetensors")
_KERAS_SUFFIXES = (".weights.h5", ".h5", ".keras")  # Keras tells its formats apart by name


def _user_files(backbone: Backbone, address: str) -> dict[str, str]:
    """Each file's address, by the name it is stored under."""
    hub_model = BACKBONES[backbone.name].hub_model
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


def weights_identity(backbone: Backbone) -> str | None:
    """For cache keys: the content of the user's copy, or the published weights' name."""
    if not backbone.pretrained:
        return None
    if not backbone.weights:
        return BACKBONES[backbone.name].hub_model or "keras/imagenet"
    return storage.sha256(*_user_files(backbone, backbone.weights).values())


def fetch_weights(backbone: Backbone, folder: Path) -> None:
    """Put the pretrained files, if the backbone has any, into `folder`."""
    if not backbone.pretrained:
        return
    hub_model = BACKBONES[backbone.name].hub_model
    if backbone.weights or hub_model:
        files = _user_files(backbone, backbone.weights) if backbone.weights else _from_hub(str(hub_model))
        for name, address in files.items():
            storage.write_bytes(str(folder / name), storage.read_bytes(address))
    else:
        _inception_from_keras(folder)


def _from_hub(hub_model: str) -> dict[str, str]:
    from huggingface_hub import hf_hub_download

    try:
        return {name: hf_hub_download(hub_model, name) for name in HUB_FILES}
    except Exception as error:  # the client's own errors, and those of whichever HTTP library it uses
        raise InputError(
            f"huggingface.co/{hub_model} could not be downloaded ({type(error).__name__}). Check the network, or put "
            f"its {' and '.join(HUB_FILES)} into a folder and name that in backbone.weights."
        ) from error


def _inception_from_keras(folder: Path) -> None:
    import keras

    try:
        model = keras.applications.InceptionV3(include_top=False, weights="imagenet")
    except Exception as error:  # Keras raises a bare Exception when a download fails
        raise InputError(
            f"Keras could not download Inception-v3's ImageNet weights ({str(error)[:300]}). Check the network, or "
            "name a copy of that file in backbone.weights; `random` there trains from scratch."
        ) from error
    folder.mkdir(parents=True, exist_ok=True)
    model.save_weights(folder / "model.weights.h5")
