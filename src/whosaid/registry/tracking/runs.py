"""The parent MLflow run of a pipeline run. Tasks share no memory, so each finds it by a tag."""

import re
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Param, Run
from mlflow.entities.model_registry import ModelVersion

from whosaid.config import Config
from whosaid.core import storage
from whosaid.core.code_version import code_version, git_commit
from whosaid.core.errors import RunError
from whosaid.core.mlflow_address import without_password
from whosaid.registry.tracking.client import (
    FORBIDDEN,
    MISSING,
    connect,
    download,
    open_experiment,
    reaching_mlflow,
    require_model_access,
    unless,
)

RUN_KEY_TAG = "whosaid.run_key"
TRAINED_TAG = "whosaid.trained"
PARENT_TAG = "mlflow.parentRunId"
RUN_FILE = "run.txt"  # in the classifier's folder
_TRAINING_DATA = "training_data"
_SECRET_TAG = "whosaid.pseudonym_key"
_LONGEST_PARAMETER = 6000
# MLflow refuses other names, so a mapping with a user's own text for keys becomes one value.
_PARAMETER_NAME = re.compile(r"\w[\w .-]{0,99}")


def parameters(settings: Mapping[str, Any], prefix: str = "") -> Iterator[Param]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and all(map(_PARAMETER_NAME.fullmatch, value)):
            yield from parameters(value, f"{prefix}{key}.")
        elif value is not None:
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            yield Param(prefix + key, text[:_LONGEST_PARAMETER])


def code_tags() -> dict[str, str]:
    commit = git_commit()
    tags = {"whosaid.code_version": code_version(), "mlflow.source.name": "whosaid", "mlflow.source.type": "JOB"}
    return tags | ({"mlflow.source.git.commit": commit} if commit else {})


def parent_of(client: MlflowClient, version: ModelVersion | None) -> str | None:
    """The id of the pipeline's run that trained a version, unless that is gone."""
    with unless(MISSING):
        return client.get_run(version.run_id).data.tags.get(PARENT_TAG) if version and version.run_id else None
    return None


def experiment_secret(client: MlflowClient, experiment_id: str) -> str:
    """A random key that lasts from run to run. Whoever may read it may read the runs, and so the graders' names."""
    if not (secret := client.get_experiment(experiment_id).tags.get(_SECRET_TAG)):
        client.set_experiment_tag(experiment_id, _SECRET_TAG, secret := secrets.token_hex(16))
    return secret


@contextmanager
def kept_with_run(client: MlflowClient, run_id: str, classifier_dir: Path) -> Iterator[Path]:
    """A folder for what the gate and the monitor need to know of single items.

    A model is handed to people who may not see its data, so it only names its run. Retention keeps a run for as long
    as it keeps the run's version.
    """
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        client.log_artifacts(run_id, scratch, _TRAINING_DATA)
    storage.write_bytes(str(classifier_dir / RUN_FILE), run_id.encode())


def fetch_kept(client: MlflowClient, run_file: Path, scratch: Path) -> Path | None:
    """That folder, unless this MLflow lacks the run."""
    return download(client, run_file.read_text(), _TRAINING_DATA, scratch)


def find_run(client: MlflowClient, experiment_id: str, run_key: str) -> Run | None:
    return next(iter(client.search_runs([experiment_id], f"tags.`{RUN_KEY_TAG}` = '{run_key}'")), None)


class PipelineRun:
    def __init__(self, config: Config, run_key: str) -> None:
        if not re.fullmatch(r"[\w.-]+", run_key):
            raise RunError(f"The platform gave {run_key!r} as this run's id. Use Kubeflow Pipelines 2.16 or later.")
        self.config, self.key = config, run_key
        self.client = connect(config.tracking_uri)
        with reaching_mlflow():  # a wrong address or login shows at once
            self.client.get_experiment_by_name(config.name)

    def find(self) -> Run | None:
        experiment = self.client.get_experiment_by_name(self.config.name)
        return experiment and find_run(self.client, experiment.experiment_id, self.key)

    def children(self, parent: Run) -> list[Run]:
        return self.client.search_runs([parent.info.experiment_id], f"tags.`{PARENT_TAG}` = '{parent.info.run_id}'")

    def method_run(self, parent: Run, method: str) -> Run:
        """Tasks that train a method's replicates side by side may each start one. All then keep the first."""
        experiment = parent.info.experiment_id
        query = f"tags.`{PARENT_TAG}` = '{parent.info.run_id}' and attributes.run_name = '{method}'"
        oldest_first = ["attributes.start_time ASC"]
        if found := self.client.search_runs([experiment], query, order_by=oldest_first):
            return found[0]
        own = self.client.create_run(experiment, tags={PARENT_TAG: parent.info.run_id, **code_tags()}, run_name=method)
        first = self.client.search_runs([experiment], query, order_by=oldest_first)[0]
        if first.info.run_id != own.info.run_id:
            with unless(FORBIDDEN):  # deleting takes more rights than logging
                self.client.delete_run(own.info.run_id)
        return first

    def open(self, artifact_root: str | None = None) -> Run:
        """Finds the run where it exists, so that a retried task makes no second one."""
        if run := self.find():
            return run
        require_model_access(self.client, self.config.name)  # now, and not after hours of training
        experiment = open_experiment(self.client, self.config.name, artifact_root)
        run = self.client.create_run(experiment, None, {RUN_KEY_TAG: self.key, **code_tags()}, f"run {self.key}")
        resolved = self.config.model_dump(mode="json", exclude={"tracking_uri"}, exclude_none=True)
        self.client.log_batch(run.info.run_id, params=list(parameters(resolved)))
        self.client.log_dict(run.info.run_id, resolved, "config.yaml")
        return run

    def close(self, status: str, reason: str | None = None, artifact_root: str | None = None) -> None:
        """Ends the parent run, which a failed ingestion has not opened, and any child that a failed task left open."""
        with reaching_mlflow():
            parent = self.open(artifact_root)
            if parent.info.status == "FINISHED":  # by an earlier try of this task
                return
            if status == "FINISHED" and parent.info.status != "RUNNING":  # the platform has retried a failed run
                self.client.set_terminated(parent.info.run_id, status)
            if reason:
                self.client.set_tag(parent.info.run_id, "whosaid.failure", without_password(reason)[:5000])
            for run in (*self.children(parent), parent):
                if run.info.status == "RUNNING":
                    self.client.set_terminated(run.info.run_id, status)
