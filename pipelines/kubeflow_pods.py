"""What a task's pod gets on Kubeflow."""

import re

from kfp import dsl

from whosaid.config.cluster_settings import Cluster, Machine, Nodes
from whosaid.core.errors import InputError
from whosaid.core.storage.scratch import SCRATCH_VARIABLE

_USER_ID = 10001  # the images' user
_SCRATCH = "/scratch"


def equip(task: dsl.PipelineTask, cluster: Cluster, machine: Machine, on_gpu: bool) -> None:
    from kfp import kubernetes

    task.set_cpu_request(f"{machine.cpu:g}").set_memory_request(machine.memory)
    kubernetes.add_pod_label(task, "whosaid/mlflow-client", "true")  # for the network policy in infra/
    kubernetes.set_security_context(task, run_as_user=_USER_ID, run_as_group=_USER_ID, run_as_non_root=True)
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
