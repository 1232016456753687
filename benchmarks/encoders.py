"""Each encoder against its publisher's library: the least cosine on real items, and the ratio of their times.

    python -m venv .venv-publishers && .venv-publishers/bin/pip install -r benchmarks/peers/publishers.txt
    taskset -c 0 .venv/bin/python benchmarks/encoders.py [CASE...]

Both sides start from the files' bytes and are loaded and warm. The fastest of the rounds counts.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

from whosaid.config.backbone import Backbone
from whosaid.data.items import ItemForm
from whosaid.data.screening import ItemTraits
from whosaid.training.features.encoders import loaded_encoder

HERE = Path(__file__).parent
DATA = HERE.parents[1] / "shared" / "data"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"


class Case(NamedTuple):
    library: str
    model: str
    items: int
    backbone: dict[str, Any] | None = None  # where it is not the model's id alone


CASES = {
    "minilm": Case("sentences", MINILM, 400),
    "minilm-onnx": Case("sentences", MINILM, 400, {"name": "Xenova/all-MiniLM-L6-v2"}),
    "mpnet": Case("sentences", "sentence-transformers/all-mpnet-base-v2", 64),
    "multilingual": Case("sentences", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 128),
    "distilbert": Case("sentences", "distilbert/distilbert-base-uncased", 64),
    "roberta": Case("sentences", "FacebookAI/roberta-base", 64),
    "vit": Case("transformers", "google/vit-base-patch16-224", 12),
    "dinov2": Case("transformers", "facebook/dinov2-small", 24),
    "resnet18": Case("timm", RESNET, 64),
    "resnet18-onnx": Case("timm", RESNET, 64, {"name": "resnet18.onnx", "resize": "crop", "crop_share": 0.95}),
}


def real_items(kind: str, count: int) -> list[bytes]:
    """Half from each of two sets: square scenes and wide fundus photographs, or reviews and medical sentences."""
    names = ["labelme/images-train", "fundus_idrid/images"] if kind == "image" else ["sentiment/items", "medrel/items"]
    contents = []
    for name in names:
        cells = pq.read_table(DATA / f"{name}.parquet")[kind].to_pylist()
        if kind == "text":  # the publisher's library drops the end of a long text, which is no like for like
            cells = [text.encode() for text in cells if len(text) <= 300]
        contents += cells[: count // 2]
    return contents


def by_whosaid(backbone: Backbone, kind: Any, contents: list[bytes], rounds: int) -> tuple[np.ndarray, np.ndarray]:
    seconds = []
    with loaded_encoder(backbone, "resize", ItemTraits(form=ItemForm(kind=kind))) as (spec, embed):
        batches = [contents[start : start + spec.batch_size] for start in range(0, len(contents), spec.batch_size)]
        embed([spec.prepare(content) for content in contents[:2]])
        for _ in range(rounds):
            started = time.process_time(), time.perf_counter()
            vectors = np.concatenate([embed([spec.prepare(content) for content in batch]) for batch in batches])
            seconds.append([time.process_time() - started[0], time.perf_counter() - started[1]])
    return vectors[:, 0], np.min(seconds, axis=0)


def compare(name: str, python: str, rounds: int, scratch: Path) -> str:
    case = CASES[name]
    kind = "text" if case.library == "sentences" else "image"
    contents, section = real_items(kind, case.items), case.backbone or {"name": case.model}
    (scratch / "items").mkdir()
    for index, content in enumerate(contents):
        (scratch / "items" / f"{index:05d}").write_bytes(content)

    def peer(script: str, *arguments: object) -> None:
        subprocess.run([python, HERE / "peers" / script, *map(str, arguments)], check=True, capture_output=True)

    if section["name"].endswith(".onnx"):
        section = section | {"name": str(scratch / section["name"])}
        peer("export_onnx.py", f"hf-hub:{case.model}", section["name"])
    peer("publishers.py", case.library, case.model, scratch / "items", rounds, scratch / "theirs.npz")
    with np.load(scratch / "theirs.npz") as stored:
        theirs, their_seconds = stored["vectors"], stored["seconds"].min(axis=0)
    ours, seconds = by_whosaid(Backbone(**section), kind, contents, rounds)
    cosines = (ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    cpu, wall = seconds / their_seconds
    times = f"{seconds[0]:>9.2f}{their_seconds[0]:>9.2f}{cpu:>11.2f}{wall:>12.2f}"
    return f"{name:<15}{len(ours):>6}{cosines.min():>14.6f}{times}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--python", default=".venv-publishers/bin/python", help="with the publishers' libraries")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("encoder         items  least cosine    CPU s   theirs  CPU ratio  wall ratio")
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            print(compare(name, arguments.python, arguments.rounds, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
