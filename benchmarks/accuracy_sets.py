"""The public sets as arrays. Their embeddings come from whosaid's own encoders, and are kept in a folder."""

import hashlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from processes import DATA, WHOSAID, measure

from whosaid.config import Config
from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.kernel_em.voters import folds_of
from whosaid.consensus.opinions import Opinions

_CIFAR = {"backbone": {"name": "resnet18", "image_size": 64}}
_E5 = {"backbone": {"name": "intfloat/e5-small-v2"}}
SETS = {  # the folder, and how its items are encoded
    "labelme": ("labelme", {"backbone": {"name": "dinov2-small", "image_size": 112}}),
    "music": ("music", {}),
    "restaurant_stars": ("restaurant_stars", _E5),
    "medrel": ("medrel", _E5),
    "cifar100n": ("cifar100n_subset", _CIFAR),
    "cifar10n": ("cifar10n", _CIFAR),
    "idrid": ("fundus_idrid", {"backbone": {"name": "dinov2-small", "image_size": 224}, "normalize": "fundus"}),
    "sentiment": ("sentiment", _E5),
    "movie_ratings": ("movie_ratings", {"backbone": {"name": "hashing"}}),
}
MOST_GRADED, MOST_TESTED = 3000, 2000


@dataclass(frozen=True)
class CrowdSet:
    items: LabelledItems
    truth: np.ndarray  # of `items`, or UNKNOWN: for drawing trusted labels, and for the ceiling
    test: np.ndarray
    test_labels: np.ndarray

    def trusting(self, rows: np.ndarray) -> "CrowdSet":
        known = np.full(len(self.truth), UNKNOWN)
        known[rows] = self.truth[rows]
        return replace(self, items=replace(self.items, known=known))

    def folds(self) -> list["CrowdSet"]:
        """Each third of the items is the test set in turn, as far as their truth is known."""
        thirds = folds_of(self.items.groups, 3, np.random.default_rng(0))
        parts = []
        for held_out in thirds == np.arange(3)[:, None]:
            scored = held_out & (self.truth != UNKNOWN)
            learned = self.items.subset(~held_out), self.truth[~held_out]
            parts.append(CrowdSet(*learned, self.items.embeddings[scored], self.truth[scored]))
        return parts

    def trusted_alone(self) -> LabelledItems:
        own = self.items.subset(self.items.trusted)
        nobody = np.zeros(0, int)
        return replace(own, votes=Opinions.collapsed(nobody, nobody, nobody, len(own), own.votes.n_classes))


def _part(ids: pd.Series, most: int) -> list[str]:
    return sorted(set(ids), key=lambda name: hashlib.sha256(f"part{name}".encode()).hexdigest())[:most]


def _grades(name: str) -> pd.DataFrame:
    if name != "idrid":
        return pd.read_csv(DATA / SETS[name][0] / "grades.csv", dtype=str)
    with tempfile.TemporaryDirectory() as scratch:
        measure(*WHOSAID, "simulate", DATA / "fundus_idrid" / "gold.csv", "--profile=paper", "--output", scratch)
        return pd.read_csv(Path(scratch, "grades.csv"), dtype=str)


def _embeddings(name: str, ids: list[str], file: Path) -> np.ndarray:
    if not file.exists():
        from whosaid.data.screening import screen_items
        from whosaid.training.features.encoders import embed_items

        folder, settings = SETS[name]
        data = {"grades": "unused", "items": str(DATA / folder / "i*.parquet")}
        config = Config.model_validate({"data": data, **settings})
        found = screen_items(config.data, dict.fromkeys(ids, "train"))
        file.parent.mkdir(parents=True, exist_ok=True)
        vectors = embed_items(config, found.traits, [found.usable[image_id].location for image_id in ids])
        np.savez(file, image_id=ids, embedding=vectors)
    with np.load(file) as stored:
        return pd.DataFrame(stored["embedding"], stored["image_id"]).loc[ids].to_numpy()


def load_set(name: str, output: Path, validation_labels: bool = False) -> CrowdSet:
    """Large sets are cut by a hash of their ids. LabelMe's validation images may join as trusted ones."""
    gold, grades = pd.read_csv(DATA / SETS[name][0] / "gold.csv", dtype=str), _grades(name)
    classes = pd.Index(sorted(set(gold["grade"])))
    ids = {split: gold.loc[gold["split"] == split, "image_id"] for split in ("val", "test")}
    graded = _part(grades.loc[~grades["image_id"].isin(ids["test"]), "image_id"], MOST_GRADED)
    learned, tested = pd.Index([*graded, *ids["val"]]), _part(ids["test"], MOST_TESTED)
    embeddings = _embeddings(name, [*learned, *tested], output / "embeddings" / f"{name}.npz")
    labels = classes.get_indexer(gold.set_index("image_id")["grade"].reindex([*learned, *tested]))

    grades = grades[grades["image_id"].isin(graded)]
    columns = learned.get_indexer(grades["image_id"]), pd.factorize(grades["grader_id"])[0]
    votes = Opinions.collapsed(*columns, classes.get_indexer(grades["grade"]), len(learned), len(classes))
    test, test_labels = embeddings[len(learned) :], labels[len(learned) :]
    items = LabelledItems.graded(embeddings[: len(learned)], votes)
    copies = np.isin([row.tobytes().hex() for row in items.embeddings], [row.tobytes().hex() for row in test])
    is_graded = np.arange(len(learned)) < len(graded)
    kept = ~copies & (is_graded | validation_labels)
    found = CrowdSet(items.subset(kept), labels[: len(learned)][kept], test, test_labels)
    return found.trusting(np.flatnonzero(~is_graded[kept]))
