"""The monitor's runs. They have an experiment of their own, so that its charts show one point a batch."""

import json

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.utils.time import get_current_time_millis

from whosaid.core.mlflow_address import without_password
from whosaid.evaluation.drift.outcome import Drift
from whosaid.registry.tracking.client import EXISTING, unless
from whosaid.registry.tracking.runs import RUN_KEY_TAG, code_tags

_LONGEST_TEXT = 5000


def record_drift(client: MlflowClient, drift: Drift, items: str, run_key: str) -> str:
    """Returns the run's id. A retried task fills the run that it began."""
    name = f"{drift.model.name or 'whosaid'} monitoring"
    if not client.get_experiment_by_name(name):
        with unless(EXISTING):
            client.create_experiment(name, tags={"mlflow.experimentKind": "custom_model_development"})
    experiment_id = client.get_experiment_by_name(name).experiment_id
    earlier = client.search_runs([experiment_id], f"tags.`{RUN_KEY_TAG}` = '{run_key}'")
    tags = {RUN_KEY_TAG: run_key, **code_tags(), "drifted": json.dumps(drift.drifted)}
    tags["mlflow.note.content"] = f"{drift.headline()}\n\n```\n{drift.table()}\n```"[:_LONGEST_TEXT]
    run = earlier[0] if earlier else client.create_run(experiment_id, tags=tags, run_name=f"monitor {run_key}")
    given = {"model": drift.model.uri, "model_version": drift.model.version, "items": items}
    params = [Param(key, without_password(str(value))[:_LONGEST_TEXT]) for key, value in given.items() if value]
    now = get_current_time_millis()
    client.log_batch(run.info.run_id, [Metric(key, value, now, 0) for key, value in _figures(drift).items()], params)
    client.set_terminated(run.info.run_id)
    return run.info.run_id


def _figures(drift: Drift) -> dict[str, float]:
    figures = {"drifted": float(drift.drifted), "items": float(drift.items)}
    for name, finding in drift.checks.items():
        figures |= {f"drifted/{name}": float(finding.drifted), f"p_value/{name}": finding.p_value}
        for side, value in (("new", finding.new), ("reference", finding.reference)):
            if isinstance(value, float):
                figures[f"{side}/{name}"] = value
            elif value and name == "appearance":  # MLflow refuses many a class's name
                figures |= {f"{side}/{trait}": mean for trait, mean in value.items()}
    return figures
