"""The estimator's `y` and `trusted`, in any of their forms, as answers for the rows of `X`."""

import re
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from whosaid.consensus.answers import Answers
from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.opinions import Opinions
from whosaid.core.classes import class_key, looks_ordinal
from whosaid.core.question import Question
from whosaid.data.grades import Grades
from whosaid.data.labels import off_scale

_ROWS_TO_TELL = 20  # a column of ids from a grader who happened to name each class once
_AGREED_ON, _BY_CHANCE = 0.3, 0.1  # kappa of "the answer is -1": from which it is a class, and up to which a gap
_PASS_ALL_ROWS = ("sklearn.pipeline", "sklearn.base", "sklearn.utils")


@dataclass(frozen=True)
class Rows:
    """`X`."""

    features: np.ndarray
    index: pd.Index | None  # a DataFrame's

    def __len__(self) -> int:
        return len(self.features)

    @property
    def ids(self) -> pd.Index:
        return pd.RangeIndex(len(self)) if self.index is None else self.index


@dataclass(frozen=True)
class Labels:
    classes: np.ndarray
    votes: Opinions
    known: np.ndarray


@dataclass(frozen=True)
class OpenAnswers:
    """Of a rating or of tags."""

    question: Question
    answers: Answers
    trusted: np.ndarray  # NaN for a row without a label


def labels_of_rows(given: Rows, y: Any, trusted: Any, missing: Any) -> Labels:
    rows, trusted = given.ids, _trusted_in_fold(given, trusted)
    if isinstance(y, Grades):
        return _from_grades(given, y, trusted)
    item, grader, answers = _answers(_cells(rows, y, "y"), missing)
    _refuse_ids(grader, answers, len(rows))
    known_rows, known_answers = _trusted_answers(rows, trusted, missing, answers)
    every = pd.concat([answers, known_answers]).infer_objects()
    if every.empty:
        raise ValueError("y has no grade, only gaps.")
    kind = pd.api.types.infer_dtype(every)
    if kind in ("floating", "mixed-integer-float"):
        every = every.astype(float)
        if not np.isfinite(every).all() or (every != every.round()).any():
            raise ValueError("Unknown label type: y is continuous. Give whole numbers or names, or use CrowdRegressor.")
        every = every.astype(int)
    elif kind.startswith("mixed"):
        raise ValueError("The grades mix numbers and text. Use one kind, and None or NaN for a gap.")
    classes, label = np.unique(every.to_numpy(), return_inverse=True)
    _refuse_spellings(classes)
    known = np.full(len(rows), UNKNOWN)
    known[known_rows] = label[len(item) :]
    votes = Opinions.collapsed(item, grader, label[: len(item)], len(rows), len(classes))
    return Labels(classes, replace(votes, ordered=looks_ordinal(list(map(str, classes)), False)), known)


def ratings_of_rows(given: Rows, y: Any, trusted: Any, missing: Any) -> OpenAnswers:
    rows, gaps, known = given.ids, [] if missing is None else missing, np.full(len(given), np.nan)
    if isinstance(y, Grades):
        rows, answers = _answers_in(given, y, "rating")
    else:
        item, grader, ratings = _answers(_cells(rows, y, "y"), gaps)
        numbers = _numbers(ratings, "y")
        if missing is None and len(odd := numbers[off_scale(numbers)]):
            raise ValueError(
                f"y has {odd[0]:g}, which is off the scale of its other ratings. Correct it, or pass "
                f"missing={odd[0]:g} for a gap, or missing=[] for a rating."
            )
        answers = Answers.collapsed(item, grader, numbers, len(rows))
    places, ratings = _trusted_answers(rows, _trusted_in_fold(given, trusted), gaps, pd.Series())
    known[places] = _numbers(ratings, "trusted")
    return OpenAnswers(Question(answer_type="rating"), answers, known)


def _numbers(given: pd.Series, name: str) -> np.ndarray:
    numbers = pd.to_numeric(given, errors="coerce").to_numpy(float)
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} has {given[~np.isfinite(numbers)].iloc[0]!r}, which is no rating. Use NaN for a gap.")
    return numbers


