"""The profiles of its own data that a run keeps for the monitor.

The items are sampled once for the data and the encoder. The model's answers, which are cheap, are counted in every run.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from whosaid.config import Config
from whosaid.core import storage
from whosaid.core.formats import VERSIONS, digest, packed
from whosaid.core.store import read_sealed, write_sealed
from whosaid.data.item_search import find_items, match_items
from whosaid.data.items import Item, Location, try_items
from whosaid.data.prepared import Features, load_rows
from whosaid.data.set_aside import load_set_aside
from whosaid.data.snapshot import Snapshot, cell_hashes, locations_of
from whosaid.evaluation.drift.profile import TRAITS, Profile, Profiles, appearance_of
from whosaid.evaluation.results import StoredEvaluation
from whosaid.inference.abstention import Abstention
from whosaid.inference.contents import ItemError
from whosaid.inference.encoder import EncoderSpec

_GRADED = "graded.npz"  # the sampled items on which the model does not abstain, by their place in their split
_PICTURES_OF_SPLIT = 200  # whose appearance is measured, which takes decoding them
_RARE = 0.01
_TYPICAL = 0.9  # a question that fewer of the items have may be asked of a special kind


def sample_splits(
    config: Config,
    cache_uri: str,
    snapshot_dir: Path,
    features_dir: Path,
    embeddings: Mapping[str, np.ndarray],
    embed: Callable[[Sequence[Location]], list[np.ndarray]],
    abstention: Abstention | None,
    folder: Path,
) -> None:
    """`embeddings` are of the splits to sample, and `embed` gives those of items that the run has set aside."""
    snapshot, rows = Snapshot.load(snapshot_dir), load_rows(features_dir)
    places = _places(snapshot, {split: rows[split] for split in embeddings}, config.monitoring.reference_items)
    ungradable, per_item = _ungradable(config, snapshot, snapshot_dir)
    looks = _Appearances(config.name, cache_uri, snapshot, Features.load(features_dir).encoder)
    parts, graded = {}, {}
    for split, own in places.items():
        count = round(per_item * len(own))
        extra, ungradable = ungradable[:count], ungradable[count:]
        vectors = np.vstack([embeddings[split][own], *(embed([item.location for item in extra]) if extra else [])])
        abstains = abstention.reasons(vectors) != "" if abstention else np.zeros(len(vectors), bool)
        graded[split] = own[~abstains[: len(own)]]
        shown = snapshot.images.take(rows[split][own[:_PICTURES_OF_SPLIT]])
        keys = dict(zip(locations_of(shown), shown["sha256"].to_pylist(), strict=True))
        keys |= {item.location: digest(item) for item in extra[: round(per_item * len(shown))]}
        parts[split] = Profile(vectors.astype(np.float32), looks.of(keys), np.zeros(0, int), int(abstains.sum()))
    looks.keep()
    Profiles(parts).save(folder)
    storage.write_bytes(str(folder / _GRADED), packed(**graded))


def answered_sample(sample_dir: Path, evaluation_dir: Path) -> dict[str, Profile]:
    """Each split's sample, with one question's answers. Empty where there is none."""
    if not (sample := Profiles.load(sample_dir)):
        return {}
    decision, parts = StoredEvaluation.load(evaluation_dir).served, {}
    with np.load(evaluation_dir / "served.npz") as served, np.load(sample_dir / _GRADED) as graded:
        for split, part in sample.parts.items():
            answers = Profile.of_answers(decision, served[split][graded[split]], part.abstained)
            parts[split] = replace(answers, embeddings=part.embeddings, appearance=part.appearance)
    return parts


def joint_sample(samples: Mapping[str, Mapping[str, Profile]], shares: Mapping[str, float]) -> dict[str, Profile]:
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
        embeddings, looks = (
            once(part.embeddings for part in own.values()),
            once(part.appearance for part in own.values()),
        )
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


def _ungradable(config: Config, snapshot: Snapshot, snapshot_dir: Path) -> tuple[list[Item], float]:
    """They belong to no split, yet new batches hold them. Also returns how many there are for each usable item."""
    ids = [item.image_id for item in load_set_aside(snapshot_dir) if item.reason == "ungradable"]
    per_item = min(len(ids) / len(snapshot.images), 1.0)
    if per_item < _RARE:
        return [], 0.0
    wanted = sorted(ids, key=digest)[: config.monitoring.reference_items]
    found = match_items(wanted, find_items([config.data.items], snapshot.manifest.items.form).items)
    return [found[image_id] for image_id in wanted if image_id in found], per_item


class _Appearances:
    """The last run's are kept, so that a nightly run decodes only the pictures that are new to the sample."""

    def __init__(self, model_name: str, cache_uri: str, snapshot: Snapshot, encoder: EncoderSpec) -> None:
        self._form, self._encoder = snapshot.manifest.items.form, encoder
        name = digest([model_name, encoder.to_json()["preparation"]])[:24]
        self._address = storage.join(cache_uri, f"appearances-v{VERSIONS['profiles']}", f"{name}.sealed")
        self._earlier: dict[str, list[float]] = {}
        self._used: dict[str, list[float]] = {}
        if encoder.preparation and (content := read_sealed(self._address)):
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
