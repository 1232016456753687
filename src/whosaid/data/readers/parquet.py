"""Parquet files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from whosaid.core import limits, storage
from whosaid.core.errors import InputError
from whosaid.data.readers.table import TextTable

PARQUET_SUFFIXES = (".parquet", ".pq")


@contextmanager
def open_parquet(address: str) -> Iterator[pq.ParquetFile]:
    with storage.open_file(address) as file:
        try:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(f"{address}: not a readable Parquet file ({error}). Export it again.") from error


def read_parquet(address: str, wanted: Callable[[str], bool] = lambda name: False) -> TextTable:
    """Columns of pictures are not read, and those of lists and objects only where they are `wanted`."""
    with open_parquet(address) as file:
        names = [field.name for field in file.schema_arrow if _is_plain(field.type)]
        nested = [field.name for field in file.schema_arrow if _is_nested_text(field.type) and wanted(field.name)]
        metadata = file.metadata
        limits.require_at_most(metadata.num_rows * len(names), limits.CELLS, address, "cells")
        read = set(names)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = (group.column(index) for group in groups for index in range(metadata.num_columns))
        stored = sum(
            chunk.total_uncompressed_size
            for chunk in chunks
            if chunk.path_in_schema in read or chunk.path_in_schema.partition(".")[0] in nested
        )
        limits.require_at_most(stored, limits.TABLE_BYTES, address, "bytes once unpacked")
        with storage.open_file(address) as again:
            # As dictionaries first, because a small file can repeat one long text a million times.
            table = pq.ParquetFile(again, read_dictionary=names).read(names + nested)
        table.validate(full=True)
        size = sum(_text_bytes(chunk) for column in table.columns for chunk in column.chunks)
        limits.require_at_most(size, limits.TABLE_BYTES, address, "bytes once unpacked")
        return TextTable.of(address, table.column_names, table.columns, np.arange(1, len(table) + 1))


def _text_bytes(chunk: pa.Array) -> int:
    if not pa.types.is_dictionary(chunk.type) or pa.types.is_primitive(chunk.type.value_type):
        return chunk.nbytes
    return pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0


def _is_nested_text(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) and "binary" not in str(kind)


def _is_plain(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))
