"""Arguments that several commands take."""

import argparse
from pathlib import Path

from whosaid.core.mlflow_address import DEFAULT_OUTPUT


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="overrides",
        metavar="KEY=VALUE",
        help="change a config key, as in --set backbone.image_size=112 or --set 'methods=[bn, dn]'",
    )


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="the YAML config")
    add_overrides(parser)


def add_output_folder(parser: argparse.ArgumentParser, default: Path = DEFAULT_OUTPUT) -> None:
    summary = "the folder with the MLflow database, caches and runs (default: %(default)s)"
    parser.add_argument("--output", type=Path, default=default, metavar="DIR", help=summary)
