"""What `submit` and `schedule` need of a platform."""

from dataclasses import dataclass
from typing import Protocol

from whosaid.config import Config
from whosaid.config.cluster_settings import Cluster
from whosaid.core.errors import InputError


@dataclass(frozen=True)
class Compiled:
    name: str
    version: str  # the code's version, and a hash of the specification
    specification: str  # YAML


@dataclass(frozen=True)
class Schedule:
    id: str
    name: str
    cron: str
    version: str
    paused: bool


class PipelinesApi(Protocol):
    """Schedules run one run at a time, and do not catch up on those that they missed."""

    def submit(self, pipeline: Compiled) -> str:
        """Returns where to watch the run."""

    def schedules(self) -> list[Schedule]:
        """All of them, oldest first."""

    def save(self, pipeline: Compiled, cron: str, paused: bool, existing: Schedule | None) -> None: ...

    def set_paused(self, schedule: Schedule, paused: bool) -> None: ...

    def delete(self, schedule: Schedule) -> None: ...


def cluster_of(config: Config) -> Cluster:
    if not config.cluster:
        raise InputError("The config has no cluster section. Add cluster.pipeline_root and cluster.image_repository.")
    return config.cluster
