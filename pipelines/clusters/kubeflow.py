"""Kubeflow Pipelines' v2beta1 API, through kfp's client."""

import io
import json
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import kfp
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from whosaid.config.cluster_settings import Cluster
from whosaid.core.errors import InputError, RunError
from whosaid.pipelines.clusters.interface import Compiled, Schedule


@contextmanager
def _explained() -> Iterator[None]:
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):  # the client prints links
            yield
    except ApiException as error:
        cure = " Check cluster.namespace and KF_PIPELINES_TOKEN." if error.status in (401, 403) else ""
        raise RunError(f"Kubeflow answered {error.status}: {str(error.body or error.reason)[:500]}{cure}") from None
    except (HTTPError, TimeoutError) as error:
        raise RunError(f"Kubeflow cannot be reached ({error}). Check cluster.endpoint.") from None


class Kubeflow:
    @_explained()
    def __init__(self, cluster: Cluster) -> None:
        if not cluster.endpoint:
            raise InputError("Set cluster.endpoint to Kubeflow Pipelines' address, or cluster.project for Vertex AI.")
        self._cluster, token = cluster, os.environ.get("KF_PIPELINES_TOKEN")
        self._client = kfp.Client(cluster.endpoint, namespace=cluster.namespace or "kubeflow", existing_token=token)

    @_explained()
    def release(self) -> str:
        """As the server names it. The client's own model of this answer drops the name."""
        answer = self._client._healthz_api.healthz_service_get_healthz(_preload_content=False)
        return json.loads(answer.data).get("tag_name", "")

    def _version_of(self, pipeline: Compiled) -> dict[str, Any]:
        """Uploads it unless it is there, and returns what a run or a schedule needs to name it."""
        client, namespace = self._client, self._cluster.namespace
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "pipeline.yaml")
            file.write_text(pipeline.specification)
            pipeline_id = client.get_pipeline_id(pipeline.name, namespace)
            pipeline_id = pipeline_id or client.upload_pipeline(str(file), pipeline.name, None, namespace).pipeline_id
            name = f"{pipeline.name}-{pipeline.version}"
            query = json.dumps({"predicates": [{"operation": "EQUALS", "key": "display_name", "stringValue": name}]})
            found = client.list_pipeline_versions(pipeline_id, filter=query).pipeline_versions
            version = found[0] if found else client.upload_pipeline_version(str(file), name, pipeline_id)
        # enable_caching is left out: it would override the opt-outs of the tasks that read the outside world.
        return {
            "experiment_id": client.create_experiment(pipeline.name, namespace=namespace).experiment_id,
            "pipeline_id": pipeline_id,
            "version_id": version.pipeline_version_id,
            "pipeline_root": self._cluster.pipeline_root,
            "service_account": self._cluster.service_account,
        }

    @_explained()
    def submit(self, pipeline: Compiled) -> str:
        name = f"{pipeline.name}-{time.strftime('%Y%m%d-%H%M%S')}"
        run = self._client.run_pipeline(job_name=name, **self._version_of(pipeline))
        return f"{str(self._cluster.endpoint).rstrip('/')}/#/runs/details/{run.run_id}"

    @_explained()
    def schedules(self) -> list[Schedule]:
        found: list[Any] = []
        token = None
        while token != "":
            page = self._client.list_recurring_runs(token or "", 100, "created_at", namespace=self._cluster.namespace)
            found, token = [*found, *(page.recurring_runs or ())], page.next_page_token or ""
        return [_schedule(recurring) for recurring in found]

    @_explained()
    def save(self, pipeline: Compiled, cron: str, paused: bool, existing: Schedule | None) -> None:
        """A recurring run cannot be changed. Its successor starts paused, so that the two never both run."""
        created = self._client.create_recurring_run(
            job_name=pipeline.name,
            description=pipeline.version,
            cron_expression=f"0 {cron}",  # seconds come first
            max_concurrency=1,
            no_catchup=True,
            enabled=not paused and not existing,
            **self._version_of(pipeline),
        )
        if existing:
            self.delete(existing)
            if not paused:
                self._client.enable_recurring_run(created.recurring_run_id)

    @_explained()
    def set_paused(self, schedule: Schedule, paused: bool) -> None:
        (self._client.disable_recurring_run if paused else self._client.enable_recurring_run)(schedule.id)

    @_explained()
    def delete(self, schedule: Schedule) -> None:
        self._client.delete_recurring_run(schedule.id)


def _schedule(recurring: Any) -> Schedule:
    timing = recurring.trigger and recurring.trigger.cron_schedule
    cron = timing.cron.partition(" ")[2] if timing and timing.cron else ""
    paused = recurring.status != "ENABLED"
    return Schedule(recurring.recurring_run_id, recurring.display_name, cron, recurring.description or "", paused)
