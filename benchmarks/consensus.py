"""The consensus against the vote: on public grades, with copies and model graders, and at scale."""

import argparse
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from processes import DATA, ROOT, print_table

from whosaid import read_grades
from whosaid.consensus.annotators import Annotators
from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import class_posterior

sys.path.append(str(ROOT / "tests"))

METHODS = ("majority", "dawid-skene", "auto")
SETS = (
    *("label_only/bluebirds", "label_only/dogs", "label_only/chexpert", "labelme", "music", "sentiment"),
    *("movie_ratings", "medrel", "cifar10n", "cifar10h", "restaurant_stars", "relevance"),
    *("label_only/youtube_rules", "label_only/trec_rules"),
)
PUBLIC = (  # of github.com/yuan-li/truth-inference-at-scale
    *("web", "s4_Face*", "d_jn-product", "trec", "CF", "rte", "d_sentiment", "SP_amt", "CF_amt", "s4_Relevance"),
    *("s5_AdultContent", "fact_eval", "ZenCrowd_all", "ZenCrowd_in", "ZenCrowd_us"),
)
COLUMNS = ["image_id", "grader_id", "grade"]
ASPECTS = ("food", "service", "ambiance", "noise")
Crowd = tuple[Opinions, np.ndarray]  # and each item's gold class, or UNKNOWN


def crowd_of(table: pd.DataFrame, gold: pd.Series) -> Crowd:
    grades = read_grades(table)
    return grades.votes, pd.Index(grades.classes).get_indexer(gold.reindex(grades.image_ids))


def shared(name: str) -> Crowd:
    gold = pd.read_csv(DATA / name / "gold.csv", dtype=str).set_index("image_id")["grade"]
    return crowd_of(pd.read_csv(DATA / name / "grades.csv", dtype=str)[COLUMNS], gold)


def public_sets(clone: Path | None) -> Iterator[tuple[str, Crowd]]:
    yield from ((Path(name).name, shared(name)) for name in SETS)
    for name in PUBLIC if clone else ():
        [folder] = clone.glob(f"data/*/{name}")
        gold = pd.read_csv(folder / "truth.csv", dtype=str).set_index("item")["truth"]
        yield name.rstrip("*"), crowd_of(pd.read_csv(folder / "label.csv", dtype=str, header=0, names=COLUMNS), gold)


