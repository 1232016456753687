"""What the stages between ingestion and training say of their artifacts. Reading it needs no TensorFlow."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, model_validator

from whosaid.core.formats import Manifest
from whosaid.data.snapshot import PrivilegedColumn, Validation
from whosaid.inference.encoder import EncoderSpec

SHARD_LIST = "picture_shards.json"
_ROWS = "rows.npz"


class GraderHead(BaseModel):
    id: str
    head: int  # -1 without training grades
    images: int


class Records(Manifest):
    FORMAT = "records"

    heads: int
    own_heads: int
    min_images: int
    graders: list[GraderHead]  # the busiest first
    repeat_grades: int


class Features(Manifest):
    FORMAT = "features"

    identity: str  # of the training and validation data, as they were encoded
    test_identity: str = ""
    mode: Literal["frozen", "finetune"]
    classes: tuple[str, ...]
    positive_labels: list[int]
    privileged: list[PrivilegedColumn]
    validation: Validation
    encoder: EncoderSpec
    encoder_archive: str | None = None  # in the cache. Format 1 has the files themselves, in the folder `backbone`
    views: dict[str, int]  # by split
    width: int
    pictures_decoded: int
    tensorflow: str
    warnings: list[str]

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return stored if "encoder" in stored else stored | {"encoder": EncoderSpec.from_manifest(stored)}


def save_rows(features_dir: Path, rows: dict[str, np.ndarray]) -> None:
    np.savez(features_dir / _ROWS, allow_pickle=False, **rows)


def load_rows(features_dir: Path) -> dict[str, np.ndarray]:
    """Each split's usable rows of the snapshot."""
    with np.load(features_dir / _ROWS) as stored:
        return dict(stored)
