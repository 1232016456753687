"""Consensus accuracy and confidence on real grades, beside crowd-kit's Dawid-Skene; and the time of `whosaid check`."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from processes import DATA, WHOSAID, measure, peer, print_table

from whosaid import find_consensus

METHODS = ("majority", "dawid-skene", "auto")
SETS = (
    *("label_only/bluebirds", "label_only/dogs", "label_only/chexpert", "labelme", "music", "sentiment"),
    *("movie_ratings", "medrel", "cifar10n", "cifar10h"),
)
THINNED = {"label_only/dogs": 3, "music": 2, "medrel": 3}  # to that many grades an image
# Of github.com/yuan-li/truth-inference-at-scale. The default was designed with the first six in view.
PUBLIC = (
    *("web", "s4_Face*", "d_jn-product", "trec", "CF", "ZenCrowd_all"),
    *("rte", "d_sentiment", "SP_amt", "CF_amt", "s4_Relevance", "s5_AdultContent", "fact_eval"),
    *("ZenCrowd_in", "ZenCrowd_us"),
)
COLUMNS = ["image_id", "grader_id", "grade"]


def sets(public: Path | None) -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    for name in SETS:
        grades = pd.read_csv(DATA / name / "grades.csv", dtype=str)[COLUMNS]
        gold = pd.read_csv(DATA / name / "gold.csv", dtype=str).set_index("image_id")["grade"]
        yield Path(name).name, grades, gold
        if most := THINNED.get(name):
            yield (
                f"{Path(name).name}, {most} grades",
                grades.sample(frac=1, random_state=0).groupby("image_id").head(most),
                gold,
            )
    for name in PUBLIC if public else ():
        [folder] = public.glob(f"data/*/{name}")
        grades = pd.read_csv(folder / "label.csv", dtype=str, header=0, names=COLUMNS)
        yield name.rstrip("*"), grades, pd.read_csv(folder / "truth.csv", dtype=str).set_index("item")["truth"]


def scores(gold: pd.Series, found: pd.DataFrame) -> str:
    """Accuracy, and in brackets the mean confidence, over the images that have a gold label."""
    found = found[found.index.isin(gold.index)]
    return f"{100 * (gold[found.index] == found['grade']).mean():.1f} ({100 * found['confidence'].mean():.0f})"


def crowd_kit(grades: pd.DataFrame) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        grades.to_csv(f"{scratch}/grades.csv", index=False)
        peer("crowd_kit", f"{scratch}/grades.csv", f"{scratch}/found.csv")
        found = pd.read_csv(f"{scratch}/found.csv", dtype={"image_id": str, "grade": str}).set_index("image_id")
    return found.assign(confidence=found.drop(columns="grade").max(axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--public", type=Path, help="a clone of truth-inference-at-scale, for fifteen more sets")
    rows = [["accuracy % (confidence %)", "crowd-kit", *METHODS]]
    for name, grades, gold in sets(parser.parse_args().public):
        ours = (find_consensus(grades, method) for method in METHODS)
        tables = [pd.DataFrame({"grade": own.grades, "confidence": own.confidence}, own.image_ids) for own in ours]
        rows.append([name, *(scores(gold, found) for found in (crowd_kit(grades), *tables))])
    print_table(rows)
    check = measure(*WHOSAID, "check", DATA / "labelme" / "grades.csv")
    print(f"whosaid check on LabelMe's grades: {check.seconds:.2f} s, {check.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
