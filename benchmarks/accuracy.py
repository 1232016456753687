"""Kernel EM beside its peers on public sets, with the same embeddings, labels and criterion for tuning.

Finished work is kept in --output and reused. Test labels are read only when the table is printed.
With --held-out, the graded items are cross-validated and scored by their true labels, and no test label counts.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_peers import Peers
from accuracy_sets import SETS, CrowdSet, load_set
from processes import print_table

from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.evaluation.uncertainty import resampled_means

OURS = "kernel-em"
WITH_LABELS = "labelme+500"  # with its validation labels as trusted ones
NETWORKS = ("majority", "dn", "crowd-layer", "annot-mix", "geocrowdnet", "coinnet")


def paired(ours: np.ndarray, theirs: np.ndarray) -> str:
    """The lead in points and its 95% interval, from each test item's rightness."""
    gain = 100 * (ours.astype(float) - theirs)
    low, high = np.quantile(resampled_means(gain[:, None], [""] * len(gain)), [0.025, 0.975])
    return f"{gain.mean():+.1f} ({low:+.1f} to {high:+.1f})"


def methods_for(data: CrowdSet, replicates: int) -> dict[str, Callable[[], np.ndarray]]:
    peers = cache(lambda: Peers(data))
    methods = {
        OURS: lambda: fit_kernel_em(data.items).model.probabilities(data.test),
        "vote, regression": lambda: peers().on_majority[1],
        "vote, kernel ridge": lambda: peers().kernel_ridge(peers().majority)[1],
        "crowd-kit, regression": lambda: peers().regression(peers().aggregated["crowd_kit"])[1],
        "crowd-kit, kernel ridge": lambda: peers().kernel_ridge(peers().aggregated["crowd_kit"])[1],
        "cleanlab, regression": lambda: peers().regression(peers().aggregated["cleanlab"])[1],
    }
    methods |= {name: partial(lambda own: peers().network(own, replicates), name) for name in NETWORKS}
    if data.items.trusted.any():
        methods["trusted labels alone, regression"] = lambda: peers().regression(data.items.known)[1]
        methods["trusted labels alone, kernel ridge"] = lambda: peers().kernel_ridge(data.items.known)[1]
    return methods


def rightness(name: str, arguments: argparse.Namespace) -> dict[str, np.ndarray]:
    data = load_set(name.partition("+")[0], arguments.output, validation_labels=name == WITH_LABELS)
    parts = data.folds() if arguments.held_out else [data]
    folder = arguments.output / (f"{name}-held-out" if arguments.held_out else name)
    each, right = [methods_for(part, arguments.replicates) for part in parts], {}
    labels = np.concatenate([part.test_labels for part in parts])
    for method in each[0]:
        file = folder / f"{method}.npy"
        if not file.exists() and method in (arguments.methods or [method]):
            folder.mkdir(exist_ok=True)
            started = time.process_time()
            np.save(file, np.concatenate([methods[method]() for methods in each]))
            print(f"{name}, {method}: {time.process_time() - started:.0f} CPU s", flush=True)
        if file.exists():
            right[method] = np.load(file).argmax(axis=1) == labels
    if {OURS, "annot-mix"} <= right.keys():
        mean = np.mean([np.load(folder / f"{method}.npy") for method in (OURS, "annot-mix")], axis=0)
        print(f"{name}, the mean of {OURS} and annot-mix: {100 * np.mean(mean.argmax(axis=1) == labels):.1f}")
    return right


def print_comparison(right: dict[str, dict[str, np.ndarray]]) -> None:
    """Ranks and gaps are over the sets learned from grades alone, among the methods that ran on them all."""
    accuracy = pd.DataFrame({name: {m: 100 * r.mean() for m, r in own.items()} for name, own in right.items()})
    from_grades = accuracy.drop(columns=WITH_LABELS, errors="ignore").dropna()
    table = accuracy.assign(rank=from_grades.rank(ascending=False).mean(axis=1))
    table["largest gap"] = (from_grades.drop(OURS).max() - from_grades).max(axis=1)
    rows = [["accuracy", *table.columns]]
    rows += [[method, *("" if np.isnan(x) else f"{x:.1f}" for x in own)] for method, own in table.iterrows()]
    print_table(rows)
    rows = [["set", "items scored", "best peer", f"{OURS} minus it", "minus majority"]]
    for name, own in right.items():
        if peers := [method for method in own if method != OURS]:
            best = max(peers, key=lambda method: own[method].mean())
            against_vote = paired(own[OURS], own["majority"]) if "majority" in own else ""
            rows.append([name, f"{len(own[OURS]):,}", best, paired(own[OURS], own[best]), against_vote])
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*SETS, WITH_LABELS])
    parser.add_argument("--methods", nargs="+", help=f"fit only these, {OURS} among them")
    parser.add_argument("--held-out", action="store_true", help="score graded items in place of the test set")
    parser.add_argument("--replicates", type=int, default=3, help="averaged for each network")
    parser.add_argument("--output", type=Path, default=Path("whosaid-output/accuracy"))
    arguments = parser.parse_args()
    print_comparison({name: rightness(name, arguments) for name in arguments.sets})


if __name__ == "__main__":
    main()