def tags_of_rows(given: Rows, y: Any, trusted: Any) -> OpenAnswers:
    """The tags of an array are named by their places."""
    rows = given.ids
    if isinstance(y, Grades):
        (rows, answers), tags = _answers_in(given, y, "tags"), y.classes
    else:
        ticks = _ticks(rows, y, "y")
        item, grader = np.nonzero(~np.isnan(ticks[:, :, 0]))
        answers = Answers.collapsed(item, grader, ticks[item, grader], len(rows))
        tags = tuple(map(str, y.columns if isinstance(y, pd.DataFrame) else range(ticks.shape[2])))
    known, trusted = answers.no_trusted(), _trusted_in_fold(given, trusted)
    if isinstance(trusted, Mapping):
        for place, own in zip(_places(rows, trusted), trusted.values(), strict=True):
            named = set(map(str, own)) if pd.api.types.is_list_like(own) else {str(own)}
            if strangers := named.difference(tags):
                raise ValueError(f"trusted has the tag {min(strangers)!r}, which the grades lack. Correct it.")
            known[place] = [tag in named for tag in tags]
    elif trusted is not None:
        ticks = _ticks(rows, trusted, "trusted")
        if ticks.shape[1:] != (1, len(tags)):
            raise ValueError(f"trusted must have a column for each of the {len(tags)} tags, and NaN in other rows.")
        known = ticks[:, 0]
    return OpenAnswers(Question("", "tags", tags), answers, known)


def _ticks(rows: pd.Index, given: Any, name: str) -> np.ndarray:
    """[rows, graders, tags], with NaN where a grader did not see the item."""
    given = given.toarray() if scipy.sparse.issparse(given) else given
    shape = np.shape(given)
    cells = _cells(rows, np.reshape(given, (shape[0], -1)) if len(shape) == 3 else given, name)
    ticks = np.where(pd.isna(cells), np.nan, cells).reshape(len(rows), -1, shape[-1] if len(shape) > 1 else 1)
    gaps = pd.isna(ticks)
    if not np.isin(ticks[~gaps], [0, 1]).all() or (gaps.any(axis=2) != gaps.all(axis=2)).any():
        raise ValueError(f"{name} must hold 0 or 1 for every tag, or NaN for all tags of an item that was not seen.")
    return ticks.astype(float)


def _answers_in(given: Rows, grades: Grades, kind: str) -> tuple[pd.Index, Answers]:
    rows, places = _rows_of_grades(given, grades, kind)
    return rows, replace(grades.answers, item=places[grades.answers.item], n_items=len(rows))


def _refuse_ids(column: np.ndarray, answers: pd.Series, n_rows: int) -> None:
    """A spreadsheet's column of ids is easily passed along with its graders' columns."""
    distinct = answers.groupby(column).nunique()
    ids = distinct.index[distinct == n_rows]
    if n_rows >= _ROWS_TO_TELL and len(ids) and distinct.min() < n_rows / 2:
        raise ValueError(
            f"Column {ids[0]} of y differs in every row, starting with {answers[column == ids[0]].iloc[0]!r}, so it "
            "holds ids and no grades. Remove it, make it the index, or pass whosaid.read_grades(FILE)."
        )


def _refuse_spellings(classes: np.ndarray) -> None:
    first: dict[str, str] = {}
    for name in classes.tolist():
        if isinstance(name, str) and (other := first.setdefault(class_key(name), name)) != name:
            raise ValueError(f"{other!r} and {name!r} may be one class or two. Spell them alike, or rename one.")


def _trusted_in_fold(given: Rows, trusted: Any) -> Any:
    """scikit-learn's tools give `fit` some of the rows but the whole of a mapping, and only the call stack tells."""
    if isinstance(trusted, pd.Series) and len(trusted) != len(given):
        trusted = trusted.to_dict()
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    in_fold = any(name.startswith("sklearn.") and not name.startswith(_PASS_ALL_ROWS) for name in callers)
    if not (in_fold and isinstance(trusted, Mapping) and trusted):
        return trusted
    if given.index is None:
        raise ValueError(
            "trusted is a mapping from rows, and each of scikit-learn's folds numbers its rows anew. Give an array "
            "with a class or None for each row, or X as a DataFrame whose index has the mapping's keys."
        )
    ids = set(given.index.astype(str))
    return {key: answer for key, answer in trusted.items() if str(key) in ids}


