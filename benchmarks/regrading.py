"""Accuracy against grades spent, by replaying real grades; and, on LabelMe, the queue and the reliabilities.

Every strategy starts from the same random grades, may ask only those who really graded an image, and is scored by the
same consensus. `whosaid` also chooses whom to ask. Without pictures, ActiveLab's model is that consensus.
"""

import argparse
import pickle
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import prepare
from processes import DATA, ROOT, peer_command, print_table
from runs import part_of_cifar10n, table
from scipy.special import softmax
from scipy.stats import spearmanr

from whosaid import read_grades
from whosaid.config import load_config
from whosaid.consensus.graders.evidence import Evidence, Names
from whosaid.consensus.graders.queue import priorities
from whosaid.consensus.graders.reliability import reliability
from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import most_likely
from whosaid.data.snapshot import Snapshot

# Grades an image: at the start, in each step, and at the end; and the number of random starts.
PLANS = {"dogs": (2, 0.25, 10, 20), "bluebirds": (2, 0.5, 20, 50), "cifar10n": (1, 0.2, 3, 3)}
NO_NAMES = Names([], [], [], [])


def evidence_of(votes: Opinions, embeddings: np.ndarray | None) -> Evidence:
    if embeddings is None:
        return Evidence.of_grades(votes, NO_NAMES)
    found = fit_kernel_em(LabelledItems.graded(embeddings, votes))
    return Evidence(votes, found.log_votes, found.posterior, NO_NAMES)


def with_pictures(example: str, name: str, cache: Path) -> tuple[Opinions, np.ndarray, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        overrides = part_of_cifar10n(Path(scratch)) if name == "cifar10n" else ()
        train = prepare(
            load_config(ROOT / "pipelines" / f"{example}.yaml", [*overrides, "methods=[bn]", "privileged=[]"]),
            Path(scratch),
            cache,
        ).train
        snapshot = Snapshot.load(Path(scratch, "snapshot"))
    gold = table(name, "gold.csv").set_index("image_id")["grade"][
        snapshot.images["image_id"].take(train.rows).to_pylist()
    ]
    return (
        train.votes(),
        np.array([snapshot.classes.index(grade) for grade in gold]),
        train.views[0].per_image["embedding"],
    )


def without_pictures(name: str) -> tuple[Opinions, np.ndarray, None]:
    grades = read_grades(DATA / "label_only" / name / "grades.csv")
    gold = table(f"label_only/{name}", "gold.csv").set_index("image_id")["grade"][grades.image_ids]
    return grades.votes, np.array([grades.classes.index(grade) for grade in gold]), None


def replay(name: str, data: tuple, strategy: str, seed: int, active_lab: Callable) -> list[float]:
    (pool, truth, embeddings), (first, step, last, _), random = data, PLANS[name], np.random.default_rng(seed)
    luck = random.random(len(pool.item))
    order = np.lexsort((luck, pool.item))
    bought = np.zeros(len(order), bool)
    bought[order[np.arange(len(order)) - np.searchsorted(pool.item[order], pool.item[order]) < first]] = True
    accuracies = []
    for spent in np.arange(first, last + step / 2, step):
        present, grader = np.unique(pool.grader[bought], return_inverse=True)
        votes = Opinions.collapsed(pool.item[bought], grader, pool.label[bought], pool.n_items, pool.n_classes)
        evidence = evidence_of(votes, embeddings)
        accuracies.append(100 * (most_likely(evidence.posterior, range(len(truth)))[0] == truth).mean())
        need, merit = random.random(len(truth)) - np.bincount(votes.item), luck
        if strategy == "ActiveLab":
            need = -active_lab(votes, evidence.posterior if embeddings is None else softmax(evidence.log_prior, axis=1))
        elif strategy == "whosaid":
            found = reliability(evidence)
            known = np.full(pool.n_graders, found.crowd)
            known[present] = found.accuracy.value
            need, merit = priorities(evidence), known[pool.grader]
        left = np.flatnonzero(~bought)[np.argsort(-merit[~bought], kind="stable")]
        best = left[np.unique(pool.item[left], return_index=True)[1]]
        wanted = max(0, round((spent + step) * len(truth)) - bought.sum())
        bought[best[np.argsort(-need[pool.item[best]], kind="stable")[:wanted]]] = True
    return accuracies


def labelme(cache: Path) -> None:
    votes, truth, embeddings = with_pictures("labelme", "labelme", cache)
    wrong = most_likely(votes.mean_opinions(), range(len(truth)))[0] != truth
    workload = np.bincount(votes.grader)
    accuracy, busy = np.bincount(votes.grader, votes.label == truth[votes.item]) / workload, workload >= 20
    rows = [["LabelMe", "wrong votes in the first 100", "rank correlation", "intervals that hold the true share"]]
    for title, own in (("with the pictures", embeddings), ("grades alone", None)):
        evidence = evidence_of(votes, own)
        found = reliability(evidence).accuracy
        correlation = spearmanr(found.value[busy], accuracy[busy]).statistic
        held = ((found.low <= accuracy) & (accuracy <= found.high))[busy]
        rows.append(
            [
                title,
                str(wrong[np.argsort(-priorities(evidence))[:100]].sum()),
                f"{correlation:.2f}",
                f"{held.sum()} of {len(held)}",
            ]
        )
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("whosaid-output/cache"))
    cache = parser.parse_args().cache
    labelme(cache)
    with subprocess.Popen(peer_command("active_lab"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as service:

        def active_lab(votes: Opinions, probabilities: np.ndarray) -> np.ndarray:
            answers = np.full((votes.n_items, votes.n_graders), np.nan)
            answers[votes.item, votes.grader] = votes.label
            pickle.dump((answers, probabilities), service.stdin)
            service.stdin.flush()
            return pickle.load(service.stdout)

        for name, (first, step, last, starts) in PLANS.items():
            data = with_pictures("cifar100n", name, cache) if name == "cifar10n" else without_pictures(name)
            spent = np.arange(first, last + step / 2, step)
            shown = [i for i, n in enumerate(spent) if name == "cifar10n" or n in (2, 3, 4, 5, 6, 9, 10, 12, 15, 20)]
            rows = [[f"{name}: grades an image", *(f"{spent[i]:.1f}" for i in shown)]]
            for strategy in ("uniform", "ActiveLab", "whosaid"):
                curve = np.mean([replay(name, data, strategy, seed, active_lab) for seed in range(starts)], axis=0)
                rows.append([strategy, *(f"{curve[i]:.1f}" for i in shown)])
            print_table(rows)


if __name__ == "__main__":
    main()
