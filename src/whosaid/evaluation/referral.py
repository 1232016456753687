"""The threshold on the positive classes' probability from which an item, or a group, is referred."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, cycle, islice

import numpy as np
from scipy.special import bdtrc, expit, logit

from whosaid.config.operations import Referral
from whosaid.consensus.blocs import find_blocs
from whosaid.consensus.graders.evidence import Evidence
from whosaid.core.question import Question
from whosaid.data.snapshot import NO_LABEL, Snapshot, answers_in
from whosaid.evaluation.latent_truth import UNKNOWN, BinaryGrades, positive_draws, shares_hard_images
from whosaid.evaluation.results import OperatingPoint
from whosaid.evaluation.run_evidence import Either
from whosaid.inference.decision import Decision, group_codes, highest_of_group

_DRAWS, _SHORTEST_TAIL = 1000, 7
_MOST_COST = 0.1  # of specificity, for any one label, since it may be wrong


def binary_grades(snapshot: Snapshot, rows: np.ndarray) -> BinaryGrades:
    """A bloc of graders weighs what it adds."""
    question, items = snapshot.question, snapshot.images.take(rows)
    said_positive = question.referable(answers_in(snapshot.grades, question)).astype(int)
    weighed = find_blocs(replace(snapshot.votes[0], label=said_positive, n_classes=2, stated=None)).opinions
    against, for_it = weighed.totals()[rows].T
    known, labelled = np.full(len(rows), UNKNOWN), items["label"].to_numpy() != NO_LABEL
    known[labelled] = question.referable(answers_in(items.filter(labelled), question))
    return BinaryGrades(for_it, against, known)


def decision_of(question: Question, binary: bool) -> Decision:
    """Without its thresholds."""
    positive = list(compress(question.classes, question.positive))
    return Decision(
        classes=["negative", "positive"] if binary else list(question.classes),
        positive_classes=["positive"] if binary else positive,
        binary=binary,
        binary_positive_classes=positive if binary else None,
        question=question,
    )


def positives_needed(target: Referral) -> int:
    """With fewer, even the lowest of them lacks that confidence. No number is enough for 100%."""
    return math.ceil(math.log(1 - target.confidence) / math.log(min(target.sensitivity, 99.9) / 100))


def wanting_labels(evidence: Either, question: Question, target: Referral, adjudicated_positives: float = 0) -> Either:
    """Notes how many more items, drawn at random and adjudicated, validation needs for the target's confidence."""
    if not question.refers:
        return evidence
    found = evidence.posterior if isinstance(evidence, Evidence) else evidence.consensus.predicted
    share = np.nanmean(question.referable(found[:, 0]) if question.answer_type == "rating" else question.risk(found))
    wanted = math.ceil(max(positives_needed(target) - adjudicated_positives, 0) / max(share, 1e-3))
    return replace(evidence, backlog=replace(evidence.backlog, validation_wanted=wanted))


def referral_warnings(target: Referral, point: OperatingPoint, lowest: str) -> list[str]:
    """`lowest` is the id of the adjudicated positive with the lowest risk."""
    cure = "`whosaid regrade --adjudicate` says which items to adjudicate for validation."
    if point.positives < 0.5:
        return [f"validation has no positive item, so the referral threshold is 0: all are referred. {cure}"]
    warnings = []
    if point.positives < (needed := positives_needed(target)):
        warnings.append(
            f"validation has {point.positives:,.0f} positives, and a sensitivity of {target.sensitivity:g}% with "
            f"{target.confidence:.0%} confidence takes {needed:,}. The threshold is set low, to be safe. {cure}"
        )
    if (point.val["sensitivity"] or 0) < 100 and (point.confidence_reached or 1) < target.confidence:
        warnings.append(f"the positive validation item {lowest!r} scores far below the others. Check its label.")
    return warnings


def choose_operating_point(
    target: Referral, risk: np.ndarray, grades: BinaryGrades, groups: Sequence[str]
) -> OperatingPoint:
    """The highest threshold whose true sensitivity on new data reaches the target.

    `risk` comes from a model that has not learned from these items. With groups there is a second threshold for
    whole groups: one is positive if any of its items is, and its risk is their highest.
    """
    adjudicated, shared, unit = bool((grades.known != UNKNOWN).all()), False, group_codes(groups)
    beliefs = [(grades.known == 1)[None]]
    if not adjudicated and (grades.positive.any() or beliefs[0].any()):
        # Where both models of the graders are plausible, the threshold has to do under both.
        shared = shares_hard_images(risk, grades)
        beliefs = [positive_draws(risk, grades, _DRAWS, own) for own in sorted({False, shared})]

    def lowest(score: np.ndarray, beliefs: Sequence[np.ndarray], unit: np.ndarray) -> OperatingPoint:
        points = (_operating_point(target, score, draws, unit, adjudicated) for draws in beliefs)
        return min(points, key=lambda point: point.threshold).model_copy(update={"shared_mistakes": shared})

    point = lowest(risk, beliefs, unit)
    if any(groups):
        of_groups = [np.array([highest_of_group(draw, unit) for draw in draws]) for draws in beliefs]
        point.by_group = lowest(highest_of_group(risk, unit), of_groups, np.arange(unit.max() + 1))
    return point


def affordable(threshold: float, without_one_label: float, negatives: np.ndarray) -> float:
    """Raises a threshold that one label has pulled too far down."""
    passed, most = np.sort(negatives[negatives < without_one_label]), math.ceil(_MOST_COST * len(negatives))
    return _just_below(passed[-most], passed) if (passed >= threshold).sum() > most else threshold


