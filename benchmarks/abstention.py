"""What a model trained on IDRiD abstains on, and what serving one picture costs beside its bare backbone."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from whosaid.inference.classifier import Classifier
from whosaid.inference.encoder import Embedder
from whosaid.registry.locate import classifier_folder

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from damage import DAMAGE, damaged, orange_disc

ALMOST_BLACK = ("mexico_0044", "mexico_0390", "mexico_0403")


def photographs(data: Path, copies: int) -> dict[str, list[bytes]]:
    gold = pd.read_csv(data / "fundus_idrid/gold.csv")
    images = pd.read_parquet(data / "fundus_idrid/images.parquet").set_index("image_id")["image"]
    test, raw = images[gold["image_id"][gold["split"] == "test"]].tolist(), sorted(data.glob("fundus_raw/images/*"))
    return {
        "IDRiD's test photographs": test,
        "almost black": [path.read_bytes() for path in raw if path.name.startswith(ALMOST_BLACK)],
        "an orange disc": [orange_disc()],
        "other cameras": [path.read_bytes() for path in raw if not path.name.startswith((*ALMOST_BLACK, "IDRiD"))],
        **{kind: [damaged(content, kind) for content in test[:copies]] for kind in DAMAGE},
    }


def cpu_milliseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """They take turns, so that a busy machine slows all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(21):
        for name, call in calls.items():
            started = time.process_time()
            call()
            seconds[name].append(time.process_time() - started)
    return {name: 1000 * statistics.median(own) for name, own in seconds.items()}


def main(folder: Path, data: Path, copies: int) -> None:
    classifier, sets = Classifier(folder), photographs(data, copies)
    for name, pictures in sets.items():
        rows = classifier.classify(pictures)
        abstained, refused = (sum(bool(row[column]) for row in rows) for column in ("abstained", "error"))
        print(f"{name}: abstains on {abstained} of {len(rows)}, and finds no disk in {refused}", flush=True)
    if classifier.encoder.runtime:
        encoder, picture = classifier.encoder, next(iter(sets.values()))[0]
        embed, pixels, views = (
            Embedder(encoder, folder / "backbone"),
            encoder.prepare(picture),
            classifier.manifest.views,
        )
        times = cpu_milliseconds(
            {
                "served": lambda: classifier.classify([picture]),
                "preparing and the backbone": lambda: embed([encoder.prepare(picture)], views),
                "the backbone alone": lambda: embed([pixels], views),
            }
        )
        for name, own in times.items():
            print(f"{name}: {own:.1f} CPU ms; serving takes {times['served'] / own:.2f} times that")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="such as models:/idrid@challenger, after a run of pipelines/idrid.yaml")
    parser.add_argument("--tracking-uri")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--copies", type=int, default=10, help="of each kind of damage")
    arguments = parser.parse_args()
    with classifier_folder(arguments.model, arguments.tracking_uri) as classifier_dir:
        main(classifier_dir, arguments.data, arguments.copies)
