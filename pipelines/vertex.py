"""Vertex AI Pipelines' v1 API, through Google's generated clients."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import yaml
from google.api_core.exceptions import Conflict, GoogleAPIError
from google.auth.exceptions import GoogleAuthError
from google.cloud import aiplatform_v1 as vertex
from requests import RequestException

from whosaid.config.cluster_settings import Cluster
from whosaid.core.errors import InputError, RunError
from whosaid.core.google_apis import rest_client, transient_retry
from whosaid.pipelines.schedules import Compiled, Schedule

_VERSION_LABEL = "whosaid-version"
_UTC = "TZ=UTC "


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except GoogleAuthError as error:
        raise RunError(f"{error}\nSign in with: gcloud auth application-default login") from None
    except (GoogleAPIError, RequestException) as error:
        raise RunError(f"Vertex AI failed: {str(error)[:600]}\nCheck cluster.project and cluster.region.") from None


class Vertex:
    @_explained()
    def __init__(self, cluster: Cluster) -> None:
        if not cluster.project:
            raise InputError("Vertex AI needs cluster.project. Add it to the config.")
        self._cluster, self._parent = cluster, f"projects/{cluster.project}/locations/{cluster.region}"
        self._endpoint = cluster.endpoint or f"{cluster.region}-aiplatform.googleapis.com"
        self._schedules = rest_client(vertex.ScheduleServiceClient, self._endpoint)

    def _job(self, pipeline: Compiled) -> Any:
        attachment = self._cluster.network_attachment
        return vertex.PipelineJob(
            display_name=pipeline.name,
            pipeline_spec=yaml.safe_load(pipeline.specification),
            runtime_config={"gcs_output_directory": self._cluster.pipeline_root},
            service_account=self._cluster.service_account,
            network=self._cluster.network,
            reserved_ip_ranges=self._cluster.reserved_ip_ranges,
            psc_interface_config={"network_attachment": attachment} if attachment else None,
            labels={_VERSION_LABEL: pipeline.version},
        )

    @_explained()
    def submit(self, pipeline: Compiled) -> str:
        job_id = f"{pipeline.name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        with suppress(Conflict):  # the id is ours, so a repeated request has met its first try
            rest_client(vertex.PipelineServiceClient, self._endpoint).create_pipeline_job(
                parent=self._parent, pipeline_job=self._job(pipeline), pipeline_job_id=job_id, retry=transient_retry()
            )
        return (
            f"https://console.cloud.google.com/vertex-ai/locations/{self._cluster.region}/pipelines/runs/{job_id}"
            f"?project={self._cluster.project}"
        )

    @_explained()
    def schedules(self) -> list[Schedule]:
        request = {"parent": self._parent, "order_by": "create_time"}
        return [
            Schedule(
                found.name,
                found.display_name,
                found.cron.removeprefix(_UTC),
                found.create_pipeline_job_request.pipeline_job.labels.get(_VERSION_LABEL, ""),
                found.state == vertex.Schedule.State.PAUSED,
            )
            for found in self._schedules.list_schedules(request, retry=transient_retry())  # the pager fetches all
            if found.state != vertex.Schedule.State.COMPLETED
        ]

    @_explained()
    def save(self, pipeline: Compiled, cron: str, paused: bool, existing: Schedule | None) -> None:
        """Google's own SDK never changes a schedule's job, so a successor takes its place."""
        schedule = vertex.Schedule(
            display_name=pipeline.name,
            cron=_UTC + cron,
            create_pipeline_job_request={"parent": self._parent, "pipeline_job": self._job(pipeline)},
            max_concurrent_run_count=1,  # of runs being started
            max_concurrent_active_run_count=1,
            allow_queueing=False,
        )
        created = self._schedules.create_schedule(parent=self._parent, schedule=schedule)
        if paused:
            self._schedules.pause_schedule(name=created.name)
        if existing:
            self.delete(existing)

    @_explained()
    def set_paused(self, schedule: Schedule, paused: bool) -> None:
        if paused:
            self._schedules.pause_schedule(name=schedule.id)
        else:
            self._schedules.resume_schedule(name=schedule.id, catch_up=False)

    @_explained()
    def delete(self, schedule: Schedule) -> None:
        self._schedules.delete_schedule(name=schedule.id).result(timeout=300)
