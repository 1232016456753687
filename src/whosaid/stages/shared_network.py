"""One fine-tuned network for several questions. Its output has a head for each, which is a span of its classes.

It is trained like any other, on a snapshot that joins the questions'. Each then gets its part of the results.
"""

from collections import Counter
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.form import Form
from whosaid.core.formats import digest, packed
from whosaid.core.question import Question
from whosaid.core.store import Kept
from whosaid.data.prepared import ITEM_IDS
from whosaid.data.set_aside import save_set_aside
from whosaid.data.snapshot import NO_LABEL, Snapshot
from whosaid.data.splits import STORED_SPLITS, TRUSTED
from whosaid.evaluation.stored_fits import Models, Predictions, StoredPredictions
from whosaid.inference.recipe import head_of, replicate_file
from whosaid.stages.job import Job

_SHARING = ("bn", "dn")  # their losses add up over the questions
_PRECEDENCE = (TRUSTED, "train", "val", "test")  # an item that one question holds out teaches none


def store_joint_snapshot(job: Job) -> Form:
    """Returns the form with its heads."""
    if job.config.embedding_network() not in _SHARING:
        raise InputError("Several questions share one fine-tuned network, which is bn or dn. Add one to methods.")
    parts = job.each(lambda own: own.snapshot)
    ends = np.cumsum([0, *(len(own.classes) for own in parts.values())]).tolist()
    heads = dict(zip(parts, pairwise(ends), strict=True))
    keys = ["image_id", "split", "group", "sha256", "source", "position"]
    every = [item for own in parts.values() for item in own.images.select(keys).to_pylist()]
    by_id = {item["image_id"]: item for item in sorted(every, key=lambda item: _PRECEDENCE.index(item["split"]))}
    items = sorted(by_id.values(), key=lambda item: (STORED_SPLITS.index(item["split"]), item["image_id"]))
    images = pa.Table.from_pylist(items).append_column("label", pa.array(np.full(len(items), NO_LABEL, np.int32)))
    row_of = {item["image_id"]: row for row, item in enumerate(items)}
    grades = pa.concat_tables([_grades(own, row_of, heads[name][0]) for name, own in parts.items()])
    manifests, splits = [own.manifest for own in parts.values()], Counter(item["split"] for item in items)
    learned = [{key: own for key, own in manifest.fingerprints.items() if key != "test"} for manifest in manifests]
    fingerprints = dict.fromkeys(splits, digest(learned)) | {"test": digest([own.fingerprints for own in manifests])}
    joint = {
        "classes": tuple(map(str, range(ends[-1]))),
        "question": Question(),
        "positive_labels": [],
        "privileged": [],
        "validation": "grades",
        "images": dict(splits),
        "pictures_sought": len(items),
        "fingerprints": fingerprints,
    }
    save_set_aside(job["snapshot"], [])
    grades = grades.append_column("order", pa.array(np.arange(len(grades)))).sort_by("row")
    Snapshot(images, grades, manifests[0].model_copy(update=joint)).save(job["snapshot"])
    return job.form.model_copy(update={"heads": heads})


def _grades(snapshot: Snapshot, row_of: dict[str, int], first_class: int) -> pa.Table:
    """Adjudicated validation labels take the place of those items' grades."""
    rows = np.array([row_of[image_id] for image_id in snapshot.images["image_id"].to_pylist()], np.int32)
    judged = snapshot.rows("val") if snapshot.manifest.validation == "reference" else np.zeros(0, int)
    own = snapshot.grades.filter(~np.isin(snapshot.grades["row"], judged))
    labels = np.concatenate([own["label"], snapshot.images["label"].to_numpy()[judged]])
    return pa.table(
        {
            "row": rows[np.concatenate([own["row"], judged])],
            "grader_id": pa.array(own["grader_id"].to_pylist() + [""] * len(judged), own["grader_id"].type),
            "label": labels + first_class,
        }
    )


def share_out(job: Job, trained: bool) -> None:
    """Gives each question its part of the network's results. A task that has not `trained` has no fit."""
    network = str(job.config.embedding_network())
    reason = f"several questions share one fine-tuned network, which is {network}"
    skipped = {name: reason for name in job.config.trained_methods() if name != network}
    for own in map(job.about, job.form.names):
        stored = _part_of_fit(job, own, network) if trained else Predictions(fits=[], skipped={}, warnings=[])
        stored.model_copy(update={"skipped": skipped}).save(own["predictions"])
        Models(fits=[(network, 0)] if trained else []).save(own["models"])


def _part_of_fit(joint: Job, own: Job, network: str) -> Predictions:
    fit, span = StoredPredictions.load([joint["predictions"]]).fits[network][0], joint.form.heads[own.question]
    assert fit.embeddings
    place = {image_id: place for place, image_id in enumerate(chain(*_ids(joint).values()))}
    places = {split: [place[image_id] for image_id in ids] for split, ids in _ids(own).items()}

    def own_rows(whole: np.ndarray) -> bytes:
        return packed(**{split: whole[at] for split, at in places.items()})

    probabilities = own_rows(head_of(np.concatenate(list(map(fit.probabilities, joint.rows))), span))
    storage.write_bytes(str(replicate_file(own["predictions"], network, 0)), probabilities)
    storage.copy(joint["models"] / network, own["models"] / network)
    kept = Kept(joint.cache_uri)
    embeddings = kept.file_address(kept.put(own_rows(np.concatenate(list(map(fit.embeddings, joint.rows))))))
    changes = {"fits": [fit.details.model_copy(update={"head": span})], "embeddings": {network: {0: embeddings}}}
    return Predictions.load(joint["predictions"]).model_copy(update=changes)


def _ids(job: Job) -> dict[str, list[int]]:
    """Of each split's usable items."""
    ids = np.load(job["records"] / ITEM_IDS)
    return {split: ids[rows].tolist() for split, rows in job.rows.items()}
