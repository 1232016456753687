"""Whether the challenger replaces the champion, by what each would serve on test items that neither learned from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from whosaid.config.operations import Promotion, Referral
from whosaid.core.classes import class_key
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.metrics import loss_span
from whosaid.evaluation.referral import affordable
from whosaid.evaluation.results import Comparison, Floor, Guard, Verdict
from whosaid.evaluation.served_figures import Referrals, floor_figures, referrals, unfit_to_serve
from whosaid.evaluation.uncertainty import sign_flip_p, upper_bound

_OVERRULE = "A person can overrule the gate with `whosaid promote`."
_RECENT = 15  # versions that tell how good a typical one is now, since grades keep coming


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
    questions: int = 1,
) -> Verdict:
    """The `anchor` is the last champion that did not need the margin.

    The margin is counted from it too, so that losses cannot add up from champion to champion. Each of several
    `questions` has its share of the chance of seeming better by luck.
    """
    if champion is None:
        verdict = Verdict(passed=True, reason="There was no champion before it.", champion=None)
    elif obstacle := incomparable(truth, champion):
        reason = f"It cannot be compared with version {champion.version}: {obstacle}. A person must decide."
        verdict = Verdict(reason=reason, champion=champion.version, comparable=False)
    else:
        verdict = _against_champion(settings, target, truth, challenger, champion, anchor, questions)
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
        reason += f" {_OVERRULE}"
    outcome = {"passed": verdict.passed and not objections, "reason": reason}
    return verdict.model_copy(update={"floors": floors, "objections": objections, **outcome})


def judge_together(verdicts: Mapping[str, Verdict]) -> Verdict:
    """Of several questions, one must be better, or all within the margin, and nothing may speak against any."""
    every = list(verdicts.values())
    better = [name for name, own in verdicts.items() if own.passed and own.comparison and own.comparison.better]
    objections = [f"{name}: {text}" for name, own in verdicts.items() for text in own.objections]
    obstacles = [f"{name}: {own.reason}" for name, own in verdicts.items() if not own.comparable]
    passed = not (objections or obstacles) and (bool(better) or all(own.passed for own in every))
    if (champion := every[0].champion) is None:
        finding = "There was no champion before it."
    elif better:
        finding = f"It is better than version {champion} on {_listed(better)}."
    else:
        within = ", and all are within the margin" if passed else ""
        finding = f"No question is shown to be better than in version {champion}{within}."
    anchors = [own.anchor for own in every if own.anchor and not better]
    return Verdict(
        passed=passed,
        reason=" ".join(obstacles or [*objections, finding, *([_OVERRULE] if objections else [])]),
        objections=objections,
        champion=champion,
        comparable=not obstacles,
        anchor=min(anchors, default=None),
    )


def with_other_questions(verdict: Verdict, version: int, its: Sequence[str], today: Sequence[str]) -> Verdict:
    changes = {"adds": sorted(set(today) - set(its)), "drops": sorted(set(its) - set(today))}
    named = " and ".join(
        f"{verb} {_listed([own or 'an unnamed one' for own in names])}" for verb, names in changes.items() if names
    )
    reason = f"Its questions are not version {version}'s: it {named}. A person must decide."
    changed = {"passed": False, "comparable": False, "champion": version}
    return verdict.model_copy(update=changed | {"reason": " ".join([*verdict.objections, reason])})


def _keys(names: Sequence[str]) -> set[str]:
    return set(map(class_key, names))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:30]) or "none"


def incomparable(truth: Truth, incumbent: Incumbent) -> str | None:
    """Why its answers say nothing about today's question, if so."""
    decision, today = incumbent.answers.decision, truth.question
    for key in ("answer_type", "refer_above", "refer_below"):
        if (its := getattr(decision.question, key)) != getattr(today, key):
            return f"that version's {key} is {its}, and today's is {getattr(today, key)}"
    on_one_scale = today.answer_type == "rating" and today.is_numbered and decision.question.is_numbered
    if not (decision.binary or on_one_scale) and _keys(decision.classes) != _keys(today.classes):
        return f"that version's classes are {_listed(decision.classes)}, and today's are {_listed(today.classes)}"
    if (positive := decision.binary_positive_classes if decision.binary else decision.positive_classes) is None:
        return "that version is binary, and its positive classes are not on record"
    if _keys(positive) != _keys(todays := today.positive_classes):
        return f"that version refers by the positive classes {_listed(positive)}, and today's are {_listed(todays)}"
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
    questions: int,
) -> Verdict:
    comparison = compare(settings, target, truth, challenger, champion, questions)
    objections = _objections(comparison, champion.version)
    if questions > 1 and comparison.worse and not comparison.passed:
        objections.append(f"It is significantly worse than version {champion.version}.")
    next_anchor = None if comparison.better else champion.version
    if comparison.passed and not objections and anchor and not incomparable(truth, anchor):
        earlier = compare(settings, target, truth, challenger, anchor, questions)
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
    settings: Promotion, target: Referral, truth: Truth, challenger: Answers, incumbent: Incumbent, questions: int = 1
) -> Comparison:
    truth, challenger = truth.where(incumbent.unseen), challenger.where(incumbent.unseen)
    champion, earlier = incumbent.answers.where(incumbent.unseen), incumbent.target or target
    stricter = target.sensitivity > earlier.sensitivity or target.confidence > earlier.confidence
    metric: str = "binary_error" if challenger.binary or champion.binary else settings.metric
    metric = metric if truth.is_class else truth.metric_of(challenger)
    ours, theirs = truth.losses(challenger, metric), truth.losses(champion, metric)
    difference, level = ours - theirs, 1 - settings.confidence
    is_count = truth.is_class and metric != "nll"  # each loss is then 0 or 100
    bound = upper_bound(difference, truth.unit, 100 if is_count else np.abs(difference).max(), settings.confidence)
    p_value = sign_flip_p(difference / 100, truth.unit)
    # Among other losses, a rare and large one breaks the symmetry of the flips.
    better = p_value <= level / questions and (is_count or bound < 0)
    refused = incumbent.refused.get(metric, ())
    return Comparison(
        metric=metric,
        images=len(ours),
        images_left_out=int((~incumbent.unseen).sum()),
        challenger=ours.mean(),
        champion=theirs.mean(),
        p_value=p_value,
        upper_bound=bound,
        margin=settings.margin * loss_span(truth.question) / 100,
        confidence=settings.confidence,
        better=better,
        worse=difference.mean() > 0 and sign_flip_p(-difference / 100, truth.unit) <= level,
        guards=_guards(truth, challenger, champion, level, stricter),
        versions_tried=len(refused) + 1,
        luck=_luck(difference, truth.unit, refused) if better else 0,
    )


