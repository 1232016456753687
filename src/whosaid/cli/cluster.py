"""What `compile`, `submit` and `schedule` share."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from kfp import compiler

from whosaid.cli.options import add_config
from whosaid.config import Config, load_config
from whosaid.config.loading import addresses_in
from whosaid.core import storage
from whosaid.core.code_version import code_version
from whosaid.core.formats import digest
from whosaid.pipelines.clusters.api import Compiled, PipelinesApi, cluster_of
from whosaid.pipelines.dag import build_pipeline
from whosaid.pipelines.platform import cluster_platform, pipeline_name


def add_target(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--platform", choices=("kubeflow", "vertex"), help="default: vertex if cluster.project is set, else kubeflow"
    )


class Target:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.config: Config = load_config(arguments.config, arguments.overrides)
        self.kind = arguments.platform or (
            "vertex" if self.config.cluster and self.config.cluster.project else "kubeflow"
        )
        self.name = pipeline_name(self.config)

    def compiled(self) -> Compiled:
        pipeline = build_pipeline(self.config, cluster_platform(self.config, self.kind))
        if local := [key for key, address in addresses_in(self.config) if not storage.is_bucket(address)]:
            print(f"warning: tasks on a cluster cannot read this machine's paths: {', '.join(local)}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "pipeline.yaml")
            compiler.Compiler().compile(pipeline, str(file))
            specification = file.read_text()
        cluster = cluster_of(self.config)
        content = digest([specification, cluster.pipeline_root, cluster.service_account])[:10]
        return Compiled(self.name, re.sub(r"\W", "-", f"{code_version()}-{content}"), specification)

    def api(self) -> PipelinesApi:
        if self.kind == "vertex":
            from whosaid.pipelines.clusters.vertex import Vertex  # takes seconds to import

            return Vertex(cluster_of(self.config))
        from whosaid.pipelines.clusters.kubeflow import Kubeflow

        return Kubeflow(cluster_of(self.config))
