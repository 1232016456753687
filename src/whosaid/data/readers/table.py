"""Tables of text that remember each row's file and number."""

import json
import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.core import limits
from whosaid.core.errors import SHOWN_ITEMS, InputError, bullet_list

PADDING = " \t\r\n\0\u00a0\u200b\ufeff"
TEXT = pa.large_string()
LEFT_OUT = "#left_out"  # the column that says why a row is no grade
OBJECTS = r"^\[?\s*\{"  # the start of a cell with a JSON object, or a list of them


@dataclass(frozen=True)
class TextTable:
    """Trimmed text cells, empty where the file has none, under column names spelt as `column_key` spells them."""

    cells: pa.Table
    sources: Sequence[str]
    source_of_row: np.ndarray
    row_numbers: np.ndarray
    headings: Mapping[str, str] = field(default_factory=dict)  # as typed, by key; empty for a file without a header
    warnings: tuple[str, ...] = ()  # from reading the file; whoever reads a table passes them on

    @classmethod
    def of(cls, source: str, names: Sequence[str] | None, columns: Sequence[pa.Array], rows: np.ndarray) -> "TextTable":
        """Without blank rows, and without the repeated headers of files that were pasted together."""
        limits.require_at_most(len(columns), limits.COLUMNS, source, "columns")
        headings = [name.strip(PADDING) for name in names] if names is not None else [""] * len(columns)
        cells, typed, uses = {}, {}, Counter(map(column_key, headings))
        blank, header = np.ones(len(rows), bool), np.full(len(rows), names is not None)
        for number, (heading, column) in enumerate(zip(headings, map(as_text, columns), strict=True), 1):
            key, lengths = column_key(heading), pc.binary_length(column).to_numpy()
            key += f"#{number}" * (not key or uses[key] > 1)
            if (longest := lengths.max(initial=0)) > limits.CELL_LENGTH:
                place, cure = f"{source}, row {rows[lengths.argmax()]}", "Close its quote, or shorten it"
                limits.require_at_most(longest, limits.CELL_LENGTH, place, "characters in a cell", cure)
            cells[key], typed[key] = column, heading
            blank &= lengths == 0
            header &= header.any() and pc.equal(column, heading).to_numpy()
        table = cls(pa.table(cells), [source], np.zeros(len(rows), np.int32), rows, typed if names is not None else {})
        return table.where(~(blank | header))

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def keys(self) -> list[str]:
        return self.cells.column_names

    def has(self, column: str) -> bool:
        return self.cells.schema.get_field_index(column) >= 0

    def place(self, index: int | np.integer) -> str:
        return f"{self.sources[self.source_of_row[index]]}, row {self.row_numbers[index]}"

    def places(self, mask: np.ndarray) -> str:
        rows = np.flatnonzero(mask)
        return bullet_list([self.place(row) for row in rows[:SHOWN_ITEMS]], len(rows))

    def heading(self, key: str) -> str:
        return self.headings.get(key) or key

    def name(self, key: str) -> str:
        """As `columns` can name it: the heading, with the column's number where another has the same."""
        return self.heading(key) if column_key(self.heading(key)) == key else key

    def header_text(self) -> str:
        return ", ".join(repr(name[:40]) for name in list(filter(None, self.headings.values()))[:20]) or "nothing"

    def take(self, rows: np.ndarray) -> "TextTable":
        return replace(
            self,
            cells=self.cells.take(rows),
            source_of_row=self.source_of_row[rows],
            row_numbers=self.row_numbers[rows],
        )

    def where(self, mask: np.ndarray) -> "TextTable":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def with_columns(
        self, columns: Mapping[str, pa.ChunkedArray | Sequence[str]], drop: Sequence[str] = ()
    ) -> "TextTable":
        dropped = set(drop)
        kept = {key: column for key, column in zip(self.keys, self.cells.columns, strict=True) if key not in dropped}
        return replace(self, cells=pa.table(kept | {key: as_text(column) for key, column in columns.items()}))

    def with_headed(self, columns: Mapping[str, pa.ChunkedArray | Sequence[str]], drop: Sequence[str]) -> "TextTable":
        """As `with_columns`, for headings in place of keys."""
        table = self.with_columns({column_key(heading): own for heading, own in columns.items()}, drop)
        return replace(table, headings={**self.headings, **{column_key(heading): heading for heading in columns}})

    def marked(self, reason: str, mask: np.ndarray) -> "TextTable":
        """With these rows to be left out. A row keeps its first reason."""
        if not (mask := mask & ~self.filled(LEFT_OUT)).any():
            return self
        return self.with_columns(
            {LEFT_OUT: pc.if_else(mask, reason, self.cells[LEFT_OUT] if self.has(LEFT_OUT) else "")}
        )

    def warned(self, *warnings: str) -> "TextTable":
        return replace(self, warnings=(*self.warnings, *warnings))

    def texts(self, column: str) -> list[str]:
        """Empty texts where there is no such column."""
        return self.cells[column].to_pylist() if self.has(column) else [""] * len(self)

    def among(self, column: str, values: Sequence[str]) -> np.ndarray:
        return pc.is_in(self.cells[column], pa.array(values, TEXT)).to_numpy()

    def filled(self, column: str) -> np.ndarray:
        return ~self.among(column, [""]) if self.has(column) else np.zeros(len(self), bool)

    def distinct(self, column: str) -> list[str]:
        return pc.unique(self.cells[column]).sort().to_pylist()

    def matching(self, column: str, pattern: str) -> list[str]:
        """The distinct texts in which a regular expression is found."""
        texts = pc.unique(self.cells[column])
        return texts.filter(pc.match_substring_regex(texts, pattern)).to_pylist()

    def codes(self, column: str, values: Sequence[str]) -> np.ndarray:
        """Each cell's position in `values`, or -1."""
        return pc.index_in(self.cells[column], pa.array(values, TEXT)).fill_null(-1).to_numpy()

    def row_codes(self, columns: Sequence[str]) -> np.ndarray:
        """Numbers from 0 that are equal for rows that are equal in `columns`, in order of appearance."""
        codes = np.zeros(len(self), np.int64)
        for column in columns:
            own = self.cells[column].combine_chunks().dictionary_encode()
            both = codes * len(own.dictionary) + own.indices.to_numpy()
            codes = _by_appearance(both) if codes.any() else both
        return codes

    def kinds(self, *columns: str) -> int:
        """How many different rows these columns have."""
        return int(self.row_codes(columns).max(initial=-1)) + 1

    def translated(self, column: str, translations: Mapping[str, str]) -> "TextTable":
        if not translations:
            return self
        found = pc.index_in(self.cells[column], pa.array(list(translations), TEXT))
        new = pa.array(list(translations.values()), TEXT).take(found)
        return self.with_columns({column: pc.coalesce(new, self.cells[column])})

    def require_filled(self, column: str) -> None:
        if (empty := ~self.filled(column)).any():
            raise InputError(f"Some rows have no {column}. Fill it in or remove the row:{self.places(empty)}")


