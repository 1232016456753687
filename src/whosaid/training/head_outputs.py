"""Doctor Net's outputs for every image, computed once for all the averaging methods."""

from pathlib import Path

import numpy as np

from whosaid.data.splits import SPLITS
from whosaid.inference.recipe import replicate_file
from whosaid.training.examples import Examples
from whosaid.training.fitter import Outputs, Views

HEAD_OUTPUTS = ("head_probabilities", "representation")


def save_head_outputs(folder: Path, method: str, replicate: int, outputs: Outputs) -> None:
    """SPLIT.NAME holds [views, images, ...]."""
    path = replicate_file(folder, method, replicate)
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays = {
        f"{split}.{name}": np.stack([view[name] for view in outputs[split]])
        for split in SPLITS
        for name in HEAD_OUTPUTS
    }
    np.savez(path, allow_pickle=False, **arrays)


def load_head_outputs(folder: Path, method: str, replicate: int) -> Views:
    with np.load(replicate_file(folder, method, replicate)) as stored:
        return {
            split: [
                Examples(len(view[0]), dict(zip(HEAD_OUTPUTS, view, strict=True)))
                for view in zip(*(stored[f"{split}.{name}"] for name in HEAD_OUTPUTS), strict=True)
            ]
            for split in SPLITS
        }
