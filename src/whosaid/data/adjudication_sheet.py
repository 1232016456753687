"""The items to adjudicate, as a table that serves as both data.reference and data.trusted once it is filled in."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.graders.adjudication import adjudication_order
from whosaid.consensus.graders.answer_evidence import AnswerEvidence, AnyEvidence
from whosaid.core.spreadsheet import write_questions
from whosaid.data.splits import draw

TEST_SHARE = 0.5
_MOST_VALIDATION = 2 / 3  # of what the test sample leaves of the budget
_RESERVED = 0.2  # of the unlabelled items, for each random sample of later rounds


@dataclass(frozen=True)
class AdjudicationSheet:
    test: list[str]
    val: list[str]
    train: list[str]

    @classmethod
    def choose(
        cls, evidence: AnyEvidence, budget: int, test_share: float, tested: Collection[str]
    ) -> "AdjudicationSheet":
        """`tested` are the items of a reference's test split. No group gets labels of two splits."""
        items, backlog = evidence.names.images, evidence.backlog
        unit_of = {item: group or item for item, group in zip(items, backlog.groups or items, strict=True)}
        unit_of |= {item: group or item for item, group in backlog.held_out.items()}
        members = defaultdict(list)
        for item, unit in unit_of.items():
            members[unit].append(item)
        known = {item for item, label in zip(items, evidence.known, strict=True) if label != UNKNOWN}
        taken = {unit_of[item] for item in tested if item in unit_of}
        free = sorted(members.keys() - taken - {unit_of[item] for item in known}, key=draw)

        def sample(end: int, wanted: int, most: int) -> list[str]:
            drawn: list[str] = []
            while free and len(drawn) < wanted and len(drawn) + len(members[free[end]]) <= most:
                taken.add(free[end])
                drawn += members[free.pop(end)]
            return drawn

        # Without a reference, a run tests on the highest draws and validates on the lowest. The samples start there.
        budget = min(budget, len(unit_of) - len(known))
        test = sample(-1, round(budget * test_share), budget)
        left = budget - len(test) if test_share < 1 else 0
        val = sample(0, min(backlog.validation_wanted, round(left * _MOST_VALIDATION)), left)

        # A later random sample would be too easy if training had taken its hard items.
        spare = math.ceil(_RESERVED * len(free))
        reserved = {*free[len(free) - spare :], *(free[:spare] if backlog.validation_wanted else ())}
        if isinstance(evidence, AnswerEvidence):
            order = (-evidence.priorities()).argsort(kind="stable")
        else:
            order = adjudication_order(evidence.annotators, evidence.posterior, evidence.item_votes)
        ranked = (items[row] for row in order)
        train = [item for item in ranked if item not in known and unit_of[item] not in taken]
        return cls(test, val, sorted(train, key=lambda item: unit_of[item] in reserved)[: left - len(val)])

    def __len__(self) -> int:
        return len(self.test) + len(self.val) + len(self.train)

    def write(self, path: Path | str, questions: Sequence[str]) -> None:
        """It shows no grade or consensus, which would sway the adjudicators."""
        splits = [split for split, items in vars(self).items() for _ in items]
        columns = {"image_id": self.test + self.val + self.train, "grade": [""] * len(self), "split": splits}
        write_questions(
            path, {name: columns | ({"question": [name] * len(self)} if name else {}) for name in questions}
        )
