"""What trusted labels say of the crowd's model. Mistakes that all graders share show only against them."""

import numpy as np
from scipy.special import softmax

from whosaid.consensus.kernel_em.kernels import ridge_like
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.kernel_em.ridge import STRENGTHS
from whosaid.consensus.kernel_em.rounds import CrowdVote
from whosaid.consensus.kernel_em.stacking import stack
from whosaid.consensus.kernel_em.voters import FOLDS, Teaching, best_voters, folds_of
from whosaid.core.kernel_model import KernelModel, weighted_sum

_FEWEST_LABELS = 50
_CLEAR_GAIN = 4.0  # in log-likelihood
_MOST_WEIGHED = 20_000  # items without a label


def corrected(items: LabelledItems, crowd: CrowdVote, random: np.random.Generator) -> KernelModel:
    """A mixture of the crowd's model, the trusted labels' own, and one that lies halfway between them."""
    trusted, n_classes = items.subset(items.trusted), items.votes.n_classes
    if len(trusted) < max(2 * n_classes, _FEWEST_LABELS):  # too few to weigh a second model on; they anchored EM
        return KernelModel(crowd.terms, [])
    groups, labels = trusted.separable_groups(), np.eye(n_classes)[trusted.known]
    ridge = ridge_like(crowd.terms[-1].kernel, trusted.embeddings, groups, random)

    teaching = Teaching(labels, (labels.sum(axis=0) + 1) / (len(labels) + n_classes), folds_of(groups, FOLDS, random))
    alone_logits, alone = best_voters(ridge, teaching, labels)[-1].vote(teaching)

    crowd_logits = crowd.logits[items.trusted]
    half = softmax(crowd_logits, axis=1) / 2
    rest, mean = labels - half, (labels - half).mean(axis=0)
    strength = min(STRENGTHS, key=lambda own: ((ridge.held_out(rest, own) + mean - rest) ** 2).sum())
    between_logits = half + ridge.held_out(rest, strength) + mean
    between = ridge.fitted(rest, strength).then(np.eye(n_classes), mean)

    # By labels that were picked as mistakes, the crowd would seem always wrong. So all items weigh the members.
    others = random.permutation(np.flatnonzero(~items.trusted))[:_MOST_WEIGHED]
    embeddings, logits = items.embeddings[others], crowd.logits[others]
    members = [
        np.concatenate([crowd_logits, logits]),
        np.concatenate([between_logits, softmax(logits, axis=1) / 2 + between(embeddings)]),
        np.concatenate([alone_logits, alone(embeddings)]),
    ]
    weights = stack(members, np.concatenate([labels, softmax(crowd.log_grades[others], axis=1)]))[0]
    if crowd.fair_labels:  # they set the confidence, and may overrule the grades
        members = [own[: len(labels)] for own in members]
        (sharpness,), fit = stack([np.tensordot(weights, members, 1)], labels)
        own_weights, own_fit = stack(members, labels)
        weights = own_weights if own_fit > fit + _CLEAR_GAIN else sharpness * weights
    of_crowd, of_between, of_alone = weights.tolist()
    return KernelModel(crowd.terms, weighted_sum([between, alone], [of_between, of_alone]), of_crowd, of_between / 2)
