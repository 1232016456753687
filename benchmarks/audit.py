"""The figures of docs/audit.md.

python benchmarks/audit.py libraries    # after pip install --no-deps statsmodels patsy krippendorff irrCAC
python benchmarks/audit.py published CHECKOUT    # of github.com/nitaytech/AltTest
python benchmarks/audit.py coverage
python benchmarks/audit.py speed
"""

import itertools
import json
import re
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from processes import DATA

from whosaid import audit, read_grades

PUBLISHED = {  # each set's answer type and epsilon in the paper
    "wax": ("class", 0.1),
    "lgbteen": ("class", 0.2),
    "mtbench": ("class", 0.2),
    "framing": ("class", 0.15),
    "cebab_aspects": ("class", 0.1),
    "summeval": ("rating", 0.2),
    "10k_prompts": ("rating", 0.15),
    "cebab_stars": ("rating", 0.1),
    "lesion": ("rating", 0.15),
}


def libraries() -> None:
    import krippendorff
    from irrCAC.raw import CAC
    from statsmodels.stats import inter_rater

    for name in ("label_only/bluebirds", "music", "movie_ratings", "restaurant_stars"):
        rows = pd.read_csv(DATA / name / "grades.csv").drop_duplicates(["image_id", "grader_id"])
        grades = read_grades(rows, answer_type="rating" if name == "restaurant_stars" else "class")
        rows["grade"] = rows["grade"].astype(str).map({own: code for code, own in enumerate(grades.classes)})
        found, wide = audit(grades), rows.pivot(index="image_id", columns="grader_id", values="grade").astype(float)
        steps = list(range(len(grades.classes)))  # with pandas 3, irrCAC would take a gap for a category
        plain, weighted = (CAC(wide, weights, steps, digits=15) for weights in ("identity", "quadratic"))
        theirs = [
            ("krippendorff_alpha", krippendorff.alpha(wide.to_numpy().T, level_of_measurement=found.level)),
            ("fleiss_kappa", plain.fleiss()["est"]["coefficient_value"]),
            ("gwet_ac1", plain.gwet()["est"]["coefficient_value"]),
        ]
        if weights := None if found.level == "nominal" else "quadratic":
            theirs += [("weighted_fleiss_kappa", weighted.fleiss()["est"]["coefficient_value"])]
        if wide.notna().all(axis=None):
            theirs += [("fleiss_kappa", inter_rater.fleiss_kappa(inter_rater.aggregate_raters(wide.to_numpy())[0]))]
        gaps = [abs(found.agreement[key].value - value) for key, value in theirs]
        for pair in (own for own in found.pairs if own.cohen_kappa):
            table = np.zeros((len(grades.classes),) * 2)
            np.add.at(
                table, tuple(wide.rename(columns=str)[[pair.first, pair.second]].dropna().astype(int).T.values), 1
            )
            gaps.append(abs(pair.cohen_kappa.value - inter_rater.cohens_kappa(table, wt=weights, return_results=False)))
        print(f"{name} ({found.level}): {len(gaps)} figures differ by at most {max(gaps):.1g}")


def published(checkout: str) -> None:
    cells = json.loads(Path(checkout, "alt_test_example.ipynb").read_text())["cells"]
    printed = "".join("".join(output.get("text", "")) for cell in cells for output in cell.get("outputs", []))
    for name, (kind, epsilon) in PUBLISHED.items():
        rows = [
            (item, grader, grade if kind == "rating" else str(grade).encode().hex() + "x", who)
            for who, file in (("person", "human"), ("model", "llm"))
            for grader, own in json.loads(Path(checkout, "data", name, f"{file}_annotations.json").read_text()).items()
            for item, grade in own.items()
        ]
        table = pd.DataFrame(rows, columns=["image_id", "grader_id", "grade", "grader_kind"])
        found = audit(read_grades(table, answer_type=kind), epsilon=epsilon).replacement
        theirs = re.findall(rf"{name} (\S+) \[(\w+)\]:\tWinning Rate=(\S+)\tAdvantage Probability=(\S+)", printed)
        words = {True: "PASSED", False: "FAILED"}
        ours = {
            (model, words[own.can_replace], f"{own.winning_rate:.2f}", f"{own.advantage_probability:.2f}")
            for model, own in found.items()
        }
        print(f"{name}: {len(ours.intersection(theirs))} of {len(theirs)} models as published")