def _cells(rows: pd.Index, given: Any, name: str) -> np.ndarray:
    """[rows, columns]. Two tables that name the same items in different orders are matched by name."""
    if isinstance(given, pd.Series | pd.DataFrame):
        named = not isinstance(rows, pd.RangeIndex) and not isinstance(given.index, pd.RangeIndex)
        if named and not given.index.equals(rows):
            given = _matched(rows, given, name)
    elif isinstance(given, np.ma.MaskedArray):
        given = np.where(np.ma.getmaskarray(given), None, given.data.astype(object))  # type: ignore[call-overload]
    cells = np.asarray(given, dtype=object if isinstance(given, list | tuple) else None)
    if cells.ndim not in (1, 2) or len(cells) != len(rows):
        raise ValueError(f"X has {len(rows):,} rows, but {name} has the shape {cells.shape}. Give it a row for each.")
    if cells.dtype.kind == "U":  # NumPy spells out the gaps that it is given among texts
        cells = np.where(cells == "nan", None, cells.astype(object))  # type: ignore[call-overload]
    return cells.reshape(len(rows), -1)


def _matched(rows: pd.Index, table: Any, name: str) -> Any:
    """Rows of `X` that the table lacks get gaps. Indexes with nothing in common are no ids."""
    ids, own = (index.to_flat_index().map(str) for index in (rows, table.index))
    found = ids.isin(own)
    if not found.any():
        return table
    if not own.is_unique:
        raise ValueError(f"The index of {name} has {own[own.duplicated()][0]!r} twice. Give each item one row.")
    if not found.all() and not own.isin(ids).all():
        raise ValueError(
            f"The index of {name} has {own[~own.isin(ids)][0]!r}, which that of X lacks, and lacks {ids[~found][0]!r}. "
            "Use the same ids in both, or pass arrays whose rows match."
        )
    return table.set_axis(own).astype(object).reindex(ids)


def _answers(cells: np.ndarray, missing: Any) -> tuple[np.ndarray, np.ndarray, pd.Series]:
    """The row, column and answer of each cell that is no gap."""
    row, column = np.nonzero(~pd.isna(cells))
    answers = pd.Series(cells[row, column], dtype=object)
    if missing is None:
        missing = [-1, "-1"] if _minus_one_is_a_gap(row, answers, len(answers) < cells.size) else []
    kept = ~answers.isin(["", *(missing if pd.api.types.is_list_like(missing) else [missing])]).to_numpy()
    return row[kept], column[kept], answers[kept]


def _minus_one_is_a_gap(row: np.ndarray, answers: pd.Series, has_other_gaps: bool) -> bool:
    """It is scikit-learn's mark for "unlabelled", unless it belongs to a scale such as -2 to 2, or -1 and 1.

    In doubt the graders must bear the reading out: they agree on a class, and not on a gap.
    """
    named = {int(answer) if answer in ("-2", "-1", "0", "1") else answer for answer in set(answers)}
    if -1 not in named or -2 in named or named == {-1, 1}:
        return False
    if has_other_gaps != (named == {-1, 0, 1}):
        hits, sizes = np.bincount(row, answers.isin([-1, "-1"])), np.bincount(row)
        with np.errstate(invalid="ignore"):  # with one grader, nothing is borne out
            chance = hits.sum() / sizes.sum()
            kappa = (hits @ (hits - 1) / (hits @ (sizes - 1)) - chance) / (1 - chance)
        if not (kappa > _AGREED_ON if has_other_gaps else kappa < _BY_CHANCE):
            raise ValueError("-1 in y may be a gap or a class. Pass missing=-1 for a gap, or missing=[] for a class.")
    return not has_other_gaps


