"""Model versions in the MLflow registry."""

from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException

CHALLENGER = "challenger"


def register_version(client: MlflowClient, name: str, run_id: str, model_dir: Path, tags: dict[str, str]) -> int:
    """Upload the model of a run and point `challenger` at it. A retried task finds the version that it made."""
    try:
        client.create_registered_model(name, description="Classifies picture bytes. Trained by whosaid.")
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    versions = [found for found in client.search_model_versions(f"run_id = '{run_id}'") if found.name == name]
    if versions:
        version = versions[0]
    else:
        experiment_id = client.get_run(run_id).info.experiment_id
        model = client.create_logged_model(experiment_id, "classifier", source_run_id=run_id, tags=tags)
        client.log_model_artifacts(model.model_id, str(model_dir))
        client.finalize_logged_model(model.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
        version = client.create_model_version(name, model.model_uri, run_id, tags, model_id=model.model_id)
    client.set_registered_model_alias(name, CHALLENGER, version.version)
    return int(version.version)
