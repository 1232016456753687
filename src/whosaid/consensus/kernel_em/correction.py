"""What trusted labels say of the crowd's model. Mistakes that all graders share show only against them."""

import numpy as np
from scipy.special import softmax

from whosaid.consensus.kernel_em.kernels import MOST_LANDMARKS
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.kernel_em.ridge import STRENGTHS, Ridge
from whosaid.consensus.kernel_em.rounds import CrowdVote
from whosaid.consensus.kernel_em.stacking import stack
from whosaid.consensus.kernel_em.voters import FOLDS, Lesson, best_voters, folds_of
from whosaid.core.kernel_model import Kernel, KernelModel, weighted_sum


def corrected(items: LabelledItems, crowd: CrowdVote, random: np.random.Generator) -> KernelModel:
    """A mixture of the crowd's model, the trusted labels' own, and one that lies halfway between them."""
    trusted, n_classes = items.subset(items.trusted), items.votes.n_classes
    if len(trusted) < max(2 * n_classes, 2 * FOLDS):  # too few to hold any out; they have anchored EM
        return KernelModel(crowd.terms, [])
    groups, labels = trusted.separable_groups(), np.eye(n_classes)[trusted.known]
    gaussian = crowd.terms[-1].kernel
    landmarks = gaussian.scaling(trusted.embeddings[random.permutation(len(trusted))[:MOST_LANDMARKS]])
    ridge = Ridge(
        Kernel(gaussian.scaling, landmarks.astype(np.float32), gaussian.sharpness), trusted.embeddings, groups
    )

    lesson = Lesson(labels, (labels.sum(axis=0) + 1) / (len(labels) + n_classes), folds_of(groups, FOLDS, random))
    alone_logits, alone = best_voters(ridge, lesson, labels)[-1].vote(lesson)

    crowd_logits = crowd.logits[items.trusted]
    half = softmax(crowd_logits, axis=1) / 2
    rest, mean = labels - half, (labels - half).mean(axis=0)
    strength = min(STRENGTHS, key=lambda own: ((ridge.held_out(rest, own) + mean - rest) ** 2).sum())
    between_logits = half + ridge.held_out(rest, strength) + mean
    between = ridge.fitted(rest, strength).then(np.eye(n_classes), mean)

    of_crowd, of_between, of_alone = stack([crowd_logits, between_logits, alone_logits], labels)[0].tolist()
    return KernelModel(crowd.terms, weighted_sum([between, alone], [of_between, of_alone]), of_crowd, of_between / 2)
