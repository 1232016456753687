"""All that is known about a rating or tags. A run stores it as evidence.npz, for `whosaid regrade`."""

import json
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from scipy.special import ndtr

from whosaid.consensus.answer_fit import answer_consensus
from whosaid.consensus.answers import AnswerConsensus, Answers, has_label
from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.graders.evidence import Backlog, Evidence, Names
from whosaid.consensus.graders.reliability import FEWEST_FOR_A_STATUS, NOT_MEASURABLE, Estimate, Reliability, Z, wilson
from whosaid.consensus.opinions import Opinions
from whosaid.core import storage
from whosaid.core.answer_model import answer_columns
from whosaid.core.formats import checked, packed, stamped
from whosaid.core.question import Question

_FORMAT = "answer-evidence"
_CLOSE = 1 / 8  # of the scale: half a star of five


@dataclass(frozen=True)
class AnswerEvidence:
    question: Question
    answers: Answers
    names: Names
    trusted: np.ndarray  # NaN for an item without a label
    skill: np.ndarray | None = None
    backlog: Backlog = field(default_factory=Backlog)

    @cached_property
    def consensus(self) -> AnswerConsensus:
        return answer_consensus(self.question, self.answers, self.trusted, self.skill)

    @cached_property
    def votes(self) -> Opinions:
        return self.answers.as_classes()

    @property
    def known(self) -> np.ndarray:
        return np.where(has_label(self.trusted), 0, UNKNOWN)

    def columns(self) -> dict[str, Any]:
        """Of consensus.csv."""
        answers = answer_columns(self.question, self.consensus.predicted)
        return {"image_id": self.names.images, **answers, "graders": self.answers.graders_per_item()}

    def priorities(self) -> np.ndarray:
        """The chance that a tag is wrong, or that more graders would move a score by an eighth of the scale."""
        found = self.consensus
        if self.question.range:
            close = _CLOSE * (self.question.range[1] - self.question.range[0])
            chance = 2 * ndtr(-(close + 1e-9) / (found.doubt + 1e-12))
        else:
            chance = 1 - np.maximum(found.predicted, 1 - found.predicted).prod(axis=1)
        return np.nan_to_num(chance, nan=1)

    @cached_property
    def reliability(self) -> Reliability:
        """A rater's correlation with the score, whatever their offset; or a tagger's F1."""
        value, compared = self.consensus.reliability, self.consensus.compared
        measured, lean = np.isfinite(value), None
        if self.question.answer_type == "rating":
            half = Z / np.sqrt(np.maximum(self.consensus.information - 3, 1e-9))
            low, high = (np.tanh(np.arctanh(value.clip(-0.9999, 0.9999)) + own) for own in (-half, half))
            offset, noise = self.consensus.graders["offset"], self.consensus.graders["noise"]
            reach = Z * noise / np.sqrt(np.maximum(self.consensus.information - 1, 1))
            lean = Estimate(offset, offset - reach, offset + reach)
        else:
            low, high = wilson(value * self.consensus.information, self.consensus.information)
        if not measured.any():
            return Reliability(Estimate(value, low, high), None, None, np.full(len(value), NOT_MEASURABLE), compared)
        crowd = float(np.average(value[measured], weights=compared[measured] + 1e-9))
        enough = compared >= FEWEST_FOR_A_STATUS
        cases = [~measured, enough & (low > crowd), enough & (high < crowd / 2)]
        status = np.select(cases, [NOT_MEASURABLE, "expert", "exclude"], "")
        return Reliability(Estimate(value, low, high), lean, crowd, status, compared)

    def with_ungraded(self, image_ids: list[str], pictures: list[str]) -> "AnswerEvidence":
        """Items that nobody has graded follow the others."""
        answers = replace(self.answers, n_items=len(self.trusted) + len(image_ids))
        trusted = np.concatenate([self.trusted, answers.no_trusted()[len(self.trusted) :]])
        shown = (self.names.pictures or [""] * len(self.trusted)) + pictures
        names = replace(self.names, images=self.names.images + image_ids, pictures=shown)
        return replace(self, answers=answers, trusted=trusted, names=names)

    def save(self, path: Path) -> None:
        described = {"question": asdict(self.question), "names": vars(self.names), "backlog": vars(self.backlog)}
        manifest = np.frombuffer(json.dumps(stamped(_FORMAT, described)).encode(), np.uint8)
        arrays = {key: getattr(self.answers, key) for key in Answers.OF_OPINIONS} | {"skill": self.skill}
        arrays = {key: own for key, own in arrays.items() if own is not None}
        storage.write_bytes(str(path), packed(manifest=manifest, trusted=self.trusted, **arrays))


AnyEvidence = Evidence | AnswerEvidence


def load_evidence(address: str) -> AnyEvidence:
    with storage.open_file(address) as file, np.load(file) as stored:
        described = json.loads(stored["manifest"].tobytes())
        if described.get("format") != _FORMAT:
            return Evidence.load(address)
        checked(described, _FORMAT, address)
        question, trusted = TypeAdapter(Question).validate_python(described["question"]), stored["trusted"]
        answers = Answers(n_items=len(trusted), **{key: stored.get(key) for key in Answers.OF_OPINIONS})
        names, backlog = Names(**described["names"]), Backlog(**described["backlog"])
        return AnswerEvidence(question, answers, names, trusted, stored.get("skill"), backlog)
