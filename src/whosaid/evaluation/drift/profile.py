"""What the monitor knows of a set of items: a sample of their embeddings and looks, and the model's answers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from whosaid.core import storage
from whosaid.core.formats import checked, packed, stamped
from whosaid.inference.classifier import Classifier, Row
from whosaid.inference.decision import Decision

# Backbones are trained to overlook these, so a darker camera hardly moves an embedding.
TRAITS = ("brightness", "highlights", "contrast", "saturation", "sharpness")
FILE = "profiles.npz"


def appearance_of(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """[pictures, TRAITS], of prepared pictures, on the scale of 0 to 255."""
    traits = []
    for pixels in pictures:
        grey = pixels.mean(axis=2, dtype=np.float32)
        saturation = np.ptp(pixels, axis=2).mean()
        edges = (np.abs(np.diff(grey, axis=0)).sum() + np.abs(np.diff(grey, axis=1)).sum()) / grey.size
        traits.append([grey.mean(), np.percentile(grey, 99), grey.std(), saturation, edges])
    return np.array(traits, np.float32).reshape(-1, len(TRAITS))


@dataclass(frozen=True)
class Profile:
    embeddings: np.ndarray
    appearance: np.ndarray  # without rows, unless the items are pictures
    classes: np.ndarray  # how often each was predicted, where the model did not abstain
    abstained: int = 0
    referred: int = 0
    unreadable: int = 0
    questions: Mapping[str, "Profile"] = field(default_factory=dict)  # the answers, where there are several

    @property
    def answered(self) -> int:
        return int(self.classes.sum() + self.abstained)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.vstack([part.embeddings for part in parts]),
            np.vstack([part.appearance for part in parts]),
            np.sum([part.classes for part in parts], axis=0),
            sum(part.abstained for part in parts),
            sum(part.referred for part in parts),
            sum(part.unreadable for part in parts),
        )

    @classmethod
    def of_answers(cls, decision: Decision, predicted: np.ndarray, abstained: int, unreadable: int = 0) -> Self:
        """`predicted` is for the items on which the model does not abstain."""
        classes, referred = np.bincount(decision.likeliest(predicted), minlength=len(decision.classes)), 0
        if decision.referral_threshold is not None:
            referred = abstained + int((decision.risk(predicted) >= decision.referral_threshold).sum())
        return cls(np.zeros((0, 0)), np.zeros((0, 0)), classes, abstained, referred, unreadable)


class Profiler:
    """Looks on while a classifier works, and keeps an even sample however many items pass."""

    def __init__(self, size: int = 1000) -> None:
        self._size = size
        self._seen = 0
        self._random = np.random.default_rng(0)
        self._embeddings: dict[int, np.ndarray] = {}
        self._appearance: dict[int, np.ndarray] = {}

    def __call__(self, prepared: Sequence[Any], embeddings: np.ndarray) -> None:
        for item, embedding in zip(prepared, embeddings, strict=True):
            place = self._seen if self._seen < self._size else int(self._random.integers(self._seen + 1))
            self._seen += 1
            if place < self._size:
                self._embeddings[place] = embedding.copy()  # a view would keep its whole batch alive
                if np.ndim(item) == 3:
                    self._appearance[place] = appearance_of([item])[0]

    def profile(self, classifier: Classifier, rows: Sequence[Row]) -> Profile:
        answers = {}
        for name, own in classifier.by_question(rows).items():
            decision, columns = classifier.manifests[name], classifier.manifests[name].predicted_columns
            predicted = [[row[key] for key in columns] for row in own if not row["error"] and not row["abstained"]]
            counts = (sum(bool(row[key]) for row in own) for key in ("abstained", "error"))
            answers[name] = Profile.of_answers(decision, np.reshape(predicted, (-1, len(columns))), *counts)
        first = answers[classifier.form.names[0]]
        return self.with_sample(replace(first, questions=answers) if classifier.form.several else first)

    def with_sample(self, answers: Profile) -> Profile:
        return replace(
            answers,
            embeddings=np.array(list(self._embeddings.values()), np.float32),
            appearance=np.array(list(self._appearance.values()), np.float32).reshape(-1, len(TRAITS)),
        )


_ARRAYS = [own.name for own in fields(Profile) if own.name != "questions"]


@dataclass(frozen=True)
class Profiles:
    """As a run stores those of its splits."""

    parts: dict[str, Profile]
    model_name: str = ""
    weights: str = ""  # the tag of the model's version in the registry

    def save(self, folder: Path) -> None:
        questions = {name: list(part.questions) for name, part in self.parts.items()}
        facts = vars(self) | {"parts": list(self.parts), "questions": questions}
        about, every = stamped("profiles", facts), dict(self.parts)
        for name, part in self.parts.items():
            every |= {f"{name}.{place}": own for place, own in enumerate(part.questions.values())}
        arrays = {f"{name}.{key}": getattr(part, key) for name, part in every.items() for key in _ARRAYS}
        storage.write_bytes(str(folder / FILE), packed(about=json.dumps(about), **arrays))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / FILE).is_file():
            return None
        with np.load(folder / FILE) as stored:
            about = checked(json.loads(str(stored["about"])), "profiles", str(folder / FILE))

            def read(name: str) -> Profile:
                questions = enumerate(about.get("questions", {}).get(name, ()))
                own = {question: read(f"{name}.{place}") for place, question in questions}
                return Profile(**{key: stored[f"{name}.{key}"][()] for key in _ARRAYS}, questions=own)

            parts = {name: read(name) for name in about["parts"]}
        return cls(parts, about["model_name"], about["weights"])
