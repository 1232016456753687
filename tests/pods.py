"""The pipeline as it is compiled for a cluster, run by `kfp.local` the way that a cluster runs it.

Each task's compiled command runs in its image's packages, on an empty disk. Artifacts travel through a bucket, as
Kubeflow's launcher moves them.
"""

import json
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

from kfp import local
from kfp.local.status import Status
from kfp.local.subprocess_task_handler import SubprocessTaskHandler

from whosaid.core import storage
from whosaid.pipelines.dag import build_pipeline
from whosaid.pipelines.platform import cluster_platform


def run_in_pods(config, images, root):
    """`images` gives each image's bin folder. Returns what each task printed."""
    printed = {}

    def in_bucket(artifact):
        return artifact["uri"].replace(str(root), config.cluster.pipeline_root)

    def run(handler):
        task = json.loads(handler.full_command[handler.full_command.index("--executor_input") + 1])
        inputs, outputs = (
            [one for group in task[side].get("artifacts", {}).values() for one in group["artifacts"]]
            for side in ("inputs", "outputs")
        )
        with tempfile.TemporaryDirectory() as disk:
            for artifact in inputs:
                storage.copy_folder(in_bucket(artifact), artifact["uri"].replace(str(root), disk))
            image = handler.image.partition("/whosaid-")[2].partition(":")[0]
            own = {"PATH": f"{images[image]}:/usr/bin:/bin", "HOME": disk, "TMPDIR": disk}
            finished = subprocess.run(
                [part.replace(str(root), disk) for part in handler.full_command],
                env=own | handler.env_vars,
                cwd=disk,
                capture_output=True,
                text=True,
            )
            printed[handler.full_command[-1]] = finished.stdout + finished.stderr
            assert finished.returncode == 0, finished.stdout[-2000:] + finished.stderr[-4000:]
            for artifact in outputs:
                if (path := Path(artifact["uri"].replace(str(root), disk))).is_file():
                    storage.write_bytes(in_bucket(artifact), path.read_bytes())
                storage.copy_folder(str(path), in_bucket(artifact))
            if (summary := Path(task["outputs"]["outputFile"].replace(str(root), disk))).exists():
                storage.write_bytes(
                    task["outputs"]["outputFile"], summary.read_text().replace(disk, str(root)).encode()
                )
        return Status.SUCCESS

    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(root))
    with patch.object(SubprocessTaskHandler, "run", run):
        build_pipeline(config, cluster_platform(config, "vertex"))()
    return printed
