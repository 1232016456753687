"""What the stages between ingestion and training leave: graders' heads, features and the encoder's archive.

Reading it needs no TensorFlow.
"""

import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, model_validator

from whosaid.consensus.opinions import Opinions
from whosaid.core import storage
from whosaid.core.formats import Manifest
from whosaid.core.store import write_sealed
from whosaid.data.snapshot import PrivilegedColumn, Validation
from whosaid.inference.encoder import EncoderSpec, with_encoder

SHARD_LIST = "picture_shards.json"
ITEM_IDS = "ids.npy"  # among the records: a hash for each row of the snapshot
_ROWS = "rows.npz"
PAPER_MIN_IMAGES = 1000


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


class CandidateScore(BaseModel):
    name: str  # of an encoder, or of two
    gain: float  # in the held-out grades' log-likelihood, for an item, over knowing only the classes' shares
    error: float  # the standard error of its difference from the chosen one's


class EncoderChoice(BaseModel):
    chosen: dict[str, float]  # one candidate or two, each with the factor that gives its embeddings unit variance
    kept: bool  # from the run before
    items: int  # that they were compared on; 0 where there were too few
    candidates: list[CandidateScore]  # the best first
    skipped: dict[str, str] = {}  # why a candidate could not be downloaded
    cache_keys: list[str] = []  # of the candidates, whose entries the next run needs

    @property
    def warnings(self) -> list[str]:
        return [f"the encoder {name} was skipped: {reason}" for name, reason in self.skipped.items()]

    def __str__(self) -> str:
        how = "kept, as no other is clearly better" if self.kept else "chosen"
        basis = (
            f"on the grades of {self.items:,} items" if self.items else "as the first, with too few grades to compare"
        )
        return f"{' + '.join(self.chosen)} is {how} {basis}"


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
    choice: EncoderChoice | None = None  # where there were several candidates
    views: dict[str, int]  # by split
    width: int
    pictures_decoded: int
    tensorflow: str
    warnings: list[str]

    _from_format_1 = model_validator(mode="before")(with_encoder)


def save_rows(features_dir: Path, rows: dict[str, np.ndarray]) -> None:
    np.savez(features_dir / _ROWS, allow_pickle=False, **rows)


def load_rows(features_dir: Path) -> dict[str, np.ndarray]:
    """Each split's usable rows of the snapshot."""
    with np.load(features_dir / _ROWS) as stored:
        return dict(stored)


@dataclass(frozen=True)
class HeadAssignment:
    head_of_grader: np.ndarray  # -1 for a grader without training grades
    rank_of_grader: np.ndarray  # by workload; renaming graders does not change it
    images_of_grader: np.ndarray
    own_heads: int
    has_composite: bool  # the last head, where it exists


def default_min_images(n_items: int, n_classes: int) -> int:
    """Enough images to see each class a few times, rising with the data to the paper's threshold."""
    return min(PAPER_MIN_IMAGES, max(4 * n_classes, n_items // 100))


def assign_heads(votes: Opinions, in_training: np.ndarray, min_images: int) -> HeadAssignment:
    """`in_training` marks the grades of training images; only those count."""
    grader = votes.grader[in_training]
    images = np.rint(np.bincount(grader, votes.weight[in_training], votes.n_graders)).astype(int)
    rank = votes.grader_ranks(in_training)
    own_heads = int((images >= min_images).sum())
    head = np.where(images > 0, np.minimum(rank, own_heads), -1)
    return HeadAssignment(head, rank, images, own_heads, has_composite=bool((head == own_heads).any()))


def store_encoder(write: Callable[[Path], object], archive: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "encoder")
        folder.mkdir()
        write(folder)
        with zipfile.ZipFile(Path(scratch, "archive"), "w", strict_timestamps=False) as packed:
            for path in sorted(folder.rglob("*")):
                packed.write(path, path.relative_to(folder))
        write_sealed(archive, Path(scratch, "archive").read_bytes())


def unpack_encoder(archive: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with storage.open_file(archive) as file, zipfile.ZipFile(file) as packed:
        packed.extractall(folder)
