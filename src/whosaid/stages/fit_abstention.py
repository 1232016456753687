"""Learn when the chosen model abstains, and note its abstentions on the test images. It sees no test label.

The same embeddings give the monitor its sample.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.core import messages
from whosaid.core.formats import Manifest
from whosaid.data.snapshot import NO_LABEL, Snapshot
from whosaid.data.splits import TRUSTED
from whosaid.evaluation import abstention_fitting
from whosaid.evaluation.abstention_fitting import FEWEST_UNGRADABLE, Embedded
from whosaid.inference.abstention import Abstention
from whosaid.stages.chosen_model import ChosenModel, found_again, ungradable_ids
from whosaid.stages.job import Job, each_question
from whosaid.stages.training_profiles import keep_sample
from whosaid.training.keys import StageCache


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
            f"the {self.ungradable_examples:,} items that graders called ungradable cannot be told from the others, "
            "so the model abstains only on items unlike its training data"
        ]


@each_question
def fit_abstention(job: Job) -> None:
    model, abstention = ChosenModel(job), None
    if job.config.abstention.enabled:
        _fit(job, model)
        abstention = Abstention.load(job["abstention"])
    else:
        StoredAbstention(enabled=False).save(job["abstention"])
    if job.config.monitoring.reference_items:
        keep_sample(job, model, abstention)


def _fit(job: Job, model: ChosenModel) -> None:
    config, snapshot, abstention_dir = job.config, job.snapshot, job["abstention"]
    is_ungradable, set_aside = _mostly_called_ungradable(snapshot), ungradable_ids(job)
    is_enough = is_ungradable.sum() + len(set_aside) >= FEWEST_UNGRADABLE
    found = found_again(job, set_aside if is_enough else [])
    inputs = (config.abstention.model_dump(), model.key, sorted(found))
    earlier = StageCache("fit_abstention", config, job.cache_uri, job["snapshot"], *inputs)
    if not earlier.restore(abstention_dir):
        rows, embeddings = dict(job.rows), model.embeddings()
        if TRUSTED in rows and not model.is_tuned:  # a frozen encoder's model learns from them too
            trusted = model.embeddings([TRUSTED])[TRUSTED]
            embeddings["train"] = np.vstack([embeddings["train"], trusted])
            rows["train"] = np.concatenate([rows["train"], rows[TRUSTED]])
        ungradable = [embeddings[split][is_ungradable[rows[split]]] for split in ("train", "val")]
        ungradable += model.embed(found)
        # Where graders pass on nearly everything, the model has nothing else to be familiar with.
        train, val = (_unless_none(~is_ungradable[rows[split]]) for split in ("train", "val"))
        embedded = Embedded(
            embeddings["train"][train],
            snapshot.units(rows["train"][train], embeddings["train"][train]),
            embeddings["val"][val],
            np.vstack(ungradable),
            tuned=model.is_tuned,
            mixed_units=job.features.encoder.runtime == "vectors",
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
        messages.progress(f'learned "ungradable" from {stored.ungradable_examples:,} items')
    elif 0 < stored.ungradable_examples < FEWEST_UNGRADABLE:
        messages.progress(f'learning "ungradable" takes {FEWEST_UNGRADABLE} items, not {stored.ungradable_examples}')
    for warning in stored.warnings():
        messages.warning(warning)


def _mostly_called_ungradable(snapshot: Snapshot) -> np.ndarray:
    """By more graders than gave it a grade. An adjudicated image is gradable."""
    ids = snapshot.images["image_id"]
    rows = pc.index_in(pa.array([image for image, _ in snapshot.manifest.passed], ids.type), ids).drop_null()
    passes = np.bincount(rows.to_numpy(), minlength=len(ids))
    return (passes > snapshot.votes[0].graders_per_item()) & (snapshot.images["label"].to_numpy() == NO_LABEL)


def _unless_none(kept: np.ndarray) -> np.ndarray:
    return kept if kept.any() else ~kept
