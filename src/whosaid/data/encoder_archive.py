"""A frozen encoder's files as one archive in the cache, from which workers and models take them."""

import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from whosaid.core import storage


def store_encoder(write: Callable[[Path], object], archive: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "encoder")
        folder.mkdir()
        write(folder)
        with zipfile.ZipFile(Path(scratch, "archive"), "w", strict_timestamps=False) as packed:
            for path in sorted(folder.rglob("*")):
                packed.write(path, path.relative_to(folder))
        storage.copy(Path(scratch, "archive"), archive)


def unpack_encoder(archive: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with storage.open_file(archive) as file, zipfile.ZipFile(file) as packed:
        packed.extractall(folder)
