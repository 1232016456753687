"""Work done on pictures, stored by the settings and the hash of each picture's bytes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from whosaid.core import storage
from whosaid.core.formats import VERSIONS, digest

FAILED = "failed"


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

    def entries(self) -> set[tuple[str, str]]:
        """The hash and kind of everything stored."""
        names = (name.rpartition("/")[2] for name in storage.list_files(storage.join(self.address, "entries")))
        return {(name[:64], name[65:]) for name in names}

    def put(self, sha256: str, kind: str, content: bytes) -> None:
        storage.write_bytes(self._entry(sha256, kind), content)

    def get(self, sha256: str, kind: str) -> bytes:
        return storage.read_bytes(self._entry(sha256, kind))

    def get_all(self, hashes: Iterable[str], kind: str) -> list[bytes]:
        return list(storage.each(lambda sha256: self.get(sha256, kind), hashes, near=self.address))

    def put_all(self, entries: Iterable[tuple[str, bytes]], kind: str) -> None:
        list(storage.each(lambda entry: self.put(entry[0], kind, entry[1]), entries, near=self.address))
