"""What `compile`, `submit` and `schedule` share."""

import argparse
import re
import tempfile
from pathlib import Path

from kfp import compiler

from whosaid.cli.console import warn
from whosaid.cli.options import add_config, add_pipeline
from whosaid.config import Config, load_config
from whosaid.config.loading import addresses_in
from whosaid.core.code_version import code_version
from whosaid.core.errors import InputError
from whosaid.core.formats import digest
from whosaid.pipelines.clusters.interface import Compiled, PipelinesApi, cluster_of
from whosaid.pipelines.clusters.kubeflow import Kubeflow
from whosaid.pipelines.dag import build_pipeline
from whosaid.pipelines.kubeflow_versions import (
    SCHEDULES_KEEP_ACCOUNT,
    parse_version,
    require_supported,
    shown,
    version_of,
)
from whosaid.pipelines.platform import cluster_platform, pipeline_name
from whosaid.pipelines.prediction_dag import build_prediction_pipeline, prediction_name


def add_target(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_pipeline(parser)
    parser.add_argument(
        "--platform", choices=("kubeflow", "vertex"), help="default: vertex if cluster.project is set, else kubeflow"
    )


class Target:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.config: Config = load_config(arguments.config, arguments.overrides)
        self.kind = arguments.platform or (
            "vertex" if self.config.cluster and self.config.cluster.project else "kubeflow"
        )
        self.predicts = arguments.pipeline == "prediction"
        self.name = prediction_name(self.config) if self.predicts else pipeline_name(self.config)

    def compiled_for_server(self, scheduled: bool = False) -> Compiled:
        """Checks Kubeflow's release first, and compiles for it."""
        cluster = cluster_of(self.config)
        cluster_platform(self.config, self.kind)  # what is wrong with the config is told without a server
        if self.kind == "vertex":
            return self.compiled()
        release = Kubeflow(cluster).release()
        if not (version := parse_version(release)):
            version = version_of(cluster)
            if not cluster.kubeflow_version:
                warn(f"Kubeflow names no release, so {shown(version)} is assumed. Set cluster.kubeflow_version.")
        if scheduled and cluster.service_account and version < SCHEDULES_KEEP_ACCOUNT:
            require_supported(version)
            raise InputError(
                f"Kubeflow Pipelines {shown(version)} ignores a schedule's service account. Upgrade it to "
                f"{shown(SCHEDULES_KEEP_ACCOUNT)}, or remove cluster.service_account and use the namespace's default."
            )
        cluster = cluster.model_copy(update={"kubeflow_version": shown(version)})
        self.config = self.config.model_copy(update={"cluster": cluster})
        return self.compiled()

    def compiled(self) -> Compiled:
        build = build_prediction_pipeline if self.predicts else build_pipeline
        pipeline = build(self.config, cluster_platform(self.config, self.kind))
        cluster = cluster_of(self.config)
        read = [(key, at) for key, at in addresses_in(self.config) if key.startswith("prediction.") == self.predicts]
        if local := [key for key, address in read if not cluster.reaches(address)]:
            warn(f"tasks on a cluster cannot read this machine's paths: {', '.join(local)}")
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "pipeline.yaml")
            compiler.Compiler().compile(pipeline, str(file))
            specification = file.read_text()
        content = digest([specification, cluster.model_dump()])[:10]
        return Compiled(self.name, re.sub(r"\W", "-", f"{code_version()}-{content}"), specification)

    def api(self) -> PipelinesApi:
        if self.kind == "vertex":
            from whosaid.pipelines.clusters.vertex import Vertex  # takes seconds to import

            return Vertex(cluster_of(self.config))
        return Kubeflow(cluster_of(self.config))
