"""What an audit looks at: one question's grades, with what is known about their items."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from whosaid.consensus.agreement import Points
from whosaid.consensus.answers import Answers, Panel
from whosaid.consensus.blocs import Bloc, find_blocs
from whosaid.consensus.opinions import MODEL, PERSON, Opinions
from whosaid.core.question import Level, Question
from whosaid.data.graders import declared_in
from whosaid.data.labels import answers_of
from whosaid.data.readers.table import TextTable
from whosaid.data.snapshot import cell_hashes

SERVED = "the served model"


@dataclass(frozen=True)
class ServedAnswers:
    item: np.ndarray
    answers: np.ndarray
    referred: np.ndarray


@dataclass
class Study:
    question: Question
    table: TextTable
    item_ids: Sequence[str]
    groups: Sequence[str]  # empty for an item that stands alone
    truth: np.ndarray  # floats, and NaN for an item that is not adjudicated
    served: ServedAnswers | None = None
    names: list[str] = field(init=False)

    def __post_init__(self) -> None:
        """The arrays of grades end with the served model's answers, as those of one more grader."""
        self.names = self.table.distinct("grader_id")
        self.item, self.grader = self.table.codes("image_id", self.item_ids), self.table.codes("grader_id", self.names)
        self.answers, self.n_graders = answers_of(self.table, self.question), len(self.names)
        self.referred = self.question.referable(self.answers)
        self.declared = declared_in(self.table, self.question)
        self.kind = np.full(self.n_graders, PERSON)
        np.maximum.at(self.kind, self.grader, self.declared.get("kind", PERSON))
        if self.served:
            self.item = np.append(self.item, self.served.item)
            self.grader = np.append(self.grader, np.full(len(self.served.item), self.n_graders))
            self.answers = np.concatenate([self.answers, self.served.answers])
            self.referred = np.append(self.referred, self.served.referred)
            self.kind = np.append(self.kind, MODEL)
            self.names.append(SERVED + " (this run's)" * (SERVED in self.names))

    @cached_property
    def units(self) -> np.ndarray:
        """For each item, a number that it shares with its group, also on other questions."""
        name = self.question.name
        units = [group or f"{name}\0{item}" for item, group in zip(self.item_ids, self.groups, strict=True)]
        return cell_hashes(pa.chunked_array([units]))

    def points(self, level: Level, with_served: bool = False) -> Points:
        rows = slice(None if with_served else len(self.table))
        return Points.of(self.item[rows], self.grader[rows], self.answers[rows], level)

    @cached_property
    def variety(self) -> float:
        """The chance that two grades differ."""
        given = self.answers[: len(self.table)]
        counts = np.unique(np.packbits(given, axis=1) if given.ndim > 1 else given, axis=0, return_counts=True)[1]
        return max(1 - ((counts / len(given)) ** 2).sum(), 1 / len(given))

    def blocs(self) -> list[Bloc]:
        item, grader, answers = (own[: len(self.table)] for own in (self.item, self.grader, self.answers))
        if self.question.answer_type != "class":
            return Panel(Answers.collapsed(item, grader, answers, len(self.item_ids), **self.declared)).blocs
        opinions = Opinions.collapsed(item, grader, answers, len(self.item_ids), len(self.question.classes))
        return find_blocs(replace(opinions, **self.declared)).found
