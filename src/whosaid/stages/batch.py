"""The prediction pipeline's stages. A run writes into `prediction.output`/DATE/KEY."""

import time
from pathlib import Path

from whosaid.config import Config
from whosaid.core import messages, storage
from whosaid.core.formats import Manifest, digest
from whosaid.core.mlflow_address import existing_registry
from whosaid.data.items import Item
from whosaid.evaluation.drift.checks import Drift, MonitoredModel
from whosaid.evaluation.drift.profile import Profiler, Profiles
from whosaid.inference.classifier import Classifier, classifier_manifests
from whosaid.registry.locate import classifier_folder
from whosaid.stages.monitor import NO_PROFILES, identify, profiles_of, publish_drift
from whosaid.stages.predict import (
    ModelItems,
    answer_warnings,
    classify_items,
    describe_predictions,
    find_groups,
    write_predictions,
)

PREDICTIONS, DRIFT = "predictions.csv", "drift.json"
_DONE = "items.done"  # a hash of each item's address and version, written last
_NEW = "new"


class Batch(Manifest):
    """Beside it lie the profiles of the new items and the model's own, and the model's manifest."""

    FORMAT = "batch"

    folder: str | None = None  # of the results; None where there was no new item
    model: MonitoredModel | None = None


def predict_batch(config: Config, run_key: str, batch_dir: Path) -> None:
    """The alias is resolved here and only here, so a promotion in mid-run cannot part predictions from profiles."""
    output, settings = config.prediction.required_output(), config.prediction
    uri = settings.model or f"models:/{config.name}@champion"
    with classifier_folder(uri, config.tracking_uri) as folder:
        classifier, profiler = Classifier(folder), Profiler()
        given = ModelItems(settings.items, classifier.encoder, None, config.data.encoding)
        if settings.only_new:
            done = _done_before(output, run_key)
            given.items = [item for item in given.items if _key(item) not in done]
        if not given.items:
            messages.progress(f"none of the {len(given.found.items):,} {given.found.noun} is new")
            Batch().save(batch_dir)
            return
        groups = find_groups(settings.groups, None, classifier, given) if settings.groups else None
        rows = classify_items(classifier, given, profiler)
        results = storage.join(output, time.strftime("%Y-%m-%d", time.gmtime()), run_key)
        write_predictions(storage.join(results, PREDICTIONS), classifier, given, rows, groups)
        stored = profiles_of(uri, folder, existing_registry(config.tracking_uri, config.name))
        model = identify(uri, folder, classifier.version, stored)
    for warning in answer_warnings(classifier, given, rows) + (groups.warnings if groups else []):
        messages.warning(warning)
    messages.progress(describe_predictions(storage.join(results, PREDICTIONS), classifier, given, rows))

    Profiles({_NEW: profiler.profile(classifier, rows)}).save(batch_dir / _NEW)
    for name, manifest in classifier.manifests.items():
        manifest.save(classifier.form.part(batch_dir / "model", name))
    classifier.form.save(batch_dir / "model")
    if stored:
        stored.save(batch_dir / "model")
    storage.write_bytes(str(batch_dir / _DONE), "\n".join(map(_key, given.items)).encode())
    Batch(folder=results, model=model).save(batch_dir)


def monitor_batch(config: Config, run_key: str, batch_dir: Path) -> None:
    batch = Batch.load(batch_dir)
    new, stored = Profiles.load(batch_dir / _NEW), Profiles.load(batch_dir / "model")
    if not (batch.folder and batch.model and new):
        return
    if stored:
        drift = Drift.of(new.parts[_NEW], stored.parts, classifier_manifests(batch_dir / "model"), batch.model)
        items = " ".join(config.prediction.items)
        tracking_uri = existing_registry(config.tracking_uri, config.name)
        publish_drift(storage.join(batch.folder, DRIFT), drift, items, stored.weights, tracking_uri, run_key)
        messages.progress(drift.headline())
        for warning in drift.warnings:
            messages.warning(warning)
    else:
        messages.warning(f"drift is not monitored for {batch.model.uri}: {NO_PROFILES}.")
    storage.copy(batch_dir / _DONE, storage.join(batch.folder, _DONE))


def _key(item: Item) -> str:
    return digest([item.location, item.version])[:20]


def _done_before(output: str, run_key: str) -> set[str]:
    lists = [name for name in storage.list_files(output) if name.endswith(_DONE) and f"/{run_key}/" not in name]
    contents = storage.each(lambda name: storage.read_bytes(storage.join(output, name)), lists, near=output)
    return {key for content in contents for key in content.decode().split()}
