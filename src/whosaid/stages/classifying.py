"""A stored classifier's answers for many items, from this task or from Beam's workers."""

import json
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from whosaid.core import storage
from whosaid.data.items import ItemForm, Location, try_items
from whosaid.data.prepared import store_encoder, unpack_encoder
from whosaid.inference.classifier import Classifier
from whosaid.stages.job import Job

_PICTURES_PER_TASK = 1024


class Answer(NamedTuple):
    location: Location
    probabilities: list[float]  # zeros for an item that the model cannot use
    abstained: str | None


def classify(job: Job, folder: Path, question: str, locations: Sequence[Location], form: ItemForm) -> Iterator[Answer]:
    """A task that has a GPU is faster than workers without one."""
    if not job.spread or form.kind != "image" or _has_gpu():
        yield from _answers(folder, question, locations, form)
        return
    archive, ordered = storage.join(job.cache_uri, "in-transit", uuid.uuid4().hex), sorted(locations)
    parts = [ordered[start : start + _PICTURES_PER_TASK] for start in range(0, len(ordered), _PICTURES_PER_TASK)]
    store_encoder(partial(storage.copy, folder), archive)
    try:
        for content in job.spread(partial(_answers_on_worker, archive, question, form), parts):
            for location, probabilities, abstained in json.loads(content):
                yield Answer(Location(*location), probabilities, abstained)
    finally:
        storage.remove(archive)


def _has_gpu() -> bool:
    import tensorflow as tf

    return bool(tf.config.list_physical_devices("GPU"))


def _answers_on_worker(archive: str, question: str, form: ItemForm, locations: Sequence[Location]) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        unpack_encoder(archive, Path(scratch))
        return json.dumps(list(_answers(Path(scratch), question, locations, form))).encode()


def _answers(folder: Path, question: str, locations: Sequence[Location], form: ItemForm) -> Iterator[Answer]:
    classifier = Classifier(folder, question)
    if sorted(form.columns) == sorted(classifier.encoder.columns):  # a later export may order them otherwise
        form = form.model_copy(update={"columns": classifier.encoder.columns})
    columns = classifier.manifest.predicted_columns
    for location, row in classifier.classify_each(try_items(locations, form)):
        yield Answer(location, [float(row[name] or 0) for name in columns], row["abstained"])
