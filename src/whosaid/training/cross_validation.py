"""A cheap search for a network's regularisation and number of epochs, by cross-validation on the user's grades.

Held-out grades are noisy, and a network that imitates their mistakes would win on them. So a network is scored by the
likelihood of those grades through a model of the graders: the sum over items of log Σ p(class) P(grades | class).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from whosaid.config.hyperparameters import CANDIDATES, SEARCHED
from whosaid.config.learning import Learning
from whosaid.consensus.em import normalised
from whosaid.consensus.kernel_em.voters import folds_of
from whosaid.evaluation.calibration import likelihoods
from whosaid.inference.recipe import tempered
from whosaid.training.dataset import Dataset, Examples
from whosaid.training.devices import Devices
from whosaid.training.fitter import MethodFitter, replicate_seed
from whosaid.training.loop import DivergedError, Validation

_FOLDS = 3
_ENOUGH_HELD_OUT = 1000  # items; further folds would cost more than they tell
_FEWEST_ITEMS = 10 * _FOLDS
_TEMPERATURES = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)  # the served network is calibrated, so its sureness is no merit

Curves = list[list[float]]  # by fold and epoch: the held-out items' summed loss
# Takes a trial's number and the function that runs it, which another task may have run already.
Remember = Callable[[int, Callable[[], Curves]], Curves]


@dataclass(frozen=True)
class Choice:
    settings: dict[str, Any]
    epochs: int | None = None  # None leaves it to early stopping, on adjudicated validation labels


def with_settings(config: Learning, name: str, settings: dict[str, Any]) -> Learning:
    own = config.per_method.get(name, {}) | settings
    return config.model_copy(update={"per_method": config.per_method | {name: own}})


class Search:
    def __init__(self, config: Learning, data: Dataset) -> None:
        self._config, self._data = config, data
        assert data.consensus.evidence is not None
        self._evidence = normalised(data.consensus.evidence.copy())

    @staticmethod
    def applies(config: Learning, data: Dataset, name: str) -> bool:
        """A fine-tuned fit is too costly to repeat, and is left to `whosaid tune`."""
        return config.training_for(name).is_searched and not data.streams_pictures and len(data.train) >= _FEWEST_ITEMS

    def choose(self, name: str, remember: Remember, backwards: bool = False) -> Choice:
        """Two tasks that need the same search start from opposite ends, and so share its work."""
        candidates = [dict(zip(SEARCHED, row, strict=True)) for row in CANDIDATES]
        losses = {}
        for index in sorted(range(len(candidates)), reverse=backwards):
            curves = remember(index, partial(self._trial, name, candidates[index]))
            if curves:
                longest = max(map(len, curves))
                losses[index] = np.sum([np.pad(curve, (0, longest - len(curve)), "edge") for curve in curves], axis=0)
        if not losses:
            return Choice({})
        best = min(sorted(losses), key=lambda index: losses[index].min())
        return Choice(candidates[best], None if self._data.adjudicated_validation else int(losses[best].argmin()) + 1)

    def _trial(self, name: str, settings: dict[str, Any]) -> Curves:
        """Empty where training diverges."""
        fitter = MethodFitter(name, with_settings(self._config, name, settings), self._data, Devices.single())
        examples, curves = fitter.examples(self._data.train.views[0], self._data.train), []
        for fold, held_out in enumerate(self._folds()):
            seed = replicate_seed(self._config.seed, fold)
            try:
                fit = fitter.trainer.fit(examples.of_items(~held_out), self._validation(fitter, held_out), seed)
            except DivergedError:
                return []
            curves.append([point["val_error"] for point in fit.curve])
        return curves

    def _folds(self) -> Iterator[np.ndarray]:
        """Groups stay whole, or a network would be rewarded for recognising a patient."""
        data = self._data
        groups = np.arange(len(data.train)) if data.consensus.groups is None else data.consensus.groups
        folds = folds_of(groups, _FOLDS, np.random.default_rng(self._config.seed))
        scored = len(data.val) if data.adjudicated_validation else 0
        for fold in np.unique(folds):
            yield folds == fold
            scored += int((folds == fold).sum())
            if scored >= _ENOUGH_HELD_OUT:
                return

    def _validation(self, fitter: MethodFitter, held_out: np.ndarray) -> Validation:
        data = self._data
        embeddings, evidence = data.train.views[0].per_image["embedding"][held_out], self._evidence[held_out]
        if data.adjudicated_validation:
            embeddings = np.concatenate([embeddings, data.val.views[0].per_image["embedding"]])
            evidence = np.concatenate([evidence, data.val.target])
        evidence = fitter.scorer.as_predicted(evidence)

        def score(probabilities: np.ndarray) -> dict[str, float]:
            each = (likelihoods(tempered(probabilities, temperature), evidence) for temperature in _TEMPERATURES)
            return dict.fromkeys(("error", "nll"), -max(float(np.log(own).sum()) for own in each))

        return Validation(Examples(len(embeddings), {"embedding": embeddings}), score)
