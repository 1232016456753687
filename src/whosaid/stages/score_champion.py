"""The current champion's probabilities for today's test pictures, by its own preprocessing. It sees no label."""

import tempfile
from itertools import islice
from pathlib import Path

import mlflow
import numpy as np

from whosaid.config import Config
from whosaid.core import messages, storage
from whosaid.core.errors import InputError
from whosaid.core.formats import digest, write_manifest
from whosaid.data.pictures import Location, read_pictures
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.picture_scores import PictureScores
from whosaid.inference.classifier import BATCH_SIZE, Classifier, probability_columns
from whosaid.registry.locate import CLASSIFIER_IN_MODEL
from whosaid.registry.tracking.client import connect, reaching_mlflow
from whosaid.registry.versions import Registry


@reaching_mlflow()
def score_champion(config: Config, cache_uri: str, snapshot_dir: Path, champion_dir: Path) -> None:
    registry = Registry(connect(config.tracking_uri), config.name)
    number, wanted = registry.champion(), {}
    if number and (version := registry.version(number)):
        snapshot = Snapshot.load(snapshot_dir)
        address = PictureScores.address(cache_uri, version.tags.get("weights") or digest(version.source))
        scores = PictureScores.load(address) if storage.is_file(address) else None
        wanted = {
            Location(image["source"], image["position"]): image["sha256"]
            for image in snapshot.images.take(snapshot.rows("test")).to_pylist()
            if not scores or image["sha256"] not in scores.by_hash
        }
        if wanted or not scores:
            scores = _scored(f"models:/{config.name}/{number}", wanted, scores.by_hash if scores else {})
            scores.save(address)
        scores.save(champion_dir / "scores.npz")
        messages.progress(f"the champion is version {number}; {len(wanted):,} test pictures were new to it")
    write_manifest(champion_dir, "champion", {"version": number, "pictures_decoded": len(wanted)})


def _scored(model_uri: str, wanted: dict[Location, str], by_hash: dict[str, np.ndarray]) -> PictureScores:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(mlflow.artifacts.download_artifacts(model_uri, dst_path=scratch), CLASSIFIER_IN_MODEL)
        if not folder.is_dir():
            raise InputError(f"The champion, {model_uri}, is not a whosaid model. Remove its alias, or change name.")
        classifier, pictures = Classifier(folder), read_pictures(wanted)
        while batch := dict(islice(pictures, BATCH_SIZE)):
            for location, row in zip(batch, classifier.classify(list(batch.values())), strict=True):
                by_hash[wanted[location]] = np.array([row[c] or 0.0 for c in probability_columns(classifier.classes)])
    return PictureScores(classifier.classes, classifier.binary, by_hash)
