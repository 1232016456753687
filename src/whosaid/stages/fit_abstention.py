"""Learn when the chosen model abstains, and note its abstentions on the test images. It sees no test label.

The same embeddings give the monitor its sample.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.config import Config
from whosaid.core import messages, storage
from whosaid.core.code_version import code_version
from whosaid.core.formats import Manifest, digest
from whosaid.data.item_search import find_items, match_items
from whosaid.data.items import Content, Location, try_items
from whosaid.data.prepared import Features, load_rows
from whosaid.data.set_aside import load_set_aside
from whosaid.data.snapshot import NO_LABEL, Snapshot, SnapshotManifest
from whosaid.data.splits import SPLITS, TRUSTED
from whosaid.evaluation import abstention_fitting
from whosaid.evaluation.abstention_fitting import FEWEST_UNGRADABLE, Embedded
from whosaid.evaluation.results import StoredEvaluation
from whosaid.evaluation.stored_fits import read_split
from whosaid.inference.abstention import FILE as ABSTENTION_FILE
from whosaid.inference.abstention import Abstention
from whosaid.inference.classifier import Classifier
from whosaid.stages.questions import each_question
from whosaid.stages.training_profiles import sample_splits
from whosaid.training.keys import StageCache

SAMPLE = "sample"  # the folder of the items that the monitor will compare with
_MOST_SET_ASIDE = 2000  # ungradable items that are embedded for this stage alone


class StoredAbstention(Manifest):
    """Beside it lies the `Abstention`, if that is enabled."""

    FORMAT = "abstention"

    enabled: bool
    ungradable_examples: int = 0
    ungradable_learned: bool = False
    test: dict[int, str] = {}  # noqa: RUF012 - the reasons, by row of the snapshot

    def warnings(self) -> list[str]:
        if self.ungradable_learned or self.ungradable_examples < FEWEST_UNGRADABLE:
            return []
        return [
            f"the {self.ungradable_examples:,} images that graders called ungradable cannot be told from the others, "
            "so the model abstains only on items unlike its training data"
        ]


@dataclass(frozen=True)
class _ChosenModel:
    """Where the embeddings that it sees come from."""

    evaluation: StoredEvaluation
    features: Features
    features_dir: Path
    models_dirs: Sequence[Path]

    @property
    def key(self) -> list[str | None]:
        """What decides the embeddings and this stage's use of them, beyond the snapshot and the settings."""
        network = self.evaluation.embeddings and Path(self.evaluation.embeddings).name  # the hash of its content
        return [self.features.identity, self.features.test_identity, network, code_version()]

    @property
    def is_tuned(self) -> bool:
        return self.evaluation.embeddings is not None

    def embeddings(self, splits: Sequence[str] = SPLITS) -> dict[str, np.ndarray]:
        if address := self.evaluation.embeddings:
            return {split: read_split(address, split) for split in splits}
        from whosaid.training.features.records import read_embeddings  # its decoder imports Beam

        return {split: read_embeddings(self.features_dir, split)[:, 0] for split in splits}

    def embed(self, contents: Iterator[tuple[Location, Content]]) -> list[np.ndarray]:
        """By the served model's own steps, which leave out what they cannot read."""
        from whosaid.registry.model_inputs import copy_encoder
        from whosaid.registry.package import write_classifier

        with tempfile.TemporaryDirectory() as scratch:
            write_classifier(self.evaluation, self.features_dir, self.models_dirs, None, Path(scratch))
            copy_encoder(self.features, self.features_dir, Path(scratch))
            return Classifier(Path(scratch)).embed(content for _, content in contents)


@each_question
def fit_abstention(
    config: Config,
    cache_uri: str,
    models_dirs: Sequence[Path],
    snapshot_dir: Path,
    features_dir: Path,
    evaluation_dir: Path,
    abstention_dir: Path,
) -> None:
    model = _ChosenModel(StoredEvaluation.load(evaluation_dir), Features.load(features_dir), features_dir, models_dirs)
    if config.abstention.enabled:
        _fit(config, cache_uri, model, snapshot_dir, abstention_dir)
    else:
        StoredAbstention(enabled=False).save(abstention_dir)
    if config.monitoring.reference_items:
        _sample_for_monitor(config, cache_uri, model, snapshot_dir, abstention_dir)


