"""Locks on files, which end with their process however it ends."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from whosaid.core import storage

_CACHE_LOCK = ".in-use"


@contextmanager
def _locked(path: Path, mode: int) -> Iterator[bool]:
    with ExitStack() as stack:
        held = False
        with suppress(OSError):  # another holds it, or this file system has no locks
            fcntl.flock(stack.enter_context(path.open("a+b")), mode)
            held = True
        yield held


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    with _locked(path, fcntl.LOCK_EX):
        yield


def is_held(path: Path) -> bool:
    """Also where that cannot be told."""
    if not path.is_file():
        return False
    with _locked(path, fcntl.LOCK_SH | fcntl.LOCK_NB) as held:
        return not held


@contextmanager
def using_cache(cache_uri: str) -> Iterator[None]:
    """Nothing is cleaned out of it meanwhile."""
    if storage.is_remote(cache_uri):
        yield
        return
    with suppress(OSError):  # the first stage says why
        Path(cache_uri).mkdir(parents=True, exist_ok=True)
    with _locked(Path(cache_uri, _CACHE_LOCK), fcntl.LOCK_SH):
        yield


@contextmanager
def unused_cache(cache: Path, dry_run: bool) -> Iterator[bool]:
    """Whether nobody uses it. If so, nobody starts to until the block ends."""
    if dry_run and not (cache / _CACHE_LOCK).exists():
        yield True
        return
    with _locked(cache / _CACHE_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB) as held:
        yield held
