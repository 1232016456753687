"""Work done on pictures, stored by the settings and the hash of each picture's bytes."""

import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from whosaid.core import storage
from whosaid.core.errors import InputError, RunError
from whosaid.core.formats import VERSIONS, digest
from whosaid.core.store import sealed, unsealed

FAILED = "failed"
_SEALED = ".sealed"  # a name of its own, so that the first release does not take the checksum for content
_EMBEDDING = r"views\d+(\.sealed)?"
_SECTOR = 512  # the least that a disk loses
_LARGEST_NUMBER = 1e6  # random bytes hold larger ones, and an embedding does not


@dataclass(frozen=True)
class PictureCache:
    """One small file a picture and kind of result, each written atomically, so that runs can share a cache."""

    address: str

    @classmethod
    def for_settings(cls, cache_uri: str, settings: dict[str, Any]) -> "PictureCache":
        return cls(storage.join(cache_uri, f"pictures-v{VERSIONS['picture-cache']}", digest(settings)[:24]))

    @property
    def backbone_archive(self) -> str:
        """The graph that made these embeddings. Models ship it, so they match the cache whatever the hub serves."""
        return storage.join(self.address, "backbone.zip")

    def _entry(self, sha256: str, kind: str) -> str:
        return storage.join(self.address, "entries", sha256[:2], f"{sha256}.{kind}")

    def _stored(self) -> set[tuple[str, str]]:
        names = (name.rpartition("/")[2] for name in storage.list_files(storage.join(self.address, "entries")))
        return {(name[:64], name[65:]) for name in names}

    def entries(self) -> set[tuple[str, str]]:
        """The hash and kind of everything stored."""
        return {(sha256, kind.removesuffix(_SEALED)) for sha256, kind in self._stored()}

    def put(self, sha256: str, kind: str, content: bytes) -> None:
        storage.write_bytes(self._entry(sha256, kind + _SEALED), sealed(content, sha256 + kind))

    def get(self, sha256: str, kind: str) -> bytes:
        try:
            content = self._read(sha256, kind + _SEALED)
        except InputError:
            if not storage.is_file(self._entry(sha256, kind)):
                raise
            content = self._read(sha256, kind)
        if content is None:
            raise RunError(f"{self._entry(sha256, kind)} is damaged. Remove the cache, and start the run again.")
        return content

    def _read(self, sha256: str, stored_kind: str) -> bytes | None:
        content = storage.read_bytes(self._entry(sha256, stored_kind))
        if stored_kind.endswith(_SEALED):
            return unsealed(content, sha256 + stored_kind.removesuffix(_SEALED))
        return content if _looks_whole(content, stored_kind) else None

    def get_all(self, hashes: Iterable[str], kind: str) -> list[bytes]:
        return list(storage.each(lambda sha256: self.get(sha256, kind), hashes, near=self.address))

    def put_all(self, entries: Iterable[tuple[str, bytes]], kind: str) -> None:
        list(storage.each(lambda entry: self.put(entry[0], kind, entry[1]), entries, near=self.address))

    def remove_damaged(self) -> int:
        """Reads every entry, and so is for after a failure. Returns how many were removed."""
        stored = sorted(self._stored())
        sizes = list(storage.each(lambda entry: len(self._read(*entry) or b""), stored, near=self.address))
        widths = Counter(size // _views(kind) for (_, kind), size in zip(stored, sizes, strict=True) if _views(kind))
        width = max(widths.keys() - {0}, key=lambda width: (widths[width], width), default=0)
        damaged = [
            self._entry(sha256, kind)
            for (sha256, kind), size in zip(stored, sizes, strict=True)
            if not size or (_views(kind) and not kind.endswith(_SEALED) and size != width * _views(kind))
        ]
        list(storage.each(storage.remove, damaged, near=self.address))
        return len(damaged)


def _views(kind: str) -> int:
    """0 for an entry that is no embedding."""
    return int(kind.removeprefix("views").removesuffix(_SEALED)) if re.fullmatch(_EMBEDDING, kind) else 0


def _looks_whole(content: bytes, kind: str) -> bool:
    """For the first release's entries, which have no checksum. To doubt a whole one costs only its embedding."""
    if not content.strip(b"\0"):
        return False
    if kind == FAILED:
        return b"\0" not in content
    if kind == "png":
        try:
            Image.open(io.BytesIO(content), formats=["PNG"]).verify()
        except (OSError, SyntaxError):
            return False
        return True
    if len(content) % 4 or bytes(_SECTOR) in content:
        return False
    return bool((np.abs(np.frombuffer(content, "<f4")) < _LARGEST_NUMBER).all())
