"""Work done on items, stored by the settings and the hash of each item's bytes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from whosaid.core import storage
from whosaid.core.errors import RunError
from whosaid.core.formats import VERSIONS, digest
from whosaid.core.store import unsealed, write_sealed

FAILED = "failed"
_SEALED = ".sealed"  # the first release wrote entries without a checksum, which are not read


@dataclass(frozen=True)
class ItemCache:
    """One small file an item and kind of result, each written atomically, so that runs can share a cache."""

    address: str

    @classmethod
    def for_settings(cls, cache_uri: str, settings: dict[str, Any]) -> "ItemCache":
        return cls(storage.join(cache_uri, f"pictures-v{VERSIONS['picture-cache']}", digest(settings)[:24]))

    @property
    def backbone_archive(self) -> str:
        """The graph that made these embeddings. Models ship it, so they match the cache whatever the hub serves."""
        return storage.join(self.address, "encoder.zip")

    def _entry(self, sha256: str, kind: str) -> str:
        return storage.join(self.address, "entries", sha256[:2], f"{sha256}.{kind}{_SEALED}")

    def entries(self) -> set[tuple[str, str]]:
        """The hash and kind of everything stored."""
        names = (name.rpartition("/")[2] for name in storage.list_files(storage.join(self.address, "entries")))
        return {(name[:64], name[65:].removesuffix(_SEALED)) for name in names if name.endswith(_SEALED)}

    def put(self, sha256: str, kind: str, content: bytes) -> None:
        write_sealed(self._entry(sha256, kind), content, sha256 + kind)

    def _read(self, sha256: str, kind: str) -> bytes | None:
        return unsealed(storage.read_bytes(self._entry(sha256, kind)), sha256 + kind)

    def get(self, sha256: str, kind: str) -> bytes:
        if (content := self._read(sha256, kind)) is None:
            raise RunError(f"{self._entry(sha256, kind)} is damaged. Remove the cache, and start the run again.")
        return content

    def get_all(self, hashes: Iterable[str], kind: str) -> list[bytes]:
        return list(storage.each(lambda sha256: self.get(sha256, kind), hashes, near=self.address))

    def put_all(self, entries: Iterable[tuple[str, bytes]], kind: str) -> None:
        list(storage.each(lambda entry: self.put(entry[0], kind, entry[1]), entries, near=self.address))

    def remove_damaged(self) -> int:
        """Reads every entry, and so is for after a failure. Returns how many were removed."""
        entries = sorted(self.entries())
        whole = storage.each(lambda entry: self._read(*entry) is not None, entries, near=self.address)
        damaged = [self._entry(*entry) for entry, is_whole in zip(entries, whole, strict=True) if not is_whole]
        list(storage.each(storage.remove, damaged, near=self.address))
        return len(damaged)
