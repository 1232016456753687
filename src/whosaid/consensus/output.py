"""A consensus as a CSV file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from whosaid.consensus.posterior import most_likely
from whosaid.core.spreadsheet import write_columns


def write_consensus(
    path: Path, image_ids: Sequence[str], classes: Sequence[str], posterior: np.ndarray, graders: np.ndarray
) -> None:
    labels, tied = most_likely(posterior, image_ids)
    columns = {"image_id": image_ids, "grade": np.array(classes, object)[labels], "confidence": posterior.max(axis=1)}
    shares = {f"p_{name}": column for name, column in zip(classes, posterior.T, strict=True)}
    write_columns(path, {**columns, "tied": tied, "graders": graders, **shares})
