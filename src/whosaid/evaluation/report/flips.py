"""A run's answers item by item, and those that differ from the champion's."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from whosaid.core.classes import class_key
from whosaid.core.spreadsheet import write_columns, write_csv
from whosaid.evaluation.holdout import Holdout
from whosaid.evaluation.promotion import Incumbent

PREDICTIONS_FILE, FILE = "test_predictions.csv", "flips.csv"
CONSENSUS, GRADE, REFERRAL = "consensus", "grade", "referral"


class Flip(NamedTuple):
    kind: str
    image_id: str
    before: str
    now: str
    truth: str = ""  # unknown for a consensus label
    outcome: str = ""  # fixed, broken or still wrong
    detail: str = ""


def write_test_predictions(path: Path, image_ids: Sequence[str], holdout: Holdout) -> None:
    answers, truth = holdout.challenger, holdout.truth
    columns = {"image_id": image_ids, **answers.decision.answer_columns(answers.probabilities), "grade": answers.grades}
    if answers.decision.referral_threshold is not None:
        columns |= {"referral_probability": answers.decision.risk(answers.probabilities), "refer": answers.referred}
    write_columns(path, columns | {"abstained": answers.abstained, "truth": truth.texts})


@dataclass(frozen=True)
class Flips:
    champion: int
    found: list[Flip]  # of each kind, the worst first
    compared: dict[str, int]  # images, by kind. A kind that cannot be compared is absent

    @classmethod
    def of(cls, image_ids: Sequence[str], holdout: Holdout, consensus: Path, champions_consensus: Path | None) -> Self:
        champion = holdout.champion
        assert champion
        found, compared = [], {}
        question = holdout.truth.question
        flippable = question.answer_type == champion.answers.decision.question.answer_type != "rating"
        if champions_consensus and flippable:
            before, now = _read_consensus(champions_consensus), _read_consensus(consensus)
            compared[CONSENSUS] = len(before.keys() & now.keys())
            found += _consensus_flips(before, now)
        if champion.answers.binary == holdout.challenger.binary and flippable:
            compared[GRADE] = len(image_ids)
            found += _grade_flips(image_ids, holdout, champion)
        if None not in (own.decision.referral_threshold for own in (champion.answers, holdout.challenger)):
            compared[REFERRAL] = len(image_ids)
            found += _referral_flips(image_ids, holdout, champion)
        return cls(champion.version, found, compared)

    def of_kind(self, kind: str) -> list[Flip]:
        return [flip for flip in self.found if flip.kind == kind]

    def outcomes(self, kind: str) -> Counter[str]:
        return Counter(flip.outcome for flip in self.of_kind(kind))


def write_flips(path: Path, flips: Flips | None) -> None:
    write_csv(path, Flip._fields, flips.found if flips else ())


def _read_consensus(path: Path) -> dict[str, dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return {row["image_id"]: row for row in csv.DictReader(file)}


def _consensus_flips(before: dict[str, dict[str, str]], now: dict[str, dict[str, str]]) -> list[Flip]:
    """The surest reversals come first."""
    flips = []
    for key, new in now.items():
        if (old := before.get(key)) and class_key(old["grade"]) != class_key(new["grade"]):
            was, sure = float(old["confidence"]), float(new["confidence"])
            detail = f"graders: {old['graders']}, now {new['graders']}; confidence: {was:.0%}, now {sure:.0%}"
            flips.append((-was * sure, Flip(CONSENSUS, key, old["grade"], new["grade"], detail=detail)))
    return [flip for _, flip in sorted(flips)]


def _grade_flips(image_ids: Sequence[str], holdout: Holdout, champion: Incumbent) -> list[Flip]:
    metric, texts = holdout.truth.metric_of(holdout.challenger), holdout.truth.texts
    both = champion.answers, holdout.challenger
    before, now = (own.grades for own in both)
    confidences = [own.decision.answer_columns(own.probabilities)["confidence"] for own in both]
    was_right, is_right = (holdout.truth.losses(answers, metric) == 0 for answers in both)
    flips = []
    for row, image_id in enumerate(image_ids):
        if class_key(before[row]) != class_key(now[row]):
            detail = "confidence: {:.0%}, now {:.0%}".format(*(own[row] for own in confidences))
            truth, outcome = str(texts[row]), _outcome(was_right[row], is_right[row])
            flips.append(Flip(GRADE, image_id, str(before[row]), str(now[row]), truth, outcome, detail))
    return sorted(flips, key=lambda flip: flip.outcome)


def _referral_flips(image_ids: Sequence[str], holdout: Holdout, champion: Incumbent) -> list[Flip]:
    """A positive that is no longer referred comes first."""
    truth, before, now = holdout.truth, champion.answers.referred, holdout.challenger.referred
    positive, texts, words = truth.is_positive, truth.texts, {True: "referred", False: "not referred"}
    flips = []
    for row in sorted(np.flatnonzero(before != now).tolist(), key=lambda row: (now[row] == positive[row], now[row])):
        outcome = _outcome(before[row] == positive[row], now[row] == positive[row])
        abstains = holdout.challenger.abstained[row]
        detail = f"abstains: {abstains}" if abstains else "it had abstained" if champion.answers.abstained[row] else ""
        name = str(texts[row])
        flips.append(Flip(REFERRAL, image_ids[row], words[before[row]], words[now[row]], name, outcome, detail))
    return flips


def _outcome(was_right: bool, is_right: bool) -> str:
    if is_right:
        return "fixed"
    return "broken" if was_right else "still wrong"
