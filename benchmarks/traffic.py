"""What each task of the compiled paper preset downloads, and what a night stores.

    python benchmarks/traffic.py

Kubeflow's specification runs in the tests' stand-in pods against SeaweedFS (`make tools`), on IDRiD's photographs with
simulated graders. The methods, the pictures' size and their preparation are the preset's. So that it runs on a CPU, the
network is small-cnn, with one replicate of one epoch. The second night has new grades and a twentieth more pictures;
the third changes only a promotion margin.
"""

import argparse
import os
import socket
import socketserver
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import pandas as pd
from processes import DATA, ROOT, print_table

from whosaid.cli.main import main as whosaid
from whosaid.config.loading import validate
from whosaid.core import storage

sys.path.append(str(ROOT / "tests"))
from pods import Cluster, printed_by_task
from servers import answers, free_ports, running, seaweedfs

SOURCE = DATA / "fundus_idrid"


@contextmanager
def counting_relay(address: str, sent: list[int]) -> Iterator[str]:
    """A second address of the server on loopback. `sent` gets the length of all that the server sends through it."""

    def pump(source: socket.socket, target: socket.socket, lengths: list[int]) -> None:
        with suppress(OSError):
            while chunk := source.recv(1 << 20):
                lengths.append(len(chunk))
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", urlsplit(address).port)) as server:
                threading.Thread(target=pump, args=(self.request, server, []), daemon=True).start()
                pump(server, self.request, sent)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}"
        relay.shutdown()


def upload_inputs(folder: Path, count: int) -> dict[str, bytes]:
    """Returns the grades of the first night and of the later ones."""
    reference = pd.read_csv(SOURCE / "gold.csv", dtype=str).sample(count, random_state=0)
    reference.to_csv(folder / "gold.csv", index=False)
    whosaid(["simulate", str(folder / "gold.csv"), "--profile=paper", f"--output={folder}/simulated"])
    storage.copy(folder / "simulated" / "reference.csv", "s3://whosaid/data/reference.csv")
    for image_id, image in pd.read_parquet(SOURCE / "images.parquet", columns=["image_id", "image"]).to_numpy():
        if image_id in set(reference["image_id"]):
            storage.write_bytes(f"s3://whosaid/data/pictures/{image_id}.jpg", image)
    grades = pd.read_csv(folder / "simulated" / "grades.csv", dtype=str)
    late = grades["image_id"].isin(grades["image_id"].unique()[: count // 20])
    return {"first": grades[~late].to_csv(index=False).encode(), "later": grades.to_csv(index=False).encode()}


def stored_bytes() -> Counter[str]:
    parts = {"/entries/": "prepared pictures", "/shards/": "picture shards", "cache/": "rest of the cache"}
    sizes = Counter(dict.fromkeys([*parts.values(), "artifacts"], 0))
    for found in boto3.resource("s3").Bucket("whosaid").objects.filter(Prefix="pipeline/"):
        sizes[next((name for part, name in parts.items() if part in found.key), "artifacts")] += found.size
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pictures", type=int, default=160)
    count = parser.parse_args().pictures
    [port], sent = free_ports(1), []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        s3 = stack.enter_context(seaweedfs())
        os.environ.update(s3, MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
        boto3.client("s3").create_bucket(Bucket="whosaid")
        server = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--workers=1"]
        stack.enter_context(running(server, answers(f"http://127.0.0.1:{port}/health"), cwd=folder))
        keys = {name: s3.pop(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        s3["AWS_ENDPOINT_URL"] = stack.enter_context(counting_relay(s3["AWS_ENDPOINT_URL"], sent))
        grades = upload_inputs(folder, count)
        inputs = {name: f"s3://whosaid/data/{name}.csv" for name in ("grades", "reference")}
        settings = {
            "preset": "paper",
            "data": inputs | {"items": "s3://whosaid/data/pictures/*.jpg"},
            "backbone": {"name": "small-cnn", "image_size": 587},
            "heads": {"min_images": 10},
            "training": {"epochs": 1},
            "averaging": {"epochs": 1},
            "replicates": 1,
            "tracking_uri": f"http://127.0.0.1:{port}",
            "cluster": {
                "pipeline_root": "s3://whosaid/pipeline",
                "image_repository": "registry.example.org/team",
                "retries": 0,
                "environment": s3 | {"MLFLOW_DISABLE_TELEMETRY": "true", "TF_ENABLE_ONEDNN_OPTS": "1"},
                "secrets": {name: f"store/{name}" for name in keys},
            },
        }
        images = dict.fromkeys(("light", "beam", "training"), Path(sys.executable).parent)
        cluster = Cluster("kubeflow", images, {"store": keys}, meter=lambda: sum(sent))
        nights = [("first", "{}"), ("later", "{}"), ("later", '{"promotion.margin": 1}')]
        for night, (own_grades, overrides) in enumerate(nights, 1):
            storage.write_bytes(inputs["grades"], grades[own_grades])
            before = stored_bytes()
            with (folder / "log").open("a") as log, redirect_stdout(log), redirect_stderr(log):
                pods = cluster.run(validate(settings, "the benchmark"), folder / str(night), overrides=overrides)
            printed_by_task(pods)
            rows = [[pod.task, f"{pod.launcher_bytes / 1e6:.2f}", f"{pod.own_bytes / 1e6:.2f}"] for pod in pods]
            print_table([[f"night {night}", "MB by the launcher", "MB by the task"], *rows])
            added = [[name, f"{(size - before[name]) / 1e6:.2f}"] for name, size in stored_bytes().items()]
            print_table([[f"night {night}", "MB stored"], *added])
            sys.stdout.flush()


if __name__ == "__main__":
    main()