@dataclass
class Layout:
    """A file's grades as a table with image_id, grade and, where the file has graders, grader_id."""

    name: str
    table: TextTable
    took: dict[str, str]  # by role, the column or question


def _by_appearance(numbers: np.ndarray) -> np.ndarray:
    """Rows mostly come in runs, so sorting is faster than hashing."""
    _, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    return np.cumsum(np.bincount(first))[first][inverse] - 1


def stacked(table: TextTable, keys: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and each cell's place among them as [columns, rows]."""
    cells = pa.chunked_array([chunk for key in keys for chunk in table.cells[key].chunks], TEXT)
    texts = pc.unique(cells)
    return texts.to_pylist(), pc.index_in(cells, texts).to_numpy().reshape(len(keys), len(table))


def melted(table: TextTable, roles: Mapping[str, Mapping[str, str]], blank: Container[str]) -> TextTable:
    """A row for each grade in some columns. `roles` has, by role and column, what the column's heading says."""
    keys = list(next(iter(roles.values())))
    texts, codes = stacked(table, keys)
    given = np.array([text not in blank for text in texts])[codes.T] & ~table.filled(LEFT_OUT)[:, None]
    given[:, 0] |= ~given.any(axis=1)  # a row without a grade stays, so that it is counted
    row, column = np.nonzero(given)
    columns = {role: pa.array(list(names.values()), TEXT).take(column) for role, names in roles.items()}
    columns["grade"] = pa.array([text * (text not in blank) for text in texts], TEXT).take(codes[column, row])
    return table.with_columns({}, drop=keys).take(row).with_columns(columns)


def joined(tables: Sequence[TextTable]) -> TextTable:
    if len(tables) == 1:
        return tables[0]
    cells = pa.concat_tables([table.cells for table in tables], promote_options="default")
    offsets = np.cumsum([0, *(len(table.sources) for table in tables)])
    return TextTable(
        pa.table({key: cells[key].fill_null("").combine_chunks() for key in cells.column_names}),
        [source for table in tables for source in table.sources],
        np.concatenate([table.source_of_row + offset for table, offset in zip(tables, offsets, strict=False)]),
        np.concatenate([table.row_numbers for table in tables]),
        {key: heading for table in tables for key, heading in table.headings.items()},
        tuple(dict.fromkeys(warning for table in tables for warning in table.warnings)),
    )


def column_key(name: str) -> str:
    """`Image ID`, `image-id` and `image_id` are one column."""
    folded = name.strip(PADDING).casefold()
    return folded if re.match(r"p_-\d", folded) else re.sub(r"[\s_-]+", "_", folded)  # p_-1 is not p_1


def as_text(column: pa.ChunkedArray | pa.Array | Sequence[str]) -> pa.ChunkedArray:
    if not isinstance(column, pa.ChunkedArray):
        column = pa.chunked_array([column if isinstance(column, pa.Array) else pa.array(column, TEXT)])
    if pa.types.is_nested(column.type):
        texts = [None if value is None else json.dumps(value, default=str) for value in column.to_pylist()]
        column = pa.chunked_array([texts], TEXT)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        if pc.all(pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**53))).as_py():
            column = column.cast(pa.int64(), safe=False)  # ids that pandas widened; Arrow would write 1e+10
    return pc.utf8_trim(column.cast(TEXT).fill_null(""), PADDING)
