"""Each model's latest report and results. The first model's lie at the top, and any other's in models/NAME."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from whosaid.core import storage
from whosaid.core.formats import read_json
from whosaid.core.relocation import MODELS, RESULTS, follow_results
from whosaid.stages.output.locks import exclusive

# results.json comes last: where it is current, so are the others.
FILES = (
    "set_aside.csv",
    "consensus.csv",
    "evidence.npz",
    "graders.csv",
    "grader_confusion.csv",
    "test_predictions.csv",
    "flips.csv",
    "MODEL_CARD.md",
    "report.html",
    "verdict.json",
    RESULTS,
)
_DEMO = "demo"


def model_shown(folder: Path) -> str | None:
    with suppress(ValueError, KeyError, TypeError):  # a damaged file shows none, and the next run replaces it
        if (folder / RESULTS).is_file():
            return read_json(folder / RESULTS)["mlflow"]["model_name"]
    return None


def folders_by_model(output: Path) -> dict[str, Path]:
    folders = [output, *sorted(output.glob(f"{MODELS}/*"))]
    return {name: folder for folder in folders if (name := model_shown(folder))}


def is_demo(output: Path, name: str) -> bool:
    return name == _DEMO and (output / _DEMO).is_dir()


def folder_of(output: Path, name: str) -> Path:
    """Where the model is shown, or would be."""
    own = output / MODELS / name
    return output if model_shown(output) in (name, None) and not (own / RESULTS).is_file() else own


def best_file(output: Path, name: str) -> Path:
    """Where `whosaid tune` puts its config: at the top, unless another model's lies there."""
    top, own = output / "best.yaml", output / MODELS / name / "best.yaml"
    with suppress(yaml.YAMLError, AttributeError):
        if own.is_file() or (top.is_file() and yaml.safe_load(top.read_bytes()).get("name", "whosaid") != name):
            return own
    return top


def show(output: Path, name: str, sources: Mapping[str, Path]) -> Path:
    """`sources` has one run's files by name. Returns the folder that now shows them."""
    contents = {file: sources[file].read_bytes() for file in FILES if file in sources}
    with exclusive(output / ".showing"):
        if name != _DEMO and is_demo(output, model_shown(output) or "") and name not in folders_by_model(output):
            _move(output, output / MODELS / _DEMO)  # a trial should not keep the best place for good
        folder = folder_of(output, name)
        for file, content in contents.items():
            storage.write_bytes(str(folder / file), content)
        follow_results(output)
    return folder


def _move(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for file in FILES:
        if (source / file).is_file():
            (source / file).replace(target / file)
