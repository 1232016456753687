"""What the gate and the monitor need to know of single items. It stays with the MLflow run, and out of the model.

A model is handed to people who may not see its data, so it only names its run. Retention keeps a run for as long as
it keeps the run's version.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient

from whosaid.core import storage
from whosaid.registry.tracking.client import download

RUN_FILE = "run.txt"  # in the classifier's folder
_FOLDER = "training_data"


@contextmanager
def kept_with_run(client: MlflowClient, run_id: str, classifier_dir: Path) -> Iterator[Path]:
    """A folder to write into."""
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        client.log_artifacts(run_id, scratch, _FOLDER)
    storage.write_bytes(str(classifier_dir / RUN_FILE), run_id.encode())


def fetch_kept(client: MlflowClient, run_file: Path, scratch: Path) -> Path | None:
    """That folder, unless this MLflow lacks the run."""
    return download(client, run_file.read_text(), _FOLDER, scratch)
