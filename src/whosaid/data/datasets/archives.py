"""Tar and zip files, read into memory and never extracted, so that no member can write to a path of its choice."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from whosaid.core.errors import InputError

MAX_UNPACKED_BYTES = 1 << 30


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
