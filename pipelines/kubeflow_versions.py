"""What each release of Kubeflow Pipelines can do. Its server refuses a specification with a field that is new to it."""

import re

from whosaid.config.cluster_settings import Cluster
from whosaid.core.errors import InputError

Version = tuple[int, int]

OLDEST = (2, 16)  # the first to know a task's securityContext
SCHEDULES_KEEP_ACCOUNT = (2, 17)  # before it, a recurring run gets the default service account
RETRIES_ONLY_LOST_PODS = (2, 17)  # its manifests make OnError Argo's default
RETRY_POLICY = (2, 18)  # a task can choose its own
_ASSUMED = (2, 17)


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
