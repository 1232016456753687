"""The profiles of its own data that a run keeps for the monitor.

The items are sampled once for the data and the encoder. The model's answers, which are cheap, are counted in every run.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from whosaid.core import storage
from whosaid.core.formats import VERSIONS, digest, packed
from whosaid.core.store import read_sealed, write_sealed
from whosaid.data.items import Item, Location, try_items
from whosaid.data.set_aside import load_set_aside
from whosaid.data.snapshot import Snapshot, cell_hashes, locations_of
from whosaid.data.splits import SPLITS
from whosaid.evaluation.drift.profile import TRAITS, Profile, Profiles, appearance_of
from whosaid.evaluation.results import StoredEvaluation
from whosaid.inference.abstention import FILE as ABSTENTION_FILE
from whosaid.inference.abstention import Abstention
from whosaid.inference.contents import ItemError
from whosaid.stages.chosen_model import ChosenModel, found_again
from whosaid.stages.job import Job
from whosaid.training.keys import StageCache

_SAMPLE = "sample"  # a folder of the artifact `abstention`
_GRADED = "graded.npz"  # the sampled items on which the model does not abstain, by their place in their split
_PICTURES_OF_SPLIT = 200  # whose appearance is measured, which takes decoding them
_RARE = 0.01
_TYPICAL = 0.9  # a question that fewer of the items have may be asked of a special kind


def keep_sample(job: Job, model: ChosenModel, abstention: Abstention | None) -> None:
    limits = storage.sha256(str(job["abstention"] / ABSTENTION_FILE)) if abstention else None
    inputs, folder = (job.config.monitoring.model_dump(), model.key, limits), job["abstention"] / _SAMPLE
    earlier = StageCache("sample_for_monitor", job.config, job.cache_uri, job["snapshot"], *inputs)
    if not earlier.restore(folder):
        _sample(job, model, abstention, folder)
        earlier.keep(folder)


def _sample(job: Job, model: ChosenModel, abstention: Abstention | None, folder: Path) -> None:
    # A tuned model has drawn its own training items together, so every new item would differ from them.
    snapshot, rows, embeddings = job.snapshot, job.rows, model.embeddings(("val", "test") if model.is_tuned else SPLITS)
    places = _places(snapshot, {split: rows[split] for split in embeddings}, job.config.monitoring.reference_items)
    (ungradable, per_item), looks = _ungradable(job), _Appearances(job)
    parts, graded = {}, {}
    for split, own in places.items():
        count = round(per_item * len(own))
        extra, ungradable = ungradable[:count], ungradable[count:]
        vectors = np.vstack([embeddings[split][own], *model.embed(extra)])
        abstains = abstention.reasons(vectors) != "" if abstention else np.zeros(len(vectors), bool)
        graded[split] = own[~abstains[: len(own)]]
        shown = snapshot.images.take(rows[split][own[:_PICTURES_OF_SPLIT]])
        keys = dict(zip(locations_of(shown), shown["sha256"].to_pylist(), strict=True))
        keys |= {item.location: digest(item) for item in extra[: round(per_item * len(shown))]}
        parts[split] = Profile(vectors.astype(np.float32), looks.of(keys), np.zeros(0, int), int(abstains.sum()))
    looks.keep()
    Profiles(parts).save(folder)
    storage.write_bytes(str(folder / _GRADED), packed(**graded))


def answered_sample(job: Job, shares: Mapping[str, float]) -> dict[str, Profile]:
    """By split. `shares` says how many of the run's items each question has."""
    samples = job.each(_answered)
    return _joined(samples, shares) if job.form.several else samples[job.form.names[0]]


