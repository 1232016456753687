"""Stored formats. Every stored folder has a versioned manifest, written last, so that a folder with one is whole."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from whosaid.core import storage
from whosaid.core.errors import InputError

VERSIONS = {
    "questions": 1,
    "snapshot": 1,
    "test-labels": 1,
    "ledger": 1,
    "news": 1,
    "picture-hashes": 3,
    "records": 1,
    "picture-cache": 1,
    "features": 2,  # 1 also held the consensus
    "consensus": 1,
    "kept": 1,
    "checkpoint": 1,
    "models": 1,
    "predictions": 1,
    "head-outputs": 1,
    "evaluation": 1,
    "evidence": 1,
    "answer-evidence": 1,
    "graders": 1,
    "audit": 1,
    "abstention": 1,
    "registration": 1,
    "learned": 1,
    "champion": 2,  # 1 held the champion alone
    "test-scores": 2,  # 1 had no seal
    "verdict": 1,
    "classifier": 3,  # 1 took pictures alone, and never abstained; 2 had kernel EM as its only estimator
    "run": 1,
    "results": 1,
    "profiles": 1,
    "drift": 1,
    "batch": 1,
}
MANIFEST = "manifest.json"


def write_json(path: Path | str, content: Any) -> None:
    storage.write_bytes(str(path), (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> Any:
    return json.loads(storage.read_bytes(str(path)))


def stamped(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"format": kind, "format_version": VERSIONS[kind], **content}


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    return checked(read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else {}, kind, str(folder))


def checked(content: dict[str, Any], kind: str, place: str) -> dict[str, Any]:
    if content.get("format") != kind:
        raise InputError(f"{place}: this is not a whosaid {kind}, or it was not written to the end.")
    if content["format_version"] > VERSIONS[kind]:
        raise InputError(
            f"{place}: {kind} format {content['format_version']} is newer than this release reads "
            f"({VERSIONS[kind]}). Upgrade whosaid."
        )
    return content


class Manifest(BaseModel):
    """An artifact's description. A field that a later version adds needs a default, so that older folders open."""

    model_config = ConfigDict(frozen=True)
    FORMAT: ClassVar[str]  # its name in VERSIONS

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate(read_manifest(folder, cls.FORMAT))

    def save(self, folder: Path) -> None:
        """After the artifact's other files."""
        write_json(folder / MANIFEST, stamped(self.FORMAT, self.model_dump(mode="json")))


def digest(content: Any) -> str:
    """A stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def packed(*unnamed: Any, **named: Any) -> bytes:
    """The bytes of an .npz file, which storage can write to any address."""
    content = io.BytesIO()
    np.savez(content, *unnamed, allow_pickle=False, **named)
    return content.getvalue()
