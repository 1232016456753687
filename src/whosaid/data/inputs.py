"""A run's grades, reference and pictures, checked against each other. Ingestion and `whosaid check` share this."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from whosaid.config import Config
from whosaid.config.method_registry import KERNEL_EM
from whosaid.core.errors import InputError, Problems, bullet_list
from whosaid.data.labels import (
    answers_among,
    classes_in,
    labels_of,
    require_two_classes,
    scale_hints,
    stray_class_warnings,
)
from whosaid.data.privileged import leak_warnings, typed_columns, with_privileged_columns
from whosaid.data.provisional import NOTICE, provisional_reference
from whosaid.data.readers.grade_files import GradeFiles
from whosaid.data.readers.table import TextTable, column_key
from whosaid.data.screening import (
    ItemTraits,
    ScreenedItem,
    Screening,
    Spread,
    screen_items,
    unnamed_items,
)
from whosaid.data.set_aside import (
    SPLIT_GROUP,
    Exclusions,
    SetAside,
    describe_unusable,
    exclude_grades,
    require_few_unusable,
)
from whosaid.data.splits import (
    SPLITS,
    STORED_SPLITS,
    TRUSTED,
    assign_splits,
    outside_their_split,
    read_groups,
    read_reference,
    require_filled_splits,
)
from whosaid.data.trusted import Trusted, read_trusted


@dataclass(frozen=True)
class Inputs:
    grades: TextTable
    reference: dict[str, TextTable]  # val and test; its training rows are out of reach, so nothing learns from them
    classes: tuple[str, ...]
    positive: list[int]
    splits: dict[str, str]  # of every image whose picture was sought
    groups: dict[str, str]
    pictures: dict[str, ScreenedItem]
    traits: ItemTraits
    image_ids: list[str]  # those with a picture, by split and id
    privileged: dict[str, pa.Array]
    excluded: Exclusions
    warnings: list[str]
    ungraded_items: int
    trusted: Trusted

    def image_counts(self) -> dict[str, int]:
        counts = Counter(map(self.splits.__getitem__, self.image_ids))
        return {split: counts[split] for split in STORED_SPLITS if split in SPLITS or counts[split]}


def gather_inputs(
    config: Config, read: GradeFiles | None, cache_uri: str | None, problems: Problems, spread: Spread | None = None
) -> Inputs | None:
    """Goes on after a fault wherever it can. The result may be used only if `problems` stays empty."""
    data, reference, groups = config.data, {}, {}
    if data.reference:
        with problems.noting():
            reference = read_reference(data.reference, data)
    trusted = Trusted()
    if data.trusted:
        with problems.noting():
            trusted = read_trusted(data.trusted, data, reference)
    grades = read and read.table
    if grades:
        with problems.noting():
            grades = with_privileged_columns(grades, config)
        with problems.noting():
            groups = read_groups(data.group_column, [grades, *reference.values(), *trusted.tables])
    if grades and not data.reference:
        with problems.noting():
            reference = provisional_reference(config, grades, groups, trusted.image_ids)
    reference = {split: reference[split] for split in ("val", "test") if reference}
    held_out = {image_id: split for split, rows in reference.items() for image_id in rows.distinct("image_id")}
    graded = list(filter(None, grades.distinct("image_id"))) if grades else []
    splits = assign_splits(graded, held_out, trusted.image_ids, groups, data.validation_share)
    adjudicated = [*held_out, *trusted.image_ids]
    grades, excluded = exclude_grades(grades, data, splits, adjudicated) if grades else (None, Exclusions())
    splits |= dict.fromkeys(set(trusted.image_ids).difference(grades.distinct("image_id") if grades else ()), TRUSTED)
    for split, rows in reference.items():
        with problems.noting():
            rows.require_filled("grade")
        ungradable = answers_among(rows, data.ungradable)
        excluded.images += [
            SetAside(image_id, split, "ungradable", "the reference calls it ungradable")
            for image_id in rows.where(ungradable).distinct("image_id")
        ]
        reference[split] = rows.where(~ungradable & rows.filled("grade"))
    for item in excluded.images:
        del splits[item.image_id]

    screening = Screening()
    with problems.noting():
        screening = screen_items(data, splits, cache_uri, spread)
        config.backbone.require_kind(screening.traits.kind, config.normalize)
        require_few_unusable(screening.set_aside, len(splits), data.max_bad_picture_share, screening.traits.noun)
    grouped = {image_id: groups[image_id] for image_id in screening.usable if image_id in groups}
    parted = outside_their_split(grouped, splits, SPLIT_GROUP, "in one group with")
    pictures, traits, set_aside = screening.usable, screening.traits, screening.set_aside + parted
    for item in parted:
        del pictures[item.image_id]
    if read is None or grades is None or not reference:
        return None
    with problems.noting():
        counts = Counter(splits.values()) if problems else Counter(map(splits.__getitem__, pictures))
        require_filled_splits(counts, provisional=not data.reference)
    if absent := [name for name in config.report.columns if not reference["test"].has(column_key(name))]:
        problems.append(
            f"{data.reference or grades.sources[0]}: no column {absent[0]!r}. Add it, or correct report.columns."
        )
    classes, positive = _classes(config, grades, reference, trusted, problems)

    image_ids = [image_id for split in STORED_SPLITS for image_id in sorted(i for i in pictures if splits[i] == split)]
    grades = excluded.drop(grades, ~grades.among("image_id", image_ids), "image_set_aside")
    excluded.images += set_aside
    excluded.grades |= read.left_out
    warnings = read.warnings + trusted.warnings + excluded.warnings + screening.warnings
    warnings += describe_unusable(set_aside, traits.noun)
    for table in (grades, *reference.values(), *trusted.tables):
        warnings += [warning for warning in table.warnings if warning not in warnings]
    warnings += scale_hints(classes, bool(config.classes)) if config.ordinal is None else []
    warnings += _ungrouped_warnings(image_ids, splits, groups, data.group_column)
    if not data.reference:
        warnings.append(NOTICE)
    if trusted.image_ids and not config.method_names("estimator"):
        warnings.append(f"data.trusted only anchors the consensus. Add {KERNEL_EM} to methods to learn from it.")
    privileged: dict[str, pa.Array] = {}
    with problems.noting():
        if not problems:
            privileged, own_warnings = typed_columns(grades, config)
            warnings += (
                [] if config.classes else stray_class_warnings([grades, reference["val"], *trusted.tables], classes)
            )
            warnings += own_warnings + leak_warnings(privileged, labels_of(grades, classes))
    return Inputs(
        grades,
        reference,
        classes,
        positive,
        splits,
        groups,
        pictures,
        traits,
        image_ids,
        privileged,
        excluded,
        warnings,
        _count_ungraded(screening, excluded),
        trusted,
    )


def _count_ungraded(screening: Screening, excluded: Exclusions) -> int:
    """Items that were called ungradable have had their turn."""
    seen = [item.image_id for item in excluded.images if item.reason == "ungradable"]
    return len(unnamed_items(seen, screening.unmatched))


def _classes(
    config: Config, grades: TextTable, reference: Mapping[str, TextTable], trusted: Trusted, problems: Problems
) -> tuple[tuple[str, ...], list[int]]:
    """Test labels have no say in what the classes are."""
    classes, positive = config.classes, []
    with problems.noting():
        classes = classes or classes_in([grades, reference["val"], *trusted.tables])
        require_two_classes(classes, grades.sources[0])
        for table in (grades, *reference.values(), *trusted.tables):
            with problems.noting():
                labels_of(table, classes)
        try:
            positive = config.positive_labels(classes)
        except ValueError as error:
            raise InputError(f"{grades.sources[0]}: {error}") from None
    return classes, positive


def _ungrouped_warnings(
    image_ids: Sequence[str], splits: Mapping[str, str], groups: Mapping[str, str], column: str | None
) -> list[str]:
    alone = [f"{image_id!r} ({splits[image_id]})" for image_id in image_ids if image_id not in groups]
    if not (column and alone):
        return []
    return [
        f"some images have no {column}, so each is taken for a group of its own. The same {column} may then lie in two "
        f"splits, which makes the scores too good. Fill in the column ({len(alone):,}):{bullet_list(alone)}"
    ]