def _answered(job: Job) -> dict[str, Profile]:
    """Each split's sample, with one question's answers. Empty where there is none."""
    sample_dir, evaluation_dir = job["abstention"] / _SAMPLE, job["evaluation"]
    if not (sample := Profiles.load(sample_dir)):
        return {}
    decision, parts = StoredEvaluation.load(evaluation_dir).served, {}
    with np.load(evaluation_dir / "served.npz") as served, np.load(sample_dir / _GRADED) as graded:
        for split, part in sample.parts.items():
            answers = Profile.of_answers(decision, served[split][graded[split]], part.abstained)
            parts[split] = replace(answers, embeddings=part.embeddings, appearance=part.appearance)
    return parts


def _joined(samples: Mapping[str, Mapping[str, Profile]], shares: Mapping[str, float]) -> dict[str, Profile]:
    """The items of all questions, and the answers of those whose `shares` of the items make them typical."""

    def once(arrays: Iterable[np.ndarray]) -> np.ndarray:
        found, *others = arrays
        for other in others:
            seen = set(map(bytes, found))
            found = np.vstack([found, other[np.array([bytes(row) not in seen for row in other], bool)]])
        return found

    parts, nothing = {}, np.zeros((0, 0))
    for split in dict.fromkeys(split for sample in samples.values() for split in sample):
        own = {name: sample[split] for name, sample in samples.items() if split in sample}
        embeddings = once(part.embeddings for part in own.values())
        looks = once(part.appearance for part in own.values())
        answers = {
            name: replace(part, embeddings=nothing, appearance=nothing)
            for name, part in own.items()
            if shares[name] >= _TYPICAL
        }
        parts[split] = Profile(embeddings, looks, np.array([len(embeddings)]), questions=answers)
    return parts


def _places(snapshot: Snapshot, rows: Mapping[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """By their ids' hashes, so that tomorrow's sample is nearly today's. A small split leaves room to the others."""
    places = {}
    for left, split in zip(range(len(rows), 0, -1), sorted(rows, key=lambda name: len(rows[name])), strict=True):
        order = np.argsort(cell_hashes(snapshot.images["image_id"].take(rows[split])), kind="stable")
        places[split] = order[: size // left]
        size -= len(places[split])
    return {split: places[split] for split in rows if len(places[split])}


def _ungradable(job: Job) -> tuple[list[Item], float]:
    """They belong to no split, yet new batches hold them. Also returns how many there are for each usable item."""
    ids = [item.image_id for item in load_set_aside(job["snapshot"]) if item.reason == "ungradable"]
    per_item = min(len(ids) / len(job.snapshot.images), 1.0)
    if per_item < _RARE:
        return [], 0.0
    return found_again(job, sorted(ids, key=digest)[: job.config.monitoring.reference_items]), per_item


class _Appearances:
    """The last run's are kept, so that a nightly run decodes only the pictures that are new to the sample."""

    def __init__(self, job: Job) -> None:
        self._form, self._encoder = job.snapshot.manifest.items.form, job.features.encoder
        name = digest([job.config.name, self._encoder.to_json()["preparation"]])[:24]
        self._address = storage.join(job.cache_uri, f"appearances-v{VERSIONS['profiles']}", f"{name}.sealed")
        self._earlier: dict[str, list[float]] = {}
        self._used: dict[str, list[float]] = {}
        if self._encoder.preparation and (content := read_sealed(self._address)):
            self._earlier = json.loads(content)

    def of(self, keys: Mapping[Location, str]) -> np.ndarray:
        if self._encoder.preparation:
            self._used |= {key: self._earlier[key] for key in keys.values() if key in self._earlier}
            for location, content in try_items((at for at, key in keys.items() if key not in self._used), self._form):
                with suppress(ItemError):  # it has changed or gone since ingestion
                    self._used[keys[location]] = appearance_of([self._encoder.prepare(content)])[0].tolist()
        traits = [self._used[key] for key in keys.values() if key in self._used]
        return np.array(traits, np.float32).reshape(-1, len(TRAITS))

    def keep(self) -> None:
        if self._used != self._earlier:
            write_sealed(self._address, json.dumps(self._used).encode())
