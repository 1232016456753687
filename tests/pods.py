"""A compiled specification, run by `kfp.local` the way that its platform runs it.

Each task's compiled command runs in its image's packages, on an empty disk. Artifacts travel whole through a bucket,
as Kubeflow's launcher moves them (downloadArtifacts in backend/src/v2/component/launcher_v2.go).
"""

import json
import subprocess
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import yaml
from kfp import compiler, components, local
from kfp.local.status import Status
from kfp.local.subprocess_task_handler import SubprocessTaskHandler
from platforms import pods_of

from whosaid.core import storage
from whosaid.pipelines.dag import build_pipeline
from whosaid.pipelines.platform import cluster_platform


@dataclass
class Pod:
    task: str
    printed: str
    succeeded: bool
    launcher_bytes: int  # of its input artifacts
    own_bytes: int  # what `meter` counted while its command ran


@dataclass
class Cluster:
    kind: str
    images: dict  # each image's bin folder
    secrets: dict = field(default_factory=dict)  # Kubernetes secrets, by name and key
    meter: object = lambda: 0
    killed: str | None = None  # a task that runs out of memory

    def run(self, config, root, **parameters):
        """Returns the pods in the order in which they ran, one at a time."""
        root.mkdir(parents=True)
        compiler.Compiler().compile(build_pipeline(config, cluster_platform(config, self.kind)), str(root / "p.yaml"))
        specification, *platform = yaml.safe_load_all((root / "p.yaml").read_text())
        settings, pods, turn = pods_of(*platform) if platform else {}, [], threading.Lock()

        def run_task(handler):
            with turn:
                own = settings.get(handler.full_command[-1].replace("_", "-"), {})
                pods.append(self._start(handler, own, str(root), config.cluster.pipeline_root))
                return Status.SUCCESS if pods[-1].succeeded else Status.FAILURE

        local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(root))
        with patch.object(SubprocessTaskHandler, "run", run_task), suppress(RuntimeError):
            components.load_component_from_text(yaml.safe_dump(specification))(**parameters)
        return pods

    def _environment(self, handler, settings, disk, mount):
        image = handler.image.partition("/whosaid-")[2].partition(":")[0]
        own = {"PATH": f"{self.images[image]}:/usr/bin:/bin", "HOME": disk, "TMPDIR": disk}
        own |= {"PYTHONPATH": str(Path(__file__).with_name("pod_site")), **handler.env_vars}
        for secret in settings.get("secretAsEnv", ()):
            own |= {key["envVar"]: self.secrets[secret["secretName"]][key["secretKey"]] for key in secret["keyToEnv"]}
        for volume in settings.get("genericEphemeralVolume", ()):
            own = {name: disk if value == volume["mountPath"] else value for name, value in own.items()}
        if self.kind == "vertex":
            own["POD_MOUNT"] = mount
        if handler.full_command[-1] == self.killed:
            own["POD_KILLED"] = mount
        return own

    def _start(self, handler, settings, root, bucket):
        command = list(handler.full_command)
        at = command.index("--executor_input") + 1
        task = json.loads(command[at])
        if self.kind == "kubeflow" and "status" in task["inputs"]["parameterValues"]:
            # 2.16's UpdateDAGExecutionsState never reaches the exit handler's own DAG, and resolve.go gives no message.
            task["inputs"]["parameterValues"]["status"] |= {"state": "RUNNING", "error": {}}
            command[at] = json.dumps(task)
        inputs, outputs = (
            [one["uri"] for group in task[side].get("artifacts", {}).values() for one in group["artifacts"]]
            for side in ("inputs", "outputs")
        )
        with tempfile.TemporaryDirectory() as disk:
            mount = Path(disk, "artifacts")
            for uri in inputs:
                storage.copy_folder(uri.replace(root, bucket), uri.replace(root, str(mount)))
            downloaded = sum(path.stat().st_size for path in mount.rglob("*") if path.is_file())
            before = self.meter()
            finished = subprocess.run(
                [part.replace(root, str(mount)) for part in command],
                env=self._environment(handler, settings, disk, str(mount)),
                cwd=disk,
                capture_output=True,
                text=True,
            )
            printed = finished.stdout + finished.stderr
            pod = Pod(command[-1], printed, not finished.returncode, downloaded, self.meter() - before)
            for uri in outputs:
                if (path := Path(uri.replace(root, str(mount)))).exists():
                    storage.copy(path, uri.replace(root, bucket))
            if (summary := Path(task["outputs"]["outputFile"].replace(root, str(mount)))).exists():
                storage.write_bytes(
                    task["outputs"]["outputFile"], summary.read_text().replace(str(mount), root).encode()
                )
        return pod


def printed_by_task(pods):
    """Of a run that must have succeeded."""
    assert pods, "nothing ran"
    for pod in pods:
        assert pod.succeeded, f"{pod.task}: {pod.printed[-5000:]}"
    return {pod.task: pod.printed for pod in pods}
