"""Trusted labels: adjudicated classes (ground truth) to learn from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from whosaid.config.reading import Database, Reading
from whosaid.core.classes import class_key
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.labels import answers_among
from whosaid.data.readers.table import TextTable
from whosaid.data.splits import read_answers, splits_of


@dataclass(frozen=True)
class Trusted:
    tables: list[TextTable] = field(default_factory=list)  # one, or none where the config names no file
    warnings: list[str] = field(default_factory=list)

    @property
    def image_ids(self) -> list[str]:
        return [image_id for table in self.tables for image_id in table.distinct("image_id")]


def read_trusted(pattern: str | Database, reading: Reading, reference: Mapping[str, TextTable]) -> Trusted:
    """Without the reference's test and validation images. One file with a split column can serve as both."""
    table = read_answers(pattern, "data.trusted", reading)
    if table.has("split"):
        table = table.where(splits_of(table) != "test")
    found = Trusted()
    tested = reference["test"].distinct("image_id") if reference else []
    for reason, select in (
        ("are test images, so nothing learns from them", lambda rows: rows.among("image_id", tested)),
        ("have no grade yet", lambda rows: ~rows.filled("grade")),
        ("are called ungradable", lambda rows: answers_among(rows, reading.ungradable)),
    ):
        if (mask := select(table)).any():
            found.warnings.append(f"some rows of data.trusted {reason} ({mask.sum():,}):{table.places(mask)}")
            table = table.where(~mask)
    if reference:
        _require_one_label([reference["val"], table])
        validating = set(_asked(reference["val"], table))
        table = table.where(np.array([own not in validating for own in _asked(table, reference["val"])], bool))
    else:
        _require_one_label([table])
    return replace(found, tables=[table])


def _asked(table: TextTable, *others: TextTable) -> list[tuple[str, str]]:
    """Each row's item, and its question if all the tables name theirs."""
    named = all(own.has("question") for own in others)
    return list(zip(table.texts("image_id"), table.texts("question") if named else [""] * len(table), strict=True))


def _require_one_label(tables: list[TextTable]) -> None:
    first: dict[tuple[str, str], tuple[str, TextTable, int]] = {}
    conflicts = []
    for table in tables:
        keys = map(class_key, table.texts("grade"))
        for row, (asked, grade) in enumerate(zip(_asked(table, *tables), keys, strict=True)):
            earlier, earlier_table, earlier_row = first.setdefault(asked, (grade, table, row))
            if earlier != grade:
                conflicts.append(f"{asked[0]!r}: {earlier_table.place(earlier_row)} and {table.place(row)}")
    if conflicts:
        raise InputError(f"Some images have two different adjudicated labels. Keep one:{bullet_list(conflicts)}")
