"""`promote` and `rollback`: a person moves the champion, and the output folder follows."""

import argparse
import getpass
import os
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

from whosaid.cli.options import Command
from whosaid.config import load_config
from whosaid.core.errors import InputError
from whosaid.core.formats import read_json
from whosaid.core.mlflow_address import DATABASE, DEFAULT_OUTPUT, existing_registry, sqlite_file
from whosaid.evaluation.report.summary import restate
from whosaid.registry.tracking.client import MISSING, connect, reaching_mlflow, unless
from whosaid.registry.versions import Act, Registry
from whosaid.stages.output_folder import folder_of

Move = Callable[[Registry, int | None, Act], tuple[int | None, int]]


def _add_arguments(parser: argparse.ArgumentParser, default_version: str) -> None:
    parser.add_argument("model", metavar="CONFIG|NAME", help="a config, or the registered model's name")
    parser.add_argument("--to", type=int, metavar="VERSION", help=f"default: {default_version}")
    parser.add_argument("--reason", metavar="TEXT", default="no reason was given", help="why, for the record")
    parser.add_argument("--by", metavar="NAME", help="who, for the record (default: your MLflow or login name)")
    parser.add_argument(
        "--tracking-uri",
        metavar="URI|DIR",
        help="an MLflow, or an output folder (default: the config's, MLFLOW_TRACKING_URI, or whosaid-output)",
    )
    parser.add_argument("--output", metavar="DIR", help="the output folder to keep true (default: whosaid-output)")


def _move_champion(arguments: argparse.Namespace, move: Move) -> None:
    name, configured = arguments.model, None
    if Path(name).is_file() or name.endswith((".yaml", ".yml")):
        config = load_config(name)
        name, configured = config.name, config.tracking_uri
    output, address = arguments.output, arguments.tracking_uri or configured
    if output and not address and (Path(output) / DATABASE).is_file():  # or another MLflow's champion would move
        raise InputError(f"--output does not say which MLflow is meant. Give --tracking-uri {output} instead.")
    tracking_uri = existing_registry(address, name)
    registry = Registry(connect(tracking_uri), name)
    act = Act.now(arguments.by or _user(), arguments.reason)
    with reaching_mlflow():
        with registry.locked(f"{act.by}-{uuid.uuid4().hex}", create=False):
            was, now = move(registry, arguments.to, act)
        why = f"{act.by} made version {now} the champion at {act.at} ({act.because})."
        folders = {Path(output or DEFAULT_OUTPUT)}
        if database := sqlite_file(tracking_uri):
            folders.add(database.parent)
        for folder in folders:
            if _shows_a_run_of(folder_of(folder, name), registry):
                restate(folder_of(folder, name), name, now, why)
    instead = f", in place of {was}" if was else ""
    print(f"The champion of {name} is now version {now}{instead}. Restart its servers to load it.")


def _user() -> str:
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except KeyError:  # a container's user may have no name
        return f"user {os.getuid()}"


def _shows_a_run_of(folder: Path, registry: Registry) -> bool:
    """Another MLflow may have a model of the same name."""
    if (folder / "results.json").is_file():
        with unless(MISSING):
            return bool(registry.client.get_run(read_json(folder / "results.json")["mlflow"]["run_id"]))
    return False


PROMOTE = Command(
    partial(_add_arguments, default_version="the challenger"), partial(_move_champion, move=Registry.promote_by_hand)
)
ROLLBACK = Command(
    partial(_add_arguments, default_version="the version that the champion replaced"),
    partial(_move_champion, move=Registry.roll_back),
)
