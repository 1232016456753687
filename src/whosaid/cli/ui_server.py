"""MLflow's server in this process, with a start page of our choice. Its own is about tracing language models."""

import json
import os
import warnings
from pathlib import Path

from whosaid.core.mlflow_address import ARTIFACTS, quoted_path, sqlite_uri

_SCRIPT = """<script>
if (!location.hash) history.replaceState(null, "", %s);
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
</script>"""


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
