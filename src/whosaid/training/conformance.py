"""What every method must do, checked on simulated graders. whosaid's own methods pass the same checks."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.config.learning import Learning
from whosaid.config.method_registry import METHODS
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.opinions import Opinions
from whosaid.data.simulation import Crowd, simulate_grades
from whosaid.evaluation.metrics import fold
from whosaid.inference.estimator_models import load_model, loader_of
from whosaid.inference.graphs import Graph
from whosaid.training.dataset import Dataset
from whosaid.training.devices import Devices
from whosaid.training.fits import MethodFits
from whosaid.training.methods.estimators import estimator_for

_SIZES = {"train": 240, "val": 60, "test": 90}
_CLASSES, _WIDTH = 3, 8
_SETTINGS = {
    "classes": ["a", "b", "c"],
    "positive_classes": ["c"],
    "privileged": ["grader_id"],
    "training": {"epochs": 12, "batch_size": 32, "width": 16, "learning_rate": 0.02},
    "averaging": {"epochs": 2},
}


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _simulated(config: Learning) -> tuple[Dataset, np.ndarray]:
    """Three classes far apart, and graders who are right three times in four. Also returns the test labels."""
    random = np.random.default_rng(0)
    labels = {split: np.arange(size) % _CLASSES for split, size in _SIZES.items()}
    centres = 3 * random.normal(size=(_CLASSES, _WIDTH))
    embeddings = {split: centres[own] + random.normal(size=(len(own), _WIDTH)) for split, own in labels.items()}
    grades = simulate_grades(labels["train"], _CLASSES, Crowd(graders=8, accuracy=0.75), seed=0)
    votes = Opinions.collapsed(grades.image, grades.grader, grades.label, _SIZES["train"], _CLASSES)
    return Dataset.of_arrays(config, embeddings, votes, labels["val"]), labels["test"]


Answers = tuple[np.ndarray, np.ndarray, list[np.ndarray]]  # of a fit, of its repeat, and of the stored one item by item


def _network_answers(config: Learning, data: Dataset, name: str) -> Answers:
    fits = MethodFits(config, data, Devices.single())
    fits.fit(name, 0)
    trained, inputs = fits.trained(name, 1), fits.views(name, 1)["test"][0].per_image
    assert trained.export
    with tempfile.TemporaryDirectory() as scratch:
        trained.export(Path(scratch, "graph"))
        Path(scratch, "weights.npz").write_bytes(trained.weights)
        graph = Graph(Path(scratch, "graph"), Path(scratch, "weights.npz"))
    rows = [{key: own[[row]] for key, own in inputs.items()} for row in range(_SIZES["test"])]
    again = MethodFits(config, data, Devices.single()).fitted(name, 1).probabilities("test")
    return trained.outputs["test"][0]["probabilities"], again, [graph(row)["probabilities"][0] for row in rows]


def _estimator_answers(config: Learning, data: Dataset, name: str) -> Answers:
    train, test = (data.splits[split].views[0].per_image["embedding"] for split in ("train", "test"))
    model, again = (estimator_for(config, name).fit(LabelledItems.graded(train, data.train.votes())) for _ in range(2))
    with tempfile.TemporaryDirectory() as scratch:
        model.save(Path(scratch, "model.npz"))
        stored = load_model(loader_of(model), Path(scratch, "model.npz"))
    return model.probabilities(test), again.probabilities(test), [stored.probabilities(row[None])[0] for row in test]


def check_method(method: str, **settings: Any) -> None:
    """Train a method for a few seconds, and raise AssertionError where a run could not rely on it.

    `method` is written as in a config's `methods`, and `settings` as under its `per_method`.

    >>> check_method("crowd-layer", learning_rate=0.03)
    """
    name = METHODS.find(method)
    per_method = {METHODS[name].trained_as or name: settings} if settings else {}
    config = Learning.model_validate(_SETTINGS | {"methods": [method], "per_method": per_method})
    data, labels = _simulated(config)
    truth = np.eye(_CLASSES)[labels]
    truth = fold(truth, data.positive) if METHODS[name].binary else truth

    found, again, served = (_estimator_answers if METHODS[name].is_estimator else _network_answers)(config, data, name)
    _require(found.shape == truth.shape, f"{name} must give probabilities of shape {truth.shape}, not {found.shape}.")
    _require(
        found.min() >= 0 and np.allclose(found.sum(axis=1), 1, atol=1e-4),
        f"{name} must give probabilities that sum to 1.",
    )
    right = (found.argmax(axis=1) == truth.argmax(axis=1)).mean()
    _require(right > 0.85, f"{name} must learn three classes that lie far apart, and gets {right:.0%} right.")
    _require(
        np.allclose(found, again, atol=1e-6),
        f"A replicate of {name} must follow from the seed alone. Take random numbers from `noise`, and let weights "
        "other than the layers' kernels start at a constant.",
    )
    _require(
        np.allclose(served, found, atol=1e-4),
        f"Served alone, an item must get from {name} what it got in evaluation, among others. Keep all state in "
        "weights, and let `predict` treat each row by itself.",
    )
