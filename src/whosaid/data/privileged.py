"""The privileged columns of each grade: from the grades, from the table of graders, or derived."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.config import Config
from whosaid.config.section import suggestion
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.graders import FAMILY, KIND, read_graders, with_graders_columns
from whosaid.data.readers.table import TextTable, column_key
from whosaid.data.values import is_missing, parse_numbers

EXPERIENCE = "experience"
_DURATION = re.compile(r"seconds|duration|time|elapsed|(^|_)(ms|secs?)$")
_IDENTIFIER = re.compile(r"(^|_)id$")
_LARGEST_NUMBER = 1e30
_MOST_VALUES = 200  # a number with more distinct values is compared by its deciles
_REVEALS_GRADE, _FOLLOWS_FROM_GRADE = 0.3, 0.85


def with_privileged_columns(grades: TextTable, config: Config) -> TextTable:
    """Adds the graders' kinds and what `privileged` names, before exclusions, since experience counts all grades."""
    graders = read_graders(config.data.graders, config.data) if config.data.graders else None
    known = [*grades.cells.column_names, *(graders.cells.column_names if graders else ()), EXPERIENCE]
    if graders:
        grades = with_graders_columns(grades, graders, [KIND, FAMILY, *map(column_key, config.privileged)])
        grades = replace(grades, warnings=grades.warnings + graders.warnings)
    for name in config.privileged:
        key = column_key(name)
        if key not in known:
            raise InputError(
                f"{grades.sources[0]}: privileged names {name!r}, which is no column here or in data.graders. "
                + suggestion(key, [column for column in dict.fromkeys(known) if column not in ("image_id", "grade")])
            )
        if not grades.has(key):
            column = pa.array(_experience(grades, config.privileged_columns.order_by), from_pandas=True)
            grades = grades.with_columns({key: column.cast(pa.large_string()).fill_null("")})
    return grades


def _experience(grades: TextTable, order_by: str | None) -> np.ndarray:
    """How many grades the grader had given before this one; NaN where the time stamp is missing."""
    when = np.arange(len(grades), dtype=float)
    if order_by:
        if not grades.has(column_key(order_by)):
            raise InputError(f"{grades.sources[0]}: no column {order_by!r}. Correct privileged_columns.order_by.")
        when = _numbers(grades, column_key(order_by), "Write it as a number or as 2024-01-31 14:30:00")
    elif grades.has("timestamp") and np.isfinite(stamps := _parsed(grades, "timestamp")[0]).all():
        when = stamps
    grader = grades.codes("grader_id", grades.distinct("grader_id")).astype(np.int64)
    moment = np.unique(when, return_inverse=True)[1]  # NaN sorts last
    keys = grader * len(grades) + moment
    ordered = np.sort(keys)
    return np.where(np.isnan(when), np.nan, np.searchsorted(ordered, keys) - np.searchsorted(ordered, keys - moment))


def _parsed(grades: TextTable, key: str) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number, and whether it is text that is neither a number nor missing."""
    texts = grades.distinct(key)
    numbers, codes = parse_numbers(texts), grades.codes(key, texts)
    return np.array(numbers, dtype=float)[codes], np.array([number is None for number in numbers])[codes]


def _numbers(grades: TextTable, key: str, cure: str) -> np.ndarray:
    numbers, is_text = _parsed(grades, key)
    if faults := [f"{grades.place(row)}: {grades.cells[key][row].as_py()[:60]!r}" for row in np.flatnonzero(is_text)]:
        raise InputError(f"Some values of {key} are not numbers or times. {cure}:{bullet_list(faults)}")
    return numbers


def typed_columns(grades: TextTable, config: Config) -> tuple[dict[str, pa.Array], list[str]]:
    """Each privileged column as text, empty where missing, or as numbers, NaN where missing; and warnings."""
    categories = {column_key(name) for name in config.privileged_columns.categories}
    columns, warnings = {}, []
    for key in dict.fromkeys(map(column_key, config.privileged)):
        numbers, is_text = _parsed(grades, key)
        if key in categories or _IDENTIFIER.search(key) or np.isfinite(numbers).sum() <= is_text.sum():
            missing = grades.among(key, [text for text in grades.distinct(key) if is_missing(text)])
            columns[key] = pc.if_else(missing & (key != "grader_id"), "", grades.cells[key]).combine_chunks()
        else:
            numbers = _numbers(grades, key, "Correct them, or list the column under privileged_columns.categories")
            absurd = (np.abs(numbers) > _LARGEST_NUMBER) | ((numbers < 0) & bool(_DURATION.search(key)))
            if places := [grades.place(row) for row in np.flatnonzero(absurd)]:
                warnings.append(f"impossible values of {key} count as missing ({len(places):,}):{bullet_list(places)}")
            columns[key] = pa.array(np.where(absurd, np.nan, numbers))
        if len(pc.unique(columns[key])) == 1:
            warnings.append(f"the privileged column {key} is the same for every grade, so it explains nothing.")
    return columns, warnings


def explained_share(known: np.ndarray, sought: np.ndarray) -> float:
    """The share of `sought`'s entropy that `known` removes.

    Each row is predicted from the others, so rare values gain nothing.
    """

    def others_alike(codes: np.ndarray) -> np.ndarray:
        _, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
        return counts[inverse] - 1

    prior = (others_alike(sought) + 1) / len(sought)
    conditional = (others_alike(known * (sought.max() + 1) + sought) + prior) / (others_alike(known) + 1)
    entropy = -np.log(prior).mean()
    return float(1 + np.log(conditional).mean() / entropy) if entropy else 0.0


def _codes(column: pa.Array) -> np.ndarray:
    if not pa.types.is_floating(column.type):
        return column.dictionary_encode().indices.to_numpy().astype(np.int64)
    numbers = column.to_numpy()
    if len(np.unique(numbers)) > _MOST_VALUES:
        numbers = np.searchsorted(np.nanquantile(numbers, np.linspace(0.1, 1, 10)), numbers)
    return np.unique(numbers, return_inverse=True)[1]


def without_leaks(columns: Mapping[str, pa.Array], labels: np.ndarray) -> tuple[dict[str, pa.Array], list[str]]:
    """A network that reads the answer in a column learns less from the item, which is all that it has when served."""
    kept, leaks = {}, []
    for name, column in columns.items():
        codes, labels = _codes(column), labels.astype(np.int64)
        share = explained_share(codes, labels)
        if share > _REVEALS_GRADE or explained_share(labels, codes) > _FOLLOWS_FROM_GRADE:
            leaks.append(f"{name} gives the label away: it holds {max(share, 0):.0%} of a grade's information")
        else:
            kept[name] = column
    if not kept:
        raise InputError(f"Every privileged column would harm the model. Remove them or add one:{bullet_list(leaks)}")
    return kept, [f"the privileged column {leak}, and is left out" for leak in leaks]
