"""A registered model: its versions, its aliases, who moved them, and the marker of the last training."""

import json
import tempfile
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

import mlflow
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion

from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.registry.locate import CLASSIFIER_IN_MODEL, networks_key
from whosaid.registry.lock import locked
from whosaid.registry.notices import Event, tell
from whosaid.registry.tracking.client import MISSING, every_page, find_model, unless

CHALLENGER, CHAMPION = "challenger", "champion"
ROLLED_BACK, _PREVIOUS_CHAMPION, _ANCHOR = "rolled_back", "previous_champion", "anchor"
_MARKER, _HISTORY = "whosaid.last_trained_run", "whosaid.history."
_REFUSED = "refused."
# MLflow's database columns hold 5,000 characters.
_LONGEST_DESCRIPTION, _LONGEST_REASON, _MOST_REFUSALS = 5000, 2000, 250


class Act(NamedTuple):
    """Who changed the champion, when and why."""

    by: str
    at: str
    because: str

    @classmethod
    def now(cls, by: str, because: str) -> Self:
        return cls(by[:200], datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), because[:_LONGEST_REASON])


class Registry:
    def __init__(self, client: MlflowClient, name: str) -> None:
        self.client, self.name = client, name

    def locked(self, holder: str, create: bool = True) -> AbstractContextManager[None]:
        return locked(self.client, self.name, holder, create)

    def last_trained_run(self) -> str | None:
        return model.tags.get(_MARKER) if (model := find_model(self.client, self.name)) else None

    def advance_marker(self, run_id: str) -> None:
        self.client.set_registered_model_tag(self.name, _MARKER, run_id)

    def version(self, number: int | str) -> ModelVersion | None:
        with unless(MISSING):
            return self.client.get_model_version(self.name, str(number))
        return None

    def aliases(self) -> dict[str, int]:
        model = find_model(self.client, self.name)
        return {alias: int(number) for alias, number in model.aliases.items()} if model else {}

    def champion(self) -> int | None:
        return self.aliases().get(CHAMPION)

    def _tag_of(self, number: int, key: str) -> str:
        return version.tags.get(key, "") if (version := self.version(number)) else ""

    def search(self, tag: str, value: str) -> list[ModelVersion]:
        """The oldest first."""
        query = f"name = '{self.name}' and tags.{tag} = '{value}'"
        found = every_page(self.client.search_model_versions, query, max_results=100)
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

    def add_file(self, model: LoggedModel, model_dir: Path, part: Path) -> None:
        """To a model that has been uploaded."""
        with tempfile.TemporaryDirectory() as scratch:
            storage.copy(model_dir / part, scratch / part)
            self.client.log_model_artifacts(model.model_id, scratch)

    def add(self, model: LoggedModel, tags: dict[str, str]) -> ModelVersion:
        self.client.create_model_version(self.name, model.model_uri, model.source_run_id, tags, model_id=model.model_id)
        # MLflow's client repeats a request whose reply was lost, and that makes a twin.
        first, *twins = [own for own in self.search("inputs", tags["inputs"]) if own.run_id == model.source_run_id]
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

    def previous_champion(self, number: int) -> int | None:
        """Where a rollback from this version leads."""
        return int(previous) if (previous := self._tag_of(number, _PREVIOUS_CHAMPION)).isdigit() else None

    def anchor(self, number: int) -> int | None:
        """The earlier champion that this version passed only by the margin."""
        return int(anchor) if (anchor := self._tag_of(number, _ANCHOR)).isdigit() and self.version(anchor) else None

    def refused(self, champion: int, prefix: str = "") -> dict[str, dict[str, float]]:
        """By metric and version, how the challengers that it outlasted differed from it. `prefix` is a question's."""
        tags, start = version.tags if (version := self.version(champion)) else {}, _REFUSED + prefix
        return {key.removeprefix(start): json.loads(text) for key, text in tags.items() if key.startswith(start)}

    def note_refusal(self, champion: int, number: int, prefix: str, metric: str, difference: float) -> None:
        """On the champion, since retention removes the refused versions."""
        differences = self.refused(champion, prefix).get(metric, {}) | {str(number): float(f"{difference:.3g}")}
        latest = dict(list(differences.items())[-_MOST_REFUSALS:])
        self.tag(champion, _REFUSED + prefix + metric, json.dumps(latest, separators=(",", ":")))

    def networks(self, number: int) -> str:
        """A hash of the version's trained weights. A version in format 1 gets its tag here."""
        if key := self._tag_of(number, "networks"):
            return key
        with tempfile.TemporaryDirectory() as scratch:
            key = networks_key(self.fetch(number, CLASSIFIER_IN_MODEL, Path(scratch)) or Path(scratch))
        self.tag(number, "networks", key)
        return key

    def fetch(self, number: int, part: Path, folder: Path) -> Path | None:
        """One file or folder of a version's model, if it has it."""
        uri = self.client.get_model_version_download_uri(self.name, str(number))
        beside = mlflow.artifacts.list_artifacts(storage.join(uri, *part.parent.parts))
        if part.name not in (Path(found.path).name for found in beside):
            return None
        return Path(mlflow.artifacts.download_artifacts(storage.join(uri, *part.parts), dst_path=str(folder)))

    def promote(self, number: int, act: Act, anchor: int | None = None) -> None:
        self.tag(number, _PREVIOUS_CHAMPION, str(self.champion() or "none"))
        self.tag(number, _ANCHOR, str(anchor or "none"))
        self._crown(number, "promoted", act)

    def promote_by_hand(self, to: int | None, act: Act) -> tuple[int | None, int]:
        """Returns the versions that was and that is the champion. Without `to`, it is the challenger."""
        was, number = self.champion(), self.aliases().get(CHALLENGER) if to is None else to
        if number is None:
            raise InputError(f"The registered model {self.name!r} has no challenger. Check the name and the MLflow.")
        self._require_other_version(number)
        if was and number < was:
            return self.roll_back(number, act)
        self.tag(number, "promoted", "true")
        self.promote(number, act)
        return was, number

    def roll_back(self, to: int | None, act: Act) -> tuple[int, int]:
        """Returns the versions that was and that is the champion. Without `to`, each call goes one further back."""
        if not (number := self.champion()):
            raise InputError(f"The registered model {self.name!r} has no champion. Check the name and the MLflow.")
        if (wanted := self.previous_champion(number) if to is None else to) is None:
            raise InputError(f"Version {number} of {self.name} replaced no champion. Name a version with --to.")
        self._require_other_version(wanted)
        self.tag(number, ROLLED_BACK, "true")
        self._record(number, ROLLED_BACK, act)
        if wanted > number:
            self.tag(wanted, _PREVIOUS_CHAMPION, str(number))
        self._crown(wanted, "restored", act)
        return number, wanted

    def _require_other_version(self, number: int) -> None:
        if number == self.champion():
            raise InputError(f"Version {number} of {self.name} is the champion already. Name another with --to.")
        if number < 1 or not self.version(number):
            raise InputError(f"Version {number} of {self.name} does not exist. Name another with --to.")

    def _record(self, number: int, event: str, act: Act) -> None:
        """The version's tags hold the latest event of each kind, and the model's tags every one."""
        for key, value in act._asdict().items():
            self.tag(number, f"{event}_{key}", value)
        entry = json.dumps({"version": number, "event": event, **act._asdict()}, ensure_ascii=False)
        self.client.set_registered_model_tag(self.name, f"{_HISTORY}{act.at.replace(':', '')}.{number}.{event}", entry)

    def _crown(self, number: int, event: Event, act: Act) -> None:
        """The record comes first, so that no champion is without one."""
        self._record(number, event, act)
        self.tag(number, ROLLED_BACK, "false")
        self.point(CHAMPION, number)
        text = f"{self.name} version {number} is the champion: {event} by {act.by}. {act.because}"
        tell(self.client, self.name, number, event, text)
