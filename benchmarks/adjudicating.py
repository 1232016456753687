"""Test accuracy against the number of training labels adjudicated, at random and by `regrade --adjudicate`'s queue."""

import argparse
from pathlib import Path

import numpy as np
from accuracy import paired
from accuracy_sets import CrowdSet, load_set
from matplotlib.figure import Figure
from processes import print_table

from whosaid.consensus.annotators import Annotators
from whosaid.consensus.em import normalised
from whosaid.consensus.graders.adjudication import adjudication_order
from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.consensus.kernel_em.labelled import LabelledItems

BUDGETS = (25, 50, 100, 200, 500)
GRADES, RANDOM, QUEUE, ALONE = "grades alone", "with random labels", "with the queue's labels", "random labels alone"


def curves(data: CrowdSet, draws: int) -> dict[str, np.ndarray]:
    """Each test item's rightness at each budget, as the mean over the draws."""

    def right(items: LabelledItems) -> np.ndarray:
        return fit_kernel_em(items).model.probabilities(data.test).argmax(axis=1) == data.test_labels

    consensus = fit_kernel_em(data.items)
    queue = adjudication_order(Annotators(data.items.votes), consensus.posterior, normalised(consensus.log_votes))
    orders = [np.random.default_rng(seed).permutation(len(data.items)) for seed in range(draws)]
    drawn = [[data.trusting(order[:budget]) for order in orders] for budget in BUDGETS]
    return {
        GRADES: np.tile(right(data.items), (len(BUDGETS), 1)),
        RANDOM: np.mean([[right(own.items) for own in row] for row in drawn], axis=1),
        QUEUE: np.array([right(data.trusting(queue[:budget]).items) for budget in BUDGETS]),
        ALONE: np.mean([[right(own.trusted_alone()) for own in row] for row in drawn], axis=1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--output", type=Path, default=Path("whosaid-output/accuracy"), help="finished work is reused")
    arguments = parser.parse_args()
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for (name, title), axes in zip(
        {"labelme": "LabelMe", "music": "Music"}.items(), figure.subplots(1, 2), strict=True
    ):
        if not (file := arguments.output / f"adjudicating-{name}.npz").exists():
            np.savez(file, **curves(load_set(name, arguments.output), arguments.draws))
        found = dict(np.load(file))
        accuracy = {label: 100 * own.mean(axis=1) for label, own in found.items()}
        rows = [[title, *map(str, BUDGETS)], *([label, *(f"{x:.1f}" for x in own)] for label, own in accuracy.items())]
        better = np.where((accuracy[GRADES] > accuracy[ALONE])[:, None], found[GRADES], found[ALONE])
        print_table([*rows, ["random, minus the better alone", *map(paired, found[RANDOM], better)]])
        for label, own in accuracy.items():
            axes.plot(BUDGETS, own, "--" if label == GRADES else "o-", label=label)
        axes.set(title=title, xscale="log", xlabel="Labels adjudicated", ylabel="Test accuracy, %")
        axes.set_xticks(BUDGETS, map(str, BUDGETS))
        axes.minorticks_off()
        axes.set_ylim(bottom=accuracy[GRADES][0] - 8)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(arguments.output / "adjudicating.png", dpi=110)


if __name__ == "__main__":
    main()
