"""Where the next grades should go: the online part of Welinder and Perona (2010), joined with the picture's vote."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain

import numpy as np

from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.graders.answer_evidence import AnswerEvidence, AnyEvidence
from whosaid.consensus.graders.evidence import Evidence
from whosaid.consensus.graders.reliability import Reliability

CONFIDENCE, MAX_GRADERS = 0.95, 10
FIRST_GRADES = 0.5
_BUSIEST_SHARE = 0.2


def priorities(evidence: Evidence) -> np.ndarray:
    """The chance that the consensus is wrong, and a part of its lead over the graders' vote.

    A consensus that overrules the vote should be confirmed, though less urgently the more graders it rests on.
    """
    posterior, opinions = evidence.posterior, evidence.votes.mean_opinions()
    voted = opinions >= opinions.max(axis=1, keepdims=True) - 1e-9
    best, vote_right = posterior.max(axis=1), (posterior * voted).sum(axis=1) / voted.sum(axis=1)
    graders = evidence.votes.graders_per_item()
    lead = np.where(graders > 0, best - vote_right, 0) / np.sqrt(np.maximum(graders, 1))
    return np.where(evidence.known == UNKNOWN, 1 - best + lead, 0)


@dataclass(frozen=True)
class Queue:
    priority: np.ndarray  # of every item
    status: np.ndarray  # of every image: "open", "settled", "capped" or "ungraded"
    images: np.ndarray  # those asked for, the most useful first
    graders: list[int | None]  # who should grade each; None where all have, or are excluded


def plan(
    evidence: AnyEvidence,
    found: Reliability,
    budget: int | None = None,
    confidence: float = CONFIDENCE,
    max_graders: int = MAX_GRADERS,
    per_grader: int | None = None,
    first_grades: float = FIRST_GRADES,
) -> Queue:
    """`first_grades` is the share of the requests that goes to ungraded items, while there are both kinds."""
    priority = evidence.priorities() if isinstance(evidence, AnswerEvidence) else priorities(evidence)
    graders = evidence.votes.graders_per_item()
    status = np.select(
        [graders == 0, priority <= 1 - confidence, graders >= max_graders], ["ungraded", "settled", "capped"], "open"
    )
    order = np.argsort(-priority, kind="stable")
    # A first grade adds an example and a further one mends a label, so the two kinds are not ranked on one scale.
    lanes = [(order[status[order] == "open"], 1 - first_grades), (order[status[order] == "ungraded"], first_grades)]
    lanes = [(lane, share) for lane, share in lanes if share]
    turns = np.concatenate([np.arange(1, len(lane) + 1) / share for lane, share in lanes])
    images = np.concatenate([lane for lane, _ in lanes])[np.argsort(turns, kind="stable")][:budget]
    return Queue(priority, status, images, _assign(evidence, found, images, per_grader))


def _assign(evidence: AnyEvidence, found: Reliability, images: np.ndarray, per_grader: int | None) -> list[int | None]:
    """Experts first, then by reliability. Without `per_grader`, nobody gets over a fifth while others are free."""
    names, votes, seen = evidence.names, evidence.votes, defaultdict(set)
    asked = np.isin(votes.item, images)
    for image, grader in zip(votes.item[asked].tolist(), votes.grader[asked].tolist(), strict=True):
        seen[names.images[image]].add(names.graders[grader])
    for image_id, grader_id in names.passed:
        seen[image_id].add(grader_id)
    accuracy = np.nan_to_num(found.accuracy.value, nan=found.crowd or 0)
    ranked = [j for j in np.lexsort((-accuracy, found.status != "expert")).tolist() if found.status[j] != "exclude"]
    limit, load = per_grader or math.ceil(_BUSIEST_SHARE * len(images)), dict.fromkeys(ranked, 0)
    free, chosen = list(ranked), []
    for image in images:
        fresh = (
            j for j in chain(free, [] if per_grader else ranked) if names.graders[j] not in seen[names.images[image]]
        )
        chosen.append(best := next(fresh, None))
        if best is not None:
            load[best] += 1
            if load[best] == limit:
                free.remove(best)
    return chosen
