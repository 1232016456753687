"""The monitor's checks, and what it says of a batch. Their levels add up to 3%, the most for a false alarm."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Self

import numpy as np
from pydantic import BaseModel

from whosaid.core.form import plain_name
from whosaid.evaluation.drift.profile import TRAITS, Profile
from whosaid.evaluation.drift.two_samples import counts_differ, items_keep_together, share_is_higher
from whosaid.inference.classifier import ClassifierManifest

_LEVELS = {
    "embeddings": 0.016,
    "appearance": 0.004,
    "predicted_classes": 0.004,
    "referral_rate": 0.002,
    "abstention_rate": 0.003,
    "unreadable_rate": 0.001,
}
# Enough items make any difference significant. A rate must also move by this much, and the mix of classes by twice it.
_NEGLIGIBLE = 0.05
# For the same reason, many embeddings or pictures are judged by a typical handful of this size.
_HANDFUL, _MOST_HANDFULS = 200, 5
_TAIL = 0.02  # of the usual pictures lies beyond each limit of a trait, at most
_FEWEST_IN_SPLIT, _SPLITS_DIFFER = 30, 0.02
_FEW = 30


class Finding(BaseModel):
    drifted: bool
    p_value: float
    summary: str
    new: float | dict[str, float] | None = None
    reference: float | dict[str, float] | None = None


Check = Callable[[Profile, Profile], Finding]


def compare(
    new: Profile, splits: Mapping[str, Profile], models: Mapping[str, ClassifierManifest]
) -> dict[str, Finding]:
    """`models` are by question. Several share the levels of the checks of answers."""
    first = next(iter(models.values()))
    of_items: dict[str, Check] = {"embeddings": partial(_embeddings, first.encoder.runtime == "vectors")}
    if len(new.appearance) and all(len(split.appearance) for split in splits.values()):
        of_items["appearance"] = _appearance
    findings = {name: _against_splits(check, new, splits, list(splits)) for name, check in of_items.items()}
    if not new.questions:
        findings |= _compare_answers(new, splits, first, 1)
    for question, answers in new.questions.items():
        if usual := {name: split.questions[question] for name, split in splits.items() if question in split.questions}:
            own = _compare_answers(answers, usual, models[question], len(models))
            findings |= {f"{plain_name(question)}.{name}": finding for name, finding in own.items()}
    return findings | {"unreadable_rate": _unreadable_rate(new, list(splits.values()))}


def _compare_answers(
    new: Profile, splits: Mapping[str, Profile], model: ClassifierManifest, questions: int
) -> dict[str, Finding]:
    checks: dict[str, Check] = {"predicted_classes": partial(_predicted_classes, model.classes)}
    if model.referral_threshold is not None:
        checks["referral_rate"] = _referral_rate
    if model.abstains:
        checks["abstention_rate"] = _abstention_rate
    # A model is surer of the items that it learned from.
    held_out = [name for name in splits if name != "train"] or list(splits)
    findings = {name: _against_splits(check, new, splits, held_out) for name, check in checks.items()}
    for name, finding in findings.items():
        finding.drifted &= finding.p_value * questions <= _LEVELS[name]
    return findings


def _against_splits(check: Check, new: Profile, splits: Mapping[str, Profile], pooled: Sequence[str]) -> Finding:
    """A test set often comes from another camera or has more disease. Items like any one split have not drifted."""
    finding = check(new, Profile.joined([splits[name] for name in pooled]))
    if not finding.drifted:
        return finding
    for name, split in splits.items():
        others = [splits[other] for other in pooled if other != name]
        if not others or split.answered < _FEWEST_IN_SPLIT:
            continue
        own = check(new, split)
        if not own.drifted and check(split, Profile.joined(others)).p_value <= _SPLITS_DIFFER:
            return own.model_copy(update={"summary": f"{own.summary} (the {name} split, unlike the others)"})
    return finding


def _typical(p_value: Callable[[np.ndarray], float], rows: np.ndarray) -> float:
    count = int(np.clip(len(rows) // _HANDFUL, 1, _MOST_HANDFULS))
    shuffled = np.random.default_rng(0).permutation(rows)
    found = sorted(p_value(shuffled[n * _HANDFUL : (n + 1) * _HANDFUL]) for n in range(count))
    return found[count // 2]


def _embeddings(mixed_units: bool, new: Profile, usual: Profile) -> Finding:
    def p_value_of(handful: np.ndarray) -> float:
        p_value = items_keep_together(handful, usual.embeddings, mixed_units)
        if len(usual.embeddings) >= len(handful):
            return p_value
        # A difference shows best in the smaller sample.
        return min(1.0, 2 * p_value, 2 * items_keep_together(usual.embeddings, handful, mixed_units))

    p_value = _typical(p_value_of, new.embeddings)
    drifted = p_value <= _LEVELS["embeddings"]
    summary = "many items resemble each other more than the reference" if drifted else "like the reference"
    return Finding(drifted=drifted, p_value=p_value, summary=summary)


def _appearance(new: Profile, usual: Profile) -> Finding:
    lowest = 0.95 * np.quantile(usual.appearance, _TAIL, axis=0, method="lower")
    highest = 1.05 * np.quantile(usual.appearance, 1 - _TAIL, axis=0, method="higher") + 1
    names = [f"{side} {trait}" for side in ("low", "high") for trait in TRAITS]

    def beyond(appearance: np.ndarray) -> np.ndarray:
        return np.hstack([appearance < lowest, appearance > highest]).sum(axis=0)

    def p_value_of(handful: np.ndarray) -> float:
        # The picture that set a limit counts as beyond it.
        pairs = zip(beyond(handful), beyond(usual.appearance) + 1, strict=True)
        least = min(share_is_higher(own, len(handful), other, len(usual.appearance)) for own, other in pairs)
        return min(1.0, len(names) * least)

    p_value = _typical(p_value_of, new.appearance)
    shares = beyond(new.appearance) / len(new.appearance)
    drifted = p_value <= _LEVELS["appearance"] and shares.max() >= _NEGLIGIBLE
    unusual = f"{shares.max():.0%} of the pictures have unusually {names[shares.argmax()]}"
    return Finding(
        drifted=drifted,
        p_value=p_value,
        summary=unusual if drifted else "like the reference",
        new=dict(zip(TRAITS, new.appearance.mean(axis=0).tolist(), strict=True)),
        reference=dict(zip(TRAITS, usual.appearance.mean(axis=0).tolist(), strict=True)),
    )


def _predicted_classes(classes: Sequence[str], new: Profile, usual: Profile) -> Finding:
    p_value = counts_differ(new.classes, usual.classes)
    own, other = (100 * part.classes / max(part.classes.sum(), 1) for part in (new, usual))
    most = int(np.abs(own - other).argmax())
    return Finding(
        drifted=p_value <= _LEVELS["predicted_classes"] and np.abs(own - other).sum() / 2 >= 100 * 2 * _NEGLIGIBLE,
        p_value=p_value,
        summary=f"the largest change is {classes[most]}: {own[most]:.1f}% against {other[most]:.1f}%",
        new=dict(zip(classes, own.tolist(), strict=True)),
        reference=dict(zip(classes, other.tolist(), strict=True)),
    )


def _rate(name: str, new: tuple[int, int], usual: tuple[int, int], either_way: bool = False) -> Finding:
    """Each pair is a count and its total."""
    p_value = share_is_higher(*new, *usual)
    if either_way:
        p_value = min(1.0, 2 * p_value, 2 * share_is_higher(*usual, *new))
    own, other = (100 * count / max(total, 1) for count, total in (new, usual))
    drifted = p_value <= _LEVELS[name] and abs(own - other) >= 100 * _NEGLIGIBLE
    return Finding(
        drifted=drifted, p_value=p_value, summary=f"{own:.1f}% against {other:.1f}%", new=own, reference=other
    )


def _referral_rate(new: Profile, usual: Profile) -> Finding:
    return _rate("referral_rate", (new.referred, new.answered), (usual.referred, usual.answered), either_way=True)


def _abstention_rate(new: Profile, usual: Profile) -> Finding:
    return _rate("abstention_rate", (new.abstained, new.answered), (usual.abstained, usual.answered))


def _unreadable_rate(new: Profile, splits: Sequence[Profile]) -> Finding:
    own, *others = ((part.unreadable, part.answered + part.unreadable) for part in (new, *splits))
    return _rate("unreadable_rate", own, (sum(count for count, _ in others), sum(total for _, total in others)))


class MonitoredModel(BaseModel):
    uri: str
    name: str | None = None
    version: int | None = None


class Drift(BaseModel):
    drifted: bool
    reasons: list[str]  # the checks that found it
    items: int
    reference_items: dict[str, int]
    model: MonitoredModel
    checks: dict[str, Finding]
    warnings: list[str]

    @classmethod
    def of(
        cls,
        new: Profile,
        reference: Mapping[str, Profile],
        manifests: Mapping[str, ClassifierManifest],
        model: MonitoredModel,
    ) -> Self:
        checks = compare(new, reference, manifests)
        reasons = [name for name, finding in checks.items() if finding.drifted]
        sizes = {name: len(part.embeddings) for name, part in reference.items()}
        fewest = min(new.answered, sum(sizes.values()))
        return cls(
            drifted=bool(reasons),
            reasons=reasons,
            items=new.answered + new.unreadable,
            reference_items=sizes,
            model=model,
            checks=checks,
            warnings=[f"with only {fewest} items on one side, drift can go unnoticed"] if fewest < _FEW else [],
        )

    def headline(self) -> str:
        version = f" version {self.model.version}" if self.model.version else ""
        model = f"{self.model.name}{version}" if self.model.name else self.model.uri
        if not self.drifted:
            return f"No drift was found in {self.items:,} new items for {model}."
        causes = "; ".join(f"{name.replace('_', ' ')}: {self.checks[name].summary}" for name in self.reasons)
        return f"{self.items:,} new items for {model} have drifted ({causes})."

    def table(self) -> str:
        width = max(18, *map(len, self.checks))
        return "\n".join(
            f"{name.replace('_', ' '):<{width}} {'DRIFT' if own.drifted else 'ok':<6} "
            f"p = {own.p_value:.3f}  {own.summary}"
            for name, own in self.checks.items()
        )
