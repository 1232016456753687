"""Whether the challenger replaces the champion, by what each would serve on test images that neither learned from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from whosaid.config.operations import Promotion
from whosaid.core.classes import class_key
from whosaid.core.formats import Manifest
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.uncertainty import sign_flip_p, upper_bound
from whosaid.inference.decision import highest_of_group

_ABSTENTIONS = "share of abstentions"


class Guard(BaseModel):
    """A served share, in percent, that must not get significantly worse."""

    challenger: float
    champion: float
    p_value: float
    failed: bool


class Comparison(BaseModel):
    metric: str
    images: int
    images_left_out: int  # one of the models learned from them, or from their group
    challenger: float
    champion: float
    p_value: float
    upper_bound: float
    margin: float
    confidence: float
    better: bool
    guards: dict[str, Guard]

    @property
    def passed(self) -> bool:
        if self.margin > 0:
            return self.better or self.upper_bound <= self.margin
        return self.better and (self.margin == 0 or self.upper_bound <= self.margin)


class Floor(BaseModel):
    floor: float
    value: float | None


class Verdict(Manifest):
    FORMAT = "verdict"

    version: int | None = None
    passed: bool = False  # the gate
    promoted: bool = False
    reason: str
    champion: int | None  # the version that was compared
    current_champion: int | None = None
    comparable: bool = True
    comparison: Comparison | None = None
    floors: dict[str, Floor] = {}  # noqa: RUF012 - pydantic copies it
    anchor: int | None = None  # the earlier champion that this version passed only by the margin
    final: bool = True  # false where the comparison has to be made again


@dataclass(frozen=True)
class Incumbent:
    version: int
    answers: Answers
    unseen: np.ndarray  # the test images that neither it nor the challenger learned from
    learning_known: bool = True


def judge(
    settings: Promotion,
    truth: Truth,
    figures: Mapping[str, float | None],
    challenger: Answers,
    champion: Incumbent | None,
    anchor: Incumbent | None = None,
) -> Verdict:
    """`figures` are the challenger's own on the test set, under the floors' names.

    The `anchor` is the last champion that did not need the margin. The margin is counted from it too, so that losses
    cannot add up from champion to champion.
    """
    if champion is None:
        verdict = Verdict(passed=True, reason="There was no champion before it.", champion=None)
    elif obstacle := incomparable(truth, champion):
        reason = f"It cannot be compared with version {champion.version}: {obstacle}. A person must decide."
        verdict = Verdict(reason=reason, champion=champion.version, comparable=False)
    else:
        verdict = _against_champion(settings, truth, challenger, champion, anchor)
    floors = {name: Floor(floor=floor, value=figures.get(name)) for name, floor in settings.floors.items()}
    missed = [
        f"{name} is {'undefined' if own.value is None else f'{own.value:.2f}'}, and its floor is {own.floor:g}"
        for name, own in floors.items()
        if own.value is None or own.value < own.floor - 1e-9
    ]
    if missed:
        verdict = verdict.model_copy(update={"passed": False, "reason": f"Test {'; '.join(missed)}. {verdict.reason}"})
    return verdict.model_copy(update={"floors": floors})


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
        return "there is no adjudicated test image"
    if not incumbent.unseen.any():
        return "one of the two learned from every test image, or from its group"
    if incumbent.answers.failed.mean() > 0.5:
        return "that version cannot read most of today's test items"
    return None


def _against_champion(
    settings: Promotion, truth: Truth, challenger: Answers, champion: Incumbent, anchor: Incumbent | None
) -> Verdict:
    comparison = compare(settings, truth, challenger, champion)
    objections = _objections(comparison, champion.version)
    passed = comparison.passed and not objections
    sentences = [*objections, *_describe(comparison, champion)]
    next_anchor = None if comparison.better else champion.version
    if passed and anchor and not incomparable(truth, anchor):
        earlier = compare(settings, truth, challenger, anchor)
        next_anchor = None if earlier.better else anchor.version
        if not comparison.better and (_objections(earlier, anchor.version) or not earlier.passed):
            passed = False
            sentences.append(f"The margin also counts from version {anchor.version}, so that losses do not add up.")
            sentences += [*_objections(earlier, anchor.version), *_describe(earlier, anchor)]
    return Verdict(
        passed=passed, reason=" ".join(sentences), champion=champion.version, comparison=comparison, anchor=next_anchor
    )


def compare(settings: Promotion, truth: Truth, challenger: Answers, incumbent: Incumbent) -> Comparison:
    truth, challenger, champion = (
        truth.where(incumbent.unseen),
        challenger.where(incumbent.unseen),
        incumbent.answers.where(incumbent.unseen),
    )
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
        guards=_guards(truth, challenger, champion, level),
    )


def _guards(truth: Truth, challenger: Answers, champion: Answers, level: float) -> dict[str, Guard]:
    def guard(ours: np.ndarray, theirs: np.ndarray, unit: np.ndarray, sign: int = 1, applies: bool = True) -> Guard:
        p_value = sign_flip_p(sign * (ours.astype(int) - theirs), unit)
        shares = {"challenger": 100 * ours.mean(), "champion": 100 * theirs.mean()}
        return Guard(**shares, p_value=p_value, failed=applies and p_value <= level)

    # Caution costs abstentions and specificity. These refuse only a model that hardly decides anything.
    unit, positive = truth.unit, truth.is_positive
    ours, theirs = challenger.abstained != "", champion.abstained != ""
    guards = {_ABSTENTIONS: guard(ours, theirs, unit, sign=-1, applies=ours.mean() > 0.5)}
    if not truth.positive:
        return guards
    ours, theirs = challenger.referred, champion.referred
    if positive.any():
        guards["sensitivity"] = guard(ours[positive], theirs[positive], unit[positive])
    if not positive.all():
        guards["specificity"] = guard(~ours[~positive], ~theirs[~positive], unit[~positive], applies=bool(ours.all()))
    if positive.any() and any(truth.groups):
        ill = np.flatnonzero(highest_of_group(positive, unit))
        ours, theirs = challenger.referred_groups(unit), champion.referred_groups(unit)
        guards["sensitivity by group"] = guard(ours[ill], theirs[ill], ill)
    return guards


def _objections(comparison: Comparison, version: int) -> list[str]:
    return [
        f"Its served {name} is {own.challenger:.1f}% against version {version}'s {own.champion:.1f}% "
        f"(p = {own.p_value:.2g}), which no margin excuses."
        for name, own in comparison.guards.items()
        if own.failed
    ]


def _describe(found: Comparison, incumbent: Incumbent) -> list[str]:
    ours, theirs = (
        f"{own:.3f}" if found.metric == "nll" else f"{own:.2f}%" for own in (found.challenger, found.champion)
    )
    sentences = [
        f"Test {found.metric} is {ours} against version {incumbent.version}'s {theirs} on "
        f"{found.images:,} images, which {'shows' if found.better else 'does not show'} that it is better "
        f"(p = {found.p_value:.2g})."
    ]
    if found.margin:
        sentences.append(
            f"With {found.confidence:.0%} confidence the difference is at most {found.upper_bound:+.3f}, and the "
            f"margin is {found.margin:+g}."
        )
    if (abstentions := found.guards[_ABSTENTIONS]).challenger and not abstentions.failed:
        sentences.append(f"It abstains on {abstentions.challenger:.1f}% of them, against {abstentions.champion:.1f}%.")
    if found.images_left_out:
        sentences.append(
            f"{found.images_left_out:,} test images were left out, because one of the two learned from them or from "
            "their group."
        )
    if not incumbent.learning_known:
        sentences.append(f"What version {incumbent.version} learned from is not on record, which can only flatter it.")
    return sentences
