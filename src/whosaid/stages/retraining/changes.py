"""What changed between two ledgers, and whether that is worth a training."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from whosaid.core.formats import Manifest
from whosaid.stages.retraining.ledger import Ledger


@dataclass(frozen=True)
class Changes:
    grades_added: int
    grades_removed: int
    images_added: int
    images_removed: int
    pictures_replaced: int
    images_moved: int  # to another split
    new_graders: list[str]
    settings: list[str]
    reference: bool
    privileged: bool
    code: bool
    groups: bool = False

    def reasons_to_train(self, min_new_grades: int) -> list[str]:
        """A corrected grade is one added and one removed, and counts once."""
        reasons = {
            self.describe_grades(): max(self.grades_added, self.grades_removed) >= min_new_grades,
            f"pictures were replaced ({self.pictures_replaced:,})": self.pictures_replaced,
            f"images changed split ({self.images_moved:,})": self.images_moved,
            "the reference changed": self.reference,
            "images changed group": self.groups,
            "privileged columns changed": self.privileged,
            f"the config changed ({', '.join(self.settings)})": self.settings,
            "the code changed": self.code,
        }
        return [reason for reason, holds in reasons.items() if holds]

    def warnings(self, grades_now: int) -> list[str]:
        before = grades_now - self.grades_added + self.grades_removed
        if self.grades_removed <= before / 2:
            return []
        return [
            f"most grades have vanished or changed since the last training: {self.grades_removed:,} of its {before:,} "
            f"are gone, and there are {grades_now:,} now. Check that data.grades is whole, and that the items are there"
        ]

    def describe_grades(self) -> str:
        return (
            f"new grades: {self.grades_added:,}, removed grades: {self.grades_removed:,}, "
            f"new images: {self.images_added:,}, new graders: {len(self.new_graders):,}"
        )


class News(Manifest):
    FORMAT = "news"

    train: bool
    summary: str
    since_run: str | None
    champion: int | None = None
    changes: Changes | None
    warnings: list[str] = []  # noqa: RUF012
    cached: list[str] = []  # noqa: RUF012 - the methods whose fits the cache should have


def compare(before: Ledger, now: Ledger) -> Changes:
    _, old, new = np.intersect1d(before.images["id"], now.images["id"], assume_unique=True, return_indices=True)

    def differing(column: str) -> int:
        return int((before.images[column].to_numpy()[old] != now.images[column].to_numpy()[new]).sum())

    then, own = before.manifest, now.manifest
    added, removed = _surplus(now.grades, before.grades), _surplus(before.grades, now.grades)
    settings = sorted(_differing_keys(then.settings, own.settings))
    explained = added or removed or settings or then.reference != own.reference or not before.images.equals(now.images)
    groups = then.groups not in ("", own.groups) and not explained
    privileged = then.fingerprints != own.fingerprints and not (explained or groups)
    plug_in_changed = then.fits != own.fits and not (explained or groups or privileged)
    return Changes(
        grades_added=added,
        grades_removed=removed,
        images_added=len(now.images) - len(new),
        images_removed=len(before.images) - len(old),
        pictures_replaced=differing("picture"),
        images_moved=differing("split"),
        new_graders=sorted(set(own.graders) - set(then.graders)),
        settings=settings,
        reference=then.reference != own.reference,
        privileged=privileged,
        groups=groups,
        code=then.code_version != own.code_version or plug_in_changed,
    )


def _surplus(hashes: np.ndarray, others: np.ndarray) -> int:
    """How many of `hashes` have no partner among `others`. Both are sorted, and a regrade may repeat a hash."""
    distinct, counts = np.unique(hashes, return_counts=True)
    partners = np.searchsorted(others, distinct, "right") - np.searchsorted(others, distinct)
    return int(np.maximum(counts - partners, 0).sum())


def _differing_keys(before: dict[str, Any], now: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in before.keys() | now.keys():
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differing_keys(old, new, f"{prefix}{key}.")
        elif old != new:
            yield prefix + key
