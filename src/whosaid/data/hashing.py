"""Hashes of tables' content. They are stored in ledgers, so a change here needs a new version of that format."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_TEXTS_AT_ONCE = 100_000


def cell_hashes(column: pa.ChunkedArray) -> np.ndarray:
    """64 bits a cell. A number stands for itself."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = column.to_numpy().astype(np.float64)
        return np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.uint64)
    encoded = column.combine_chunks().dictionary_encode()
    parts = (
        encoded.dictionary[start : start + _TEXTS_AT_ONCE]
        for start in range(0, len(encoded.dictionary), _TEXTS_AT_ONCE)
    )
    texts = (text for part in parts for text in part.to_pylist())
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8")[encoded.indices.to_numpy()]


def row_hashes(columns: Iterable[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        hashes = hashes + column
        for _ in range(2):
            hashes = (hashes ^ (hashes >> np.uint64(31))) * _MIXER
    return hashes


def unordered_digest(hashes: np.ndarray) -> str:
    return hashlib.sha256(np.sort(hashes).astype("<u8").data).hexdigest()


def fingerprint(table: pa.Table) -> str:
    """Ignores the order of the rows."""
    return unordered_digest(row_hashes(map(cell_hashes, table.columns)))
