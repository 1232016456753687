"""A labelled image set, turned into a project with simulated graders."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from whosaid.config.reading import Reading
from whosaid.consensus.agreement import agreement_between, agreement_within
from whosaid.consensus.opinions import Opinions
from whosaid.core import storage
from whosaid.core.classes import infer_classes
from whosaid.core.errors import InputError
from whosaid.core.spreadsheet import write_csv
from whosaid.data.item_search import find_items
from whosaid.data.item_tables import ItemForm
from whosaid.data.labels import classes_in, labels_of, require_two_classes
from whosaid.data.reference import read_reference
from whosaid.data.simulation.crowd import SimulatedGrades
from whosaid.data.simulation.writing import write_grades
from whosaid.data.splits import is_held_out

_TEST_SHARE = 0.2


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
    data = {"grades": "grades.csv", "reference": "reference.csv", "images": images or "name the pictures here"}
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
