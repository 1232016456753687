"""What differs between a run on this machine and one on a cluster."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

from kfp import dsl

from whosaid import storage
from whosaid.config import Config
from whosaid.errors import InputError
from whosaid.tracking.address import without_password

Image = Literal["light", "beam", "training"]
_TRAINING_RETRIES = 2


@dataclass(frozen=True)
class Platform:
    run_key: str
    cache_uri: str
    artifact_root: str = ""
    image_repository: str | None = None  # None on this machine, where tasks are plain processes

    def place(self, task: dsl.PipelineTask, image: Image, cached: bool = True) -> dsl.PipelineTask:
        """KFP's cache key ignores what lies behind an address, so tasks that read or write outside it opt out."""
        if self.image_repository:
            task.set_container_image(f"{self.image_repository}/whosaid-{image}:{version('whosaid')}")
            if image == "training":
                task.set_retry(_TRAINING_RETRIES, backoff_duration="60s")  # each goes on from its checkpoint
        return task.set_caching_options(cached)

    def replicate_groups(self, config: Config) -> list[str]:
        """Each group trains in one task. On embeddings, starting TensorFlow takes longer than a replicate."""
        replicates = [str(replicate) for replicate in range(config.replicates)]
        return replicates if self.image_repository and config.backbone.mode == "finetune" else [",".join(replicates)]


def cluster_platform(config: Config) -> Platform:
    if not config.cluster or not config.tracking_uri:
        raise InputError(
            "A pipeline for a cluster needs tracking_uri, cluster.pipeline_root and cluster.image_repository. "
            "Add them to the config, or give them with --set."
        )
    if without_password(config.tracking_uri) != config.tracking_uri:
        raise InputError(
            "tracking_uri holds a password, which would be written into the pipeline. Remove it, and give the tasks "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD instead."
        )
    return Platform(
        run_key=dsl.PIPELINE_JOB_ID_PLACEHOLDER,
        cache_uri=config.cache_uri or storage.join(config.cluster.pipeline_root, "cache"),
        image_repository=config.cluster.image_repository.rstrip("/"),
    )
