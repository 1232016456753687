"""Stores a training stage's models and predictions."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.core import messages
from whosaid.core.formats import write_manifest
from whosaid.inference.graphs import save_weights
from whosaid.inference.recipe import graph_folder, replicate_file
from whosaid.training.checkpoints import Fit
from whosaid.training.fitter import MethodFitter, Outputs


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
                **fitter.served.network.method.facts(),
            }
        )

    def finish_method(self, fitter: MethodFitter) -> None:
        fitter.served.network.export(graph_folder(self.models_dir, fitter.name))
        count = sum(fit["method"] == fitter.name for fit in self._fits)
        messages.progress(f"{fitter.name}: {count} trained in {time.monotonic() - self._started:.0f} s")
        self._started = time.monotonic()

    def close(self) -> None:
        write_manifest(self.models_dir, "models", {"fits": [[fit["method"], fit["replicate"]] for fit in self._fits]})
        manifest = {"fits": self._fits, "skipped": self._skipped, "warnings": self._warnings}
        write_manifest(self.predictions_dir, "predictions", manifest)
