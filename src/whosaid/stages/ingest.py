"""Read and check a run's inputs, and store them as a snapshot and, apart from it, the test labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.config import Config
from whosaid.core import messages
from whosaid.core.errors import Problems
from whosaid.core.formats import digest
from whosaid.data.grades import Asked
from whosaid.data.inputs import Inputs, gather_inputs
from whosaid.data.labels import labels_of
from whosaid.data.readers.grade_files import GRADE_COLUMNS, read_grade_files
from whosaid.data.readers.table import TextTable
from whosaid.data.set_aside import save_set_aside
from whosaid.data.snapshot import (
    NO_LABEL,
    PRIVILEGED,
    USER_COLUMN,
    PrivilegedColumn,
    Snapshot,
    SnapshotManifest,
    cell_hashes,
    row_hashes,
    save_test_labels,
    unordered_digest,
)
from whosaid.data.splits import TRUSTED
from whosaid.data.suggestions import Attempt
from whosaid.data.summary import describe_files
from whosaid.stages.workers import on_workers


def ingest(config: Config, snapshot_dir: Path, test_labels_dir: Path, *, cache_uri: str | None = None) -> None:
    problems = Problems()
    read = read_grade_files(config.data.grades, config.data, config.classes, problems)
    inputs = gather_inputs(config, read, cache_uri, problems, on_workers(config, cache_uri))
    Attempt(config.data.grades, config.data, Asked(config, config.questions)).suggest(problems)
    problems.raise_any()
    assert read and inputs
    grades, classes, counts, excluded = inputs.grades, inputs.classes, inputs.image_counts(), inputs.excluded
    images, grade_table = _image_table(inputs), _grade_table(grades, inputs.image_ids, classes, inputs.privileged)
    manifest = SnapshotManifest(
        classes=classes,
        positive_labels=inputs.positive,
        privileged=[
            PrivilegedColumn(name=name, kind="number" if pa.types.is_floating(column.type) else "category")
            for name, column in inputs.privileged.items()
        ],
        validation="reference" if len(inputs.reference["val"]) else "grades",
        grades_read=read.rows_read,
        grades=len(grades),
        graders=len(grades.distinct("grader_id")),
        images=counts,
        pictures_sought=len(inputs.splits),
        excluded_grades=excluded.grades,
        passed=excluded.passed,
        pictures=config.data.items,
        items=inputs.traits,
        provisional=config.data.reference is None,
        ungraded_items=inputs.ungraded_items,
        fingerprints=_fingerprints(images, grade_table, classes, list(counts)),
        warnings=inputs.warnings,
    )
    save_set_aside(snapshot_dir, excluded.images)
    Snapshot(images, grade_table, manifest).save(snapshot_dir)
    test = inputs.reference["test"].where(
        inputs.reference["test"].among("image_id", inputs.image_ids[-counts["test"] :])
    )
    test_labels = {"image_id": test.cells["image_id"], "label": labels_of(test, classes)}
    save_test_labels(test_labels_dir, pa.table(test_labels | _user_columns(test, ("image_id", "grade", "split"))))

    messages.progress(describe_files(read.files))
    messages.progress(
        f"{len(grades):,} grades by {manifest.graders:,} graders, {len(classes)} classes; "
        f"{counts['train']:,} training, {counts['val']:,} validation and {counts['test']:,} test images"
    )
    if config.data.trusted:
        labelled = len(inputs.pictures.keys() & inputs.trusted.image_ids)
        messages.progress(f"{labelled:,} trusted labels, {counts.get(TRUSTED, 0):,} of them on images without a grade")
    if left_out := [f"{n:,} {reason.replace('_', ' ')}" for reason, n in excluded.grades.items() if n]:
        messages.progress(f"grades left out: {', '.join(left_out)}")
    if inputs.ungraded_items:
        messages.progress(f"{inputs.ungraded_items:,} {inputs.traits.noun} have no grade; `whosaid regrade` ranks them")
    if inputs.privileged:
        messages.progress("privileged: " + ", ".join(f"{c.name} ({c.kind})" for c in manifest.privileged))
    for warning in inputs.warnings:
        messages.warning(warning)


def _user_columns(table: TextTable, standard: Sequence[str]) -> dict[str, pa.ChunkedArray]:
    return {USER_COLUMN + name: table.cells[name] for name in sorted(table.cells.column_names) if name not in standard}


def _image_table(inputs: Inputs) -> pa.Table:
    image_ids, splits, groups, pictures = inputs.image_ids, inputs.splits, inputs.groups, inputs.pictures
    labels: dict[str, int] = {}
    for table in (inputs.reference["val"], *inputs.trusted.tables):
        labels |= zip(table.texts("image_id"), labels_of(table, inputs.classes), strict=True)
    return pa.table(
        {
            "image_id": image_ids,
            "split": [splits[image_id] for image_id in image_ids],
            "group": [groups.get(image_id, "") for image_id in image_ids],
            "label": pa.array([labels.get(image_id, NO_LABEL) for image_id in image_ids], pa.int32()),
            "sha256": [pictures[image_id].sha256 for image_id in image_ids],
            "source": [pictures[image_id].location.source for image_id in image_ids],
            "position": [pictures[image_id].location.position for image_id in image_ids],
        }
    )


def _grade_table(
    grades: TextTable, image_ids: list[str], classes: Sequence[str], privileged: Mapping[str, pa.Array]
) -> pa.Table:
    columns = {
        "row": grades.codes("image_id", image_ids),
        "grader_id": grades.cells["grader_id"],
        "label": labels_of(grades, classes),
        "order": np.arange(len(grades)),
    }
    columns |= {f"{PRIVILEGED}{index}": column for index, column in enumerate(privileged.values())}
    return pa.table(columns | _user_columns(grades, GRADE_COLUMNS)).sort_by("row")


def _fingerprints(images: pa.Table, grades: pa.Table, classes: Sequence[str], splits: Sequence[str]) -> dict[str, str]:
    """Of each split's content: file names, formats and row order do not count."""
    rows, privileged = grades["row"].to_numpy(), [name for name in grades.column_names if name.startswith(PRIVILEGED)]
    columns = ["image_id", "sha256", "label"]
    if pc.any(pc.not_equal(images["group"], "")).as_py():
        columns.append("group")  # it decides the folds
    of_images = row_hashes(cell_hashes(images[name]) for name in columns)
    of_grades = row_hashes(
        [of_images[rows], *(cell_hashes(grades[name]) for name in ("grader_id", "label", *privileged))]
    )
    masks = {split: pc.equal(images["split"], split).to_numpy() for split in splits}
    return {
        split: digest([classes, unordered_digest(of_images[mask]), unordered_digest(of_grades[mask[rows]])])
        for split, mask in masks.items()
    }
