"""Where a backbone's pretrained weights come from: the model hub, or a folder."""

import hashlib
from pathlib import Path

from whosaid import storage
from whosaid.config.model import Backbone
from whosaid.errors import InputError
from whosaid.imaging.backbone_table import BACKBONES

HUB_FILES = ("config.json", "model.safetensors")


def _user_files(backbone: Backbone, folder: str) -> dict[str, str]:
    files = {name: storage.join(folder, name) for name in HUB_FILES}
    if missing := [name for name, address in files.items() if not storage.exists(address)]:
        raise InputError(
            f"{folder}: no {' or '.join(missing)} here. backbone.weights must name a folder with these files of "
            f"huggingface.co/{BACKBONES[backbone.name].hub_model}."
        )
    return files


def weights_identity(backbone: Backbone) -> str | None:
    """For cache keys: a folder's content, or the name on the hub."""
    if not backbone.weights:
        return BACKBONES[backbone.name].hub_model
    digest = hashlib.sha256()
    for address in _user_files(backbone, backbone.weights).values():
        with storage.open_file(address) as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()


def fetch_weights(backbone: Backbone, folder: Path) -> None:
    """Put the pretrained files, if the backbone has any, into `folder`."""
    hub_model = BACKBONES[backbone.name].hub_model
    if hub_model:
        files = _user_files(backbone, backbone.weights) if backbone.weights else _download(hub_model)
        for name, address in files.items():
            storage.write_bytes(str(folder / name), storage.read_bytes(address))


def _download(hub_model: str) -> dict[str, str]:
    from huggingface_hub import hf_hub_download

    try:
        return {name: hf_hub_download(hub_model, name) for name in HUB_FILES}
    except Exception as error:  # the client's own errors, and those of whichever HTTP library it uses
        raise InputError(
            f"huggingface.co/{hub_model} could not be downloaded ({type(error).__name__}). Check the network, or put "
            f"its {' and '.join(HUB_FILES)} into a folder and name that in backbone.weights."
        ) from error
