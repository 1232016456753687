"""The images to adjudicate, as a table that serves as both data.reference and data.trusted once it is filled in."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.graders.adjudication import adjudication_order
from whosaid.consensus.graders.evidence import Evidence
from whosaid.core.spreadsheet import write_columns
from whosaid.data.splits import draw

TEST_SHARE = 0.5


@dataclass(frozen=True)
class AdjudicationSheet:
    test: list[str]
    train: list[str]

    @classmethod
    def choose(cls, evidence: Evidence, budget: int, test_share: float, tested: Collection[str]) -> "AdjudicationSheet":
        """`tested` are the images of a reference's test split. No group gets both a test and a training label."""
        images, backlog = evidence.names.images, evidence.backlog
        unit_of = {image: group or image for image, group in zip(images, backlog.groups or images, strict=True)}
        unit_of |= {image: group or image for image, group in backlog.held_out.items()}
        members = defaultdict(list)
        for image, unit in unit_of.items():
            members[unit].append(image)
        known = {image for image, label in zip(images, evidence.known, strict=True) if label != UNKNOWN}
        test_units = {unit_of[image] for image in tested if image in unit_of}
        free = members.keys() - test_units - {unit_of[image] for image in known}

        # A run without a reference holds out the highest draws, so no model has learned from the first of these.
        wanted = round(min(budget, len(unit_of) - len(known)) * test_share)
        test: list[str] = []
        for unit in sorted(free, key=draw, reverse=True):
            if len(test) >= wanted or len(test) + len(members[unit]) > budget:
                break
            test += members[unit]
            test_units.add(unit)

        order = adjudication_order(evidence.votes, evidence.posterior, evidence.item_votes)
        ranked = (images[row] for row in order)
        train = [image for image in ranked if image not in known and unit_of[image] not in test_units]
        return cls(test, train[: budget - len(test)] if test_share < 1 else [])

    def write(self, path: Path | str, question: str | None = None) -> None:
        """It shows no grade or consensus, which would sway the adjudicators."""
        images = self.test + self.train
        splits = ["test"] * len(self.test) + ["train"] * len(self.train)
        columns = {"image_id": images, "grade": [""] * len(images), "split": splits}
        if question:
            columns["question"] = [question] * len(images)
        write_columns(path, columns)
