"""CSV output that is safe to open in a spreadsheet."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from whosaid.core import storage

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def _cells(values: Any) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return pa.array(values.astype(float).round(8) if values.dtype.kind == "f" else values, from_pandas=True)
    # A file's name may hold any bytes.
    texts = [None if value is None else str(value).encode(errors="backslashreplace") for value in values]
    cells = pa.array(texts, pa.string())
    formula = pc.and_not(pc.match_substring_regex(cells, r"^ *[=+@\t\r-]"), pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)


def _quoting(columns: Iterable[pa.Array]) -> str:
    """Arrow quotes all text or none."""
    texts = (column for column in columns if pa.types.is_string(column.type))
    return "needed" if any(pc.match_substring_regex(own, r'[",;\t\r\n]').true_count for own in texts) else "none"


def write_columns(path: Path | str, columns: Mapping[str, Any]) -> None:
    """Text that would start a formula gets a leading apostrophe; numbers such as -1 stay as they are."""
    header, cells, content = _cells(list(columns)), list(map(_cells, columns.values())), pa.BufferOutputStream()
    options = pacsv.WriteOptions(quoting_style=_quoting(cells), quoting_header=_quoting([header]))
    pacsv.write_csv(pa.table(cells, names=header.to_pylist()), content, options)
    storage.write_bytes(str(path), content.getvalue().to_pybytes())


def write_questions(path: Path | str, tables: Mapping[str, Mapping[str, Any]]) -> None:
    """Each question's columns. With several, the second column names it, and one that a question lacks is empty."""
    if len(tables) == 1:
        return write_columns(path, *tables.values())
    parts = []
    for name, table in tables.items():
        cells = {key: _cells(own).cast(pa.string()) for key, own in table.items()}
        first, own = next(iter(cells.items()))
        parts.append(pa.table({first: own, "question": _cells([name] * len(own))} | cells))
    whole = pa.concat_tables(parts, promote_options="default")
    keys = sorted(whole.column_names, key=lambda key: key.startswith("p_"))
    return write_columns(path, {key: whole[key].combine_chunks() for key in keys})


def write_csv(path: Path | str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = list(zip(*rows, strict=True)) or [()] * len(header)
    write_columns(path, dict(zip(header, columns, strict=True)))


def write_records(path: Path | str, records: Sequence[Mapping[str, object]]) -> None:
    write_csv(path, list(records[0]), (list(record.values()) for record in records))
