"""Fetching tar and zip files. They are read into memory and never extracted, so that no member can choose a path."""

import tarfile
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import requests
from tqdm import tqdm

from whosaid.core import storage
from whosaid.core.errors import InputError, RunError
from whosaid.core.mlflow_address import without_password

MAX_DOWNLOAD_BYTES = 4 << 30
MAX_UNPACKED_BYTES = 1 << 30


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


def read_members(path: Path, wanted: Callable[[PurePosixPath], bool]) -> dict[PurePosixPath, bytes]:
    """The wanted regular files. Links, devices and hidden files are passed over."""
    members, room = {}, MAX_UNPACKED_BYTES
    try:
        for name, file in _regular_files(path):
            if not name.name.startswith(".") and wanted(name):
                members[name] = file.read(room + 1)
                if (room := room - len(members[name])) < 0:
                    raise InputError(f"{path}: it unpacks to far more than this data set holds. Fetch it again.")
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise InputError(
            f"{path}: not a whole tar or zip archive ({str(error)[:80]}). Delete it and fetch it again."
        ) from error
    return members


def _regular_files(path: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as packed:
            for entry in packed.infolist():
                if not entry.is_dir():
                    yield PurePosixPath(entry.filename), packed.open(entry)
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield PurePosixPath(member.name), file


def member_named(path: Path, members: dict[PurePosixPath, bytes], name: str) -> bytes:
    for member, content in members.items():
        if member.name == name:
            return content
    raise InputError(f"{path}: there is no {name} in it. Check that it is this data set's archive.")
