"""The one way to reach users' inputs and the caches, by address: a path, gs://... or s3://..."""

import glob
import hashlib
import importlib
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from whosaid.core.errors import InputError
from whosaid.core.limits import require_at_most
from whosaid.core.storage.backend import Backend, Entry, bucket_and_key

_BACKENDS = {"": "backend:Local", "gs": "gcs:GoogleStorage", "s3": "s3:S3"}
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]*)://")
_REQUESTS_AT_ONCE = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def is_remote(address: str) -> bool:
    return _SCHEME.match(address) is not None


def is_bucket(address: str) -> bool:
    return address.startswith(("gs://", "s3://"))


@cache
def _backend(scheme: str) -> Backend:
    module, _, name = _BACKENDS[scheme].partition(":")  # the clouds' libraries take a second to import
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)()


@contextmanager
def _reaching(address: str, action: str = "opened") -> Iterator[Backend]:
    scheme = found[1] if (found := _SCHEME.match(address)) else ""
    if scheme not in _BACKENDS:
        raise InputError(f"{scheme}:// addresses cannot be used. Give a path, or a gs:// or s3:// address.")
    try:
        yield _backend(scheme)
    except OSError as error:
        cure = "address and credentials" if scheme else "path, permissions and free space"
        raise InputError(f"{address}: cannot be {action} ({error.strerror or error}). Check the {cure}.") from error


def join(address: str, *parts: str) -> str:
    return "/".join([address.rstrip("/"), *parts])


def version(address: str) -> str | None:
    """A text that changes with the file's content; None where there is no such file."""
    with _reaching(address) as backend, suppress(FileNotFoundError):
        if not is_remote(address) or re.search("[^/]$", bucket_and_key(address)[1]):  # or it names a folder
            return backend.version(address)
    return None


def is_file(address: str) -> bool:
    return version(address) is not None


def is_folder(address: str) -> bool:
    with _reaching(address, "listed") as backend:
        return backend.is_folder(address)


def list_entries(folder: str, versions: bool = True) -> list[Entry]:
    """Every file below a folder, sorted, without hidden files and archive leftovers."""
    with _reaching(folder, "listed") as backend:
        entries = backend.walk(folder, versions)
        return sorted(entry for entry in entries if not re.search(r"(^|/)(\.|__MACOSX/|$)", entry.name))


def list_files(folder: str) -> list[str]:
    return [entry.name for entry in list_entries(folder, versions=False)]


class Match(NamedTuple):
    address: str
    version: str | None  # None for a folder
    entries: list[Entry]  # a folder's files, as `list_entries` gives them


def find(pattern: str) -> list[Match]:
    """What an address or a glob names, sorted. Brackets in the name of a folder that exists are no pattern.

    In a bucket it costs one listing, however many files match.
    """
    if is_file(pattern) or is_folder(pattern):
        return [_match(pattern)]
    if is_remote(pattern):
        return _matches_in_bucket(pattern)
    path = Path(pattern)
    base = next(parent for parent in path.parents if parent.exists())
    names = glob.glob(str(path.relative_to(base)), root_dir=base, recursive=True)  # noqa: PTH207 - skips dot files
    return [_match(address) for address in sorted(str(base / name) for name in names)]


def expand(pattern: str) -> list[str]:
    return [match.address for match in find(pattern)]


def _match(address: str) -> Match:
    is_whole = is_folder(address)
    return Match(address, None, list_entries(address)) if is_whole else Match(address, version(address) or "", [])


def _matches_in_bucket(pattern: str) -> list[Match]:
    parts = pattern.rstrip("/").split("/")
    wild = (i for i in range(3, len(parts)) if glob.has_magic(parts[i]) and not is_folder("/".join(parts[: i + 1])))
    if (first := next(wild, None)) is None:
        return []
    base, wanted = "/".join(parts[:first]), parts[first:]
    files = []
    folders = defaultdict(list)
    for entry in list_entries(base):
        path = tuple(entry.name.split("/"))
        if _matches(path, wanted):
            files.append(Match(join(base, *path), entry.version, []))
        for end in range(len(path)):
            if _matches(path[:end], wanted):
                folders[join(base, *path[:end])].append(Entry("/".join(path[end:]), entry.version))
    found = files + [Match(address, None, entries) for address, entries in folders.items()]
    return sorted(found, key=lambda match: match.address)


def _matches(path: tuple[str, ...], pattern: list[str]) -> bool:
    if not pattern:
        return not path
    if pattern[0] == "**":
        return any(_matches(path[start:], pattern[1:]) for start in range(len(path) + 1))
    return bool(path) and fnmatchcase(path[0], pattern[0]) and _matches(path[1:], pattern[1:])


def open_file(address: str) -> BinaryIO:
    with _reaching(address) as backend:
        return backend.open(address)


def read_bytes(address: str, at_most: int | None = None) -> bytes:
    if at_most:
        with open_file(address) as file:
            require_at_most(file.seek(0, io.SEEK_END), at_most, address, "bytes")
    with _reaching(address) as backend:
        return backend.read(address)


def write_bytes(address: str, content: bytes) -> None:
    """All or nothing, so that a killed or overlapping run never leaves half a file."""
    with _reaching(address, "written") as backend:
        backend.write(address, content)


def remove(address: str) -> None:
    with _reaching(address, "removed") as backend, suppress(FileNotFoundError):
        backend.remove(address)


def each(request: Callable[[Item], Result], items: Iterable[Item], near: str) -> Iterator[Result]:
    """`map` for many small files beside `near`. A bucket gets several requests at once, to hide its latency."""
    if not is_remote(near):
        yield from map(request, items)
        return
    items = iter(items)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        while part := list(islice(items, 4 * _REQUESTS_AT_ONCE)):
            yield from pool.map(request, part)


def copy(source: str | Path, target: str | Path) -> None:
    """A file or a folder, to the address that the copy shall have. Only bytes are copied.

    shutil's copies also set modes and times, which a mounted bucket refuses to all but its owner.
    """
    if is_folder(str(source)):
        copy_folder(str(source), str(target))
    else:
        write_bytes(str(target), read_bytes(str(source)))


def copy_folder(source: str, target: str) -> None:
    def copy_file(name: str) -> None:
        write_bytes(join(target, name), read_bytes(join(source, name)))

    list(each(copy_file, list_files(source), source if is_remote(source) else target))


def sha256(*addresses: str) -> str:
    """Of the files' bytes, one after another."""
    digest = hashlib.sha256()
    for address in addresses:
        with open_file(address) as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
