"""Consensus accuracy on real grades, beside crowd-kit's Dawid-Skene; and the time of `whosaid check`."""

import tempfile

import pandas as pd
from processes import DATA, WHOSAID, measure, peer, print_table

from whosaid import find_consensus
from whosaid.consensus.posterior import METHODS

SETS = ("label_only/bluebirds", "label_only/dogs", "label_only/chexpert", "label_only/cifar100n", "labelme")


def accuracy(name: str, image_ids: list[str], grades: list[str]) -> str:
    gold = pd.read_csv(DATA / name / "gold.csv", dtype=str).set_index("image_id")["grade"]
    return f"{100 * (gold[image_ids].to_numpy() == grades).mean():.2f}"


def main() -> None:
    rows = [["accuracy %", *METHODS, "crowd-kit", "crowd-kit, 20 iterations"]]
    for name in SETS:
        file = DATA / name / "grades.csv"
        ours = (find_consensus(file, method) for method in METHODS)
        rows.append([name, *(accuracy(name, found.image_ids, found.grades) for found in ours)])
        for iterations in ((), (20,)):
            with tempfile.NamedTemporaryFile(suffix=".csv") as output:
                peer("crowd_kit", file, output.name, *iterations)
                theirs = pd.read_csv(output.name, dtype=str)
            rows[-1].append(accuracy(name, list(theirs["image_id"]), list(theirs["grade"])))
    print_table(rows)
    check = measure(*WHOSAID, "check", DATA / "labelme" / "grades.csv")
    print(f"whosaid check on LabelMe's grades: {check.seconds:.2f} s, {check.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
