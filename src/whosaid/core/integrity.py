"""Telling a whole cache file from a damaged one. A damaged file is removed, so that its work is done again."""

import hashlib
import io
import zipfile
import zlib

from whosaid.core import messages, storage

CHECKSUM_SUFFIX = ".sha256"
_SEAL_BYTES = 16


def discard(address: str) -> None:
    messages.warning(f"{address} is damaged, so that work is done again")
    storage.remove(address)


def sealed(content: bytes, name: str = "") -> bytes:
    """With a checksum at its end. `name` also ties it to one file, should two be swapped."""
    return content + hashlib.sha256(name.encode() + content).digest()[:_SEAL_BYTES]


def unsealed(stored: bytes, name: str = "") -> bytes | None:
    content = stored[:-_SEAL_BYTES]
    return content if sealed(content, name) == stored else None


def read_sealed(address: str) -> bytes | None:
    """None where the file is absent or damaged."""
    if not storage.is_file(address):
        return None
    content = unsealed(storage.read_bytes(address))
    if content is None:
        discard(address)
    return content


def read_archive(address: str) -> bytes | None:
    """A .zip or .npz, which has checksums of its own. None where it is absent or damaged."""
    if not storage.is_file(address):
        return None
    content = storage.read_bytes(address)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if archive.testzip() is None:
                return content
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        pass
    discard(address)
    return None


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
