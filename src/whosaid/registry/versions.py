"""A registered model: its versions, its aliases and the marker of the last training."""

from contextlib import AbstractContextManager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from whosaid.core.errors import InputError
from whosaid.registry.lock import locked
from whosaid.registry.tracking.client import EXISTING, MISSING, unless

CHALLENGER, CHAMPION = "challenger", "champion"
ROLLED_BACK, _PREVIOUS_CHAMPION, _MARKER = "rolled_back", "previous_champion", "whosaid.last_trained_run"
_LONGEST_DESCRIPTION = 5000  # MLflow's database column


class Registry:
    def __init__(self, client: MlflowClient, name: str) -> None:
        self.client, self.name = client, name

    def _model(self) -> RegisteredModel | None:
        with unless(MISSING):
            return self.client.get_registered_model(self.name)
        return None

    def locked(self, holder: str) -> AbstractContextManager[None]:
        return locked(self.client, self.name, holder)

    def last_trained_run(self) -> str | None:
        return model.tags.get(_MARKER) if (model := self._model()) else None

    def advance_marker(self, run_id: str) -> None:
        self.client.set_registered_model_tag(self.name, _MARKER, run_id)

    def version(self, number: int | str) -> ModelVersion | None:
        with unless(MISSING):
            return self.client.get_model_version(self.name, str(number))
        return None

    def champion(self) -> int | None:
        number = model.aliases.get(CHAMPION) if (model := self._model()) else None
        return int(number) if number else None

    def versions_of(self, inputs_key: str) -> list[ModelVersion]:
        """Those trained on the same data, config and code, oldest first."""
        found: list[ModelVersion] = []
        token = None
        while token != "":
            query = f"name = '{self.name}' and tags.inputs = '{inputs_key}'"
            page = self.client.search_model_versions(query, max_results=100, page_token=token)
            found, token = [*found, *page], page.token or ""
        return sorted(found, key=lambda version: int(version.version))

    def upload(self, run_id: str, model_dir: Path, tags: dict[str, str]) -> LoggedModel:
        """A retried task finds what it uploaded."""
        run = self.client.get_run(run_id)
        for output in run.outputs.model_outputs if run.outputs else ():
            return self.client.get_logged_model(output.model_id)
        model = self.client.create_logged_model(run.info.experiment_id, "classifier", source_run_id=run_id, tags=tags)
        self.client.log_model_artifacts(model.model_id, str(model_dir))
        self.client.finalize_logged_model(model.model_id, "READY")
        self.client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
        return model

    def add(self, model: LoggedModel, tags: dict[str, str]) -> ModelVersion:
        with unless(EXISTING):
            self.client.create_registered_model(self.name, description="Classifies picture bytes. Trained by whosaid.")
        self.client.create_model_version(self.name, model.model_uri, model.source_run_id, tags, model_id=model.model_id)
        # MLflow's client repeats a request whose reply was lost, and that makes a twin.
        first, *twins = [found for found in self.versions_of(tags["inputs"]) if found.run_id == model.source_run_id]
        for twin in twins:
            self.client.delete_model_version(self.name, twin.version)
        return first

    def tag(self, number: int, key: str, value: str) -> None:
        self.client.set_model_version_tag(self.name, str(number), key, value)

    def describe(self, number: int, text: str) -> None:
        """A version keeps the description of the run that made it."""
        if (version := self.version(number)) and not version.description:
            self.client.update_model_version(self.name, str(number), text[:_LONGEST_DESCRIPTION])

    def point(self, alias: str, number: int) -> None:
        self.client.set_registered_model_alias(self.name, alias, str(number))

    def promote(self, number: int, previous: int | None) -> None:
        self.tag(number, _PREVIOUS_CHAMPION, str(previous or "none"))
        self.point(CHAMPION, number)

    def roll_back(self, to: int | None) -> tuple[int, int]:
        """Returns the versions that was and that is the champion. Without `to`, each call goes one further back."""
        number = self.champion()
        if not number or not (champion := self.version(number)):
            raise InputError(f"The registered model {self.name!r} has no champion. Check the name and the MLflow.")
        wanted = str(to or champion.tags.get(_PREVIOUS_CHAMPION, "none"))
        if not wanted.isdigit():
            raise InputError(f"Version {number} of {self.name} replaced no champion. Name a version with --to.")
        if int(wanted) == number or not self.version(wanted):
            raise InputError(
                f"Version {wanted} of {self.name} is the champion or does not exist. Name another with --to."
            )
        self.tag(number, ROLLED_BACK, "true")
        if int(wanted) > number:
            self.tag(int(wanted), _PREVIOUS_CHAMPION, str(number))
        self.tag(int(wanted), ROLLED_BACK, "false")
        self.point(CHAMPION, int(wanted))
        return number, int(wanted)
