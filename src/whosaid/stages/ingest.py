"""Read and check a run's inputs, and store them as a snapshot and, apart from it, the test labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from whosaid import messages
from whosaid.config import Config
from whosaid.data.answers import answers_among, classes_in, labels_of, stray_class_warnings
from whosaid.data.exclusions import exclude_grades
from whosaid.data.leakage import leak_warnings
from whosaid.data.privileged import typed_columns, with_privileged_columns
from whosaid.data.reference import read_reference
from whosaid.data.screening import ScreenedPicture, screen_pictures
from whosaid.data.set_aside import (
    DUPLICATE_PICTURE,
    SetAside,
    describe_unusable,
    require_few_unusable,
    save_set_aside,
)
from whosaid.data.snapshot import NO_LABEL, PRIVILEGED, USER_COLUMN, Snapshot, fingerprint, save_test_labels
from whosaid.data.splits import SPLITS, assign_splits, read_groups, require_filled_splits
from whosaid.data.tables import TextTable, read_table
from whosaid.errors import InputError, bullet_list
from whosaid.formats import digest

GRADE_COLUMNS = ("image_id", "grader_id", "grade")


def ingest(config: Config, snapshot_dir: Path, test_labels_dir: Path, *, cache_uri: str | None = None) -> None:
    data = config.data
    grades = read_table(data.grades, GRADE_COLUMNS, "data.grades")
    grades.require_filled("image_id")
    grades.require_filled("grader_id")
    grades_read = len(grades)
    grades = with_privileged_columns(grades, config)
    reference = read_reference(data.reference)
    groups = read_groups(data.group_column, [grades, *reference.values()])
    # From here on the reference's training rows are out of reach, so nothing can learn from them.
    reference = {split: reference[split] for split in ("val", "test")}
    held_out = {image_id: split for split, rows in reference.items() for image_id in rows.distinct("image_id")}
    splits = assign_splits(grades.distinct("image_id"), held_out, groups, data.validation_share)

    grades, excluded = exclude_grades(grades, data, splits, adjudicated=list(held_out))
    for split, rows in reference.items():
        rows.require_filled("grade")
        ungradable = answers_among(rows, data.ungradable)
        excluded.images += [
            SetAside(image_id, split, "ungradable", "the reference calls it ungradable")
            for image_id in rows.where(ungradable).distinct("image_id")
        ]
        reference[split] = rows.where(~ungradable)
    for item in excluded.images:
        del splits[item.image_id]
    require_filled_splits(Counter(splits.values()))

    # Test labels have no say in what the classes are.
    classes = config.classes or classes_in([grades, reference["val"]])
    positive = _positive_labels(config, classes)
    for table in (grades, *reference.values()):
        labels_of(table, classes)

    pictures, without_picture = screen_pictures(data.images, splits, cache_uri)
    require_few_unusable(without_picture, len(splits), data.max_bad_picture_share)
    image_ids = sorted(pictures, key=lambda image_id: (SPLITS.index(splits[image_id]), image_id))
    counts = Counter(splits[image_id] for image_id in image_ids)
    require_filled_splits(counts)
    grades = excluded.drop(grades, ~grades.among("image_id", image_ids), "image_set_aside")

    images = _image_table(image_ids, splits, groups, pictures, reference["val"], classes)
    privileged, privileged_warnings = typed_columns(grades, config)
    grade_table = _grade_table(grades, image_ids, classes, privileged)
    warnings = excluded.warnings + _picture_warnings(without_picture) + _group_warnings(images)
    warnings += [] if config.classes else stray_class_warnings([grades, reference["val"]], classes)
    warnings += privileged_warnings + leak_warnings(privileged, labels_of(grades, classes))
    manifest: dict[str, Any] = {
        "classes": classes,
        "positive_labels": positive,
        "privileged": [
            {"name": name, "kind": "number" if pa.types.is_floating(column.type) else "category"}
            for name, column in privileged.items()
        ],
        "validation": "reference" if len(reference["val"]) else "grades",
        "grades_read": grades_read,
        "grades": len(grades),
        "graders": len(grades.distinct("grader_id")),
        "images": {split: counts[split] for split in SPLITS},
        "pictures_sought": len(splits),
        "excluded_grades": excluded.grades,
        "fingerprints": _fingerprints(images, grade_table, classes),
        "warnings": warnings,
    }
    save_set_aside(snapshot_dir, excluded.images + without_picture)
    Snapshot(images, grade_table, manifest).save(snapshot_dir)
    test = reference["test"].where(reference["test"].among("image_id", image_ids))
    test_labels = {"image_id": test.cells["image_id"], "label": labels_of(test, classes)}
    save_test_labels(test_labels_dir, pa.table(test_labels | _user_columns(test, ("image_id", "grade", "split"))))

    messages.progress(
        f"{len(grades):,} grades by {manifest['graders']:,} graders, {len(classes)} classes; "
        f"{counts['train']:,} training, {counts['val']:,} validation and {counts['test']:,} test images"
    )
    if left_out := [f"{n:,} {reason.replace('_', ' ')}" for reason, n in excluded.grades.items() if n]:
        messages.progress(f"grades left out: {', '.join(left_out)}")
    if privileged:
        messages.progress("privileged: " + ", ".join("{name} ({kind})".format(**c) for c in manifest["privileged"]))
    for warning in warnings:
        messages.warning(warning)


def _positive_labels(config: Config, classes: tuple[str, ...]) -> list[int]:
    try:
        return config.positive_labels(classes)
    except ValueError as error:
        raise InputError(f"{config.data.grades}: {error}") from None


def _user_columns(table: TextTable, standard: Sequence[str]) -> dict[str, pa.ChunkedArray]:
    return {USER_COLUMN + name: table.cells[name] for name in sorted(table.cells.column_names) if name not in standard}


def _image_table(
    image_ids: list[str],
    splits: Mapping[str, str],
    groups: Mapping[str, str],
    pictures: Mapping[str, ScreenedPicture],
    validation: TextTable,
    classes: Sequence[str],
) -> pa.Table:
    labels = dict(zip(validation.cells["image_id"].to_pylist(), labels_of(validation, classes), strict=True))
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


def _fingerprints(images: pa.Table, grades: pa.Table, classes: Sequence[str]) -> dict[str, str]:
    """Of each split's content: file names, formats and row order do not count."""
    split_of_row = images["split"].to_numpy()
    rows = grades["row"].to_numpy()
    privileged = [name for name in grades.column_names if name.startswith(PRIVILEGED)]
    grades = grades.select(["grader_id", "label", *privileged]).append_column("image_id", images["image_id"].take(rows))
    images = images.select(["image_id", "sha256", "label"])
    masks = {split: split_of_row == split for split in SPLITS}
    return {
        split: digest([classes, fingerprint(images.filter(mask)), fingerprint(grades.filter(mask[rows]))])
        for split, mask in masks.items()
    }


def _picture_warnings(set_aside: Sequence[SetAside]) -> list[str]:
    warnings = describe_unusable(set_aside)
    if copies := [str(item) for item in set_aside if item.reason == DUPLICATE_PICTURE]:
        warnings.append(f"pictures identical to a held-out one were dropped ({len(copies):,}):{bullet_list(copies)}")
    return warnings


def _group_warnings(images: pa.Table) -> list[str]:
    pairs = images.group_by(["group", "split"]).aggregate([])["group"].to_pylist()
    shared = sorted(repr(group) for group, n in Counter(pairs).items() if group and n > 1)
    if not shared:
        return []
    return [f"groups with images in two splits make the scores too good ({len(shared):,}):{bullet_list(shared)}"]
