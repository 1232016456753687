"""One fine-tuned network for several questions. Its output has a head for each, which is a span of its classes.

It is trained like any other, on a snapshot that joins the questions'. Each then gets its part of the results.
"""

from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from whosaid.config import Config
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.form import Form
from whosaid.core.formats import digest, packed
from whosaid.core.question import Question
from whosaid.core.store import Kept
from whosaid.data.prepared import ITEM_IDS, load_rows
from whosaid.data.set_aside import save_set_aside
from whosaid.data.snapshot import NO_LABEL, Snapshot
from whosaid.data.splits import STORED_SPLITS, TRUSTED
from whosaid.evaluation.stored_fits import Models, Predictions, StoredPredictions
from whosaid.inference.recipe import head_of, replicate_file

_SHARING = ("bn", "dn")  # their losses add up over the questions
_PRECEDENCE = (TRUSTED, "train", "val", "test")  # an item that one question holds out teaches none


def store_joint_snapshot(config: Config, form: Form, snapshot_dir: Path) -> Form:
    if config.embedding_network() not in _SHARING:
        raise InputError("Several questions share one fine-tuned network, which is bn or dn. Add one to methods.")
    parts = {name: Snapshot.load(form.part(snapshot_dir, name)) for name in form.names}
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
    save_set_aside(snapshot_dir, [])
    grades = grades.append_column("order", pa.array(np.arange(len(grades)))).sort_by("row")
    Snapshot(images, grades, manifests[0].model_copy(update=joint)).save(snapshot_dir)
    return form.model_copy(update={"heads": heads})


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


def share_out(config: Config, form: Form, cache_uri: str, trained: bool, *folders: Path) -> None:
    """`folders` are the records, features, models and predictions. A task that has not `trained` has no fit."""
    records_dir, features_dir, models_dir, predictions_dir = folders
    network, kept = str(config.embedding_network()), Kept(cache_uri)
    reason = f"several questions share one fine-tuned network, which is {network}"
    skipped = {name: reason for name in config.trained_methods() if name != network}
    stored = Predictions(fits=[], skipped=skipped, warnings=[])
    for name, span in form.heads.items():
        own_models, own_predictions = form.part(models_dir, name), form.part(predictions_dir, name)
        if trained:
            fit, joint = StoredPredictions.load([predictions_dir]).fits[network][0], _ids(records_dir, features_dir)
            assert fit.embeddings
            place = {image_id: place for place, image_id in enumerate(np.concatenate(list(joint.values())).tolist())}
            own = _ids(form.part(records_dir, name), form.part(features_dir, name))
            places = {split: [place[image_id] for image_id in ids.tolist()] for split, ids in own.items()}
            probabilities = head_of(np.concatenate(list(map(fit.probabilities, joint))), span)
            embeddings = np.concatenate(list(map(fit.embeddings, joint)))
            outputs = [packed(**{s: whole[at] for s, at in places.items()}) for whole in (probabilities, embeddings)]
            storage.write_bytes(str(replicate_file(own_predictions, network, 0)), outputs[0])
            storage.copy(models_dir / network, own_models / network)
            changes = {
                "fits": [fit.details.model_copy(update={"head": span})],
                "embeddings": {network: {0: kept.file_address(kept.put(outputs[1]))}},
            }
            stored = Predictions.load(predictions_dir).model_copy(update=changes | {"skipped": skipped})
        Models(fits=[(network, 0)] if trained else []).save(own_models)
        stored.save(own_predictions)
    for folder in (models_dir, predictions_dir):
        form.save(folder)


def _ids(records_dir: Path, features_dir: Path) -> dict[str, np.ndarray]:
    """Of each split's usable items."""
    ids = np.load(records_dir / ITEM_IDS)
    return {split: ids[rows] for split, rows in load_rows(features_dir).items()}
