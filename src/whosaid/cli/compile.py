import argparse
import json

import yaml

from whosaid.cli.cluster import Target, add_target
from whosaid.cli.overwriting import require_replaceable
from whosaid.core import storage

_BEGINNINGS = (b"# PIPELINE DEFINITION", b'{\n  "pipeline_spec"', b'{\n  "components"')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("--output", required=True, metavar="FILE", help="YAML, or JSON if it ends in .json")


def _is_compiled(address: str) -> bool:
    return storage.is_file(address) and storage.read_bytes(address).startswith(_BEGINNINGS)


def execute(arguments: argparse.Namespace) -> None:
    if not _is_compiled(arguments.output):  # its parameters can pass for a table of grades
        require_replaceable([arguments.output], [arguments.config])
    pipeline = Target(arguments).compiled()
    text = pipeline.specification
    if arguments.output.endswith(".json"):
        spec, *platform = yaml.safe_load_all(text)
        text = json.dumps({"pipeline_spec": spec, "platform_spec": platform[0]} if platform else spec, indent=2)
    storage.write_bytes(arguments.output, text.encode())
    print(f"Wrote {pipeline.name}, version {pipeline.version}, to {arguments.output}")
