"""Each item's probable class, from its grades alone. The pipeline and `whosaid consensus` both start here."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from whosaid.consensus.annotators import Annotators
from whosaid.consensus.blocs import describe_blocs
from whosaid.consensus.contradiction import contradiction_warning, contradictions
from whosaid.consensus.em import (
    FEWEST_COMPARED,
    PRIOR_ACCURACY,
    UNKNOWN,
    GraderModel,
    Tally,
    anchored,
    dawid_skene,
    run_em,
    welinder_perona,
)
from whosaid.consensus.opinions import Opinions
from whosaid.core.spreadsheet import write_columns

_MODELS: dict[str, GraderModel] = {"welinder": welinder_perona, "dawid-skene": dawid_skene}
AUTO = "auto"
METHODS = (AUTO, "majority", *_MODELS)


def compared_items(votes: Opinions, known: np.ndarray) -> np.ndarray:
    """Those on which a grade can be compared with another grader's, or with a known answer."""
    graders = votes.graders_per_item()
    return (graders > 1) | ((graders == 1) & (known != UNKNOWN))


def unmeasured_warnings(votes: Opinions, known: np.ndarray) -> list[str]:
    compared = compared_items(votes, known)
    cure = "Have some items graded twice, or adjudicated."
    if not compared.any():
        return [
            "the graders' accuracy is not measurable, because no graded item has a second grader or an adjudicated "
            f"label. The consensus's confidences rest on an assumption. {cure}"
        ]
    if compared.sum() < FEWEST_COMPARED <= (~compared).sum():
        return [
            f"the graders' accuracy is barely measurable: of {votes.n_items:,} graded items, a second grader or an "
            f"adjudicated label is on only {compared.sum():,}. The consensus's confidences may be far off. {cure}"
        ]
    return []


def class_posterior(votes: Opinions, method: str, known: np.ndarray | None = None) -> np.ndarray:
    """[items, classes]. `known` has each item's class, or UNKNOWN. A class that nobody named gets zero."""
    known = np.full(votes.n_items, UNKNOWN) if known is None else known
    if method == AUTO:
        return Annotators(votes, known).posterior
    posterior = anchored(votes.mean_opinions(), known)
    used = np.union1d(votes.named_classes(), known[known != UNKNOWN])
    if method == "majority" or len(used) < 2:
        return posterior

    # Nothing can be learned about a grader who shares no item, and EM would let their rare classes die out.
    linked = np.bincount(votes.grader, compared_items(votes, known)[votes.item], votes.n_graders) > 0
    in_em = np.bincount(votes.item, linked[votes.grader], votes.n_items) > 0
    alone = np.ix_(~in_em, used)
    posterior[alone] = PRIOR_ACCURACY * posterior[alone] + (1 - PRIOR_ACCURACY) * (1 - posterior[alone]) / (
        len(used) - 1
    )
    if in_em.any():
        # Graders are ordered by their work, so that renaming them changes not even the rounding.
        own = replace(votes.of_classes(used), grader=votes.grader_ranks()[votes.grader]).of_items(in_em)
        own_known = np.where(known == UNKNOWN, UNKNOWN, np.searchsorted(used, known))[in_em]
        posterior[np.ix_(in_em, used)] = run_em(Tally(own), _MODELS[method], own.mean_opinions(), own_known)
    return anchored(posterior, known)


def contradicted_warnings(blind: np.ndarray, known: np.ndarray, classes: Sequence[str]) -> list[str]:
    """`blind` is a consensus that was found without the known classes."""
    phrases = contradictions(blind, known, classes) if (known != UNKNOWN).any() else []
    return [contradiction_warning(phrases)] if phrases else []


def related_warnings(annotators: Annotators, grader_ids: Sequence[str]) -> list[str]:
    warnings = [f"some graders are not independent:{describe_blocs(annotators.blocs, grader_ids)}"] * bool(
        annotators.blocs
    )
    if (undecided := annotators.undecided.sum()) and not annotators.labels_decide:
        warnings.append(
            f"on {undecided:,} items the grades cannot say which graders are right, so the consensus is their vote. "
            "`whosaid regrade --adjudicate` asks for the items whose labels would settle it."
        )
    return warnings


def consensus_warnings(annotators: Annotators, grader_ids: Sequence[str], classes: Sequence[str]) -> list[str]:
    known = annotators.trusted
    graded = np.where(annotators.opinions.graders_per_item() > 0, known, UNKNOWN)
    return [
        *unmeasured_warnings(annotators.opinions, known),
        *related_warnings(annotators, grader_ids),
        *contradicted_warnings(annotators.blind, graded, classes),
    ]


def most_likely(posterior: np.ndarray, keys: Sequence[object]) -> tuple[np.ndarray, np.ndarray]:
    """Each item's class, and whether it was tied. A hash of the item's key breaks a tie, so no class is favoured."""
    top = posterior >= posterior.max(axis=1, keepdims=True) - 1e-9
    labels, tied = top.argmax(axis=1), top.sum(axis=1) > 1
    rows = np.flatnonzero(tied)
    draws = np.frombuffer(
        b"".join(hashlib.sha256(str(keys[row]).encode()).digest()[:4] for row in rows.tolist()), "<u4"
    )
    labels[rows] = (top[rows].cumsum(axis=1) > (draws % top[rows].sum(axis=1))[:, None]).argmax(axis=1)
    return labels, tied


def write_consensus(
    path: Path | str, image_ids: Sequence[str], classes: Sequence[str], posterior: np.ndarray, graders: np.ndarray
) -> None:
    labels, tied = most_likely(posterior, image_ids)
    columns = {"image_id": image_ids, "grade": np.array(classes, object)[labels], "confidence": posterior.max(axis=1)}
    shares = {f"p_{name}": column for name, column in zip(classes, posterior.T, strict=True)}
    write_columns(path, {**columns, "tied": tied, "graders": graders, **shares})
