"""Simulated data as the files that a config names."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from whosaid import storage
from whosaid.imaging.decode import encode_png
from whosaid.simulation.graders import SimulatedGrades
from whosaid.spreadsheet import write_csv


def write_grades(path: Path, grades: SimulatedGrades, image_ids: Sequence[str], classes: Sequence[str]) -> None:
    columns = zip(grades.image, grades.grader, grades.label, grades.seconds.tolist(), strict=True)
    rows = ((image_ids[image], f"simulated_{grader + 1:02d}", classes[label], s) for image, grader, label, s in columns)
    write_csv(path, ("image_id", "grader_id", "grade", "seconds"), rows)


def write_pictures(path: Path, image_ids: Sequence[str], pictures: np.ndarray) -> None:
    content = io.BytesIO()
    pq.write_table(pa.table({"image_id": image_ids, "image": [encode_png(pixels) for pixels in pictures]}), content)
    storage.write_bytes(str(path), content.getvalue())
