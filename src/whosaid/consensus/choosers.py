"""Graders who choose what to answer, as rules and specialists do.

A rule names one class or keeps silent, so its confusion matrix says nothing: what counts is that it answered. Each of
its answers is measured by how much commoner each class is where it was given. Rules are measured against other graders,
trusted labels and the items, and never against each other.
"""

import numpy as np

from whosaid.consensus.agreement import krippendorff_alpha
from whosaid.consensus.em import FEWEST_COMPARED, PRIOR_ACCURACY, Tally
from whosaid.consensus.opinions import PERSON, RULE, Opinions

_PRIOR_GRADES = 4.0
_SELDOM = 0.25  # of the crowd's rate
_SURPRISE = np.log(100)


def choosers(opinions: Opinions) -> np.ndarray:
    """Of the grades: those of declared rules, and of graders who all but never name much of what the crowd names."""
    if not len(opinions.item):
        return np.zeros(0, bool)
    habits, work = opinions.habits(), np.bincount(opinions.grader, opinions.weight, opinions.n_graders)
    usual = work @ habits / work.sum()
    shunned = habits < _SELDOM * usual
    expected, given, names = shunned @ usual, (shunned * habits).sum(axis=1), (~shunned).sum(axis=1)
    # Who answers many more items than their classes have does not choose, but merges classes.
    covered = work / opinions.n_items
    narrow = np.where(names == 1, covered < 0.9, (expected > 1 / 5) & (covered < 1.15 - expected))
    divergence = sum(
        own * np.log((own + 1e-12) / np.maximum(crowd, 1e-12))
        for own, crowd in ((given, expected), (1 - given, 1 - expected))
    )
    ways = np.minimum(names, opinions.n_classes - names) * np.log(opinions.n_classes)
    sure = narrow & (work * divergence > _SURPRISE + ways)
    # Among rules, a grader with a few like answers is one too.
    among_rules = work[sure].sum() > work.sum() / 3
    found = (narrow if among_rules else sure)[opinions.grader]
    declared = (opinions.of_graders(opinions.kind, PERSON) == RULE)[opinions.grader]
    others = opinions.of_grades(~(found | declared))
    if found.any() and _confirmed(opinions.of_grades(found & ~declared), others) < (0.35 if among_rules else 0.6):
        found &= np.bincount(others.item, minlength=opinions.n_items)[opinions.item] == 0
    return found | declared


def _confirmed(narrow: Opinions, others: Opinions) -> float:
    """How far the others bear these grades out: 1 for a perfect rule, and 0 for one who always clicks one button."""
    vote = others.mean_opinions()
    checked = vote.sum(axis=1) > 0
    own = narrow.of_grades(checked[narrow.item])
    if len(own.item) < FEWEST_COMPARED:
        return 1.0
    if (alpha := krippendorff_alpha(others.item, others.grader, others.label, "nominal") or 0) <= 0:
        return 1.0
    shares = vote[checked].mean(axis=0)[own.label]
    return float(
        own.weight @ (vote[own.item, own.label] - shares) / (np.sqrt(alpha) * own.weight @ (1 - shares) + 1e-9)
    )


def evidence_of_choosers(tally: Tally, posterior: np.ndarray) -> np.ndarray:
    """[items, classes], as log-likelihoods. Rows of zeros in `posterior` teach nothing, and leave the vote."""
    classes = tally.votes.n_classes
    shares = (posterior.sum(axis=0) + 1) / (posterior.sum() + classes)
    assumed = shares * np.where(tally.on_diagonal, PRIOR_ACCURACY * (classes - 1), 1 - PRIOR_ACCURACY)
    counts = tally.counts(posterior) + _PRIOR_GRADES * assumed / assumed.sum(axis=1, keepdims=True)
    lift = np.log(counts / shares)
    lift = np.minimum(lift - lift[tally.diagonal][:, None], -0.01)  # no answer speaks against its own class
    lift[tally.diagonal] = 0
    return tally.by_item @ lift


def evidence_of_silence(tally: Tally, posterior: np.ndarray) -> np.ndarray:
    """[items, classes]: a grader who mostly answers on one class speaks against it by keeping silent."""
    rates = tally.of_graders(tally.counts(posterior)) / (posterior.sum(axis=0) + _PRIOR_GRADES)
    silent = np.log1p(-rates.clip(max=0.9))
    return (silent.sum(axis=0) - tally.by_item @ silent[tally.grader]) / np.sqrt(max(rates.sum(axis=0).max(), 1))
