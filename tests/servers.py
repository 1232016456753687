"""Real servers on loopback, started and ended by the tests."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests

ROOT = Path(__file__).parents[1]


def tool(name):
    if not (found := shutil.which(name, path=f"{ROOT}/.tools/bin:{os.environ['PATH']}")):
        pytest.skip(f"{name} is not installed; `make tools` installs it")
    return found


def free_ports(count):
    with ExitStack() as probes:
        return [probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def answers(url, **options):
    return lambda: requests.get(url, timeout=30, **options).status_code < 500


@contextmanager
def running(command, ready, environment=None, **options):
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | (environment or {}),
            stdout=log,
            stderr=log,
            start_new_session=True,
            **options,
        )
        try:
            deadline = time.monotonic() + 300
            while not _is_ready(ready):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-3000:]}")
                time.sleep(0.2)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_ready(ready):
    try:
        return ready()
    except OSError:
        return False


@contextmanager
def gcs_emulator():
    """Has the bucket `whosaid`. Yields the variables that lead a client to it, as do the next two."""
    [port] = free_ports(1)
    address = f"http://127.0.0.1:{port}"
    start = ["start", "--host=127.0.0.1", f"--port={port}", "--in-memory", "--default-bucket=whosaid", "-q"]
    with running([sys.executable, "-m", "gcp_storage_emulator", *start], answers(address)):
        yield {"STORAGE_EMULATOR_HOST": address}


@contextmanager
def seaweedfs():
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "SEAWEEDFS_FILER": f"http://127.0.0.1:{ports['filer.port']}",
    }
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-volume.max=0", "-s3", "-s3.port.iceberg=0"]
        flags += ["-master.volumeSizeLimitMB=256", *(f"-{name}={port}" for name, port in ports.items())]
        with running([tool("weed"), "server", *flags], answers(variables["AWS_ENDPOINT_URL"]), variables):
            yield variables


@contextmanager
def postgres():
    [port], programs = free_ports(1), Path(tool("initdb")).parent
    variables = {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "mlflow", "PGDATABASE": "postgres"}
    variables["PGPASSWORD"] = secrets.token_hex(10)
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        Path(folder, "password").write_text(variables["PGPASSWORD"])
        create = [programs / "initdb", "-D", "data", "-U", "mlflow", "-A", "scram-sha-256", "--pwfile=password", "-N"]
        subprocess.run(create, check=True, capture_output=True, **options)

        def ready():
            return not subprocess.run([programs / "pg_isready", "-q"], env=variables).returncode

        with running([programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", ""], ready, variables, **options):
            yield variables


def mlflow_server(port, stores):
    """As its image starts it. `stores` are the variables of PostgreSQL and SeaweedFS."""
    command = [
        sys.executable,
        ROOT / "docker" / "mlflow_server.py",
        "--host=127.0.0.1",
        f"--port={port}",
        "--workers=1",
    ]
    bucket = {"ARTIFACTS": "s3://whosaid/mlflow", "CREATE_BUCKET": "true"}
    return running(command, answers(f"http://127.0.0.1:{port}/health"), stores | bucket)


@contextmanager
def mlflow_with_logins(folder, *users):
    """Without a default permission. Yields its address and the password that the users, who are no admins, share."""
    [port], password = free_ports(1), secrets.token_hex(12)
    address, admin = f"http://127.0.0.1:{port}", ("admin", secrets.token_hex(12))
    (folder / "auth.ini").write_text(
        f"[mlflow]\ndefault_permission = NO_PERMISSIONS\ndatabase_uri = sqlite:///{folder}/auth.db\n"
        "admin_username = admin\nauth_cache_ttl_seconds = 600\n"  # hashing the password is most of a request
    )
    variables = {
        "MLFLOW_AUTH_CONFIG_PATH": f"{folder}/auth.ini",
        "MLFLOW_AUTH_ADMIN_PASSWORD": admin[1],
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(12),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [sys.executable, "-m", "mlflow", "server", "--app-name=basic-auth", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{folder}/mlflow.db", f"--artifacts-destination={folder}/artifacts"]
    with running(command, answers(f"{address}/health"), variables, cwd=folder):
        for user in users:
            login = {"username": user, "password": password}
            requests.post(f"{address}/api/2.0/mlflow/users/create", json=login, auth=admin).raise_for_status()
        yield address, password


@contextmanager
def stand_in(answer):
    """An HTTP server in this process. `answer(method, path, query, body, headers)` gives a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                status, reply = answer(self.command, url.path, dict(parse_qsl(url.query)), body, self.headers)
            except Exception as error:
                status, reply = 400, {"error": {"code": 400, "message": repr(error)}}
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
