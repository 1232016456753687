"""Simulated data as the files that a config names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from whosaid.core.spreadsheet import write_columns
from whosaid.data.pictures import write_pictures
from whosaid.data.simulation.crowd import SimulatedGrades
from whosaid.inference.decode import encode_png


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
