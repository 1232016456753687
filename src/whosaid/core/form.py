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
    # Where they share a fine-tuned network: each one's span of its outputs. Its files lie above the subfolders.
    heads: dict[str, tuple[int, int]] = {}

    @property
    def several(self) -> bool:
        return len(self.names) + len(self.left_out) > 1

    def part(self, folder: Path, name: str) -> Path:
        return folder / f"question-{plain_name(name)}" if self.several else folder

    def column(self, name: str, column: str) -> str:
        return f"{name}.{column}" if self.several else column

    def answering(self, asked: "Form") -> dict[str, str]:
        """Its own name for each of those questions that it has. An unnamed one is any single question."""
        if len(self.names) == len(asked.names) == 1 and "" in self.names + asked.names:
            return {asked.names[0]: self.names[0]}
        return {name: name for name in asked.names if name in self.names}

    def prefix(self, name: str) -> str:
        """Of the names of a question's runs and metrics in MLflow."""
        return f"{plain_name(name)}/" if self.several else ""

    @classmethod
    def load(cls, folder: Path) -> Self:
        file = folder / FORM_FILE
        return cls.model_validate(checked(read_json(file), "questions", str(file))) if file.is_file() else cls()

    def save(self, folder: Path) -> None:
        if self != Form():
            write_json(folder / FORM_FILE, stamped("questions", self.model_dump()))
