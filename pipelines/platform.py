"""What differs between a run on this machine, on Kubeflow and on Vertex AI."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar

from kfp import dsl

from whosaid.components.task import MACHINE_VARIABLE, REFERENCE_PREFIX
from whosaid.config import Config
from whosaid.config.cluster_settings import LOCAL_REPOSITORY, Cluster, Machine, holds_credentials
from whosaid.config.method_registry import METHODS
from whosaid.core.errors import InputError
from whosaid.core.formats import digest
from whosaid.core.machine import usable_cores
from whosaid.pipelines import kubeflow
from whosaid.pipelines.kubeflow import RETRIES_ONLY_LOST_PODS, RETRY_POLICY, require_supported, version_of
from whosaid.stages.table import Work, machine_for

_MOST_COLLECTED = 85  # Vertex AI allows a task 100 artifacts, and one that collects has up to 15 of its own


def pipeline_name(config: Config) -> str:
    """Valid as a name on both platforms and as a label, and never the same for two models."""
    plain = re.sub(r"[^a-z0-9]+", "-", config.name.lower())[:40].strip("-")
    return f"whosaid-{plain}" if plain == config.name else f"whosaid-{plain}-{digest(config.name)[:6]}"


def pipeline(name: str) -> Callable[[Callable[..., None]], Any]:
    """`dsl.pipeline` on a new thread's short stack. KFP inspects every frame for each setting of each task."""

    def traced(function: Callable[..., None]) -> Any:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(dsl.pipeline(name=name), function).result()

    return traced


def _groups(replicates: int, count: int) -> list[str]:
    return [",".join(map(str, range(first, replicates, count))) for first in range(count)]


@dataclass(frozen=True)
class Platform:
    """This machine, where tasks are plain processes."""

    run_key: str
    cache_uri: str
    artifact_root: str = ""

    def place(self, task: dsl.PipelineTask, work: Work, cached: bool = True) -> dsl.PipelineTask:
        return task.set_caching_options(cached)

    @property
    def parallelism(self) -> int:
        """How many groups of replicates may train at once; 0 leaves it to the runner."""
        return 0

    def replicate_groups(self, config: Config) -> list[str]:
        """Each group trains in one task. `kfp.local` runs two at a time, which pays on embeddings."""
        side_by_side = config.backbone.mode == "frozen" and config.replicates > 1 and usable_cores() > 1
        return _groups(config.replicates, 1 + side_by_side)


@dataclass(frozen=True, kw_only=True)
class _OnCluster(Platform):
    USUAL_GPU: ClassVar[str]
    config: Config
    cluster: Cluster

    def place(self, task: dsl.PipelineTask, work: Work, cached: bool = True) -> dsl.PipelineTask:
        image = machine_for(work)
        machine = getattr(self.cluster.resources, image)
        gpus = self._gpus(work) if machine.gpus is None else machine.gpus
        task.set_container_image(self.cluster.image("training" if gpus else image))  # only that one has CUDA
        task.set_cpu_limit(f"{machine.cpu:g}").set_memory_limit(machine.memory)
        if gpus:
            task.set_accelerator_type(self.cluster.gpu_type or self.USUAL_GPU).set_accelerator_limit(gpus)
        if self.cluster.retries:  # every stage can be repeated, and training goes on from its checkpoint
            # The longest duration counts from the first attempt's start, and a retry still running then is killed.
            longest = f"{24 * self.cluster.retry_days}h"
            task.set_retry(self.cluster.retries, "60s", backoff_max_duration=longest, policy=self._retry_policy())
        for name, value in {**self.cluster.environment, MACHINE_VARIABLE: image}.items():
            task.set_env_variable(name, value)
        self._equip(task, work, machine, gpus)
        return super().place(task, work, cached)

    def _gpus(self, work: Work) -> int:
        """They go where the backbone runs. Heads on embeddings need none, and ONNX's runtime uses only the CPU."""
        if self.config.backbone.source in ("onnx", "hashing"):
            return 0
        finetuned = self.config.backbone.mode == "finetune"
        gpus = int(finetuned) if self.cluster.gpus is None else self.cluster.gpus
        if work == "training" and finetuned:
            return gpus
        embeds = work == "encoding" and not finetuned and not self.config.beam.engine
        return min(gpus, 1) if embeds or work == "inference" else 0

    def _retry_policy(self) -> str | None:
        return None

    def _equip(self, task: dsl.PipelineTask, work: Work, machine: Machine, gpus: int) -> None:
        raise NotImplementedError

    @property
    def parallelism(self) -> int:
        return self.cluster.parallelism

    def replicate_groups(self, config: Config) -> list[str]:
        """On embeddings, starting a pod takes longer than all replicates."""
        families = len({METHODS[name].family for name in config.trained_methods()})
        most = _MOST_COLLECTED // families if config.backbone.mode == "finetune" else 1
        return _groups(config.replicates, min(config.replicates, most))


