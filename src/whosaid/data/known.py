"""Known answers, which anchor a consensus."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from whosaid.consensus.em import UNKNOWN
from whosaid.core.errors import InputError
from whosaid.data.grades import Grades
from whosaid.data.labels import labels_of
from whosaid.data.readers.aliases import with_aliases_resolved
from whosaid.data.readers.table import TextTable
from whosaid.data.reference import read_answers


def known_labels(known: Mapping[Any, Any] | str | os.PathLike[str], grades: Grades) -> np.ndarray:
    """Each graded image's known class, or UNKNOWN."""
    if isinstance(known, Mapping):
        columns = [list(map(str, known)), list(map(str, known.values()))]
        table = TextTable.of("the known answers", ["image_id", "grade"], columns, np.arange(1, len(known) + 1))
        table = with_aliases_resolved(table, grades.reading)
    else:
        table = read_answers(os.fspath(known), "--known", grades.reading)
    graded = table.where(table.among("image_id", grades.image_ids) & table.filled("grade"))
    if len(table) and not len(graded):
        raise InputError(f"{table.sources[0]}: no image here has grades. Use the same image ids in both.")
    rows, own = graded.codes("image_id", grades.image_ids), labels_of(graded, grades.classes)
    labels = np.full(len(grades.image_ids), UNKNOWN)
    labels[rows] = own
    if (conflicting := labels[rows] != own).any():
        raise InputError(f"Some images have two known answers. Keep one:{graded.places(conflicting)}")
    return labels
