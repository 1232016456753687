"""MLflow's server in this process, with a start page of our choice. Its own is about tracing language models."""

import argparse
import json
import os
import socket
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

from whosaid.cli.options import add_output_folder, local_folder
from whosaid.core.errors import InputError
from whosaid.core.mlflow_address import ARTIFACTS, DATABASE, VIEW, VIEW_TAG, quoted_path, sqlite_uri
from whosaid.core.relocation import follow_folder

_HOST = "127.0.0.1"
_SCRIPT = """<script>
if (!location.hash) history.replaceState(null, "", %s);
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
</script>"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=local_folder, metavar="DIR", help="the same as --output")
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
    follow_folder(output / DATABASE)
    address = f"http://{_HOST}:{arguments.port}"
    pages = _experiment_pages(output)
    start_page = next(iter(pages.values()), "#/experiments")
    print(f"MLflow is starting at {address}/{start_page}", flush=True)
    for name in list(pages)[1:]:
        print(f"{name}: {address}/{pages[name]}")
    print("Ctrl-C stops it.", flush=True)
    serve(output, _HOST, arguments.port, start_page)


def _experiment_pages(output: Path) -> dict[str, str]:
    """By name, the one that ran last first. Each shows its latest table of methods, or else its runs."""
    query = """
        SELECT experiments.name, experiment_id,
            experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = ?)
        FROM experiments JOIN runs USING (experiment_id) WHERE runs.lifecycle_stage = 'active'
        GROUP BY experiment_id ORDER BY max(start_time) DESC"""
    with closing(sqlite3.connect(output / DATABASE, timeout=60)) as database:
        try:
            found = database.execute(query, [VIEW_TAG]).fetchall()
        except sqlite3.DatabaseError as error:
            raise InputError(f"{output / DATABASE}: not an MLflow database ({error}). Restore it.") from error
    return {name: f"#/experiments/{number}/runs" + f"?viewStateShareKey={VIEW}" * seen for name, number, seen in found}


def serve(output: Path, host: str, port: int, start_page: str) -> None:
    warnings.simplefilter("ignore")
    os.environ |= {  # as `mlflow server` tells its workers, before they import it
        "_MLFLOW_SERVER_FILE_STORE": sqlite_uri(output),
        "_MLFLOW_SERVER_REGISTRY_STORE": sqlite_uri(output),
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": quoted_path(output / ARTIFACTS),
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        "_MLFLOW_SGI_NAME": "uvicorn",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    import uvicorn
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    index = Path(pages.static_folder, "index.html").read_text("utf-8")
    pages.view_functions["serve"] = lambda: index.replace("</head>", _SCRIPT % json.dumps(start_page) + "</head>", 1)
    uvicorn.run(app, host=host, port=port, log_level="warning")