def _luck(difference: np.ndarray, unit: np.ndarray, refused: Sequence[float]) -> float:
    """The challenger's lead over the typical recent version, if the best of so many equal ones could have it.

    A test set that judges every night picks the version that happens to suit it, whose figure is then too good.
    """
    if not refused:
        return 0
    versions, lead = len(refused) + 1, float(np.median([0, *refused][-_RECENT:]) - difference.mean())
    # Half of the variance of two versions' difference is each one's own.
    variance = (np.bincount(unit, difference - difference.mean()) ** 2).sum() / len(difference) ** 2 / 2
    most = ndtri(1 - 0.01 / versions) * np.sqrt(variance * (1 + 1 / min(versions, _RECENT)))
    return lead if 0 < lead < most else 0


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
    """The most that the champion would refer with a threshold that finds as many positives.

    The last of them may be mislabelled, so it explains no more than one label may cost a threshold.
    """
    positive, referred, risk, _ = decided
    if (gained := found - referred[positive].sum()) <= 0:
        return referred
    steps = [risk[referred].min(initial=np.inf), *np.sort(risk[positive & ~referred])[::-1], 0]
    return referred | (risk > affordable(steps[gained + 1], steps[gained - 1], risk[~positive]))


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
    lead, name = found.champion - found.challenger, found.metric.replace("_", " ").replace("mae", "MAE")
    digits, unit = {"nll": (3, "nats"), "mae": (3, "units")}.get(found.metric, (2, "points"))
    amount = f"{abs(lead):.{digits}f} {unit} {'below' if lead > 0 else 'above'}" if lead else "the same as"
    sentences = [
        f"Its {name} on {found.images:,} test items is {amount} version {incumbent.version}'s, which "
        f"{'shows' if found.better else 'does not show'} that it is better (p = {found.p_value:.2g})."
    ]
    if found.luck:
        sentences.append(f"It is the best of {found.versions_tried:,} versions that were tried, which flatters it.")
    if found.margin:
        sentences.append(
            f"With {found.confidence:.0%} confidence the difference is at most {found.upper_bound:+.3f}, which is "
            f"{'within' if found.upper_bound <= found.margin else 'beyond'} the margin of {found.margin:+g}."
        )
    if found.images_left_out:
        sentences.append(
            f"{found.images_left_out:,} test items were left out, because one of the two learned from them or from "
            "their group."
        )
    if not incumbent.learning_known:
        sentences.append(f"What version {incumbent.version} learned from is not on record, which can only flatter it.")
    return " ".join(sentences)
