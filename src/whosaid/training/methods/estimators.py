"""Methods without a network. Each is fitted once, on embeddings, and may learn from trusted labels."""

from typing import Any

import numpy as np

from whosaid.config.learning import Learning
from whosaid.config.method_registry import METHODS
from whosaid.consensus.em import anchored
from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.consensus.kernel_em.kernels import linear_ridge
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.kernel_em.ridge import STRENGTHS
from whosaid.consensus.kernel_em.stacking import stack
from whosaid.consensus.posterior import AUTO, class_posterior
from whosaid.core.kernel_model import KernelModel
from whosaid.inference.estimator_models import Model, ScikitModel


class Estimator:
    """A new one is made for each fit."""

    held_out: np.ndarray | None = None  # `fit` may set it: the items' probabilities, each from a model that lacked it

    def __init__(self, settings: Any, seed: int) -> None:
        self.settings, self.seed = settings, seed

    def fit(self, items: LabelledItems) -> Model:
        raise NotImplementedError


class KernelEm(Estimator):
    def fit(self, items: LabelledItems) -> Model:
        found = fit_kernel_em(items, self.seed)
        self.held_out = np.exp(found.log_votes)
        return found.model


class VoteRegression(Estimator):
    """A linear ridge regression on each item's trusted class or majority vote, tuned on held-out items."""

    def fit(self, items: LabelledItems) -> Model:
        items = items.subset(items.trusted | (items.votes.graders_per_item() > 0))
        opinions = anchored(items.votes.mean_opinions(), items.known)
        winners = np.isclose(opinions, opinions.max(axis=1, keepdims=True))
        vote = winners / winners.sum(axis=1, keepdims=True)
        ridge = linear_ridge(items.embeddings, vote, items.separable_groups(), np.random.default_rng(self.seed))
        shares = vote.mean(axis=0)
        tried = {strength: stack([ridge.held_out(vote, strength) + shares], vote) for strength in STRENGTHS}
        strength = max(tried, key=lambda own: tried[own][1])
        sharpness = tried[strength][0][0]
        return KernelModel([ridge.fitted(vote, strength).then(sharpness * np.eye(len(shares)), sharpness * shares)], [])


class _Scikit(Estimator):
    """It learns each item's trusted class, or else the consensus of its grades. Its settings are the classifier."""

    def fit(self, items: LabelledItems) -> Model:
        from sklearn.base import clone

        classifier = clone(self.settings)
        unseeded = [key for key, own in classifier.get_params().items() if key.endswith("random_state") and own is None]
        classifier.set_params(**dict.fromkeys(unseeded, self.seed))
        items = items.subset(items.trusted | (items.votes.graders_per_item() > 0))
        classes = class_posterior(items.votes, AUTO, items.known).argmax(axis=1)
        return ScikitModel(classifier.fit(items.embeddings, classes), items.votes.n_classes)


def estimator_for(config: Learning, method: str) -> Estimator:
    code = METHODS[method].load()
    return code(config.settings_for(method), config.seed) if isinstance(code, type) else _Scikit(code, config.seed)
