"""whosaid with `methods: all` beside crowd-kit, cleanlab, scikit-activeml and logistic regression.

The peers get the embeddings and splits of whosaid's run, and its prior correction, rule of choice and calibration. Each
is tuned over four or six settings, and a network over its epochs too; whosaid runs with its defaults.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from processes import DATA, WHOSAID, measure, peer, print_table
from runs import Run, part_of_cifar10n, table, written

from whosaid.consensus.posterior import most_likely
from whosaid.data.snapshot import labels_of_test_rows
from whosaid.evaluation.bootstrap import resampled_means
from whosaid.evaluation.calibration import fit_temperature
from whosaid.evaluation.metrics import nll
from whosaid.evaluation.selection import best_replicate
from whosaid.inference.prior import shifted
from whosaid.inference.recipe import tempered
from whosaid.training.dataset import Dataset

PEERS = {
    "CrowdLayer": "scikit-activeml CrowdLayer",
    "Annot-Mix": "scikit-activeml Annot-Mix",
    "cleanlab": "cleanlab, logistic regression",
    "crowd-kit": "crowd-kit Dawid-Skene, logistic regression",
    "majority": "majority, logistic regression",
}
# Not peers: the nearest simple thing to embedding-em, and what true labels would give.
CONTROLS = {"discriminant": "majority, shrunk discriminant", "truth": "true labels, logistic regression"}
OURS = ("embedding-em", "dn-em", "tram-em", "ensemble")
PUBLISHED = (
    "majority",
    "bn",
    "bn-dawid-skene",
    "dn",
    "biwdn",
    "tram",
    "crowd-layer",
    "annot-mix",
    "tram-plus",
    "pi-dual",
)
SETS = {
    "labelme": "labelme",
    "labelme-noisy": "labelme",
    "cifar100n": "cifar100n_subset",
    "cifar10n": "cifar10n",
    "idrid": "fundus_idrid",
}


def run_of(name: str, output: Path, cache: Path) -> Run:
    folder = output / name
    common = (
        "methods=all",
        "training.patience=15",
        f"cache_uri={cache}",
        f"replicates={10 if name == 'labelme' else 2}",
    )
    if name == "labelme-noisy":
        gold = table("labelme", "gold.csv")
        return Run(
            "labelme", folder, *common, f"data.reference={written(gold[gold['split'] == 'test'], folder / 'test.csv')}"
        )
    if name == "cifar10n":
        return Run("cifar100n", folder, *common, *part_of_cifar10n(folder))
    if name == "idrid":
        measure(
            *WHOSAID, "simulate", DATA / "fundus_idrid" / "gold.csv", "--profile=paper", "--output", folder / "data"
        )
        files = (f"data.{key}={folder / 'data' / key}.csv" for key in ("grades", "reference"))
        return Run("idrid", folder, *common, *files, "privileged=[grader_id, seconds]", "evaluation.flips=false")
    return Run(name, folder, *common)


def export(run: Run, true_labels: np.ndarray) -> Path:
    data = Dataset(run.artifact("records"), run.artifact("features"))
    (mean, scale), votes = data.standardisation, data.train.votes()
    inputs = {name: (split.views[0].per_image["embedding"] - mean) * scale for name, split in data.splits.items()}
    labels = {"majority": most_likely(votes.mean_opinions(), data.train.rows.tolist())[0], "truth": true_labels}
    grades = {"image": votes.image, "grader": votes.grader, "label": votes.label, "classes": votes.n_classes}
    np.savez(run.output / "inputs.npz", **inputs, **labels, **grades, val_target=data.val.target)
    return run.output / "inputs.npz"


def compare(name: str, run: Run) -> None:
    snapshot, candidates = run.candidates()
    gold = table(SETS[name], "gold.csv").set_index("image_id")["grade"]
    training_ids = snapshot.images["image_id"].take(candidates.rows["train"]).to_pylist()
    inputs = export(run, np.array([snapshot.classes.index(grade) for grade in gold[training_ids]]))
    scorer = candidates.scorers["majority"]

    def tuned(key: str) -> np.ndarray:
        if not (file := run.output / f"peer-{key}.npz").exists():
            peer("classifiers", key, inputs, file)
        stored = dict(np.load(file))
        best = best_replicate([scorer("val", candidates.val_target, own) for own in stored["val"]])
        val, test = (shifted(stored[split][best].astype(float), scorer.shifts["test"]) for split in ("val", "test"))
        return tempered(test, fit_temperature(val, candidates.evidence))

    names = PEERS | CONTROLS
    with ThreadPoolExecutor(2) as pool:
        found = {title: [own] for title, own in zip(names.values(), pool.map(tuned, names), strict=True)}
    for method in (*PUBLISHED, *OURS):
        found[method] = [candidates.probabilities(recipe, "test") for recipe in candidates.recipes[method]]
    method, index = candidates.choose()
    found[selected := f"selected: {method}"] = [candidates.probabilities(candidates.recipes[method][index], "test")]

    labels = labels_of_test_rows(run.artifact("test_labels"), snapshot, candidates.rows["test"])["label"].to_numpy()
    right = {title: 100 * np.mean([p.argmax(axis=1) == labels for p in own], axis=0) for title, own in found.items()}
    rows = [
        [f"{name} ({len(labels):,} test images)", "accuracy", "95% interval", "NLL", "selected minus this", "paired"]
    ]
    for title, own in right.items():
        draws = resampled_means(np.stack([own, right[selected] - own], axis=1), [""] * len(labels))
        low, high = np.quantile(draws, [0.025, 0.975], axis=0)
        loss = np.mean([nll(np.eye(len(snapshot.classes))[labels], p) for p in found[title]])
        gap = f"{(right[selected] - own).mean():+.1f}", f"{low[1]:+.1f} to {high[1]:+.1f}"
        rows.append([title, f"{own.mean():.1f}", f"{low[0]:.1f} to {high[0]:.1f}", f"{loss:.3f}", *gap])
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS), help=f"of {', '.join(SETS)}")
    parser.add_argument("--output", type=Path, default=Path("whosaid-output/accuracy"), help="finished work is reused")
    parser.add_argument("--cache", type=Path, default=Path("whosaid-output/cache"))
    arguments = parser.parse_args()
    for name in arguments.sets:
        run = run_of(name, arguments.output.absolute(), arguments.cache.absolute())
        took = run.start()
        print(f"\nwhosaid run: {took.seconds:.0f} s, {took.megabytes:.0f} MB", flush=True)
        compare(name, run)


if __name__ == "__main__":
    main()
