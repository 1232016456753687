"""From a table's cells to feature vectors, however the numbers are spelled."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.core.classes import number_in
from whosaid.core.errors import InputError
from whosaid.data.readers.table import TEXT, as_text, column_key
from whosaid.inference.contents import ItemError, vector_bytes

_ROWS_TO_TELL = 10  # a column without numbers from a few faulty cells
_TRUTHS = {"true": 1.0, "false": 0.0}
_DECIMAL = (
    r"^[-+]?((0|\d{4,})?[.]\d+|[\d\pZ']+[.](\d{1,2}|\d{4,}))([eE][-+]?\d+)?$"  # whose mark cannot be one of thousands
)
_UNCLEAR = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def feature_vectors(address: str, names: Sequence[str], columns: Sequence[pa.Array]) -> list[bytes | ItemError]:
    """Each row's bytes, or why it has none. `columns` is one column of lists, or one column a feature."""
    first = columns[0]
    if len(columns) == 1 and (pa.types.is_nested(first.type) or _holds_spelled_lists(names[0], first)):
        return [_vector(cell) for cell in first]
    return _vectors_of_columns(address, names, columns)


def _holds_spelled_lists(name: str, column: pa.Array) -> bool:
    if column.type not in (pa.string(), TEXT):
        return False
    if column_key(name) == "features":
        return True
    bracketed = pc.mean(pc.starts_with(column.filter(pc.not_equal(column, "")), "[")).as_py() or 0
    return bracketed > 0.5  # a few texts may start with a bracket too


def _vector(cell: pa.Scalar) -> bytes | ItemError:
    try:
        if not cell.is_valid:
            return b""
        if isinstance(cell, pa.ListScalar):
            return vector_bytes(cell.values.to_numpy(zero_copy_only=False))
        text = re.sub(r'np\.\w+\(|[)"]', "", str(cell.as_py())).strip("[]({} ")  # NumPy spells np.float32(0.5)
        if "..." in text:
            return ItemError("the vector was shortened with '...' when it was saved. Save the table as Parquet")
        separator = next((mark for mark in ";," if mark in text), None)  # only one, so that 0,5;1,5 is not four numbers
        return vector_bytes(text.split(separator) if text else None)
    except ItemError as error:
        return error


def _vectors_of_columns(address: str, names: Sequence[str], columns: Sequence[pa.Array]) -> list[bytes | ItemError]:
    vectors = np.empty((len(columns[0]), len(columns)), "<f4")
    thousands = _thousands_mark([column for column in columns if column.type in (pa.string(), TEXT)])
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        if pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.large_binary()):
            raise _no_numbers(address, name)
        with np.errstate(over="ignore"):
            vectors[:, index] = _numbers(column, thousands)
    contents: list[bytes | ItemError] = [vector.tobytes() for vector in vectors]
    unusable = ~np.isfinite(vectors)
    if len(vectors) >= _ROWS_TO_TELL and (useless := unusable.all(axis=0)).any():
        index = int(useless.argmax())
        if not _UNCLEAR.fullmatch(str(columns[index][0].as_py())):
            raise _no_numbers(address, names[index])
    for row in np.flatnonzero(unusable.any(axis=1)):
        index = int(unusable[row].argmax())
        contents[row] = ItemError(f"the column {names[index]!r} {_fault(columns[index][row].as_py())}")
    return contents


def _fault(cell: object) -> str:
    if cell in (None, ""):
        return "is empty"
    if _UNCLEAR.fullmatch(str(cell)):
        return f"holds {cell!r}, whose comma may mark decimals or thousands. Save it with a decimal point or no mark"
    return f"holds {str(cell)[:40]!r}, which is not a finite number"


def _no_numbers(address: str, name: str) -> InputError:
    return InputError(
        f"{address}: the column {name!r} holds no numbers, so it cannot be a feature. Mend or remove it, or "
        "name the items' columns in data.text_column or data.feature_columns."
    )


def _thousands_mark(texts: Sequence[pa.Array]) -> str | None:
    """The point or the comma, where the table's decimals show that they use only the other."""

    def marks_decimals(mark: str) -> bool:
        pattern = _DECIMAL.replace("[.]", f"[{mark}]")
        return any(pc.any(pc.match_substring_regex(column, pattern)).as_py() for column in texts)

    others = [mark for mark in ".," if not marks_decimals(mark)]
    return others[0] if len(others) == 1 else None


def _numbers(column: pa.Array, thousands: str | None) -> np.ndarray:
    """NaN where a cell holds no number, or one that can be read in two ways."""
    if thousands != "." or column.type not in (pa.string(), TEXT):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # commas, truth values, or a cell of other text
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    texts = as_text(column).to_pylist()
    return np.array([_TRUTHS.get(text.casefold(), number_in(text, thousands)) for text in texts])
