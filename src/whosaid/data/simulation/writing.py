"""Simulated data as the files that a config names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from whosaid.core.spreadsheet import write_csv
from whosaid.data.pictures import write_pictures
from whosaid.data.simulation.crowd import SimulatedGrades
from whosaid.inference.decode import encode_png


def write_grades(path: Path, grades: SimulatedGrades, image_ids: Sequence[str], classes: Sequence[str]) -> None:
    columns = zip(grades.image, grades.grader, grades.label, grades.seconds.tolist(), strict=True)
    rows = ((image_ids[image], f"simulated_{grader + 1:02d}", classes[label], s) for image, grader, label, s in columns)
    write_csv(path, ("image_id", "grader_id", "grade", "seconds"), rows)


def write_pixels(path: Path, image_ids: Sequence[str], pictures: np.ndarray) -> None:
    write_pictures(path, dict(zip(image_ids, map(encode_png, pictures), strict=True)))
