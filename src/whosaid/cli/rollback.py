import argparse
import uuid
from pathlib import Path

from whosaid.config import load_config
from whosaid.core.mlflow_address import existing_registry
from whosaid.registry.tracking.client import connect, reaching_mlflow
from whosaid.registry.versions import Registry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="CONFIG|NAME", help="a config, or the registered model's name")
    parser.add_argument("--to", type=int, metavar="VERSION", help="default: the version that the champion replaced")
    parser.add_argument(
        "--tracking-uri",
        "--output",
        metavar="URI|DIR",
        help="default: the config's tracking_uri, MLFLOW_TRACKING_URI, or whosaid-output",
    )


def execute(arguments: argparse.Namespace) -> None:
    name, tracking_uri = arguments.model, arguments.tracking_uri
    if Path(name).is_file() or name.endswith((".yaml", ".yml")):
        config = load_config(name)
        name, tracking_uri = config.name, tracking_uri or config.tracking_uri
    registry = Registry(connect(existing_registry(tracking_uri, name)), name)
    with reaching_mlflow(), registry.locked(f"rollback-{uuid.uuid4().hex}"):
        was, now = registry.roll_back(arguments.to)
    print(f"The champion of {name} is now version {now}, in place of {was}. Restart its servers to load it.")
