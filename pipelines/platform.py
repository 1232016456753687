"""What differs between a run on this machine, on Kubeflow and on Vertex AI."""

import os
import re
from dataclasses import dataclass
from typing import Literal

from kfp import dsl

from whosaid.components.secrets import REFERENCE_PREFIX
from whosaid.config import Config
from whosaid.config.cluster_settings import Cluster
from whosaid.config.method_registry import METHODS
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.formats import digest
from whosaid.core.mlflow_address import without_password

Image = Literal["light", "beam", "training"]
_MOST_COLLECTED = 85  # Vertex AI allows a task 100 artifacts, and `register` has 12 of its own
_USER_ID = 10001  # the images' user


def pipeline_name(config: Config) -> str:
    """Valid as a name on both platforms and as a label, and never the same for two models."""
    plain = re.sub(r"[^a-z0-9]+", "-", config.name.lower())[:40].strip("-")
    return f"whosaid-{plain}" if plain == config.name else f"whosaid-{plain}-{digest(config.name)[:6]}"


def _groups(replicates: int, count: int) -> list[str]:
    return [",".join(map(str, range(first, replicates, count))) for first in range(count)]


@dataclass(frozen=True)
class Platform:
    """This machine, where tasks are plain processes."""

    run_key: str
    cache_uri: str
    artifact_root: str = ""

    def place(self, task: dsl.PipelineTask, image: Image, cached: bool = True) -> dsl.PipelineTask:
        """KFP's cache key ignores what lies behind an address, so tasks that read or write outside it opt out."""
        return task.set_caching_options(cached)

    def replicate_groups(self, config: Config) -> list[str]:
        """Each group trains in one task. `kfp.local` runs two at a time, which pays on embeddings."""
        side_by_side = config.backbone.mode == "frozen" and config.replicates > 1 and len(os.sched_getaffinity(0)) > 1
        return _groups(config.replicates, 1 + side_by_side)


@dataclass(frozen=True, kw_only=True)
class _OnCluster(Platform):
    cluster: Cluster
    gpus: int

    def place(self, task: dsl.PipelineTask, image: Image, cached: bool = True) -> dsl.PipelineTask:
        machine = getattr(self.cluster.resources, image)
        task.set_container_image(self.cluster.image(image))
        task.set_cpu_limit(f"{machine.cpu:g}").set_memory_limit(machine.memory)
        if self.cluster.retries:  # every stage can be repeated, and training goes on from its checkpoint
            task.set_retry(self.cluster.retries, backoff_duration="60s")
        for name, value in self.cluster.environment.items():
            task.set_env_variable(name, value)
        self._equip(task, image)
        return super().place(task, image, cached)

    def _equip(self, task: dsl.PipelineTask, image: Image) -> None:
        raise NotImplementedError

    def _give_gpus(self, task: dsl.PipelineTask, image: Image, usual_type: str) -> None:
        if image == "training" and self.gpus:
            task.set_accelerator_type(self.cluster.gpu_type or usual_type).set_accelerator_limit(self.gpus)

    def replicate_groups(self, config: Config) -> list[str]:
        """On embeddings, starting a pod takes longer than all replicates."""
        families = len({METHODS[name].family for name in config.trained_methods()})
        most = _MOST_COLLECTED // families if config.backbone.mode == "finetune" else 1
        return _groups(config.replicates, min(config.replicates, most))


class _Kubeflow(_OnCluster):
    def _equip(self, task: dsl.PipelineTask, image: Image) -> None:
        from kfp import kubernetes

        machine = getattr(self.cluster.resources, image)
        task.set_cpu_request(f"{machine.cpu:g}").set_memory_request(machine.memory)
        self._give_gpus(task, image, "nvidia.com/gpu")
        kubernetes.add_pod_label(task, "whosaid/mlflow-client", "true")  # for the network policy in infra/
        kubernetes.set_security_context(task, run_as_user=_USER_ID, run_as_group=_USER_ID, run_as_non_root=True)
        if image == "training":
            kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", "Memory", self.cluster.shared_memory)
        by_secret: dict[str, dict[str, str]] = {}
        for variable, reference in self.cluster.secrets.items():
            if not (found := re.fullmatch(r"([a-z0-9.-]+)/([\w.-]+)", reference)):
                raise InputError(f"cluster.secrets.{variable}: write a Kubernetes secret's NAME/KEY, not its value.")
            if by_secret.setdefault(found[1], {}).setdefault(found[2], variable) != variable:
                raise InputError(f"cluster.secrets.{variable}: KFP gives a key to one variable only. Add another key.")
        for secret, variables in by_secret.items():
            kubernetes.use_secret_as_env(task, secret, variables)


class _Vertex(_OnCluster):
    def _equip(self, task: dsl.PipelineTask, image: Image) -> None:
        self._give_gpus(task, image, "NVIDIA_TESLA_T4")
        for variable, reference in self.cluster.secrets.items():
            if not re.fullmatch(r"projects/[^/]+/secrets/[^/]+/versions/[^/]+", reference):
                raise InputError(
                    f"cluster.secrets.{variable}: write projects/PROJECT/secrets/NAME/versions/VERSION, not its value."
                )
            task.set_env_variable(REFERENCE_PREFIX + variable, reference)


def cluster_platform(config: Config, kind: str) -> Platform:
    if not config.cluster or not config.tracking_uri:
        raise InputError(
            "A pipeline for a cluster needs tracking_uri, cluster.pipeline_root and cluster.image_repository. "
            "Add them to the config, or give them with --set."
        )
    if without_password(config.tracking_uri) != config.tracking_uri:
        raise InputError(
            "tracking_uri holds a password, which would be written into the pipeline. Remove it, and give the tasks "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD through cluster.secrets."
        )
    if not config.tracking_uri.startswith(("http://", "https://")):
        raise InputError("tracking_uri: tasks on a cluster share no disk. Name an MLflow server, as https://HOST.")
    cluster = config.cluster
    cache_uri = str(config.shared_cache)
    if not storage.is_bucket(cache_uri):
        raise InputError(f"{cache_uri}: tasks on a cluster share no disk. Set cache_uri to a gs:// or s3:// address.")
    if kind == "vertex" and not cluster.pipeline_root.startswith("gs://"):
        raise InputError(f"{cluster.pipeline_root}: Vertex AI needs a gs:// address as cluster.pipeline_root.")
    gpus = int(config.backbone.mode == "finetune") if cluster.gpus is None else cluster.gpus
    platform = _Vertex if kind == "vertex" else _Kubeflow
    return platform(dsl.PIPELINE_JOB_ID_PLACEHOLDER, cache_uri, cluster=cluster, gpus=gpus)