def score(posterior: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """Accuracy, in which a tie counts in part, and mean confidence, over the items that have a gold class."""
    posterior, gold = posterior[gold != UNKNOWN], gold[gold != UNKNOWN]
    top = posterior >= posterior.max(axis=1, keepdims=True) - 1e-9
    return 100 * np.array([np.mean(top[np.arange(len(gold)), gold] / top.sum(axis=1)), posterior.max(axis=1).mean()])


def cell(figures: np.ndarray) -> str:
    return "{:.1f} ({:.0f})".format(*figures)


def sets(arguments: argparse.Namespace) -> None:
    rows = [["accuracy (confidence)", *METHODS]]
    for name, (votes, gold) in public_sets(arguments.public):
        rows.append([name, *(cell(score(class_posterior(votes, method), gold)) for method in METHODS)])
    print_table(rows)


def with_copies(votes: Opinions, source: int, count: int, exact: float, random: np.random.Generator) -> Opinions:
    own = np.tile(np.flatnonzero(votes.grader == source), count)
    slips = (random.random(len(own)) > exact) * random.integers(1, votes.n_classes, len(own))
    names = votes.n_graders + np.arange(count).repeat(len(own) // count)
    added = votes.item[own], names, (votes.label[own] + slips) % votes.n_classes
    columns = map(np.concatenate, zip((votes.item, votes.grader, votes.label), added, strict=True))
    return replace(Opinions.collapsed(*columns, votes.n_items, votes.n_classes), ordered=votes.ordered)


def copies(_: argparse.Namespace) -> None:
    """One, three and five copies of the busiest grader, and of three others who are drawn by their work."""
    rows, random = [["change in accuracy", "exact: mean", "worst", "90%: mean", "worst"]], np.random.default_rng(0)
    for name in (own for own in SETS if not own.startswith("cifar")):
        votes, gold = shared(name)
        alone, row = score(Annotators(votes).posterior, gold)[0], [Path(name).name]
        cases = list(
            zip([np.bincount(votes.grader).argmax(), *random.choice(votes.grader, 3)], (5, 5, 3, 1), strict=True)
        )
        for exact in (1.0, 0.9):
            crowds = (with_copies(votes, source, count, exact, random) for source, count in cases)
            changes = [score(Annotators(own).posterior, gold)[0] - alone for own in crowds]
            row += [f"{np.mean(changes):+.1f}", f"{max(changes, key=abs):+.1f}"]
        rows.append(row)
    print_table(rows)


def people_and_models(questions: tuple[str, ...], seed: int) -> Crowd:
    """Six models and two random people an item. The gold class is what two of the other three people say."""
    files = (DATA / "restaurant_aspects" / name for name in ("grades.csv", "grades_test.csv"))
    table = pd.concat(pd.read_csv(file, dtype=str) for file in files).query("question in @questions")
    table = table.assign(image_id=table["image_id"] + table["question"]).sample(frac=1, random_state=seed)
    models, people = (table[(table["grader_kind"] == "model") == own] for own in (True, False))
    people = people[people["image_id"].isin(models["image_id"])]
    kept = people.groupby("image_id").cumcount() < 2
    agreed = people[~kept].value_counts(["image_id", "grade"]).loc[lambda count: count >= 2].reset_index()
    gold = agreed.drop_duplicates("image_id").set_index("image_id")["grade"]
    return crowd_of(pd.concat([models, people[kept]])[[*COLUMNS, "grader_kind"]], gold)


def mixed(_: argparse.Namespace) -> None:
    """Means of 20 draws. The items of the trusted labels are not scored."""
    rows = [["accuracy (confidence)", "vote", "auto", "100 trusted", "no kinds", "no kinds, 100 trusted"]]
    for name, questions in {"aspects": ASPECTS, "stars": ("stars",)}.items():
        draws = []
        for seed in range(20):
            votes, gold = people_and_models(questions, seed)
            chosen = np.random.default_rng(seed).permutation(np.flatnonzero(gold != UNKNOWN))[:100]
            trusted = np.where(np.isin(np.arange(len(gold)), chosen), gold, UNKNOWN)
            found = [
                Annotators(own, known).posterior
                for own in (votes, replace(votes, kind=None))
                for known in (None, trusted)
            ]
            draws.append(
                [score(own, np.where(trusted == UNKNOWN, gold, UNKNOWN)) for own in (votes.mean_opinions(), *found)]
            )
        rows.append([name, *map(cell, np.mean(draws, axis=0))])
    print_table(rows)


def hostile(_: argparse.Namespace) -> None:
    """The simulated crowds of the property test, on other seeds."""
    import hostile_crowds

    gains, behind = [], 0
    for seed in range(1000, 1300):
        crowd, truth, classes = hostile_crowds.hostile(seed)
        votes = hostile_crowds.opinions_of(crowd, classes)
        gain, error = hostile_crowds.lead(Annotators(votes).posterior, votes.mean_opinions(), truth)
        gains.append(100 * gain)
        behind += gain < -0.01 - 2 * error
    print(f"lead over the vote: mean {np.mean(gains):.1f}, worst {min(gains):.1f}; surely behind in {behind} of 300")


def scale(_: argparse.Namespace) -> None:
    rows, random = [["simulated grades", "graders", "classes", "CPU s"]], np.random.default_rng(0)
    for items, each, graders, classes in (
        (114_000, 5, 54, 5),
        (114_000, 5, 500, 5),
        (114_000, 5, 5000, 5),
        (5000, 3, 50, 1000),
    ):
        item, grader = np.arange(items).repeat(each), random.integers(graders, size=items * each)
        right = random.random(len(item)) < random.uniform(0.5, 0.9, graders)[grader]
        label = np.where(right, random.integers(classes, size=items)[item], random.integers(classes, size=len(item)))
        started = time.process_time()
        class_posterior(Opinions.collapsed(item, grader, label, items, classes), "auto")
        rows.append([f"{len(item):,}", f"{graders:,}", f"{classes:,}", f"{time.process_time() - started:.1f}"])
    print_table(rows)


def main() -> None:
    parts = {part.__name__: part for part in (sets, copies, mixed, hostile, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    parser.add_argument("--public", type=Path, help="a clone of truth-inference-at-scale, for fifteen more sets")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
