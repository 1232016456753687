"""The parent MLflow run of a pipeline run. Tasks share no memory, so each finds it by a tag."""

from collections.abc import Iterator, Mapping
from typing import Any

import mlflow
from mlflow.entities import Param, Run
from mlflow.exceptions import MlflowException

from whosaid.code_version import code_version, git_commit
from whosaid.config import Config
from whosaid.errors import InputError, RunError
from whosaid.tracking.address import without_password

RUN_KEY_TAG = "whosaid.run_key"
PARENT_TAG = "mlflow.parentRunId"
_LONGEST_PARAMETER = 6000


def parameters(settings: Mapping[str, Any], prefix: str = "") -> Iterator[Param]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from parameters(value, f"{prefix}{key}.")
        elif value is not None:
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            yield Param(prefix + key, text[:_LONGEST_PARAMETER])


def code_tags() -> dict[str, str]:
    commit = git_commit()
    tags = {"whosaid.code_version": code_version(), "mlflow.source.name": "whosaid", "mlflow.source.type": "JOB"}
    return tags | ({"mlflow.source.git.commit": commit} if commit else {})


class PipelineRun:
    """Without `tracking_uri` in the config, MLflow takes it from MLFLOW_TRACKING_URI."""

    def __init__(self, config: Config, run_key: str) -> None:
        self.config, self._key = config, run_key
        if config.tracking_uri:
            mlflow.set_tracking_uri(config.tracking_uri)
        try:
            self.client = mlflow.MlflowClient()
            self._experiment = self.client.get_experiment_by_name(config.name)
        except Exception as error:  # MLflow's own, SQLAlchemy's, and a database driver's ImportError
            raise RunError(
                without_password(f"MLflow at {mlflow.get_tracking_uri()} cannot be used: {error}")[:600]
                + "\nCheck tracking_uri, and that the server is up."
            ) from None

    def find(self) -> Run | None:
        if self._experiment is None:
            return None
        found = self.client.search_runs([self._experiment.experiment_id], f"tags.`{RUN_KEY_TAG}` = '{self._key}'")
        return found[0] if found else None

    def children(self, parent: Run) -> list[Run]:
        return self.client.search_runs([parent.info.experiment_id], f"tags.`{PARENT_TAG}` = '{parent.info.run_id}'")

    def open(self, artifact_root: str | None = None) -> Run:
        """Finds the run where it exists, so that a retried task makes no second one."""
        if run := self.find():
            return run
        tags = {RUN_KEY_TAG: self._key, **code_tags()}
        run = self.client.create_run(self._experiment_id(artifact_root), tags=tags, run_name=f"run {self._key}")
        resolved = self.config.model_dump(mode="json", exclude={"tracking_uri"}, exclude_none=True)
        self.client.log_batch(run.info.run_id, params=list(parameters(resolved)))
        self.client.log_dict(run.info.run_id, resolved, "config.yaml")
        return run

    def _experiment_id(self, artifact_root: str | None) -> str:
        name = self.config.name
        if self._experiment is None:
            try:
                kind = {"mlflow.experimentKind": "custom_model_development"}  # opens the UI on training runs
                self.client.create_experiment(name, artifact_root, tags=kind)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run made it a moment ago
                    raise
            self._experiment = self.client.get_experiment_by_name(name)
        if self._experiment.lifecycle_stage != "active":
            raise InputError(f"The MLflow experiment {name!r} was deleted. Restore it, or change name in the config.")
        return self._experiment.experiment_id

    def close(self, status: str, reason: str | None = None) -> None:
        """Ends the parent run, and any child that a failed task left open."""
        if parent := self.find():
            if reason:
                self.client.set_tag(parent.info.run_id, "whosaid.failure", reason[:5000])
            for run in (*self.children(parent), parent):
                if run.info.status == "RUNNING":
                    self.client.set_terminated(run.info.run_id, status)
