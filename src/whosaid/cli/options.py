"""Arguments that several commands take."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from whosaid.config.reading import Reading
from whosaid.core import storage
from whosaid.core.mlflow_address import DEFAULT_OUTPUT


class Command(NamedTuple):
    """For a module that has several."""

    add_arguments: Callable[[argparse.ArgumentParser], None]
    execute: Callable[[argparse.Namespace], None]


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


def add_pipeline(parser: argparse.ArgumentParser) -> None:
    summary = "`prediction` classifies the config's prediction.items and checks them for drift (default: %(default)s)"
    parser.add_argument("--pipeline", choices=("training", "prediction"), default="training", help=summary)


def local_folder(text: str) -> Path:
    if storage.is_remote(text):
        raise argparse.ArgumentTypeError(
            f"{text}: this folder holds a database, so it must be on a disk. To keep a run's work elsewhere, set "
            "tracking_uri and cache_uri."
        )
    return Path(text)


@contextmanager
def staged_folder(address: str) -> Iterator[Path]:
    """A folder to write into. One in a bucket is filled once all is written."""
    if not storage.is_remote(address):
        yield Path(address)
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        storage.copy_folder(scratch, address)


def add_output_folder(parser: argparse.ArgumentParser) -> None:
    summary = "the folder with the MLflow database, caches and runs (default: %(default)s)"
    parser.add_argument("--output", type=local_folder, default=DEFAULT_OUTPUT, metavar="DIR", help=summary)


def _encoding(name: str) -> str | None:
    return Reading(encoding=name).encoding


def add_model_and_items(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, or an MLflow URI such as models:/NAME/1")
    parser.add_argument("items", nargs="+", metavar="ITEMS", help="pictures or texts, folders of them, or tables")
    parser.add_argument("--id-column", metavar="NAME", help="the tables' column of ids, if it has no usual name")
    parser.add_argument("--encoding", type=_encoding, help="of text files and tables, such as cp1251")
    parser.add_argument(
        "--tracking-uri",
        metavar="URI",
        help="the MLflow that holds MODEL, or a run's output folder (default: MLFLOW_TRACKING_URI, or whosaid-output)",
    )
