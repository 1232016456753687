"""One row of figures a grader, and their confusion matrices, for the report and its downloads."""

import hashlib
import hmac
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from whosaid.consensus.agreement import self_agreements
from whosaid.consensus.graders.answer_evidence import AnswerEvidence, AnyEvidence
from whosaid.consensus.graders.evidence import Evidence
from whosaid.consensus.graders.reliability import Estimate, Reliability, wilson
from whosaid.consensus.posterior import compared_items

Profile = dict[str, Any]
KEY_VARIABLE = "WHOSAID_PSEUDONYM_KEY"
_SMALLEST_COUNT = 0.25


def pseudonym(grader_id: str, key: str) -> str:
    """Without the secret `key`, a guessed name cannot be confirmed."""
    return f"grader-{hmac.digest(key.encode(), grader_id.encode(), hashlib.sha256).hex()[:10]}"


def _with_interval(name: str, estimate: Estimate | None, index: int) -> Profile:
    known = estimate is not None and np.isfinite(estimate.value[index])
    return {
        f"{name}{suffix}": round(float(getattr(estimate, part)[index]), 4) if known else None
        for suffix, part in (("", "value"), ("_low", "low"), ("_high", "high"))
    }


def profiles(evidence: AnyEvidence, found: Reliability) -> list[Profile]:
    """In the order of `evidence.names.graders`."""
    votes = evidence.votes
    grades, images = np.bincount(votes.grader), np.rint(np.bincount(votes.grader, votes.weight))
    figures, blocs = {"agreement": found.agreement}, np.full(len(grades), "", object)
    if isinstance(evidence, AnswerEvidence):
        grades = np.bincount(votes.grader, evidence.answers.repeats)
        figures = {key: own for key, own in evidence.consensus.graders.items() if key != "offset"}  # it is the lean
    else:
        for number, bloc in enumerate(evidence.annotators.blocs, 1):
            blocs[bloc.graders] = f"{bloc.reason} {number}"
    agreeing, regraded = self_agreements(votes)
    own = Estimate(agreeing / np.where(regraded, regraded, np.nan), *wilson(agreeing, regraded))
    return [
        {"grader_id": name, "grades": int(grades[j]), "images": int(images[j]), "status": str(found.status[j])}
        | _with_interval("reliability", found.accuracy, j)
        | _with_interval("lean", found.lean, j)
        | _with_interval("self_agreement", own, j)
        | {"compared_images": int(found.compared[j]), "bloc": blocs[j]}
        | {key: round(float(own[j]), 4) if np.isfinite(own[j]) else None for key, own in figures.items()}
        for j, name in enumerate(evidence.names.graders)
    ]


def with_averaging_weights(
    rows: Sequence[Profile], heads: Mapping[str, int], own_heads: int, weights: Sequence[Sequence[float]]
) -> list[Profile]:
    """`weights` is wdn's, [replicates, heads]. They are given relative to equal ones, with their range."""
    relative = np.array(weights) * (max(heads.values()) + 1)
    spread = Estimate(relative.mean(axis=0), relative.min(axis=0), relative.max(axis=0)) if len(weights) else None
    weighted = []
    for row in rows:
        head = heads[row["grader_id"]]
        kind = "" if head < 0 else "own" if head < own_heads else "shared"
        weighted.append(row | {"head": kind} | _with_interval("averaging_weight", spread if kind else None, head))
    return weighted


def with_changes(rows: Sequence[Profile], before: Sequence[Profile] | None) -> list[Profile]:
    """The interval treats the two estimates as independent. They share grades, so it errs on the wide side."""
    earlier, changed = {row["grader_id"]: row for row in before or ()}, []
    for row in rows:
        old = earlier.get(row["grader_id"])
        change = None
        if old and None not in (old["reliability"], row["reliability"]):
            half = np.hypot(*((own["reliability_high"] - own["reliability_low"]) / 2 for own in (old, row)))
            step = np.array([row["reliability"] - old["reliability"]])
            change = Estimate(step, step - half, step + half)
        new_grades = None if before is None else row["grades"] - (old["grades"] if old else 0)
        changed.append(row | {"new_grades": new_grades} | _with_interval("change", change, 0))
    return changed


def confusion_cells(evidence: Evidence) -> dict[str, np.ndarray]:
    """Each grader's expected counts by true and given class. Cells below a quarter of a grade are left out.

    Only the items count on which a grade can be compared, as for the reliabilities.
    """
    tally = evidence.tally
    counts = tally.counts(evidence.posterior * compared_items(evidence.votes, evidence.known)[:, None])
    answer, truth = np.nonzero(counts >= _SMALLEST_COUNT)
    order = np.lexsort((tally.label[answer], truth, tally.grader[answer]))
    answer, truth = answer[order], truth[order]
    grader, count = tally.grader[answer], counts[answer, truth]
    total = tally.of_graders(counts)[grader, truth]
    low, high = wilson(count, total)
    shares = {"count": count, "share": count / total, "share_low": low, "share_high": high}
    return {"grader_id": grader, "true_class": truth, "given_class": tally.label[answer], **shares}
