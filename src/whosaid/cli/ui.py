import argparse
import json
import os
import socket
import sys
from pathlib import Path
from urllib.parse import urlencode

from whosaid.cli.options import add_output_folder
from whosaid.core.errors import InputError
from whosaid.core.formats import read_json
from whosaid.core.mlflow_address import DATABASE, sqlite_uri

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
    if (output / "results.json").is_file():
        print(f"The latest run's methods: http://{_HOST}:{arguments.port}/{_compare_page(output)}", flush=True)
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
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PYTHONWARNINGS": "ignore", **os.environ}
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", *server, *options], environment)


def _compare_page(output: Path) -> str:
    results = read_json(output / "results.json")
    runs = [results["mlflow"]["method_runs"][method] for method in results["methods"]]
    query = {"runs": runs, "experiments": [results["mlflow"]["experiment_id"]]}
    return "#/compare-runs?" + urlencode({key: json.dumps(ids, separators=(",", ":")) for key, ids in query.items()})
