"""Whether the challenger replaces the champion, by what each would serve on test items that neither learned from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from whosaid.config.operations import Promotion, Referral
from whosaid.core.classes import class_key
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.referral import affordable
from whosaid.evaluation.results import Comparison, Floor, Guard, Verdict
from whosaid.evaluation.served_figures import Referrals, floor_figures, referrals, unfit_to_serve
from whosaid.evaluation.uncertainty import sign_flip_p, upper_bound


@dataclass(frozen=True)
class Incumbent:
    """The champion, or an earlier one."""

    version: int
    answers: Answers
    unseen: np.ndarray  # the test items that neither it nor the challenger learned from
    learning_known: bool = True
    target: Referral | None = None  # what its threshold was set for, if that is on record
    refused: Mapping[str, Sequence[float]] = field(default_factory=dict)  # earlier challengers' differences, by metric


def judge(
    settings: Promotion,
    target: Referral,
    truth: Truth,
    challenger: Answers,
    champion: Incumbent | None,
    anchor: Incumbent | None = None,
) -> Verdict:
    """The `anchor` is the last champion that did not need the margin.

    The margin is counted from it too, so that losses cannot add up from champion to champion.
    """
    if champion is None:
        verdict = Verdict(passed=True, reason="There was no champion before it.", champion=None)
    elif obstacle := incomparable(truth, champion):
        reason = f"It cannot be compared with version {champion.version}: {obstacle}. A person must decide."
        verdict = Verdict(reason=reason, champion=champion.version, comparable=False)
    else:
        verdict = _against_champion(settings, target, truth, challenger, champion, anchor)
    figures = floor_figures(truth, challenger)
    floors = {name: Floor(floor=floor, value=figures.get(name)) for name, floor in settings.floors.items()}
    objections = unfit_to_serve(truth, challenger, target.sensitivity) + [
        f"Test {name} is {'undefined' if own.value is None else f'{own.value:.2f}'}, and its floor is {own.floor:g}."
        for name, own in floors.items()
        if own.value is None or own.value < own.floor - 1e-9
    ]
    objections += verdict.objections
    reason = " ".join([*objections, verdict.reason])
    if objections:
        reason += " A person can overrule the gate with `whosaid promote`."
    outcome = {"passed": verdict.passed and not objections, "reason": reason}
    return verdict.model_copy(update={"floors": floors, "objections": objections, **outcome})


def _keys(names: Sequence[str]) -> set[str]:
    return set(map(class_key, names))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:30]) or "none"


def incomparable(truth: Truth, incumbent: Incumbent) -> str | None:
    """Why its answers say nothing about today's question, if so."""
    decision, positive = incumbent.answers.decision, [truth.classes[label] for label in truth.positive]
    its_positive = decision.binary_positive_classes if decision.binary else decision.positive_classes
    if not decision.binary and _keys(decision.classes) != _keys(truth.classes):
        return f"that version's classes are {_listed(decision.classes)}, and today's are {_listed(truth.classes)}"
    if its_positive is None:
        return "that version is binary, and its positive classes are not on record"
    if _keys(its_positive) != _keys(positive):
        return (
            f"that version refers by the positive classes {_listed(its_positive)}, and today's are {_listed(positive)}"
        )
    if truth.provisional or not len(truth.labels):
        return "there is no adjudicated test item"
    if not incumbent.unseen.any():
        return "one of the two learned from every test item, or from its group"
    if incumbent.answers.failed.mean() > 0.5:
        return "that version cannot read most of today's test items"
    return None


def _against_champion(
    settings: Promotion,
    target: Referral,
    truth: Truth,
    challenger: Answers,
    champion: Incumbent,
    anchor: Incumbent | None,
) -> Verdict:
    comparison = compare(settings, target, truth, challenger, champion)
    objections = _objections(comparison, champion.version)
    next_anchor = None if comparison.better else champion.version
    if comparison.passed and not objections and anchor and not incomparable(truth, anchor):
        earlier = compare(settings, target, truth, challenger, anchor)
        next_anchor = None if earlier.better else anchor.version
        if not comparison.better and ((lost := _objections(earlier, anchor.version)) or not earlier.passed):
            adding_up = f"The margin also counts from version {anchor.version}, so that losses do not add up."
            objections = [adding_up, *lost, _describe(earlier, anchor)]
    return Verdict(
        passed=comparison.passed,
        reason=_describe(comparison, champion),
        objections=objections,
        champion=champion.version,
        comparison=comparison,
        anchor=next_anchor,
    )


