"""The items of a table that is sent to a served model."""

import base64
from typing import Any

from whosaid.core.errors import InputError
from whosaid.inference.contents import ItemError, Kind, text_bytes, text_of, vector_bytes
from whosaid.inference.encoder import EncoderSpec


def request_items(table: Any, encoder: EncoderSpec) -> list[bytes | ItemError]:
    """`table` is a DataFrame with the column named after the kind of item, or with the columns of training."""
    if encoder.kind in table:
        cells = list(table[encoder.kind])
    elif encoder.columns and all(name in table for name in encoder.columns):
        rows = table[list(encoder.columns)].to_numpy()
        is_column_a_feature = len(encoder.columns) == encoder.width  # or else one column holds texts or lists
        cells = list(rows if is_column_a_feature else rows[:, 0])
    else:
        absent = [name for name in encoder.columns if name not in table]
        further = f", or the columns of training, of which {absent[0]!r} is missing" if absent else ""
        raise InputError(f"The model needs a column named {encoder.kind!r}{further}.")
    return [_content(cell, encoder.kind) for cell in cells]


def request_ids(column: Any) -> list[Any]:
    """As the caller sent them. Beside a gap, pandas has made floats of whole numbers."""
    is_gap = column.isna().tolist()
    cells = [None if gap else cell for cell, gap in zip(column.tolist(), is_gap, strict=True)]
    if any(is_gap):
        return [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]
    return cells


def _content(cell: Any, kind: Kind) -> bytes | ItemError:
    try:
        return vector_bytes(cell) if kind == "features" else _file_or_text(cell, kind)
    except ItemError as error:
        return error


def _file_or_text(cell: Any, kind: Kind) -> bytes:
    if isinstance(cell, list):  # MLflow makes one row of a dictionary of lists of texts
        raise ItemError(f"no {kind}: the cell holds a list. From Python, send a DataFrame with a row an item")
    if not isinstance(cell, str | bytes | bytearray):
        raise ItemError(f"no {kind}: the cell is null, or holds something else")
    if kind == "text":
        return text_bytes(cell if isinstance(cell, str) else text_of(bytes(cell)))
    if not isinstance(cell, str):
        return bytes(cell)
    try:
        return base64.b64decode("".join(cell.split()), validate=True)
    except ValueError:
        raise ItemError("not valid base64") from None
