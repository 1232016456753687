"""What a kind of storage must do, how local and mounted paths do it, and what the buckets share."""

import errno
import io
import os
import stat
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol, cast

_READ_AHEAD = 4 << 20


class Entry(NamedTuple):
    name: str  # below the folder that was listed
    version: str  # changes whenever the content does


class Backend(Protocol):
    """Failures are raised as OSError, after the retries that the service advises."""

    def version(self, address: str) -> str | None:
        """None, or FileNotFoundError, where there is no such file."""

    def is_folder(self, address: str) -> bool:
        """In a bucket, a folder is no more than its files."""
        return any(self.walk(address, versions=False))

    def walk(self, folder: str, versions: bool) -> Iterator[Entry]:
        """Every file at any depth. Without `versions`, they may be left empty."""

    def open(self, address: str) -> BinaryIO: ...

    def read(self, address: str) -> bytes: ...

    def write(self, address: str, content: bytes) -> None: ...

    def remove(self, address: str) -> None: ...


def _leads_back(folder: Path) -> bool:
    """Whether it is a link to a folder through which it was reached."""
    return folder.is_symlink() and any(folder.samefile(parent) for parent in folder.parents)


class Local(Backend):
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
        Path(address).unlink()


def bucket_and_key(address: str) -> tuple[str, str]:
    bucket, _, key = address.partition("://")[2].partition("/")
    return bucket, key


class _Ranges(io.RawIOBase):
    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._size, self._fetch, self._position = size, fetch, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def _next(self, count: int) -> bytes:
        end = min(self._position + count, self._size)
        content = self._fetch(self._position, end - 1) if end > self._position else b""
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)


def ranged_file(size: int, fetch: Callable[[int, int], bytes]) -> BinaryIO:
    """A seekable file over an object. `fetch` returns the bytes from one position to another, both included."""
    return cast(BinaryIO, io.BufferedReader(_Ranges(size, fetch), _READ_AHEAD))
