"""Fit a method's replicates in one process, and store their models and predictions."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from whosaid import messages
from whosaid.config import Config
from whosaid.errors import RunError
from whosaid.evaluation import metrics
from whosaid.evaluation.prior import log_prior_shifts, shifted
from whosaid.evaluation.stored import graph_folder, replicate_file
from whosaid.formats import write_manifest
from whosaid.graphs import save_weights
from whosaid.methods.table import METHODS
from whosaid.training.dataset import Dataset
from whosaid.training.examples import Examples
from whosaid.training.loop import DivergedError, Fit, Trainer, Validation
from whosaid.training.network import Network
from whosaid.training.trunks import Trunk

Views = dict[str, list[Examples]]  # a network's inputs, by split and view
Outputs = dict[str, list[dict[str, np.ndarray]]]  # its outputs, by split and view


def replicate_seed(seed: int, replicate: int) -> int:
    """The same for every method, so that replicates are paired."""
    return int(np.random.SeedSequence([seed, replicate]).generate_state(1)[0] >> 1)


def validation_of(config: Config, data: Dataset, inputs: Examples) -> Validation:
    shift = log_prior_shifts(data.train.target, data.val.target, config.evaluation.prior_correction)["val"]

    def score(probabilities: np.ndarray) -> dict[str, float]:
        corrected = shifted(probabilities, shift)
        return {"error": metrics.error(data.val.target, corrected), "nll": metrics.nll(data.val.target, corrected)}

    return Validation(inputs, score)


class MethodFitter:
    """One method's network and trainer."""

    def __init__(
        self,
        name: str,
        config: Config,
        data: Dataset,
        make_trunk: Callable[[], Trunk],
        strategy: tf.distribute.Strategy,
    ) -> None:
        self.name, self.settings = name, config.settings_for(name)
        self._config, self._data = config, data
        with strategy.scope():
            trunk = make_trunk()
            self.network = Network(trunk, METHODS[name].load()(data, self.settings, trunk.width))
        self.trainer = Trainer(self.network, self.settings, strategy)

    def fit(self, replicate: int, examples: Examples, validation_inputs: Examples) -> Fit:
        validation = validation_of(self._config, self._data, validation_inputs)
        seed = replicate_seed(self._config.seed, replicate)
        try:
            return self.trainer.fit(examples, validation, seed, start_competes=METHODS[self.name].base is not None)
        except DivergedError as error:
            raise RunError(
                f"{self.name}, replicate {replicate}: {error}. Nothing is registered. "
                f"Lower its learning_rate (now {self.settings.learning_rate:g})."
            ) from error

    def outputs(self, views: Views, names: tuple[str, ...] = ()) -> Outputs:
        """Of the network as the last fit left it: its probabilities, and any other outputs named."""
        predictor = self.trainer.predictor
        return {
            split: [predictor(predictor.batches(view), view.count, ("probabilities", *names)) for view in inputs]
            for split, inputs in views.items()
        }


@dataclass
class FitWriter:
    """A training stage's two artifacts; `evaluation.stored` gives their layout."""

    models_dir: Path
    predictions_dir: Path

    def __post_init__(self) -> None:
        self._fits: list[dict[str, Any]] = []
        self._skipped: dict[str, str] = {}
        self._warnings: list[str] = []
        self._started = time.monotonic()

    def warn(self, text: str) -> None:
        self._warnings.append(text)
        messages.warning(text)

    def skip(self, method: str, reason: str) -> None:
        self._skipped[method] = reason
        messages.warning(f"{method} is skipped: {reason}")

    def add(self, fitter: MethodFitter, replicate: int, fit: Fit, outputs: Outputs) -> None:
        save_weights(replicate_file(self.models_dir, fitter.name, replicate), fit.weights)
        path = replicate_file(self.predictions_dir, fitter.name, replicate)
        path.parent.mkdir(parents=True, exist_ok=True)
        mean_of_views = {
            split: np.mean([v["probabilities"] for v in views], axis=0) for split, views in outputs.items()
        }
        np.savez(path, allow_pickle=False, **mean_of_views)
        self._fits.append(
            {
                "method": fitter.name,
                "replicate": replicate,
                "settings": fitter.settings.model_dump(),
                "best_epoch": fit.best_epoch,
                "curve": fit.curve,
            }
        )

    def finish_method(self, fitter: MethodFitter) -> None:
        fitter.network.export(graph_folder(self.models_dir, fitter.name))
        count = sum(fit["method"] == fitter.name for fit in self._fits)
        messages.progress(f"{fitter.name}: {count} trained in {time.monotonic() - self._started:.0f} s")
        self._started = time.monotonic()

    def close(self) -> None:
        write_manifest(self.models_dir, "models", {"fits": [[fit["method"], fit["replicate"]] for fit in self._fits]})
        manifest = {"fits": self._fits, "skipped": self._skipped, "warnings": self._warnings}
        write_manifest(self.predictions_dir, "predictions", manifest)
