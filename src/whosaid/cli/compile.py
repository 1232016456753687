import argparse
import tempfile
from pathlib import Path

from kfp import compiler

from whosaid import storage
from whosaid.cli.options import add_config
from whosaid.config import load_config
from whosaid.pipelines.dag import build_pipeline
from whosaid.pipelines.platform import cluster_platform


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="YAML, or JSON if it ends in .json")
    parser.add_argument(
        "--platform", choices=("kubeflow", "vertex"), default="kubeflow", help="both take the same specification"
    )


def execute(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    pipeline = build_pipeline(config, cluster_platform(config))
    with tempfile.TemporaryDirectory() as scratch:
        compiled = Path(scratch, "pipeline.json" if arguments.output.suffix == ".json" else "pipeline.yaml")
        compiler.Compiler().compile(pipeline, str(compiled))
        storage.write_bytes(str(arguments.output), compiled.read_bytes())
    print(f"Wrote {arguments.output}")
