import argparse
import os
import socket
import sys
from pathlib import Path

from whosaid.cli.options import add_output_folder
from whosaid.errors import InputError
from whosaid.tracking.address import DATABASE, sqlite_uri

_HOST = "127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="the same as --output")
    add_output_folder(parser)
    parser.add_argument("--port", type=int, default=5000, help="on this machine alone (default: %(default)s)")


def execute(arguments: argparse.Namespace) -> None:
    output = (arguments.folder or arguments.output).absolute()
    if not (output / DATABASE).is_file():
        raise InputError(
            f"{output}: no {DATABASE} here. Give the --output folder of a run, or run `whosaid demo` first."
        )
    try:
        socket.create_server((_HOST, arguments.port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {arguments.port} cannot be used ({error}). Choose another with --port.") from error
    print(f"MLflow is starting at http://{_HOST}:{arguments.port}; Ctrl-C stops it.", flush=True)
    server = ["server", "--backend-store-uri", sqlite_uri(output), "--host", _HOST, "--port", str(arguments.port)]
    options = [
        "--workers",
        "1",
        "--artifacts-destination",
        str(output / "artifacts"),
        "--uvicorn-opts",
        "--log-level warning",
    ]
    # MLflow's job runner serves only its generative features, and would start a dozen processes.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", *server, *options], environment)