def _fit(config: Config, cache_uri: str, model: _ChosenModel, snapshot_dir: Path, abstention_dir: Path) -> None:
    snapshot = Snapshot.load(snapshot_dir)
    is_ungradable, set_aside = _mostly_called_ungradable(snapshot), ungradable_ids(snapshot_dir)
    is_enough = is_ungradable.sum() + len(set_aside) >= FEWEST_UNGRADABLE
    form, found = snapshot.manifest.items.form, {}
    if set_aside and is_enough:
        found = match_items(set_aside, find_items([config.data.items], form).items)
    inputs = (config.abstention.model_dump(), model.key, sorted(found.values()))
    earlier = StageCache("fit_abstention", config, cache_uri, snapshot_dir, *inputs)
    if not earlier.restore(abstention_dir):
        rows, embeddings = load_rows(model.features_dir), model.embeddings()
        if TRUSTED in rows and not model.is_tuned:  # a frozen encoder's model learns from them too
            trusted = model.embeddings([TRUSTED])[TRUSTED]
            embeddings["train"] = np.vstack([embeddings["train"], trusted])
            rows["train"] = np.concatenate([rows["train"], rows[TRUSTED]])
        ungradable = [embeddings[split][is_ungradable[rows[split]]] for split in ("train", "val")]
        if found:
            contents = try_items((item.location for item in found.values()), form)
            ungradable += model.embed(contents)
        # Where graders pass on nearly everything, the model has nothing else to be familiar with.
        train, val = (_unless_none(~is_ungradable[rows[split]]) for split in ("train", "val"))
        embedded = Embedded(
            embeddings["train"][train],
            snapshot.units(rows["train"][train], embeddings["train"][train]),
            embeddings["val"][val],
            np.vstack(ungradable),
            tuned=model.is_tuned,
            mixed_units=model.features.encoder.runtime == "vectors",
        )
        abstention = abstention_fitting.fit_abstention(embedded, config.abstention.false_alarms)
        abstention_dir.mkdir(parents=True, exist_ok=True)
        abstention.save(abstention_dir)
        reasons = zip(rows["test"].tolist(), abstention.reasons(embeddings["test"]).tolist(), strict=True)
        StoredAbstention(
            enabled=True,
            ungradable_examples=len(embedded.ungradable) if is_enough else is_ungradable.sum() + len(set_aside),
            ungradable_learned=abstention.ungradable_weights.any(),
            test={row: reason for row, reason in reasons if reason},
        ).save(abstention_dir)
        earlier.keep(abstention_dir)
    stored = StoredAbstention.load(abstention_dir)
    if stored.ungradable_learned:
        messages.progress(f'learned "ungradable" from {stored.ungradable_examples:,} images')
    elif 0 < stored.ungradable_examples < FEWEST_UNGRADABLE:
        messages.progress(f'learning "ungradable" takes {FEWEST_UNGRADABLE} images, not {stored.ungradable_examples}')
    for warning in stored.warnings():
        messages.warning(warning)


def _sample_for_monitor(
    config: Config, cache_uri: str, model: _ChosenModel, snapshot_dir: Path, abstention_dir: Path
) -> None:
    folder = abstention_dir / SAMPLE
    limits = storage.sha256(str(abstention_dir / ABSTENTION_FILE)) if config.abstention.enabled else None
    inputs = (config.monitoring.model_dump(), model.key, limits)
    earlier = StageCache("sample_for_monitor", config, cache_uri, snapshot_dir, *inputs)
    if earlier.restore(folder):
        return
    form = SnapshotManifest.load(snapshot_dir).items.form

    def embed(locations: Sequence[Location]) -> list[np.ndarray]:
        return model.embed(try_items(locations, form))

    embeddings = model.embeddings()
    if model.is_tuned:  # it has drawn its own training items together, so every new item would differ from them
        del embeddings["train"]
    abstention = Abstention.load(abstention_dir) if config.abstention.enabled else None
    sample_splits(config, cache_uri, snapshot_dir, model.features_dir, embeddings, embed, abstention, folder)
    earlier.keep(folder)


def ungradable_ids(snapshot_dir: Path) -> list[str]:
    """Training and validation images that were set aside as ungradable, or a fixed sample of very many."""
    ids = [
        item.image_id for item in load_set_aside(snapshot_dir) if item.reason == "ungradable" and item.split != "test"
    ]
    return sorted(ids, key=digest)[:_MOST_SET_ASIDE]


def _mostly_called_ungradable(snapshot: Snapshot) -> np.ndarray:
    """By more graders than gave it a grade. An adjudicated image is gradable."""
    ids = snapshot.images["image_id"]
    rows = pc.index_in(pa.array([image for image, _ in snapshot.manifest.passed], ids.type), ids).drop_null()
    passes = np.bincount(rows.to_numpy(), minlength=len(ids))
    return (passes > snapshot.votes[0].graders_per_item()) & (snapshot.images["label"].to_numpy() == NO_LABEL)


def _unless_none(kept: np.ndarray) -> np.ndarray:
    return kept if kept.any() else ~kept
