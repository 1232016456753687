"""The questions of a run or a model, and where each one's files lie.

With several, an artifact has a subfolder for each, which holds what a single question's artifact holds.
"""

import re
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from whosaid.core.formats import checked, digest, read_json, stamped, write_json

FORM_FILE = "questions.json"


def plain_name(name: str) -> str:
    """A question's name, in a form that suits a folder and MLflow."""
    plain = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:40]
    return name if plain == name else f"{plain}-{digest(name)[:6]}"


class Form(BaseModel):
    names: list[str] = [""]  # those that are learned. The empty name is that of grades which name no question
    left_out: dict[str, str] = {}  # the others, with the reason

    @property
    def several(self) -> bool:
        return len(self.names) + len(self.left_out) > 1

    def part(self, folder: Path, name: str) -> Path:
        return folder / f"question-{plain_name(name)}" if self.several else folder

    def column(self, name: str, column: str) -> str:
        return f"{name}.{column}" if self.several else column

    @classmethod
    def load(cls, folder: Path) -> Self:
        file = folder / FORM_FILE
        return cls.model_validate(checked(read_json(file), "questions", str(file))) if file.is_file() else cls()

    def save(self, folder: Path) -> None:
        if self != Form():
            write_json(folder / FORM_FILE, stamped("questions", self.model_dump()))
