"""Kubeflow Pipelines: what each release can do, what a task's pod gets, and the v2beta1 API through kfp's client."""

import io
import json
import os
import re
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import kfp
from kfp import dsl
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from whosaid.config.cluster_settings import USER_ID, Cluster, Machine, Nodes
from whosaid.core.errors import InputError, RunError
from whosaid.core.storage.scratch import SCRATCH_VARIABLE
from whosaid.pipelines.schedules import Compiled, Schedule

Version = tuple[int, int]

# A server refuses a specification with a field that is new to it.
OLDEST = (2, 16)  # the first to know a task's securityContext
SCHEDULES_KEEP_ACCOUNT = (2, 17)  # before it, a recurring run gets the default service account
RETRIES_ONLY_LOST_PODS = (2, 17)  # its manifests make OnError Argo's default
RETRY_POLICY = (2, 18)  # a task can choose its own
_ASSUMED = (2, 17)
_SCRATCH = "/scratch"


def parse_version(text: str) -> Version | None:
    """None for a build that is named otherwise, as `master` or `unknown`."""
    found = re.match(r"v?(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None


def version_of(cluster: Cluster) -> Version:
    return parse_version(cluster.kubeflow_version or "") or _ASSUMED


def shown(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def require_supported(version: Version) -> None:
    if version < OLDEST:
        raise InputError(
            f"Kubeflow Pipelines {shown(version)} refuses this pipeline's securityContext. It needs {shown(OLDEST)} "
            f"or later, and {shown(SCHEDULES_KEEP_ACCOUNT)} for a schedule with a service account. Upgrade it."
        )


def equip(task: dsl.PipelineTask, cluster: Cluster, machine: Machine, on_gpu: bool) -> None:
    from kfp import kubernetes

    task.set_cpu_request(f"{machine.cpu:g}").set_memory_request(machine.memory)
    kubernetes.add_pod_label(task, "whosaid/mlflow-client", "true")  # for the network policy in infra/
    kubernetes.set_security_context(task, run_as_user=USER_ID, run_as_group=USER_ID, run_as_non_root=True)
    # The training nodes are the ones with GPUs, so any task that has one goes there.
    nodes: Nodes = cluster.resources.training if on_gpu and machine.gpus is None else machine
    for label, value in (cluster.node_selector | nodes.node_selector).items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in (*cluster.tolerations, *nodes.tolerations):
        kubernetes.add_toleration(task, **toleration.model_dump())
    if cluster.image_pull_secrets:
        kubernetes.set_image_pull_secrets(task, list(cluster.image_pull_secrets))
    for volume in cluster.volumes:
        kubernetes.mount_pvc(task, volume.claim, volume.path, volume.sub_path)
    for secret, variables in _variables_by_secret(cluster).items():
        kubernetes.use_secret_as_env(task, secret, variables)


def equip_trainer(task: dsl.PipelineTask, cluster: Cluster, reads_pictures: bool) -> None:
    from kfp import kubernetes

    kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", "Memory", cluster.shared_memory)
    if reads_pictures and cluster.disk != "none":  # KFP cannot request a node's own disk
        kubernetes.add_ephemeral_volume(
            task, "scratch", _SCRATCH, ["ReadWriteOnce"], cluster.disk, cluster.storage_class
        )
        task.set_env_variable(SCRATCH_VARIABLE, _SCRATCH)


def retry_inside(task: dsl.PipelineTask, retries: int) -> None:
    """For a cluster that starts a lost pod again, but not a command that failed."""
    attempts = " ".join(map(str, range(retries + 1)))
    script = f'for attempt in {attempts}; do "$@" && exit 0; status=$?; done; exit $status'
    task.container_spec.command = ["sh", "-c", script, "retry", *task.container_spec.command]


def _variables_by_secret(cluster: Cluster) -> dict[str, dict[str, str]]:
    by_secret: dict[str, dict[str, str]] = {}
    for variable, reference in cluster.secrets.items():
        if not (found := re.fullmatch(r"([a-z0-9.-]+)/([\w.-]+)", reference)):
            raise InputError(f"cluster.secrets.{variable}: write a Kubernetes secret's NAME/KEY, not its value.")
        if by_secret.setdefault(found[1], {}).setdefault(found[2], variable) != variable:
            raise InputError(f"cluster.secrets.{variable}: KFP gives a key to one variable only. Add another key.")
    return by_secret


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
        """As the API server names it, or the UI's server in front of it. The client's own model drops the name."""
        answer = json.loads(self._client._healthz_api.healthz_service_get_healthz(_preload_content=False).data)
        return answer.get("tag_name") or answer.get("apiServerTagName") or ""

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
