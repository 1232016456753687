"""An audit's figures. docs/audit.md describes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from whosaid.consensus import agreement
from whosaid.consensus.agreement import coefficient, opinions_among
from whosaid.consensus.answers import has_label
from whosaid.consensus.blocs import describe_blocs
from whosaid.consensus.jackknife import Figure, Jackknife, figure
from whosaid.consensus.opinions import MODEL
from whosaid.core.errors import InputError
from whosaid.core.question import Level
from whosaid.evaluation.audit.replacement import Contests, Replacement, contests, judge
from whosaid.evaluation.audit.study import Study
from whosaid.evaluation.served_figures import share_of

EPSILON = 0.1
_MOST_PAIRED, _FEWEST_SHARED = 40, 10  # graders, and items
Figures = dict[str, Figure | None]


@dataclass(frozen=True)
class Grader:
    kind: str
    items: int
    adjudicated_items: int
    against_truth: Figures
    minus_served: Figures


@dataclass(frozen=True)
class Pair:
    first: str
    second: str
    items: int
    cohen_kappa: Figure | None
    difference: Figures  # against the ground truth, the first's less the second's


@dataclass(frozen=True)
class Audit:
    """With several questions, `replacement` pools them, and all else is in `questions`."""

    epsilon: float
    replacement: dict[str, Replacement]
    level: Level | None = None
    agreement: Figures = field(default_factory=dict)
    graders: dict[str, Grader] = field(default_factory=dict, repr=False)
    pairs: list[Pair] = field(default_factory=list, repr=False)
    blocs: list[list[str]] = field(default_factory=list)
    blocs_in_words: str = field(default="", repr=False)
    served: str | None = None  # its name among the graders
    questions: dict[str, "Audit"] = field(default_factory=dict)


def audit_of(studies: Sequence[Study], epsilon: float) -> Audit:
    if not 0 <= epsilon < 1:
        raise InputError(f"epsilon is {epsilon:g}, and must be from 0 to below 1. The usual values are 0.1 to 0.2.")
    audits, pooled = {}, dict[str, list[Contests]]()
    for study in studies:
        replacement = {}
        for model, own, worst in contests(study):
            replacement[model] = judge([own], epsilon, worst)
            pooled.setdefault(model, []).append(own)
        scores, blocs = _Scores(study), study.blocs()
        audits[study.question.name] = audit = Audit(
            epsilon,
            replacement,
            study.question.level,
            dict(_agreement(study)),
            dict(scores.graders()),
            list(_pairs(study, scores)),
            [[study.names[grader] for grader in bloc.graders] for bloc in blocs],
            describe_blocs(blocs, study.names),
            study.names[-1] if study.served else None,
        )
    if len(studies) == 1:
        return audit
    return Audit(epsilon, {model: judge(own, epsilon, []) for model, own in pooled.items()}, questions=audits)


def _agreement(study: Study) -> Iterator[tuple[str, Figure | None]]:
    level, question = study.question.level, study.question
    exact, items = study.points("tags" if level == "tags" else "nominal"), Jackknife(study.units)
    units = len(np.unique(study.units[np.flatnonzero(np.bincount(exact.item) > 1)]))

    def measured(observed: np.ndarray, expected: np.ndarray, variety: float = study.variety) -> Figure | None:
        return figure(coefficient(observed, expected), units, 1 / (max(units, 1) * variety), -1, 1)

    # Gwet's chance agreement depends on how many answers there are.
    steps = np.unique(study.answers[: len(study.table)]) if question.answer_type == "rating" else question.levels
    steps = np.arange(2) if level == "tags" else steps
    observed, expected = agreement.fleiss_disagreements(exact, items)
    chance = expected / max(len(steps) - 1, 1)
    yield "fleiss_kappa", measured(observed, expected)
    yield "gwet_ac1", measured(observed, 1 - chance, 1 - chance[0]) if len(steps) > 1 else None
    yield "krippendorff_alpha", measured(*agreement.krippendorff_disagreements(study.points(level), items))
    if level in ("ordinal", "interval") and len(steps) > 1:
        yield "weighted_fleiss_kappa", measured(*agreement.fleiss_disagreements(study.points("interval"), items))


class _Scores:
    """Each opinion's figures against the ground truth, which are NaN where they do not apply."""

    def __init__(self, study: Study) -> None:
        question, known, truth = study.question, has_label(study.truth)[study.item], study.truth[study.item]
        errors = np.abs(study.answers - truth)
        if question.answer_type == "rating":
            scores = {"mae": errors}
        else:
            scores = {"accuracy": np.where(known, (errors == 0).reshape(len(known), -1).mean(axis=1), np.nan)}
        if question.refers:
            positive = question.referable(np.nan_to_num(truth).astype(study.answers.dtype))
            scores["sensitivity"] = np.where(known & positive, study.referred, np.nan)
            scores["specificity"] = np.where(known & ~positive, ~study.referred, np.nan)
        first, averaging = opinions_among(study.item, study.grader)
        self._study, self.item, self.known = study, study.item[first], known[first]
        self._scores = {name: averaging @ own for name, own in scores.items()}
        self._miss = float(errors[errors > 0].mean()) if "mae" in scores and (errors > 0).any() else 1.0  # a usual one
        grader = study.grader[first]
        self.rows = np.split(
            np.argsort(grader, kind="stable"), np.searchsorted(np.sort(grader), np.arange(1, len(study.names)))
        )

    def shared(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        """Two graders' opinions on the same items."""
        ours, theirs = self.rows[first], self.rows[second]
        _, left, right = np.intersect1d(self.item[ours], self.item[theirs], assume_unique=True, return_indices=True)
        return ours[left], theirs[right]

    def figures(self, rows: np.ndarray, minus: np.ndarray | None = None) -> Figures:
        found: Figures = {}
        for name, scores in self._scores.items() if self.known[rows].any() else ():
            values = scores[rows] if minus is None else scores[rows] - scores[minus]
            kept = ~np.isnan(values)
            values, unit = values[kept], np.unique(self._study.units[self.item[rows[kept]]], return_inverse=True)[1]
            if not len(values):
                found[name] = None
            elif minus is None and name != "mae" and (share := share_of(values, unit)):
                found[name] = Figure(share.value / 100, share.low / 100, share.high / 100)
            else:
                most = float(np.ptp(self._study.question.range or (0, 1))) if name == "mae" else 1
                units, means = unit.max() + 1, Jackknife(unit).means(values, np.ones(len(values)))
                step = (self._miss if name == "mae" else 1) / units
                found[name] = figure(means, units, step, 0 if minus is None else -most, most)
        return found

    def graders(self) -> Iterator[tuple[str, Grader]]:
        study = self._study
        for grader, rows in enumerate(self.rows):
            with_served = study.served and grader < study.n_graders
            behind = self.figures(*self.shared(grader, study.n_graders)) if with_served else {}
            kind, adjudicated = ("person", "model", "rule")[study.kind[grader]], int(self.known[rows].sum())
            yield study.names[grader], Grader(kind, len(rows), adjudicated, self.figures(rows), behind)


def _pairs(study: Study, scores: _Scores) -> Iterator[Pair]:
    """Among the models and the busiest of the others."""
    level = study.question.level
    points = study.points("interval" if level == "ordinal" else level, with_served=True)
    chosen = np.lexsort(([-len(rows) for rows in scores.rows], study.kind != MODEL))[:_MOST_PAIRED]
    for first, second in combinations(chosen, 2):
        ours, theirs = scores.shared(first, second)
        if len(ours) >= _FEWEST_SHARED:
            items = Jackknife(study.units[points.item[ours]])
            observed, expected = agreement.cohen_disagreements(points.take(ours), points.take(theirs), items)
            units = len(observed) - 1
            kappa = figure(coefficient(observed, expected), units, 1 / (units * study.variety), -1, 1)
            yield Pair(study.names[first], study.names[second], len(ours), kappa, scores.figures(ours, theirs))
