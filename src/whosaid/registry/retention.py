"""Which of a model's runs and versions have expired, and their removal from MLflow.

A run stays, with its version, if it is among the newest, is running, is the one that the check for news compares with,
or made a version that has an alias or a stage, was rolled back, or lies on the champion's way back.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from whosaid.config.operations import Retention
from whosaid.core import messages
from whosaid.core.mlflow_address import without_password
from whosaid.registry.tracking.client import MISSING, every_page, unless
from whosaid.registry.tracking.runs import PARENT_TAG, RUN_KEY_TAG, TRAINED_TAG
from whosaid.registry.versions import ROLLED_BACK, Registry


@dataclass(frozen=True)
class RecordedRun:
    """A pipeline run, with all that it has put into MLflow."""

    parent: Run
    children: list[Run]
    versions: list[ModelVersion]
    model_ids: list[str]  # also of an upload that broke off

    @property
    def key(self) -> str:
        return self.parent.data.tags[RUN_KEY_TAG]

    @property
    def run_ids(self) -> list[str]:
        return [run.info.run_id for run in (*self.children, self.parent)]

    @property
    def has_model(self) -> bool:
        return any(run.outputs and run.outputs.model_outputs for run in self.children)

    def is_source_of(self, version: ModelVersion) -> bool:
        """MLflow records no run for a version that a person registered from another version, or from a folder."""
        source = version.source or ""
        if any(name in source for name in (self.key, *self.model_ids, *self.run_ids)):
            return True
        return any(source.rstrip("/") == f"models:/{own.name}/{own.version}" for own in self.versions)


def recorded_runs(registry: Registry, keys: Collection[str] = ()) -> list[RecordedRun]:
    """Newest first, without searches or batches. `keys` names runs that may have failed before their news."""
    client = registry.client
    if not (experiment := client.get_experiment_by_name(registry.name)):
        return []
    runs = list(every_page(client.search_runs, [experiment.experiment_id]))
    children, versions, models = defaultdict(list), defaultdict(list), defaultdict(list)
    for run in runs:
        children[run.data.tags.get(PARENT_TAG)].append(run)
    every_version = list(every_page(client.search_model_versions))  # of any model: one can be copied to another name
    for version in every_version:
        versions[version.run_id].append(version)
    for model in every_page(client.search_logged_models, [experiment.experiment_id]):
        models[model.source_run_id].append(model.model_id)
    others = [version for version in every_version if "inputs" not in version.tags]
    recorded = []
    for run in children[None]:
        if TRAINED_TAG in run.data.tags or run.data.tags.get(RUN_KEY_TAG) in keys:
            own = children[run.info.run_id]
            its_versions = [found for child in own for found in versions[child.info.run_id]]
            its_models = [found for child in own for found in models[child.info.run_id]]
            made = RecordedRun(run, own, its_versions, its_models)
            recorded.append(replace(made, versions=[*its_versions, *filter(made.is_source_of, others)]))
    return recorded


def needed_versions(registry: Registry, rollbacks: int | None) -> set[int]:
    champions: list[int] = []
    number = registry.champion()
    while number and number not in champions and (rollbacks is None or len(champions) <= rollbacks):
        champions.append(number)
        number = registry.previous_champion(number)
    needed = {*registry.aliases().values(), *champions}
    return needed | {anchor for number in needed if (anchor := registry.anchor(number))}


def expired_runs(
    registry: Registry, runs: list[RecordedRun], retention: Retention, ended: Collection[str] = ()
) -> list[RecordedRun]:
    """`ended` has the keys of runs that are known to have ended, although a kill may have left them RUNNING."""
    if retention.runs is None:
        return []
    needed, marker = needed_versions(registry, retention.rollbacks), registry.last_trained_run()
    trained = [run for run in runs if run.has_model][: retention.runs]
    others = [run for run in runs if not run.has_model][: retention.runs]
    newest = {run.key for run in trained + others}

    def is_needed(version: ModelVersion) -> bool:
        if version.name != registry.name or "inputs" not in version.tags:  # a person has registered it
            return True
        in_a_stage = version.current_stage not in (None, "None", "Archived")
        return int(version.version) in needed or version.tags.get(ROLLED_BACK) == "true" or in_a_stage

    return [
        run
        for run in runs
        if run.key not in newest
        and run.parent.info.run_id != marker
        and (run.parent.info.status != "RUNNING" or run.key in ended)
        and not any(map(is_needed, run.versions))
        and all("whosaid.code_version" in child.data.tags for child in run.children)
    ]


def delete_versions(registry: Registry, runs: list[RecordedRun]) -> None:
    """Under the registry's lock, which was taken before the runs were found to have expired."""
    for version in (version for run in runs for version in run.versions):
        with unless(MISSING):
            registry.client.delete_model_version(registry.name, version.version)


def delete_runs(registry: Registry, runs: list[RecordedRun]) -> None:
    """A server only marks them, and frees their files in `mlflow gc`. A database's rows go at once.

    That takes the two private calls that `mlflow gc` makes. The command itself would also destroy the experiments and
    models that a person has deleted and may yet restore.
    """
    client = registry.client
    store = client._tracking_client.store
    is_database = hasattr(store, "engine")
    for run in runs:
        for model_id in run.model_ids:
            with unless(MISSING):
                client.delete_logged_model(model_id)
                if is_database:
                    store._hard_delete_logged_model(model_id)
        for run_id in run.run_ids:
            with unless(MISSING):
                client.delete_run(run_id)
                if is_database:
                    store._hard_delete_run(run_id)


def expire(registry: Registry, retention: Retention, holder: str) -> None:
    """Its failure is not the run's."""
    try:
        with registry.locked(holder, create=False):
            expired = expired_runs(registry, recorded_runs(registry), retention)
            delete_versions(registry, expired)
        delete_runs(registry, expired)
    except MlflowException as error:
        messages.warning(without_password(f"retention was not applied to the end: {error}"))
