"""The one way to reach users' inputs and the caches, by address."""

import glob
import hashlib
import os
import re
import uuid
from pathlib import Path
from typing import BinaryIO

from whosaid.errors import InputError


def is_remote(address: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+]*://", address) is not None


def _path(address: str) -> Path:
    if is_remote(address):
        raise InputError(f"{address}: only local and mounted paths can be read. Copy or mount the data first.")
    return Path(address)


def join(address: str, *parts: str) -> str:
    return "/".join([address.rstrip("/"), *parts])


def exists(address: str) -> bool:
    return _path(address).exists()


def is_folder(address: str) -> bool:
    return _path(address).is_dir()


def expand(pattern: str) -> list[str]:
    """What an address or a glob names, sorted. Brackets in the name of a folder that exists are no pattern."""
    path = _path(pattern)
    if path.exists():
        return [pattern]
    base = next(parent for parent in path.parents if parent.exists())
    matches = glob.glob(str(path.relative_to(base)), root_dir=base, recursive=True)  # noqa: PTH207 - skips dot files
    return sorted(str(base / match) for match in matches)


def list_files(folder: str) -> list[str]:
    """Every file below a folder, relative to it and sorted, without hidden files and archive leftovers."""
    root = _path(folder)
    found: list[str] = []
    for parent, folders, names in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        prefix = Path(parent).relative_to(root)
        found.extend((prefix / name).as_posix() for name in names if not name.startswith("."))
    return sorted(found)


def open_file(address: str) -> BinaryIO:
    try:
        return _path(address).open("rb")
    except OSError as error:
        raise InputError(f"{address}: cannot be opened ({error.strerror}). Check the path and permissions.") from error


def read_bytes(address: str) -> bytes:
    with open_file(address) as file:
        return file.read()


def write_bytes(address: str, content: bytes) -> None:
    """Write all or nothing, so that a killed or overlapping run never leaves half a file."""
    path = _path(address)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{address}: cannot be written ({error.strerror}). Check the path and free space.") from error


def remove(address: str) -> None:
    _path(address).unlink(missing_ok=True)


def sha256(*addresses: str) -> str:
    """Of the files' bytes, one after another."""
    digest = hashlib.sha256()
    for address in addresses:
        with open_file(address) as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
