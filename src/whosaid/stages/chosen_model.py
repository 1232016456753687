"""The embeddings that a question's chosen model sees, of the run's items and of those that were set aside."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from whosaid.core.code_version import code_version
from whosaid.core.formats import digest
from whosaid.data.item_search import find_items, match_items
from whosaid.data.items import Item, try_items
from whosaid.data.set_aside import load_set_aside
from whosaid.data.splits import SPLITS
from whosaid.evaluation.results import StoredEvaluation
from whosaid.evaluation.stored_fits import read_split
from whosaid.inference.classifier import Classifier
from whosaid.stages.job import Job

_MOST_SET_ASIDE = 2000  # ungradable items that are embedded to learn from


class ChosenModel:
    def __init__(self, job: Job) -> None:
        self._job, self._evaluation = job, StoredEvaluation.load(job["evaluation"])
        self.is_tuned = self._evaluation.embeddings is not None
        network = self._evaluation.embeddings and Path(self._evaluation.embeddings).name  # the hash of its content
        # What decides the embeddings and their use, beyond the snapshot and the settings.
        self.key = [job.features.identity, job.features.test_identity, network, code_version()]

    def embeddings(self, splits: Sequence[str] = SPLITS) -> dict[str, np.ndarray]:
        if address := self._evaluation.embeddings:
            return {split: read_split(address, split) for split in splits}
        from whosaid.training.features.records import read_embeddings  # the light image lacks its decoder

        return {split: read_embeddings(self._job["features"], split)[:, 0] for split in splits}

    def embed(self, items: Sequence[Item]) -> list[np.ndarray]:
        """By the served model's own steps, which leave out what they cannot read."""
        if not items:
            return []
        from whosaid.registry.package import copy_encoder, write_classifier

        job = self._job
        contents = try_items((item.location for item in items), job.snapshot.manifest.items.form)
        with tempfile.TemporaryDirectory() as scratch:
            write_classifier(self._evaluation, job["features"], job.trained, None, Path(scratch))
            copy_encoder(job.features, job["features"], Path(scratch))
            return Classifier(Path(scratch)).embed(content for _, content in contents)


def ungradable_ids(job: Job) -> list[str]:
    """Training and validation images that were set aside as ungradable, or a fixed sample of very many."""
    items = load_set_aside(job["snapshot"])
    ids = [item.image_id for item in items if item.reason == "ungradable" and item.split != "test"]
    return sorted(ids, key=digest)[:_MOST_SET_ASIDE]


def found_again(job: Job, ids: Sequence[str]) -> list[Item]:
    """The snapshot does not say where the items lie that were set aside."""
    items = find_items([job.config.data.items], job.snapshot.manifest.items.form).items if ids else []
    return list(match_items(ids, items).values())
