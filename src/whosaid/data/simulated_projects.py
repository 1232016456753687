"""The files of a project with simulated graders: for a labelled set of the user's, or for the demo's real digits."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from sklearn.datasets import load_digits

from whosaid.config.reading import Reading
from whosaid.consensus.agreement import agreement_between, agreement_within
from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import most_likely
from whosaid.core import storage
from whosaid.core.classes import infer_classes
from whosaid.core.errors import InputError
from whosaid.core.spreadsheet import write_columns, write_csv
from whosaid.data.item_search import find_items
from whosaid.data.items import ItemForm, write_pictures
from whosaid.data.labels import classes_in, labels_of, require_two_classes
from whosaid.data.simulation import Crowd, SimulatedGrades, simulate_grades
from whosaid.data.splits import is_held_out, read_reference
from whosaid.inference.decode import encode_png

_TEST_SHARE = 0.2
_SIZES = {"train": 1000, "val": 300, "test": 497}
_CROWD = Crowd(graders=15, grades_per_image=2.5, accuracy=0.55, skill_spread=0.6, class_bias=0.8)
_CONFIG = """\
# Real handwritten digits (Alpaydin and Kaynak, 1998; CC BY 4.0). The graders are simulated.
name: demo
data:
  grades: grades.csv
  items: images.parquet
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


def write_grades(path: Path, grades: SimulatedGrades, image_ids: Sequence[str], classes: Sequence[str]) -> None:
    columns = {
        "image_id": [image_ids[image] for image in grades.image],
        "grader_id": [f"simulated_{grader + 1:02d}" for grader in grades.grader],
        "grade": [classes[label] for label in grades.label],
    }
    side = {"seconds": grades.seconds, "confidence": grades.confidence}
    write_columns(path, columns | {name: values for name, values in side.items() if values is not None})


def write_pixels(path: Path, image_ids: Sequence[str], pictures: np.ndarray) -> None:
    write_pictures(path, dict(zip(image_ids, map(encode_png, pictures), strict=True)))


@dataclass(frozen=True)
class LabelledSet:
    image_ids: list[str]
    labels: np.ndarray
    splits: list[str]
    classes: tuple[str, ...]

    @property
    def training(self) -> np.ndarray:
        return np.flatnonzero(np.array(self.splits) == "train")


def read_labelled_set(address: str, classes: tuple[str, ...]) -> LabelledSet:
    """From a table of image_id, grade and perhaps split, or a folder with one subfolder a class."""
    if storage.is_folder(address):
        image_ids = [item.name for item in find_items([address], ItemForm()).items]
        names = [image_id.partition("/")[0] for image_id in image_ids]
        classes = classes or infer_classes(dict.fromkeys(names, 1))
        if stray := [i for i, name in zip(image_ids, names, strict=True) if "/" not in i or name not in classes]:
            raise InputError(f"{storage.join(address, stray[0])}: this picture is in no class's subfolder. Move it.")
        rows = [(image_id, classes.index(name), "test") for image_id, name in zip(image_ids, names, strict=True)]
    else:
        tables = read_reference(address, Reading())
        for table in tables.values():
            table.require_filled("grade")
        classes = classes or classes_in(list(tables.values()))
        require_two_classes(classes, address)
        rows = [
            (image_id, label, split)
            for split, table in tables.items()
            for image_id, label in zip(table.cells["image_id"].to_pylist(), labels_of(table, classes), strict=True)
        ]
    if len(classes) < 2:
        raise InputError(f"{address}: there is only one class here. Graders need at least two to choose from.")
    image_ids, labels, splits = map(list, zip(*sorted(rows), strict=True))
    if set(splits) == {"test"}:  # no split was given
        splits = ["test" if is_held_out(f"test:{image_id}", _TEST_SHARE) else "train" for image_id in image_ids]
    if "train" not in splits:
        raise InputError(f"{address}: no row has the split `train`, so there is nothing to grade.")
    return LabelledSet(image_ids, np.array(labels), splits, classes)


def write_project(
    labelled: LabelledSet, images: str | None, grades: SimulatedGrades, folder: Path
) -> dict[str, float | None]:
    """Write grades of the training images, the held-out reference and a config. Returns the grades' own figures."""
    training = labelled.training
    truth, classes = labelled.labels[training], labelled.classes
    write_grades(folder / "grades.csv", grades, [labelled.image_ids[index] for index in training], classes)
    rows = zip(labelled.image_ids, (classes[label] for label in labelled.labels), labelled.splits, strict=True)
    write_csv(folder / "reference.csv", ("image_id", "grade", "split"), (row for row in rows if row[2] != "train"))
    data = {"grades": "grades.csv", "reference": "reference.csv", "items": images or "name the pictures here"}
    settings = {"name": "simulated", "data": data, "classes": list(classes)}
    if grades.confidence is not None:
        settings |= {"privileged": ["grader_id", "confidence"], "methods": ["no-pi", "tram", "kernel-em"]}
    config = yaml.safe_dump(settings, sort_keys=False)
    storage.write_bytes(str(folder / "config.yaml"), f"# These graders are simulated.\n{config}".encode())
    votes = Opinions.collapsed(grades.image, grades.grader, grades.label, len(truth), len(classes))
    return {
        "grades": len(grades.label),
        "graders": len(np.unique(grades.grader)),
        "accuracy": float((grades.label == truth[grades.image]).mean()),
        "agreement": agreement_between(votes),
        "self_agreement": agreement_within(votes),
    }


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