def simulated(seed: int, items: int, shares: list[float], group: int, graders: int = 4) -> tuple[pd.DataFrame, dict]:
    """Alike graders, who skip a fifth of the items. A group's items share their class and their difficulty."""
    random = np.random.default_rng(seed)
    unit = np.arange(items) // group
    truth, slips = random.choice(len(shares), items, p=shares)[unit], random.choice([0.1, 0.5], items)[unit]
    item, grader = np.nonzero(random.random((items, graders)) < 0.8)
    guess = random.choice(len(shares), len(item), p=shares)
    grade = np.where(random.random(len(item)) < slips[item], guess, truth[item])
    table = pd.DataFrame({"image_id": item, "grader_id": grader, "grade": grade, "patient": unit[item]})
    return table, dict(enumerate(truth))


def coverage(trials: int = 400) -> None:
    settings = [
        ("30 items", 30, [0.5, 0.3, 0.2], 1, "nominal"),
        ("200 items", 200, [0.5, 0.3, 0.2], 1, "nominal"),
        ("200 items, a class of 5%", 200, [0.95, 0.05], 1, "nominal"),
        ("50 groups of 4", 200, [0.5, 0.3, 0.2], 4, "nominal"),
        ("100 items, ordered classes", 100, [0.4, 0.3, 0.2, 0.1], 1, "ordinal"),
        ("100 items, a rating", 100, [0.4, 0.3, 0.2, 0.1], 1, "interval"),
    ]
    for title, items, shares, group, level in settings:

        def figures(seed: int, items: int, shares=shares, group=group, level=level) -> dict:
            table, truth = simulated(seed, items, shares, group)
            grades = read_grades(table, answer_type="rating" if level == "interval" else "class")
            found = audit(replace(grades, question=replace(grades.question, ordinal=level != "nominal")), truth)
            pair, (name, own) = found.pairs[0], next(iter(found.graders["0"].against_truth.items()))
            return found.agreement | {"cohen_kappa": pair.cohen_kappa, name: own, "difference": pair.difference[name]}

        true = {name: own.value for name, own in figures(trials, 100_000).items()}
        drawn = [figures(seed, items) for seed in range(trials)]
        held = {key: np.mean([own[key].low <= true[key] <= own[key].high for own in drawn if own[key]]) for key in true}
        print(f"{title}:", ", ".join(f"{name} {share:.1%}" for name, share in held.items()), flush=True)


def speed() -> None:
    """Of the whole command, with ground truth for every item, and three models who grade them all."""
    random, spent = np.random.default_rng(0), 0.0
    for (items, people, each), kind in itertools.product([(95_000, 5000, 3), (14_250, 37, 37)], ["class", "rating"]):
        truth = random.integers(5, size=items)
        person = (random.integers(people, size=(items, 1)) + np.arange(each)) % people
        grader = np.hstack([person + 3, np.tile(np.arange(3), (items, 1))]).ravel()
        item = np.repeat(np.arange(items), each + 3)
        grade = np.where(random.random(len(item)) < 0.3, random.integers(5, size=len(item)), truth[item])
        columns = {"image_id": item, "grader_id": grader, "grade": grade}
        with tempfile.TemporaryDirectory() as folder:
            pd.DataFrame(columns | {"grader_kind": np.where(grader < 3, "model", "")}).to_csv(f"{folder}/grades.csv")
            pd.DataFrame({"image_id": range(items), "grade": truth}).to_csv(f"{folder}/truth.csv", index=False)
            flags = f"--reference truth.csv --answer-type {kind} --output audit.json --page audit.html".split()
            command = [sys.executable, "-m", "whosaid", "audit", "grades.csv", *flags]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds, spent = usage.ru_utime + usage.ru_stime - spent, usage.ru_utime + usage.ru_stime
        print(f"{len(item):,} grades, {people + 3:,} graders, {kind}: {seconds:.1f} CPU-s, {usage.ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    {own.__name__: own for own in (libraries, published, coverage, speed)}[sys.argv[1]](*sys.argv[2:])
