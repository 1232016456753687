"""The cache's files. SHA-256 guards each: in its name, as a seal at its end, or beside it for another program's file.

Finished work is found by a key, and each of its files is stored once.

kept-v1/keys/KEY.json    a sealed `Entry`, written after its files. Its time of change is that of its last use
kept-v1/files/SHA256
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from whosaid.core import messages, storage
from whosaid.core.formats import VERSIONS

CHECKSUM_SUFFIX = ".sha256"
_SEAL_BYTES = 16


def discard(address: str) -> None:
    messages.warning(f"{address} is damaged, so that work is done again")
    storage.remove(address)


def _seal(content: bytes | memoryview, name: str) -> bytes:
    checksum = hashlib.sha256(name.encode())
    checksum.update(content)
    return checksum.digest()[:_SEAL_BYTES]


def write_sealed(address: str, content: bytes, name: str = "") -> None:
    """`name` also ties it to one file, should two be swapped. A .zip or .npz still opens with the seal at its end."""
    storage.write_bytes(address, content + _seal(content, name))


def unsealed(stored: bytes, name: str = "") -> bytes | None:
    is_whole = _seal(memoryview(stored)[:-_SEAL_BYTES], name) == stored[-_SEAL_BYTES:]
    return stored[:-_SEAL_BYTES] if is_whole else None


def read_sealed(address: str) -> bytes | None:
    """None where the file is absent or damaged."""
    if not storage.is_file(address):
        return None
    content = unsealed(storage.read_bytes(address))
    if content is None:
        discard(address)
    return content


def write_with_checksum(address: str, content: bytes) -> None:
    """For a file that other programs read, and that therefore has its checksum beside it."""
    storage.write_bytes(address, content)
    checksum = f"{hashlib.sha256(content).hexdigest()} {storage.version(address)}"
    storage.write_bytes(address + CHECKSUM_SUFFIX, checksum.encode())


def matches_checksum(address: str) -> bool:
    """A bucket guards an object's bytes itself, so one that was not written again is not fetched."""
    version = storage.version(address)
    if version is None or not storage.is_file(address + CHECKSUM_SUFFIX):
        return False
    sha256, _, written = storage.read_bytes(address + CHECKSUM_SUFFIX).decode(errors="replace").partition(" ")
    if (storage.is_bucket(address) and version == written) or storage.sha256(address) == sha256:
        return True
    discard(address)
    return False


class Entry(BaseModel):
    files: dict[str, str]  # each name's hash
    facts: dict[str, Any] = {}


class Kept:
    def __init__(self, cache_uri: str) -> None:
        self.address = storage.join(cache_uri, f"kept-v{VERSIONS['kept']}")

    def _entry_address(self, key: str) -> str:
        return storage.join(self.address, "keys", f"{key}.json")

    def file_address(self, sha256: str) -> str:
        return storage.join(self.address, "files", sha256)

    def put(self, content: bytes) -> str:
        """Written even where it exists, which mends a damaged file and makes it young to a bucket's expiry."""
        sha256 = hashlib.sha256(content).hexdigest()
        storage.write_bytes(self.file_address(sha256), content)
        return sha256

    def get(self, sha256: str) -> bytes | None:
        """None where the file is gone or damaged. A damaged one is removed, so that the work's repeat replaces it."""
        address = self.file_address(sha256)
        if not storage.is_file(address):
            return None
        content = storage.read_bytes(address)
        if hashlib.sha256(content).hexdigest() != sha256:
            discard(address)
            return None
        return content

    def put_folder(self, folder: Path) -> dict[str, str]:
        return {name: self.put((folder / name).read_bytes()) for name in storage.list_files(str(folder))}

    def restore(self, files: Mapping[Path, str]) -> bool:
        """Write each hash's file to its path. Returns whether all were whole; if not, none is left."""
        whole = True
        for path, sha256 in files.items():
            if (content := self.get(sha256)) is None:
                whole = False  # the others are still read, so that one repeat mends all damage
            elif whole:
                storage.write_bytes(str(path), content)
        if not whole:
            for path in files:
                path.unlink(missing_ok=True)
        return whole

    def entry(self, key: str) -> Entry | None:
        address = self._entry_address(key)
        if (content := read_sealed(address)) is None:
            return None
        if not storage.is_remote(address):
            with suppress(OSError):  # a mounted bucket, or another user's file
                os.utime(address)
        return Entry.model_validate_json(content)

    def save(self, key: str, entry: Entry) -> None:
        write_sealed(self._entry_address(key), entry.model_dump_json().encode())
