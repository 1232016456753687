"""The items of a table that is sent to a served model."""

from typing import Any

from whosaid.core.errors import InputError
from whosaid.inference.contents import ItemError, Kind, text_bytes, vector_bytes
from whosaid.inference.encoder import EncoderSpec


def request_items(table: Any, encoder: EncoderSpec) -> list[bytes | ItemError]:
    """`table` is a DataFrame with the column named after the kind of item, or with the columns of training."""
    if encoder.kind in table:
        cells = list(table[encoder.kind])
    elif encoder.columns and all(name in table for name in encoder.columns):
        rows = table[list(encoder.columns)].to_numpy()
        cells = list(rows if encoder.kind == "features" else rows[:, 0])
    else:
        absent = [name for name in encoder.columns if name not in table]
        further = f", or the columns of training, of which {absent[0]!r} is missing" if absent else ""
        raise InputError(f"The model needs a column named {encoder.kind!r}{further}.")
    return [_content(cell, encoder.kind) for cell in cells]


def _content(cell: Any, kind: Kind) -> bytes | ItemError:
    if kind == "image":
        return bytes(cell) if isinstance(cell, bytes | bytearray) else b""
    if kind == "text":
        return text_bytes(cell) if isinstance(cell, str) else b""
    try:
        return vector_bytes(cell)
    except ItemError as error:
        return error
