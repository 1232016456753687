"""A prepared data set, and the files that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import yaml

from whosaid.core import storage
from whosaid.core.spreadsheet import write_csv
from whosaid.data.pictures import write_pictures


@dataclass(frozen=True)
class Project:
    pictures: dict[str, bytes]
    reference: list[tuple[str, str, str]]  # image_id, grade, split
    grade_columns: Sequence[str]
    grades: list[tuple]

    def write(self, name: str, credit: str, folder: Path) -> None:
        """The config is the example of the same name, pointed at these files. One that is there already stays."""
        write_pictures(folder / "images.parquet", self.pictures)
        write_csv(folder / "reference.csv", ("image_id", "grade", "split"), self.reference)
        write_csv(folder / "grades.csv", self.grade_columns, self.grades)
        storage.write_bytes(str(folder / "CREDIT.txt"), f"{credit}\n".encode())
        if not (folder / "config.yaml").exists():
            config = yaml.safe_load(files("whosaid").joinpath("pipelines", f"{name}.yaml").read_text())
            config["data"] |= {"grades": "grades.csv", "images": "images.parquet", "reference": "reference.csv"}
            storage.write_bytes(str(folder / "config.yaml"), yaml.safe_dump(config, sort_keys=False).encode())
