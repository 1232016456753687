"""CIFAR-10H's raw grades joined with CIFAR-10's pictures, divided as in Collier et al."""

import csv
import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.core.errors import InputError
from whosaid.data.datasets.archives import member_named, read_members
from whosaid.data.datasets.project import Project
from whosaid.inference.decode import encode_png

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_GRADED_BATCH = "test_batch"
_BATCHES = (_GRADED_BATCH, *(f"data_batch_{number}" for number in range(1, 6)))
_GRADES = "cifar10h-raw.csv"


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR-10 is published as pickles, and a pickle can run any code. This one can only make arrays."""

    def find_class(self, module: str, name: str) -> Any:
        makers = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}
        if module in ("numpy", "numpy.core.multiarray", "numpy._core.multiarray") and name in makers:
            return makers[name]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _read_batch(path: Path, name: str, content: bytes) -> list[tuple[bytes, str]]:
    try:
        batch = _ArrayUnpickler(io.BytesIO(content), encoding="bytes").load()
        pixels = batch[b"data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return [(encode_png(picture), CLASSES[label]) for picture, label in zip(pixels, batch[b"labels"], strict=True)]
    except (pickle.UnpicklingError, EOFError, LookupError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: {name} is not a CIFAR-10 batch ({error}). Fetch the archive again.") from error


def prepare_cifar10h(archives: list[Path]) -> Project:
    pictures_path, grades_path = archives
    members = read_members(pictures_path, lambda name: name.name in _BATCHES)
    pictures, reference = {}, []
    for batch in _BATCHES:
        for index, (picture, label) in enumerate(
            _read_batch(pictures_path, batch, member_named(pictures_path, members, batch))
        ):
            pictures[f"{batch}_{index:05d}"] = picture
            reference.append((f"{batch}_{index:05d}", label, "train" if batch == _GRADED_BATCH else "test"))
    text = member_named(grades_path, read_members(grades_path, lambda name: name.name == _GRADES), _GRADES)
    grades = []
    for number, row in enumerate(csv.DictReader(io.StringIO(text.decode("utf-8-sig", errors="replace"))), 2):
        try:
            if (index := int(row["cifar10_test_test_idx"])) >= 0:  # attention checks show other pictures
                image_id, grade = f"{_GRADED_BATCH}_{index:05d}", CLASSES[int(row["chosen_label"])]
                grades.append((image_id, row["annotator_id"], grade, row["reaction_time"], row["trial_index"]))
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{grades_path}, {_GRADES}, row {number}: {error!r}. Fetch the archive again.") from error
    return Project(pictures, reference, ("image_id", "grader_id", "grade", "reaction_time", "trial_index"), grades)
