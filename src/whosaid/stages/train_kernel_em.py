"""Fit kernel EM on the frozen embeddings or a tuned network's, unless the cache has that fit."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from whosaid.config import Config
from whosaid.config.method_registry import KERNEL_EM
from whosaid.consensus.kernel_em.fit import cross_fitted, fit_kernel_em
from whosaid.core import messages, storage
from whosaid.core.formats import packed
from whosaid.core.kernel_model import KernelModel
from whosaid.data.prepared import Features, load_rows
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.stored_fits import FitDetails, Models, Predictions, StoredPredictions
from whosaid.inference.recipe import replicate_file
from whosaid.training.kept_fits import WEIGHTS, Fit, KeptFit, KeptFits

_PREDICTIONS = "predictions"
Embeddings = Callable[[str], np.ndarray]  # of a split


def train_kernel_em(
    config: Config,
    run_key: str,
    cache_uri: str,
    networks_predictions: Sequence[Path],
    snapshot_dir: Path,
    features_dir: Path,
    models_dir: Path,
    predictions_dir: Path,
) -> None:
    features = Features.load(features_dir)
    embeddings = _embeddings(config, features_dir, networks_predictions)
    tuned = hashlib.sha256(embeddings("val").tobytes()).hexdigest() if config.embedding_network() else None
    kept = KeptFits(config, features.identity, cache_uri, run_key, {0: tuned} if tuned else {})
    paths = {
        WEIGHTS: replicate_file(models_dir, KERNEL_EM, 0),
        _PREDICTIONS: replicate_file(predictions_dir, KERNEL_EM, 0),
    }
    found = kept.find(KERNEL_EM, 0)
    if found and kept.files.restore({path: found.files[name] for name, path in paths.items()}):
        messages.progress(f"reused from the cache: {KERNEL_EM}")
    else:
        model, probabilities = _fit(config, Snapshot.load(snapshot_dir), load_rows(features_dir), embeddings)
        model.save(paths[WEIGHTS])
        storage.write_bytes(str(paths[_PREDICTIONS]), packed(**probabilities))
        found = KeptFit(run=run_key, fit=Fit([], rank=(0.0, 0.0)), base_weights=tuned, files={})

    if found.outputs_of != features.test_identity:
        with np.load(paths[_PREDICTIONS]) as stored:
            probabilities = dict(stored)
        probabilities["test"] = KernelModel.load(paths[WEIGHTS]).probabilities(embeddings("test"))
        storage.write_bytes(str(paths[_PREDICTIONS]), packed(**probabilities))
        files = {name: kept.files.put(path.read_bytes()) for name, path in paths.items()}
        kept.save(KERNEL_EM, 0, found.model_copy(update={"files": files, "outputs_of": features.test_identity}))

    settings: dict[str, object] = {"learn_from_validation": config.evaluation.learn_from_validation}
    if network := config.embedding_network():
        settings["network"] = network
    details = FitDetails(method=KERNEL_EM, replicate=0, settings=settings, best_epoch=0, curve=[{"epoch": 0}])
    trained = [KERNEL_EM] if found.run == run_key else []
    Models(fits=[(KERNEL_EM, 0)]).save(models_dir)
    Predictions(fits=[details], skipped={}, warnings=[], trained=trained).save(predictions_dir)


def _embeddings(config: Config, features_dir: Path, networks_predictions: Sequence[Path]) -> Embeddings:
    if network := config.embedding_network():
        tuned = StoredPredictions.load(networks_predictions).fits[network][0].embeddings
        assert tuned
        return cache(tuned)

    def frozen(split: str) -> np.ndarray:
        from whosaid.training.features.records import read_embeddings  # its decoder imports Beam

        return read_embeddings(features_dir, split)[:, 0]

    return frozen


def _fit(
    config: Config, snapshot: Snapshot, rows: Mapping[str, np.ndarray], embeddings: Embeddings
) -> tuple[KernelModel, dict[str, np.ndarray]]:
    """The model, and each training and validation item's probabilities from fits that did not see its labels."""
    started, learns_validation = time.monotonic(), config.evaluation.learn_from_validation
    splits = [split for split in rows if split != "test" and (split != "val" or learns_validation)]
    learned = np.concatenate([rows[split] for split in splits])
    items = snapshot.labelled_items(learned, np.concatenate([embeddings(split) for split in splits]))
    found = fit_kernel_em(items, config.seed)
    probabilities = {split: np.exp(found.log_votes[np.isin(learned, rows[split])]) for split in splits}
    if learns_validation:
        probabilities["val"] = cross_fitted(items, np.isin(learned, rows["val"]), config.seed)
    else:
        probabilities["val"] = found.model.probabilities(embeddings("val"))
    messages.progress(
        f"{KERNEL_EM}: fitted to {len(items):,} items, {items.trusted.sum():,} of them with a trusted label, "
        f"in {time.monotonic() - started:.0f} s"
    )
    return found.model, probabilities
