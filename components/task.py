"""What every pipeline task does around its stage: it loads its secrets, reads its config and records how it ended.

The records are for the exit task, because Kubeflow cannot say how a run ended. That task is told RUNNING after a
skipped condition, and after a task that ran out of memory.
"""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from whosaid.components.run_form import config_text
from whosaid.config import Config
from whosaid.core import messages, storage
from whosaid.core.errors import InputError, RunError, explaining_a_full_disk
from whosaid.core.form import FORM_FILE, Form
from whosaid.core.google_apis import rest_client, transient_retry
from whosaid.registry.tracking.curves import streaming_curves

if TYPE_CHECKING:
    from whosaid.evaluation.report.diagnosis import Diagnosis
    from whosaid.evaluation.results import RunResults
    from whosaid.stages.job import Job

Outcome = Literal["FINISHED", "FAILED", "KILLED"]  # as MLflow names them
LAST_TASK_VARIABLE = "WHOSAID_LAST_TASK"
MACHINE_VARIABLE = "WHOSAID_MACHINE"  # the task's name in cluster.resources
RELAY_VARIABLE = "WHOSAID_RELAY"  # the start of the lines in which a task prints its log records
_COMPLETE = "complete"
_RECORDS = "task_records"  # beside the config's own keys
REFERENCE_PREFIX = "WHOSAID_SECRET_"
_MOST_CLASSES = 30  # the matrix travels in the task's metadata, whose size is limited


@dataclass(frozen=True)
class TaskRecords:
    """They lie in the cache."""

    run_key: str
    cache_uri: str

    def beside(self, settings: Config) -> str:
        """The `config` that a run's first task gives to the others."""
        return config_text(settings.model_dump(mode="json") | {_RECORDS: asdict(self)})

    def _address(self, name: str) -> str:
        return storage.join(self.cache_uri, "task-records", f"{self.run_key}@{name}")

    def _names(self) -> list[str]:
        files = storage.list_files(storage.join(self.cache_uri, "task-records"))
        return [name.partition("@")[2] for name in files if name.startswith(f"{self.run_key}@")]

    @contextmanager
    def attempt(self, task: str) -> Iterator[None]:
        """Leaves no record if it succeeds. The first record is for an attempt that never gets to write another."""
        address = self._address(f"{task}-{uuid.uuid4().hex[:8]}")
        killed = f"{task} was killed, perhaps because memory ran out or its node was lost."
        if machine := os.environ.get(MACHINE_VARIABLE):
            killed += f" Its limit is cluster.resources.{machine}.memory."
        storage.write_bytes(address, killed.encode())
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, InputError | RunError) else repr(error)
            with suppress(InputError):  # the first failure is the one to report
                storage.write_bytes(address, f"{task} failed: {cause}".encode(errors="backslashreplace"))
            raise
        storage.remove(address)

    def complete(self) -> None:
        """The run has nothing left to do."""
        storage.write_bytes(self._address(_COMPLETE), b"")

    def outcome(self, state: str, message: str | None) -> tuple[Outcome, str | None]:
        """With the reason for it, given the platform's own state and message."""
        try:
            names = self._names()
            reasons = [storage.read_bytes(self._address(name)).decode() for name in names if name != _COMPLETE]
        except InputError as error:
            names, reasons = [], [str(error)]
        if _COMPLETE in names:
            return "FINISHED", None
        if state.upper().startswith("CANCEL"):
            return "KILLED", message
        reason = "\n".join(dict.fromkeys(filter(None, [*reasons, message])))
        return "FAILED", reason or "The run stopped between two tasks. The platform's page of the run says why."

    def clear(self) -> None:
        with suppress(InputError):  # the outcome has said so
            for name in self._names():
                storage.remove(self._address(name))


