"""The peers' test probabilities. Each learns from every item that kernel EM does, and is tuned by its criterion.

That criterion is the held-out likelihood of the grades through a model of the graders. To a peer, trusted labels are
the grades of one more grader, and they overrule its consensus.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from accuracy_sets import CrowdSet
from processes import peer
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

from whosaid.config.learning import Learning
from whosaid.consensus.annotators import Annotators
from whosaid.consensus.em import anchored
from whosaid.consensus.kernel_em.stacking import stack
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import class_posterior, most_likely

_FOLDS = 3
Logits = Callable[[np.ndarray, np.ndarray, float], np.ndarray]  # from the rows learned, those scored, and a strength


class Peers:
    def __init__(self, data: CrowdSet) -> None:
        self._items, self._count = data.items, len(data.items)
        votes, known, trusted = data.items.votes, data.items.known, np.flatnonzero(data.items.trusted)
        columns = (votes.item, trusted), (votes.grader, np.full(len(trusted), votes.n_graders))
        self._votes = Opinions.collapsed(
            *map(np.concatenate, (*columns, (votes.label, known[trusted]))), self._count, votes.n_classes
        )
        evidence = Annotators(self._votes, known).evidence()
        self._evidence = anchored(softmax(evidence, axis=1), known)
        scaler = StandardScaler().fit(data.items.embeddings)
        self._features = scaler.transform(np.concatenate([data.items.embeddings, data.test]))
        self.majority = most_likely(class_posterior(votes, "majority", known), range(self._count))[0]

    def _tuned(self, logits: Logits, labels: np.ndarray, strengths: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Held-out and test probabilities. Items labelled -1 are not learned from."""
        folds, held_out = np.arange(self._count) % _FOLDS, {}
        for strength in strengths:
            held_out[strength] = np.empty(self._evidence.shape)
            for fold in range(_FOLDS):
                learned = np.flatnonzero((folds != fold) & (labels >= 0))
                held_out[strength][folds == fold] = logits(learned, np.flatnonzero(folds == fold), strength)
        fits = {strength: stack([own], self._evidence) for strength, own in held_out.items()}
        best = max(fits, key=lambda strength: fits[strength][1])
        test = logits(np.flatnonzero(labels >= 0), np.arange(self._count, len(self._features)), best)
        return softmax(fits[best][0] * held_out[best], axis=1), softmax(fits[best][0] * test, axis=1)

    def regression(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def logits(learned: np.ndarray, scored: np.ndarray, strength: float) -> np.ndarray:
            model = LogisticRegression(C=strength, tol=1e-3).fit(self._features[learned], labels[learned])
            probabilities = np.full((len(scored), self._votes.n_classes), 1e-6)
            probabilities[:, model.classes_] += model.predict_proba(self._features[scored])
            return np.log(probabilities)

        return self._tuned(logits, labels, (3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3))

    def kernel_ridge(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kernel = rbf_kernel(self._features, self._features[: self._count], gamma=0.5 / self._features.shape[1])

        def logits(learned: np.ndarray, scored: np.ndarray, strength: float) -> np.ndarray:
            targets = np.eye(self._votes.n_classes)[labels[learned]]
            model = KernelRidge(strength, kernel="precomputed").fit(kernel[np.ix_(learned, learned)], targets)
            return model.predict(kernel[np.ix_(scored, learned)])

        return self._tuned(logits, labels, (0.03, 0.1, 0.3, 1.0, 3.0, 10.0))

    @cached_property
    def on_majority(self) -> tuple[np.ndarray, np.ndarray]:
        return self.regression(self.majority)

    @cached_property
    def aggregated(self) -> dict[str, np.ndarray]:
        grades = {"image": self._votes.item, "grader": self._votes.grader, "label": self._votes.label}
        with tempfile.TemporaryDirectory() as scratch:
            inputs, outputs = Path(scratch, "inputs.npz"), Path(scratch, "outputs.npz")
            np.savez(inputs, **grades, majority=self.majority, held_out=self.on_majority[0])
            peer("aggregation", inputs, outputs)
            return {
                name: np.where(self._items.trusted, self._items.known, own) for name, own in np.load(outputs).items()
            }

    @cached_property
    def _networks(self):
        from whosaid.training.dataset import Dataset
        from whosaid.training.devices import Devices
        from whosaid.training.fits import MethodFits

        # The search chooses the epochs, so no item is held back, and validation only draws the curves.
        train, test = np.split(self._features, [self._count])
        embeddings = {"train": train, "val": train[:50], "test": test}
        data = Dataset.of_arrays(Learning(), embeddings, self._votes, self.majority[:50])
        return MethodFits(Learning(), replace(data, adjudicated_validation=False), Devices.single())

    def network(self, method: str, replicates: int) -> np.ndarray:
        """The mean of its replicates."""
        fits = [self._networks.fitted(method, replicate).probabilities("test") for replicate in range(replicates)]
        self._networks.release(method)
        return np.mean(fits, axis=0)
