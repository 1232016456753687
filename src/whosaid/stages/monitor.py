"""Publish the monitor's finding, for `whosaid monitor` and for the prediction pipeline."""

import tempfile
from pathlib import Path

import yaml

from whosaid.core.formats import stamped, write_json
from whosaid.core.mlflow_address import DATABASE, sqlite_uri, without_password
from whosaid.evaluation.drift.checks import Drift, MonitoredModel
from whosaid.evaluation.drift.profile import Profiles
from whosaid.inference.classifier import REGISTRY_NOTE
from whosaid.registry.notices import tell
from whosaid.registry.tracking.client import FORBIDDEN, connect, reaching_mlflow, unless
from whosaid.registry.tracking.record import record_drift
from whosaid.registry.tracking.runs import RUN_FILE, fetch_kept
from whosaid.registry.versions import Registry

NO_PROFILES = (
    "no profile of its training data was found. That lies with its run, in the MLflow that registered it, unless "
    "release 0.1 trained it or monitoring.reference_items was 0"
)


def mlflow_around(model: str) -> str | None:
    """That of the output folder in which a model's folder lies."""
    parents = Path(model).resolve().parents if Path(model).is_dir() else ()
    return next((sqlite_uri(parent) for parent in parents if (parent / DATABASE).is_file()), None)


@reaching_mlflow()
def profiles_of(model: str, classifier_dir: Path, tracking_uri: str | None) -> Profiles | None:
    if not (classifier_dir / RUN_FILE).is_file():
        return Profiles.load(classifier_dir)  # where release 0.2 put them
    for uri in filter(None, (mlflow_around(model), tracking_uri)):
        with tempfile.TemporaryDirectory() as scratch:
            if kept := fetch_kept(connect(uri), classifier_dir / RUN_FILE, Path(scratch)):
                return Profiles.load(kept)
    return None


def identify(uri: str, classifier_dir: Path, version: str | None, profiles: Profiles | None) -> MonitoredModel:
    note = classifier_dir.absolute().parent.parent / REGISTRY_NOTE
    name = yaml.safe_load(note.read_text())["model_name"] if note.is_file() else profiles and profiles.model_name
    return MonitoredModel(uri=without_password(uri), name=name or None, version=int(version) if version else None)


def write_drift(output: str, drift: Drift, mlflow_run: str | None = None) -> None:
    write_json(output, stamped("drift", drift.model_dump() | {"mlflow_run_id": mlflow_run}))


def publish_drift(
    output: str, drift: Drift, items: str, weights: str | None, tracking_uri: str | None, run_key: str
) -> None:
    """Without a `tracking_uri` nothing is logged. The file and the direct notice do not depend on MLflow being up."""
    write_drift(output, drift)
    holder = None  # the MLflow whose version this is: a model's folder may have come from another
    try:
        if tracking_uri:
            client = connect(tracking_uri)
            with reaching_mlflow():
                write_drift(output, drift, record_drift(client, drift, items, run_key))
                if drift.model.name and _is_registered(Registry(client, drift.model.name), drift.model, weights):
                    holder = client
    finally:
        if drift.drifted:
            text = f"{drift.headline()} See {output}"
            tell(holder, drift.model.name or drift.model.uri, drift.model.version, "drifted", text)


def _is_registered(registry: Registry, model: MonitoredModel, weights: str | None) -> bool:
    if model.uri.startswith("models:/") and not weights:
        return True
    with unless(FORBIDDEN):
        version = registry.version(model.version) if model.version else None
        return version is not None and version.tags.get("weights") == weights
    return False
