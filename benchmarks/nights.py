"""Thirty nights of retraining on a frozen ResNet-18, with real digits and simulated graders.

New grades arrive every night, and among the nights are a new grader, a new class, a rollback and a full disk. It ends
with an error if a promise was broken. The folder must be a small file system of its own, since one night fills it:

    unshare -rm sh -c 'mount -t tmpfs -o size=400m none /mnt && python benchmarks/nights.py /mnt'
"""

import argparse
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import mlflow
import numpy as np
import pandas as pd
import yaml
from PIL import Image
from sklearn.datasets import load_digits

from whosaid.cli.main import main
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.pipelines import local, processes
from whosaid.pipelines.forkserver import ForkServer
from whosaid.stages.output_folder import files_below

NEW_GRADER, NEW_CLASS, ROLLBACK, FULL_DISK = 6, 10, 15, 19
RETENTION_FROM = 4  # the nights before show what one adds without it
GRADES_A_NIGHT = 12
LARGEST_DISK = 2e9


class Nights:
    """Of 270 pictures, 60 test and 40 validate. The last 50 show the digit that becomes a class later."""

    def __init__(self, inputs: Path, disk: Path) -> None:
        self.inputs, self.disk, self.output = inputs, disk, disk / "whosaid-output"
        self.random, digits = np.random.default_rng(0), load_digits(n_class=5)
        rows = [*np.flatnonzero(digits.target < 4)[:220], *np.flatnonzero(digits.target == 4)[:50]]
        self.labels, self.pictures = digits.target[rows], []
        (inputs / "images").mkdir()
        for number, pixels in enumerate(digits.images[rows]):
            content = io.BytesIO()
            Image.fromarray(np.rint(pixels * 255 / 16).astype(np.uint8)).save(content, "PNG")
            (inputs / "images" / f"{number}.png").write_bytes(content.getvalue())
            self.pictures.append(content.getvalue())
        self.splits = np.array(["train"] * 120 + ["val"] * 40 + ["test"] * 60 + ["train"] * 26 + ["val", "test"] * 12)
        self.known, self.graders, self.grades = 220, 6, []
        self.grade(np.repeat(np.arange(120), 2))

    def grade(self, images: np.ndarray, grader: int | None = None) -> None:
        for image in images:
            is_right = self.random.random() < 0.8
            label = self.labels[image] if is_right else self.random.integers(self.labels[: self.known].max() + 1)
            self.grades.append((image, f"g{self.random.integers(self.graders) if grader is None else grader}", label))

    def deliver(self, night: int) -> None:
        if night == NEW_GRADER:
            self.grade(np.arange(40), self.graders)
            self.graders += 1
        if night == NEW_CLASS:
            self.known = len(self.labels)
            self.grade(np.repeat(np.arange(220, 246), 2))
        self.grade(self.random.choice(np.flatnonzero(self.splits[: self.known] == "train"), GRADES_A_NIGHT))
        grades = pd.DataFrame(self.grades, columns=["image_id", "grader_id", "grade"])
        grades.to_csv(self.inputs / "grades.csv", index=False)
        reference = pd.DataFrame({"grade": self.labels, "split": self.splits})[: self.known]
        reference.to_csv(self.inputs / "reference.csv", index_label="image_id")
        config = {
            "name": "digits",
            "data": {"grades": "grades.csv", "items": "images", "reference": "reference.csv"},
            "backbone": {"name": "resnet18", "image_size": 32},
            "methods": ["kernel-em"],
            "promotion": {"margin": 30},  # so wide that there are earlier champions to go back to
            "retention": {"runs": 3, "rollbacks": 2} if night >= RETENTION_FROM else {},
        }
        (self.inputs / "config.yaml").write_text(yaml.safe_dump(config))

    def whosaid(self, *arguments: object, status: int = 0) -> str:
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()) as errors:
            found = main([*map(str, arguments), f"--output={self.output}"])
        said = printed.getvalue() + errors.getvalue()
        require(bool(found) == bool(status), said)
        require(bool(status) or "retention was not" not in said, said)
        return errors.getvalue().strip()

    def backbone_bytes(self) -> int:
        return next(self.output.glob("cache/pictures-*/*/encoder.zip")).stat().st_size

    def run_on_a_full_disk(self) -> str:
        """There is room to train and package the model, but MLflow's copy breaks off."""
        filler = self.disk / "filler"
        filler.write_bytes(bytes(shutil.disk_usage(self.disk).free - self.backbone_bytes() * 3 // 2))
        try:
            return self.whosaid("run", self.inputs / "config.yaml", status=1)
        finally:
            filler.unlink()

    def megabytes(self) -> tuple[float, float]:
        """On the disk, and with a shared file counted under each of its names."""
        found = [path.lstat() for path in files_below(self.output)]
        return sum({own.st_ino: own.st_size for own in found}.values()) / 1e6, sum(own.st_size for own in found) / 1e6

    def champion(self) -> tuple[int, float]:
        """Its version, and its accuracy on the first test pictures as MLflow serves it."""
        mlflow.set_tracking_uri(sqlite_uri(self.output))
        version = mlflow.MlflowClient().get_model_version_by_alias("digits", "champion").version
        model = mlflow.pyfunc.load_model("models:/digits@champion")
        grades = model.predict(pd.DataFrame({"image": self.pictures[160:220]}))["grade"]
        return int(version), 100 * float((grades.astype(int) == self.labels[160:220]).mean())


@contextmanager
def importing_once() -> Iterator[None]:
    """Each task is still a process of its own, but the libraries are not imported again every night."""
    servers: dict[str, ForkServer] = {}

    def server(environment: dict[str, str], *imports: list[str]) -> ForkServer:
        if str(imports) not in servers:
            servers[str(imports)] = ForkServer(environment, *imports)
        return servers[str(imports)]

    with (
        patch.object(processes, "ForkServer", server),
        patch.object(processes.ForkedTasks, "close"),
        patch.object(local, "_trains_networks", return_value=True),  # or each preprocessing imports TensorFlow anew
    ):
        yield
    for own in servers.values():
        own.close()


def require(holds: bool, failure: str) -> None:
    if not holds:
        raise SystemExit(failure)


def spend(nights: Nights, night: int) -> tuple[float, float]:
    """Returns the folder's megabytes in the morning."""
    nights.deliver(night)
    if night == FULL_DISK:
        before = nights.champion()
        print(f"On the full disk: {nights.run_on_a_full_disk()}")
    else:
        nights.whosaid("run", nights.inputs / "config.yaml")
    if night == NEW_CLASS:  # the gate leaves a change of classes to a person
        nights.whosaid("promote", "digits")
    if night == ROLLBACK:
        nights.whosaid("rollback", "digits")
    version, accuracy = nights.champion()
    on_disk, by_name = nights.megabytes()
    print(f"night {night}: {on_disk:.2f} MB ({by_name:.1f} by name), version {version}, {accuracy:.0f}%", flush=True)
    require(accuracy > 50, "the champion does not serve")
    require(night != FULL_DISK or (version, accuracy) == before, "the full disk changed the champion")
    return on_disk, by_name


def conclude(nights: Nights, sizes: np.ndarray) -> None:
    backbone = nights.backbone_bytes() / 1e6
    most, by_name = np.diff(sizes, axis=0).max(axis=0)
    print(f"The backbone has {backbone:.1f} MB. A night added at most {most:.2f} MB ({by_name:.1f} by name).")
    earlier, late = sizes[-16:-8, 0], sizes[-8:, 0]
    print(f"Over the last {len(late)} nights the folder had {late.min():.2f} to {late.max():.2f} MB.")
    for _ in range(2):
        nights.whosaid("rollback", "digits")
        version, accuracy = nights.champion()
        print(f"After a rollback: version {version}, {accuracy:.0f}%")
        require(accuracy > 50, "the earlier champion does not serve")
    require(by_name < 1.2 * backbone, "a night added more than one backbone")
    # Peaks are compared, because the versions that the gate still needs come and go.
    require(len(sizes) < 30 or late.max() < 1.01 * earlier.max(), "the folder goes on growing")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nights", type=int, default=30)
    arguments = parser.parse_args()
    require(shutil.disk_usage(arguments.folder).total < LARGEST_DISK, "Give a small file system of its own.")
    with tempfile.TemporaryDirectory() as scratch, importing_once():
        nights = Nights(Path(scratch), arguments.folder.absolute())
        conclude(nights, np.array([spend(nights, night) for night in range(1, arguments.nights + 1)]))