def _operating_point(
    target: Referral, score: np.ndarray, draws: np.ndarray, unit: np.ndarray, adjudicated: bool
) -> OperatingPoint:
    """`draws` is [draws, items]: which are positive. A single one is the truth."""
    positive = draws.mean(axis=0)
    positives = float(highest_of_group(positive, unit).sum())
    threshold, reached, cost = 0.0, 0.0, None
    if positives >= 0.5:
        candidates, confidences = _candidates(score, draws, unit, target.sensitivity)
        bold = _surest(candidates, confidences, 0.5, score)
        threshold = _cautious(target, score, draws, unit)
        if adjudicated and positives > 1:
            others = draws & (np.arange(len(score)) != np.where(draws[0], score, np.inf).argmin())
            threshold = affordable(threshold, _cautious(target, score, others, unit), score[~draws[0]])
        reached = float(confidences[candidates >= threshold].max(initial=0))
        if (positive < 1).any():
            cost = 100 * float(np.average((score >= threshold) & (score < bold), weights=1 - positive))
    sides = {"sensitivity": (positive, score >= threshold), "specificity": (1 - positive, score < threshold)}
    return OperatingPoint(
        threshold=threshold,
        target=target.sensitivity,
        confidence=target.confidence,
        confidence_reached=reached if adjudicated else None,  # graders overlook what the model overlooks
        positives=positives,
        adjudicated=adjudicated,
        specificity_cost=cost,
        val={name: 100 * side @ right / side.sum() if side.any() else None for name, (side, right) in sides.items()},
    )


def _cautious(target: Referral, score: np.ndarray, draws: np.ndarray, unit: np.ndarray) -> float:
    """With too few positives, it goes as far under the lowest as the lowest of enough of them would lie.

    In an exponential tail, that is the tail's scale times the logarithm of how many times more are needed.
    """
    candidates, confidences = _candidates(score, draws, unit, target.sensitivity)
    threshold, positive = _surest(candidates, confidences, target.confidence, score), draws.mean(axis=0)
    if (shortfall := positives_needed(target) / highest_of_group(positive, unit).sum()) <= 1:
        return threshold
    levels = np.sort(_level(score[positive > 0.5]))
    tail = levels[1 : max(len(levels) // 3, _SHORTEST_TAIL) + 1]  # without the lowest, which may be mislabelled
    scale = (tail[-1] - tail[:-1]).mean() if len(tail) >= _SHORTEST_TAIL else _level(score).std() / 2
    return min(threshold, float(expit(_level(candidates[0]) - scale * math.log(shortfall))))


def _candidates(
    score: np.ndarray, draws: np.ndarray, unit: np.ndarray, sensitivity: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rising thresholds, and the confidence that each reaches `sensitivity`, in percent."""
    positive = draws.mean(axis=0)
    positives = highest_of_group(positive, unit).sum()
    if len(draws) == 1 and positive.sum() == positives:
        # The k-th lowest of n positives' scores is low enough if k or more of them lie in the share that may be missed.
        candidates = np.sort(score[positive > 0])
        return candidates, bdtrc(np.arange(len(candidates)), len(candidates), 1 - sensitivity / 100)
    candidates = np.sort(list(_sensitive_scores(score, draws, unit, sensitivity)))
    confidences = 1 - np.searchsorted(candidates, candidates) / len(candidates)
    # A bootstrap never looks below the lowest positive, so by itself it is too sure of a few.
    return candidates, np.minimum(confidences, 1 - (sensitivity / 100) ** positives)


def _surest(candidates: np.ndarray, confidences: np.ndarray, wanted: float, score: np.ndarray) -> float:
    """The highest with that confidence, or else the lowest."""
    return _just_below(candidates[confidences >= wanted].max(initial=candidates[0]), score)


def _sensitive_scores(score: np.ndarray, draws: np.ndarray, unit: np.ndarray, sensitivity: float) -> Iterator[float]:
    """A Bayesian bootstrap of whole groups, for the score that `sensitivity` percent of the positives reach."""
    random, order = np.random.default_rng(1), np.argsort(score, kind="stable")
    level, certainty = _level(score), draws.mean(axis=0)
    for is_positive in islice(cycle(draws), _DRAWS):
        if not len(rising := order[is_positive[order]]):
            continue
        share = random.standard_exponential(unit.max() + 1)[unit[rising]].cumsum()
        missed = share[-1] * (1 - sensitivity / 100)
        crossing = rising[np.searchsorted(share, missed)]
        below = rising[max(np.searchsorted(score[rising], score[crossing]) - 1, 0)]
        if len(draws) == 1:
            yield score[below]  # as in the exact bound
        else:
            # The score lies in the gap under the crossing. Doubt about the gap's lower end already fills that gap.
            gap = level[crossing] - np.interp(missed, share, level[rising])
            yield min(expit(level[crossing] - certainty[below] * gap), score[crossing])


def _level(score: np.ndarray) -> np.ndarray:
    return logit(np.clip(score, 1e-300, 1 - 1e-15))


def _just_below(lowest_referred: float, score: np.ndarray) -> float:
    """Midway to the next score, so that the served model's rounding cannot tip an item over it."""
    return float(lowest_referred + score[score < lowest_referred].max(initial=0.0)) / 2