@contextmanager
def running(name: str, arguments: dict[str, Any]) -> Iterator["Job"]:
    """`arguments` are the component's."""
    from whosaid.stages.job import Job

    given = {key: Path(own.path) for key, own in arguments.items() if hasattr(own, "path")}
    # A family that was not trained gives None, and the one task of the estimators gives no list.
    trained = [Path(artifact.path) for own in arguments.values() if isinstance(own, list) for artifact in own]
    trained += [given["estimator"]] if "estimator" in given else []
    settings = json.loads(arguments["config"])
    records = TaskRecords(**settings.pop(_RECORDS))
    with attempt(name, records):
        config = Config.model_validate(settings)
        form = next((Form.load(own) for own in given.values() if (own / FORM_FILE).is_file()), Form())
        with streaming_curves(config, records.run_key):
            yield Job(config, records.cache_uri, records.run_key, given.__getitem__, trained, form)
        if os.environ.get(LAST_TASK_VARIABLE):
            records.complete()


@contextmanager
def closing(
    name: str, noun: str, config: str, run_key: str, cache_uri: str, status: Any
) -> Iterator[tuple[Config, Outcome, str | None]]:
    """For an exit task. It tells of a failure, and yields the compiled config with the run's outcome and its reason."""
    from whosaid.registry.notices import tell_of_failure

    with attempt(name, None):
        settings, records = Config.model_validate_json(config), TaskRecords(run_key, cache_uri)
        outcome, reason = records.outcome(status.state, status.error_message)
        if outcome == "FAILED":
            tell_of_failure(
                settings.tracking_uri, settings.name, f"{noun} {run_key} of {settings.name} failed. {reason}"
            )
        yield settings, outcome, reason
        records.clear()  # last, because a retry that finds no record takes the run for failed


@contextmanager
def attempt(name: str, records: TaskRecords | None) -> Iterator[None]:
    """An expected failure ends the task with a message and the command line's exit status."""
    if start := os.environ.pop(RELAY_VARIABLE, ""):
        messages.LOGGER.addHandler(
            messages.Relay(lambda fields: os.write(1, f"{start}{json.dumps(fields)}\n".encode()))
        )
    try:
        with messages.stage(name):
            load_secrets()
            with records.attempt(name) if records else nullcontext(), explaining_a_full_disk():
                yield
    except (InputError, RunError) as error:
        messages.LOGGER.error("%s", error)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from error


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def load_secrets() -> None:
    """Vertex AI cannot mount secrets, so a task gets their names and reads them from Secret Manager."""
    references = {name: value for name, value in os.environ.items() if name.startswith(REFERENCE_PREFIX)}
    if not references:
        return
    from google.api_core.exceptions import GoogleAPIError
    from google.cloud.secretmanager import SecretManagerServiceClient

    endpoint = os.environ.get("WHOSAID_VAULT_ENDPOINT", "secretmanager.googleapis.com")
    client = rest_client(SecretManagerServiceClient, endpoint)
    for name, reference in references.items():
        try:
            secret = client.access_secret_version(name=reference, retry=transient_retry())
        except GoogleAPIError as error:
            raise RunError(f"{reference} cannot be read ({error}). Let the service account access it.") from None
        os.environ[name.removeprefix(REFERENCE_PREFIX)] = secret.payload.data.decode().rstrip("\r\n")


def fill_views(
    results: "RunResults", diagnosis: "Diagnosis", page: Path, report: Any, metrics: Any, curves: Any
) -> None:
    """The Kubeflow UI's own views of a run. Its charts are of the first question."""
    storage.copy(page, report.path)
    for prefix, own in results.by_prefix.items():
        for split, figures in own.registered.items():
            for name, value in figures.items():
                if value is not None:
                    metrics.log_metric(f"{prefix}{split}_{name}", value)
    if len(diagnosis.classes) <= _MOST_CLASSES:
        curves.log_confusion_matrix(list(diagnosis.classes), diagnosis.confusion.tolist())
    if diagnosis.roc:
        curves.log_roc_curve(*diagnosis.roc)
