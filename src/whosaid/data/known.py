"""Known answers, which anchor a consensus."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from whosaid.config import Config
from whosaid.consensus.em import UNKNOWN
from whosaid.core import messages
from whosaid.core.errors import InputError
from whosaid.data.grades import Grades
from whosaid.data.labels import answers_among, labels_of
from whosaid.data.readers.aliases import with_aliases_resolved
from whosaid.data.readers.table import TextTable
from whosaid.data.splits import read_answers, read_reference
from whosaid.data.trusted import read_trusted


def known_labels(known: Mapping[Any, Any] | str | os.PathLike[str], grades: Grades) -> np.ndarray:
    """Each graded image's known class, or UNKNOWN."""
    if isinstance(known, Mapping):
        columns = [list(map(str, known)), list(map(str, known.values()))]
        table = TextTable.of("the known answers", ["image_id", "grade"], columns, np.arange(1, len(known) + 1))
        table = with_aliases_resolved(table, grades.reading)
    else:
        table = read_answers(os.fspath(known), "--known", grades.reading)
    for warning in table.warnings:
        messages.warning(warning)
    labels = _of_graded_images(table, grades)
    if len(table) and (labels == UNKNOWN).all():
        raise InputError(f"{table.sources[0]}: no image here has grades. Use the same image ids in both.")
    return labels


def configured_labels(config: Config, grades: Grades) -> tuple[np.ndarray, list[str]]:
    """The known classes that a run of this config could use, and the ids of its test images."""
    data, reading = config.data, grades.reading
    reference = read_reference(data.reference, reading) if data.reference else {}
    tables = read_trusted(data.trusted, reading, reference).tables if data.trusted else []
    if reference:
        tables = [*tables, reference["val"].where(~answers_among(reference["val"], reading.ungradable))]
    labels = np.full(len(grades.image_ids), UNKNOWN)
    for table in tables:
        labels = np.maximum(labels, _of_graded_images(table, grades))
    return labels, reference["test"].distinct("image_id") if reference else []


def _of_graded_images(table: TextTable, grades: Grades) -> np.ndarray:
    graded = table.where(table.among("image_id", grades.image_ids) & table.filled("grade"))
    rows, own = graded.codes("image_id", grades.image_ids), labels_of(graded, grades.classes)
    labels = np.full(len(grades.image_ids), UNKNOWN)
    labels[rows] = own
    if (conflicting := labels[rows] != own).any():
        raise InputError(f"Some images have two known answers. Keep one:{graded.places(conflicting)}")
    return labels
