"""The demo's files: scikit-learn's real handwritten digits, graded by simulated graders."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import most_likely
from whosaid.core import storage
from whosaid.core.spreadsheet import write_csv
from whosaid.data.simulation.crowd import Crowd, SimulatedGrades, simulate_grades
from whosaid.data.simulation.writing import write_grades, write_pixels

_SIZES = {"train": 1000, "val": 300, "test": 497}
_CROWD = Crowd(graders=15, grades_per_image=2.5, accuracy=0.55, skill_spread=0.6, class_bias=0.8)
_CONFIG = """\
# Real handwritten digits (Alpaydin and Kaynak, 1998; CC BY 4.0). The graders are simulated.
name: demo
data:
  grades: grades.csv
  images: images.parquet
  reference: reference.csv
classes: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
ordinal: false
positive_classes: [5, 6, 7, 8, 9]
replicates: 2
backbone: {name: pixels, image_size: 8}
training: {epochs: 25, batch_size: 128, learning_rate: 0.005, width: 128, backbone_dropout: 0.1}
evaluation: {learn_from_validation: false}  # so that every method learns from the same grades
averaging: {epochs: 10, batch_size: 128, learning_rate: 0.01}
"""


def _graded_digits() -> tuple[np.ndarray, np.ndarray, SimulatedGrades]:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    labels, pixels = digits.target[order], np.rint(digits.images[order] * (255 / 16)).astype(np.uint8)
    return pixels, labels, simulate_grades(labels[: _SIZES["train"]], 10, _CROWD, seed=0)


def errors_without_and_with_graders() -> list[float]:
    """Kernel EM's test error from the majority vote, and from who said what. Nothing else differs."""
    pixels, labels, grades = _graded_digits()
    features, graded, tested = pixels.reshape(len(labels), -1).astype(float), _SIZES["train"], _SIZES["test"]
    individual = Opinions.collapsed(grades.image, grades.grader, grades.label, graded, 10)
    winners = most_likely(individual.mean_opinions(), range(graded))[0]
    errors = []
    for votes in (Opinions.collapsed(np.arange(graded), np.zeros(graded), winners, graded, 10), individual):
        model = fit_kernel_em(LabelledItems.graded(features[:graded], votes)).model
        errors.append(100 * np.mean(model.probabilities(features[-tested:]).argmax(axis=1) != labels[-tested:]))
    return errors


def write_demo(folder: Path) -> Path:
    """Returns the config's path."""
    pixels, labels, grades = _graded_digits()
    image_ids = [f"digit_{index:04d}" for index in range(len(labels))]
    splits = np.repeat(list(_SIZES), list(_SIZES.values()))
    write_pixels(folder / "images.parquet", image_ids, pixels)
    write_grades(folder / "grades.csv", grades, image_ids, list("0123456789"))
    reference = [row for row in zip(image_ids, labels.tolist(), splits.tolist(), strict=True) if row[2] != "train"]
    write_csv(folder / "reference.csv", ("image_id", "grade", "split"), reference)
    storage.write_bytes(str(folder / "demo.yaml"), _CONFIG.encode())
    return folder / "demo.yaml"
