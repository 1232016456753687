"""What trusted labels say of the crowd's model. Mistakes that all graders share show only against them."""

import numpy as np
from scipy.special import softmax

from whosaid.consensus.kernel_em.kernels import ridge_like
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.kernel_em.ridge import STRENGTHS
from whosaid.consensus.kernel_em.rounds import CrowdVote
from whosaid.consensus.kernel_em.stacking import stack
from whosaid.consensus.kernel_em.voters import FOLDS, Lesson, best_voters, folds_of
from whosaid.core.kernel_model import KernelModel, weighted_sum

_FEWEST_LABELS = 50
_STRATA, _FEWEST_IN_STRATUM = 5, 20


def corrected(items: LabelledItems, crowd: CrowdVote, random: np.random.Generator) -> KernelModel:
    """A mixture of the crowd's model, the trusted labels' own, and one that lies halfway between them."""
    trusted, n_classes = items.subset(items.trusted), items.votes.n_classes
    if len(trusted) < max(2 * n_classes, _FEWEST_LABELS):  # too few to weigh a second model on; they anchored EM
        return KernelModel(crowd.terms, [])
    groups, labels = trusted.separable_groups(), np.eye(n_classes)[trusted.known]
    ridge = ridge_like(crowd.terms[-1].kernel, trusted.embeddings, groups, random)

    lesson = Lesson(labels, (labels.sum(axis=0) + 1) / (len(labels) + n_classes), folds_of(groups, FOLDS, random))
    alone_logits, alone = best_voters(ridge, lesson, labels)[-1].vote(lesson)

    crowd_logits = crowd.logits[items.trusted]
    half = softmax(crowd_logits, axis=1) / 2
    rest, mean = labels - half, (labels - half).mean(axis=0)
    strength = min(STRENGTHS, key=lambda own: ((ridge.held_out(rest, own) + mean - rest) ** 2).sum())
    between_logits = half + ridge.held_out(rest, strength) + mean
    between = ridge.fitted(rest, strength).then(np.eye(n_classes), mean)

    others = _filling_sample(items, crowd, random)
    embeddings, logits = items.embeddings[others], crowd.logits[others]
    members = [
        np.concatenate([crowd_logits, logits]),
        np.concatenate([between_logits, softmax(logits, axis=1) / 2 + between(embeddings)]),
        np.concatenate([alone_logits, alone(embeddings)]),
    ]
    said = softmax(crowd_logits + crowd.log_grades[items.trusted], axis=1)
    evidence = np.concatenate([labels, _discounted(softmax(crowd.log_grades[others], axis=1), said, labels)])
    of_crowd, of_between, of_alone = stack(members, evidence)[0].tolist()
    return KernelModel(crowd.terms, weighted_sum([between, alone], [of_between, of_alone]), of_crowd, of_between / 2)


def _filling_sample(items: LabelledItems, crowd: CrowdVote, random: np.random.Generator) -> np.ndarray:
    """Graded items that make the trusted ones up to a fair sample, for the mixture's weights to be fitted on.

    Labels are often adjudicated where the model and the graders disagree. By those alone, it would seem always wrong.
    """
    graded = np.flatnonzero(items.votes.graders_per_item() > 0)
    agreement = (softmax(crowd.logits, axis=1) * softmax(crowd.log_grades, axis=1)).sum(axis=1)
    strata = np.array_split(graded[np.argsort(agreement[graded])], _STRATA)
    counts = [items.trusted[stratum].sum() for stratum in strata]
    size = max(*counts, _FEWEST_IN_STRATUM)
    others = [random.permutation(stratum[~items.trusted[stratum]]) for stratum in strata]
    return np.concatenate([own[: size - count] for own, count in zip(others, counts, strict=True)])


def _discounted(evidence: np.ndarray, said: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Grades are believed only as far as what the crowd `said` of the trusted items was borne out by their `labels`."""
    confusion = said.T @ labels + np.eye(labels.shape[1])
    likelihoods = evidence @ (confusion / confusion.sum(axis=0))
    return likelihoods / likelihoods.sum(axis=1, keepdims=True)