def _trusted_answers(rows: pd.Index, trusted: Any, missing: Any, grades: pd.Series) -> tuple[np.ndarray, pd.Series]:
    if trusted is None:
        trusted = {}
    if isinstance(trusted, Mapping):
        cells = np.full((len(rows), 1), None)
        cells[_places(rows, trusted), 0] = list(trusted.values())
    else:
        cells = _cells(rows, trusted, "trusted")
    if cells.shape[1] != 1:
        raise ValueError(f"trusted has {cells.shape[1]} columns. Give one class, or a gap, for each row of X.")
    if missing is None:
        missing = [] if grades.isin([-1, "-1"]).any() else [-1, "-1"]
    row, _, answers = _answers(cells, missing)
    return row, answers


def _places(rows: pd.Index, trusted: Mapping[Any, Any]) -> np.ndarray:
    places = rows.astype(str).get_indexer_for([str(key) for key in trusted])
    if (places < 0).any() or len(places) != len(trusted):
        strangers = [key for key in trusted if (rows.astype(str) == str(key)).sum() != 1]
        raise ValueError(f"trusted names {strangers[0]!r}, which is not one row of X.")
    return places


def _require_order_of_ids(features: np.ndarray, grades: Grades) -> None:
    """Ids are sorted as text, and a table is often sorted by their number. Only one order fits the grades."""
    by_number = np.argsort([re.sub(r"\d+", lambda digits: digits[0].zfill(40), name) for name in grades.image_ids])
    opinions = grades.answers.means() if grades.question.answer_type == "tags" else grades.votes.mean_opinions()
    standard = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-30)
    as_text, as_numbers = (((own.T @ standard) ** 2).sum() for own in (opinions, opinions[by_number]))
    by_chance = len(features) * features.shape[1] * opinions.var(axis=0).sum()
    if as_numbers > 2 * max(as_text, by_chance):
        raise ValueError(
            "The rows of X seem to follow the ids' numbers, but grades.image_ids are sorted as text: 10 comes before "
            "2. Give a DataFrame whose index holds the ids as text, and in a Pipeline keep it with "
            "set_output(transform='pandas')."
        )


def _rows_of_grades(given: Rows, grades: Grades, kind: str) -> tuple[pd.Index, np.ndarray]:
    """The rows' ids, and each graded item's row."""
    if grades.question.answer_type != kind:
        raise ValueError(
            f"The grades were read with answer_type={grades.question.answer_type!r}. CrowdRegressor takes 'rating', "
            "and CrowdClassifier 'class' or 'tags'."
        )
    rows, ids = given.ids, pd.Index(grades.image_ids)
    if isinstance(rows, pd.RangeIndex):
        if len(rows) != len(ids):
            raise ValueError(
                f"X has {len(rows):,} rows, and the grades are of {len(ids):,} items. Order X as grades.image_ids, or "
                "give a DataFrame whose index holds the ids."
            )
        _require_order_of_ids(given.features, grades)
        rows = ids
    if not rows.is_unique:
        raise ValueError(f"The index of X has {rows[rows.duplicated()][0]!r} twice. Give each item one row.")
    places = rows.astype(str).get_indexer(ids)
    if (places < 0).any():
        raise ValueError(f"{ids[places < 0][0]!r} has grades, but is not in the index of X. Use the same ids in both.")
    return rows, places


def _from_grades(given: Rows, grades: Grades, trusted: Any) -> Labels:
    rows, places = _rows_of_grades(given, grades, "class")
    known_rows, answers = _trusted_answers(rows, trusted, None, pd.Series(grades.classes))
    labels = pd.Index(map(class_key, grades.classes)).get_indexer([class_key(str(answer)) for answer in answers])
    if (labels < 0).any():
        raise ValueError(
            f"trusted has the class {answers[labels < 0].iloc[0]!r}, which the grades lack. Correct it, or list it in "
            "read_grades(classes=...)."
        )
    known = np.full(len(rows), UNKNOWN)
    known[known_rows] = labels
    votes = replace(grades.votes, item=places[grades.votes.item], n_items=len(rows))
    return Labels(np.array(grades.classes), votes, known)
