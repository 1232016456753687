"""Local and mounted paths."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from whosaid.core.storage.backend import Entry


def _leads_back(folder: Path) -> bool:
    """Whether it is a link to a folder through which it was reached."""
    return folder.is_symlink() and any(folder.samefile(parent) for parent in folder.parents)


class Local:
    def version(self, address: str) -> str | None:
        try:
            status = Path(address).stat()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise
        # A copy can keep its modification time, but not its change time.
        return None if stat.S_ISDIR(status.st_mode) else f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"

    def is_folder(self, address: str) -> bool:
        return Path(address).is_dir()

    def walk(self, folder: str, versions: bool) -> Iterator[Entry]:
        for parent, folders, names in os.walk(folder, followlinks=True):
            folders[:] = [name for name in folders if not name.startswith(".") and not _leads_back(Path(parent, name))]
            below = os.path.relpath(parent, folder)
            for name in names:
                version = self.version(f"{parent}/{name}") if versions else None
                yield Entry(name if below == "." else f"{below}/{name}", version or "")

    def open(self, address: str) -> BinaryIO:
        return Path(address).open("rb")

    def read(self, address: str) -> bytes:
        return Path(address).read_bytes()

    def write(self, address: str, content: bytes) -> None:
        path = Path(address)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, address: str) -> None:
        Path(address).unlink(missing_ok=True)
