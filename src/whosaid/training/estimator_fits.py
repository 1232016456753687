"""From a run's artifacts to its estimators' fits, on the frozen embeddings or a tuned network's."""

import hashlib
import tempfile
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from whosaid.config import Config
from whosaid.config.method_registry import KERNEL_EM, METHODS
from whosaid.consensus.answer_fit import fit_answers
from whosaid.consensus.kernel_em.fit import cross_fitted
from whosaid.core.answer_model import AnswerModel
from whosaid.core.errors import RunError
from whosaid.data.prepared import load_rows
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.stored_fits import FitDetails, StoredPredictions
from whosaid.inference.estimator_models import Model, load_model, loader_of
from whosaid.training.fit_writer import Trained
from whosaid.training.kept_fits import PREDICTIONS, WEIGHTS, Fit, KeptFits, unpacked
from whosaid.training.methods.estimators import estimator_for


class Embeddings:
    def __init__(self, config: Config, features_dir: Path, networks_predictions: Sequence[Path]) -> None:
        self._features_dir, network = features_dir, config.embedding_network()
        self._tuned = StoredPredictions.load(networks_predictions).fits[network][0].embeddings if network else None
        self.of = cache(self._tuned or self._frozen)

    def _frozen(self, split: str) -> np.ndarray:
        from whosaid.training.features.records import read_embeddings  # the light image lacks its decoder

        return read_embeddings(self._features_dir, split)[:, 0]

    def base_weights(self) -> dict[int, str]:
        return {0: hashlib.sha256(self.of("val").tobytes()).hexdigest()} if self._tuned else {}


class EstimatorFits:
    def __init__(
        self, config: Config, snapshot_dir: Path, features_dir: Path, embeddings: Embeddings, kept: KeptFits
    ) -> None:
        self._config, self._snapshot_dir, self._rows = config, snapshot_dir, load_rows(features_dir)
        self._embeddings, self._kept = embeddings.of, kept

    @cached_property
    def _snapshot(self) -> Snapshot:
        return Snapshot.load(self._snapshot_dir)

    def trained(self, method: str, replicate: int, names: tuple[str, ...] = ()) -> Trained:
        """The test items' probabilities come from the stored model, which is the one that is served."""
        kept, found = self._kept, self._kept.find(method, replicate)
        files = [kept.files.get(found.files[name]) for name in (WEIGHTS, PREDICTIONS)] if found else [None, None]
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "model.npz")
            if found and found.details and files[0] and files[1]:
                file.write_bytes(files[0])
                probabilities, details = unpacked(files[1]), found.details
                kept.in_use[method, replicate] = found
            else:
                model, probabilities = self._fit(method)
                model.save(file)
                details = self._details(method, model)
                kept.in_use[method, replicate] = kept.new(replicate, Fit(rank=(0.0, 0.0)), {})
            probabilities["test"] = load_model(details.loader, file).probabilities(self._embeddings("test"))
            weights = file.read_bytes()
        for split, found_there in () if self._answers_directly(method) else probabilities.items():
            shape = (len(self._rows[split]), len(self._snapshot.classes))
            if found_there.shape != shape or found_there.min() < 0 or not np.allclose(found_there.sum(1), 1, atol=1e-4):
                raise RunError(f"{method} must give probabilities of shape {shape} whose rows sum to 1.")
        return Trained(weights, {split: [{"probabilities": own}] for split, own in probabilities.items()}, details)

    def _answers_directly(self, method: str) -> bool:
        """The default method learns a rating or tags themselves, and the others their bins."""
        return method == KERNEL_EM and self._snapshot.question.answer_type != "class"

    def _details(self, method: str, model: Model) -> FitDetails:
        config = self._config
        settings = config.settings_for(method).model_dump(mode="json")
        settings["learn_from_validation"] = config.evaluation.learn_from_validation
        if network := config.embedding_network():
            settings["network"] = network
        served = {"loader": loader_of(model), "libraries": METHODS[method].libraries}
        served |= {"interval_of": model.interval_of} if isinstance(model, AnswerModel) else {}
        return FitDetails(method=method, replicate=0, settings=settings, best_epoch=0, curve=[{"epoch": 0}], **served)

    def _fit(self, method: str) -> tuple[Model, dict[str, np.ndarray]]:
        """The model, and the probabilities of all but the test items. Validation's come from fits that lacked them."""
        config, rows, learns_validation = self._config, self._rows, self._config.evaluation.learn_from_validation
        splits = [split for split in rows if split != "test" and (split != "val" or learns_validation)]
        learned = np.concatenate([rows[split] for split in splits])
        items = self._snapshot.labelled_items(learned, np.concatenate([self._embeddings(split) for split in splits]))
        model: Model
        if direct := self._answers_directly(method):
            snapshot = self._snapshot
            answers = snapshot.answers(learned)
            found = fit_answers(
                snapshot.question, items.embeddings, *answers, items.groups, config.seed, snapshot.skill
            )
            model, fitted = found.model, found.held_out
        else:
            estimator = estimator_for(config, method)
            model = estimator.fit(items)
            fitted = model.probabilities(items.embeddings) if estimator.held_out is None else estimator.held_out
        probabilities = {split: fitted[np.isin(learned, rows[split])] for split in splits}
        if not learns_validation:
            probabilities["val"] = model.probabilities(self._embeddings("val"))
        elif not direct:
            scored = np.isin(learned, rows["val"])
            probabilities["val"] = cross_fitted(
                items, scored, config.seed, lambda rest: estimator_for(config, method).fit(rest)
            )
        return model, probabilities