class _Kubeflow(_OnCluster):
    USUAL_GPU = "nvidia.com/gpu"

    def replicate_groups(self, config: Config) -> list[str]:
        """A trainer's volume lasts as long as its pod, which outlives the run, so pods take replicates in turn."""
        return _groups(config.replicates, min(len(super().replicate_groups(config)), self.parallelism))

    def _retry_policy(self) -> str | None:
        return "Always" if version_of(self.cluster) >= RETRY_POLICY else None

    def _equip(self, task: dsl.PipelineTask, work: Work, machine: Machine, gpus: int) -> None:
        kubeflow.equip(task, self.cluster, machine, on_gpu=gpus > 0)
        if work == "training":
            kubeflow.equip_trainer(task, self.cluster, reads_pictures=self.config.backbone.mode == "finetune")
        if self.cluster.retries and RETRIES_ONLY_LOST_PODS <= version_of(self.cluster) < RETRY_POLICY:
            kubeflow.retry_inside(task, self.cluster.retries)


class _Vertex(_OnCluster):
    USUAL_GPU = "NVIDIA_TESLA_T4"

    def _equip(self, task: dsl.PipelineTask, work: Work, machine: Machine, gpus: int) -> None:
        for variable, reference in self.cluster.secrets.items():
            if not re.fullmatch(r"projects/[^/]+/secrets/[^/]+/versions/[^/]+", reference):
                raise InputError(
                    f"cluster.secrets.{variable}: write projects/PROJECT/secrets/NAME/versions/VERSION, not its value."
                )
            task.set_env_variable(REFERENCE_PREFIX + variable, reference)


def cluster_of(config: Config) -> Cluster:
    if not config.cluster:
        raise InputError("The config has no cluster section. Add cluster.pipeline_root and cluster.image_repository.")
    return config.cluster


def cluster_platform(config: Config, kind: str) -> Platform:
    cluster = config.cluster or Cluster()
    if not config.tracking_uri or not cluster.pipeline_root or cluster.image_repository == LOCAL_REPOSITORY:
        raise InputError(
            "A pipeline for a cluster needs tracking_uri, cluster.pipeline_root and cluster.image_repository. "
            "Add them to the config, or give them with --set."
        )
    if holds_credentials(config.tracking_uri):
        raise InputError(
            "tracking_uri holds a password, which would be written into the pipeline. Remove it, and give the tasks "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD through cluster.secrets."
        )
    if not config.tracking_uri.startswith(("http://", "https://")):
        raise InputError("tracking_uri: tasks on a cluster share no disk. Name an MLflow server, as https://HOST.")
    if not cluster.pipeline_root.startswith(("gs://", "s3://", "minio://")):
        raise InputError(
            f"{cluster.pipeline_root}: KFP keeps artifacts only in a bucket. Set cluster.pipeline_root to a gs://, "
            "s3:// or minio:// address."
        )
    cache_uri = str(config.shared_cache)
    if not cluster.reaches(cache_uri):
        raise InputError(
            f"{cache_uri}: tasks on a cluster share no disk. Set cache_uri to a gs:// or s3:// address, or to a path "
            "on one of cluster.volumes."
        )
    if kind == "vertex":
        _check_for_vertex(cluster)
    elif cluster.network or cluster.network_attachment:
        raise InputError("cluster.network and network_attachment are Vertex AI's. Remove them, or set cluster.project.")
    else:
        require_supported(version_of(cluster))
    platform = _Vertex if kind == "vertex" else _Kubeflow
    return platform(dsl.PIPELINE_JOB_ID_PLACEHOLDER, cache_uri, config=config, cluster=cluster)


def _check_for_vertex(cluster: Cluster) -> None:
    if not cluster.pipeline_root.startswith("gs://"):
        raise InputError(f"{cluster.pipeline_root}: Vertex AI needs a gs:// address as cluster.pipeline_root.")
    sections = {"cluster": cluster} | {f"cluster.resources.{name}": machine for name, machine in cluster.resources}
    for prefix, section in sections.items():
        for key in ("node_selector", "tolerations", "volumes", "image_pull_secrets", "storage_class"):
            if getattr(section, key, None):
                raise InputError(f"{prefix}.{key}: Vertex AI has no such setting. Remove it, or run on Kubeflow.")