def compare(
    settings: Promotion, target: Referral, truth: Truth, challenger: Answers, incumbent: Incumbent
) -> Comparison:
    truth, challenger = truth.where(incumbent.unseen), challenger.where(incumbent.unseen)
    champion, earlier = incumbent.answers.where(incumbent.unseen), incumbent.target or target
    stricter = target.sensitivity > earlier.sensitivity or target.confidence > earlier.confidence
    metric = "binary_error" if challenger.binary or champion.binary else settings.metric
    ours, theirs = truth.losses(challenger, metric), truth.losses(champion, metric)
    difference, level = ours - theirs, 1 - settings.confidence
    if metric == "nll":
        bound = upper_bound(difference, truth.unit, np.abs(difference).max(), settings.confidence)
        p_value = sign_flip_p(difference, truth.unit)
        better = p_value <= level and bound < 0  # a rare, large loss breaks the symmetry that the flips assume
    else:
        bound = upper_bound(difference, truth.unit, 100, settings.confidence)
        p_value = sign_flip_p(difference / 100, truth.unit)
        better = p_value <= level
    refused = incumbent.refused.get(metric, ())
    return Comparison(
        metric=metric,
        images=len(ours),
        images_left_out=int((~incumbent.unseen).sum()),
        challenger=ours.mean(),
        champion=theirs.mean(),
        p_value=p_value,
        upper_bound=bound,
        margin=settings.margin,
        confidence=settings.confidence,
        better=better,
        guards=_guards(truth, challenger, champion, level, stricter),
        versions_tried=len(refused) + 1,
        luck=_luck(difference, truth.unit, refused) if better else 0,
    )


def _luck(difference: np.ndarray, unit: np.ndarray, refused: Sequence[float]) -> float:
    """The challenger's lead over the typical earlier version, if the best of so many equal ones could have it.

    A test set that judges every night picks the version that happens to suit it, whose figure is then too good.
    """
    if not refused:
        return 0
    versions, lead = len(refused) + 1, float(np.median([0, *refused]) - difference.mean())
    # Half of the variance of two versions' difference is each one's own.
    variance = (np.bincount(unit, difference - difference.mean()) ** 2).sum() / len(difference) ** 2 / 2
    return lead if 0 < lead < ndtri(1 - 0.05 / versions) * np.sqrt(variance * (1 + 1 / versions)) else 0


def _guards(truth: Truth, challenger: Answers, champion: Answers, level: float, stricter: bool) -> dict[str, Guard]:
    """`stricter` says that the target has risen, which explains a loss of specificity."""

    def guard(ours: np.ndarray, theirs: np.ndarray, bar: np.ndarray, unit: np.ndarray, applies: bool = True) -> Guard:
        p_value = sign_flip_p(ours.astype(int) - bar, unit)
        shares = {"challenger": 100 * ours.mean(), "champion": 100 * theirs.mean()}
        return Guard(**shares, p_value=p_value, failed=applies and p_value <= level)

    guards, before = {}, referrals(truth, champion)
    for which, (positive, ours, _, unit) in referrals(truth, challenger).items():
        theirs, negative = before[which].referred, ~positive
        if positive.any():
            guards[f"sensitivity{which}"] = guard(ours[positive], theirs[positive], theirs[positive], unit[positive])
        if negative.any():
            bar = ~_as_sensitive(before[which], int(ours[positive].sum()))[negative]
            guards[f"specificity{which}"] = guard(~ours[negative], ~theirs[negative], bar, unit[negative], not stricter)
    return guards


def _as_sensitive(decided: Referrals, found: int) -> np.ndarray:
    """What the champion would refer with its threshold lowered until it had found as many positives."""
    positive, referred, risk, _ = decided
    gained = np.sort(risk[positive & ~referred])[::-1][: max(found - referred[positive].sum(), 0)]
    if not len(gained):
        return referred
    before_the_last = gained[-2] if len(gained) > 1 else risk[referred].min(initial=np.inf)
    return referred | (risk >= affordable(gained[-1], before_the_last, risk[~positive]))


def _objections(comparison: Comparison, version: int) -> list[str]:
    return [
        f"Its served {name} is {own.challenger:.1f}% against version {version}'s {own.champion:.1f}% "
        f"(p = {own.p_value:.2g}), which no "
        + ("margin excuses." if name.startswith("sensitivity") else "gain in sensitivity or higher target explains.")
        for name, own in comparison.guards.items()
        if own.failed
    ]


def _describe(found: Comparison, incumbent: Incumbent) -> str:
    """It gives the difference alone. With items left out, the two figures would not be those of the whole test set."""
    lead, name = found.champion - found.challenger, found.metric.replace("_", " ")
    digits, unit = (3, "nats") if found.metric == "nll" else (2, "points")
    amount = f"{abs(lead):.{digits}f} {unit} {'below' if lead > 0 else 'above'}" if lead else "the same as"
    sentences = [
        f"Its {name} on {found.images:,} test items is {amount} version {incumbent.version}'s, which "
        f"{'shows' if found.better else 'does not show'} that it is better (p = {found.p_value:.2g})."
    ]
    if found.luck:
        sentences.append(
            f"It is the best of {found.versions_tried:,} versions that were tried against that one, which flatters it: "
            f"expect its {name} on new items to be {found.luck:.{digits}f} {unit} higher."
        )
    if found.margin:
        sentences.append(
            f"With {found.confidence:.0%} confidence the difference is at most {found.upper_bound:+.3f}, and the "
            f"margin is {found.margin:+g}."
        )
    if found.images_left_out:
        sentences.append(
            f"{found.images_left_out:,} test items were left out, because one of the two learned from them or from "
            "their group."
        )
    if not incumbent.learning_known:
        sentences.append(f"What version {incumbent.version} learned from is not on record, which can only flatter it.")
    return " ".join(sentences)
