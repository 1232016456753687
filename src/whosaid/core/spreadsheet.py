"""CSV output that is safe to open in a spreadsheet."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.core import storage

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_ROWS_AT_ONCE = 100_000


def _cells(values: Any) -> pa.Array:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        numbers = values.astype(float).round(8) if values.dtype.kind == "f" else values
        return pa.array(numbers, from_pandas=True).cast(pa.string()).fill_null("")
    texts = ["" if value is None else str(value) for value in values]
    try:
        cells = pa.array(texts, pa.string())
    except UnicodeEncodeError:  # a file's name may hold any bytes
        cells = pa.array([text.encode(errors="backslashreplace").decode() for text in texts], pa.string())
    formula = pc.and_not(pc.match_substring_regex(cells, r"^ *[=+@\t\r-]"), pc.match_substring_regex(cells, _NUMBER))
    cells = pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, r'[",;\t\r\n]'), quoted, cells)


def write_columns(path: Path, columns: Mapping[str, Any]) -> None:
    """Text that would start a formula gets a leading apostrophe; numbers such as -1 stay as they are."""
    parts = [",".join(_cells(list(columns)).to_pylist())]
    for start in range(0, len(next(iter(columns.values()))), _ROWS_AT_ONCE):
        cells = (_cells(column[start : start + _ROWS_AT_ONCE]) for column in columns.values())
        parts.append("\n".join(pc.binary_join_element_wise(*cells, ",").to_pylist()))
    storage.write_bytes(str(path), "\n".join([*parts, ""]).encode())


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = list(zip(*rows, strict=True)) or [()] * len(header)
    write_columns(path, dict(zip(header, columns, strict=True)))


def write_records(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    write_csv(path, list(records[0]), (list(record.values()) for record in records))
