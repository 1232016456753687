"""Retraining on LabelMe's real grades, through new grades, a worse model, overlaps, kills and an MLflow outage.

It stops with an error at the first promise that is broken. Training is shortened, and MLflow is a server on loopback.
"""

import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mlflow import MlflowClient
from processes import ROOT
from runs import Run, table, written

sys.path.append(str(ROOT / "tests"))
from servers import answers, free_ports, running

STAGES = (
    "ingest",
    "check_news",
    "aggregate",
    "preprocess",
    "train_doctor_net",
    "fit_averaging",
    "evaluate",
    "fit_abstention",
    "register",
    "score_champion",
)


class Nights:
    def __init__(self, folder: Path) -> None:
        [self.port], self.folder, self.grades = free_ports(1), folder, table("labelme", "grades.csv")
        self.grades = self.grades.sort_values("image_id", key=lambda ids: ids.str[::-1], kind="stable")
        address = f"http://127.0.0.1:{self.port}"
        settings = ("methods=[wdn]", "replicates=1", "training.epochs=15", "privileged=[]", "promotion.margin=3")
        self.run = Run("labelme", folder, f"data.grades={folder / 'grades'}", f"tracking_uri={address}", *settings)
        self.client, self.health, self.delivered = MlflowClient(address), answers(f"{address}/health"), 0

    def mlflow(self):
        store = (
            f"--backend-store-uri=sqlite:///{self.folder}/server.db",
            f"--artifacts-destination={self.folder}/server",
        )
        command = [sys.executable, "-m", "mlflow", "server", *store, f"--port={self.port}", "--workers=1"]
        return running(command, self.health, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})

    def deliver(self, count: int) -> None:
        written(self.grades[self.delivered : self.delivered + count], self.folder / "grades" / f"{self.delivered}.csv")
        self.delivered += count

    def registry(self) -> tuple[int, int]:
        """The number of versions, and the champion."""
        versions = self.client.search_model_versions("name = 'labelme'")
        return len(versions), int(self.client.get_model_version_by_alias("labelme", "champion").version)

    def until(self, stage: str) -> subprocess.Popen:
        command = list(map(str, self.run.command()))
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
        )
        next(line for line in process.stdout if line.split()[1:] == [stage])
        return process


def expect(claim: str, found: object, wanted: object) -> None:
    print(f"{claim}: {found}", flush=True)
    if found != wanted:
        raise SystemExit(f"expected {wanted}")


def main(folder: Path) -> None:
    nights = Nights(folder)
    run = nights.run
    with nights.mlflow():
        nights.deliver(2300)
        run.start()
        nights.deliver(230)
        run.start()
        changes = run.results["news"]["changes"]
        expect(
            f"{changes['grades_added']} new grades; pictures decoded",
            run.results["data"]["pictures_decoded"],
            changes["images_added"],
        )
        expect("versions and champion", nights.registry(), (2, 2))
        run.start("training={epochs: 1, learning_rate: 0.00001}")
        expect(f"a worse model ({run.results['promotion']['reason']})", nights.registry(), (3, 2))

        nights.deliver(5)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: run.start(), range(2)))
        expect("versions after two overlapping runs", nights.registry()[0], 4)

        nights.deliver(5)
        before = nights.registry()
        for stage in STAGES:
            with nights.until(stage) as process:
                os.killpg(process.pid, signal.SIGKILL)
            versions, champion = nights.registry()
            is_registered = STAGES.index(stage) > STAGES.index("register")
            expect(f"killed in {stage}", (versions - is_registered, champion), before)
        run.start()
        expect("versions after the next run", nights.registry()[0], 5)

        nights.deliver(5)
        before, process = nights.registry(), nights.until("train_doctor_net")
    process.communicate()
    expect("exit status when MLflow goes down", process.returncode, 1)
    with nights.mlflow():
        expect("when it is back", nights.registry(), before)
        run.start()
        run.start()
        expect("versions after two more runs", nights.registry()[0], 6)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
