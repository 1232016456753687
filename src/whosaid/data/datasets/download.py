"""Fetching an archive, with progress and a checksum."""

import uuid
from dataclasses import dataclass
from pathlib import Path

import requests
from tqdm import tqdm

from whosaid.core import storage
from whosaid.core.errors import InputError, RunError
from whosaid.core.mlflow_address import without_password

MAX_DOWNLOAD_BYTES = 4 << 30


@dataclass(frozen=True)
class Archive:
    url: str
    sha256: str | None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def verify(path: Path, sha256: str | None) -> None:
    found = storage.sha256(str(path))
    if sha256 is None:
        print(f"{path.name}: not checked against a published SHA-256; its own is {found}")
    elif found != sha256:
        raise InputError(
            f"{path}: its SHA-256 is {found}, not {sha256}. Delete it and fetch it again, or, if you trust this copy, "
            "add --skip-checksums."
        )


def download(url: str, path: Path) -> None:
    """The file appears only once it is whole."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with requests.get(url, stream=True, timeout=60, headers={"Accept-Encoding": "identity"}) as reply:
            reply.raise_for_status()
            size = int(reply.headers.get("Content-Length", 0)) or None
            with (
                partial.open("wb") as file,
                tqdm(total=size, unit="B", unit_scale=True, desc=path.name, mininterval=1) as bar,
            ):
                for chunk in reply.iter_content(1 << 18):
                    bar.update(file.write(chunk))
                    if file.tell() > MAX_DOWNLOAD_BYTES:
                        raise OSError(f"it is larger than {MAX_DOWNLOAD_BYTES >> 30} GB")
        partial.replace(path)
    except OSError as error:  # requests' errors are among them
        raise RunError(
            without_password(
                f"{url} could not be fetched ({error}). Try again, or download it and give it as --archive."
            )
        ) from error
    finally:
        if partial.exists():
            partial.unlink()
