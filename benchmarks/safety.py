"""The referral threshold and the promotion gate, on seeded simulations whose truth is known, and on real crowds."""

import argparse
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from accuracy_sets import load_set

from whosaid.config.operations import Referral
from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.evaluation.latent_truth import UNKNOWN, BinaryGrades
from whosaid.evaluation.referral import choose_operating_point
from whosaid.evaluation.results import aligned

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from safety_draws import SHAPES, TARGET, Screening, promotion_rate

SCREENINGS = [
    *(Screening(positives) for positives in (150, 176, 500)),
    *(Screening(shape=shape) for shape in list(SHAPES)[1:]),
    Screening(accuracy=0.78),
    Screening(500, accuracy=0.78),
    Screening(auc=99.8, accuracy=0.78),
    *(Screening(shape=shape, accuracy=0.78) for shape in list(SHAPES)[1:]),
    Screening(auc=90, accuracy=0.78),
    Screening(accuracy=0.95),
    Screening(accuracy=0.78, grades=1),
    Screening(accuracy=0.95, grades=1),
]


def thresholds(draws: int) -> None:
    rows = [
        ["validation", "positives", "AUC", "scores", "met %", "specificity", "attainable", "bare: met %", "specificity"]
    ]
    for case in SCREENINGS:
        source = f"{case.grades} at {case.accuracy:.0%}" if case.accuracy else "reference"
        count = draws if case.accuracy else 20 * draws
        figures = (*case.outcome(count), case.attainable, *case.outcome(count, confidence=None))
        rows.append([source, str(case.positives), f"{case.auc:g}", case.shape, *(f"{value:.1f}" for value in figures)])
    print("\n".join(aligned(rows)))


def crowd_outcomes(name: str, draws: int, embeddings: Path) -> np.ndarray:
    """[draws, thresholds, 2]: test sensitivity and specificity, for random positive classes and validation items."""
    data, random, outcomes = load_set(name, embeddings), np.random.default_rng(100), []
    fit, votes = fit_kernel_em(data.items), data.items.votes
    counts, test = votes.class_totals(votes.weight), fit.model.probabilities(data.test)
    for _ in range(draws):
        positive = np.isin(range(votes.n_classes), random.choice(votes.n_classes, min(2, votes.n_classes - 1), False))
        rows = random.permutation(len(counts))[:500]
        grades = BinaryGrades(counts[rows] @ positive, counts[rows] @ ~positive, np.full(len(rows), UNKNOWN))
        given = np.exp(fit.log_votes[rows]) @ positive, grades, [""] * len(rows)
        cuts = [choose_operating_point(Referral(), *given).threshold]
        with patch("whosaid.evaluation.referral.shares_hard_images", return_value=False):
            cuts.append(choose_operating_point(Referral(), *given).threshold)
        cuts.append(choose_operating_point(Referral(confidence=None), *given).threshold)
        risk, ill = test @ positive, positive[data.test_labels]
        cuts.append(np.quantile(risk[ill], 1 - TARGET / 100, method="lower"))
        outcomes.append([[(risk[ill] >= cut).mean(), (risk[~ill] < cut).mean()] for cut in cuts])
    return 100 * np.array(outcomes)


def crowds(draws: int, embeddings: Path) -> None:
    print("Draws that met the target, the lowest sensitivity, and the mean specificity")
    rows = [["set", "served", "independent graders", "bare quantile", "attainable"]]
    for name in ("labelme", "music", "sentiment", "cifar10n"):
        *found, attainable = crowd_outcomes(name, draws, embeddings).transpose(1, 2, 0)
        cells = [f"{(own[0] >= TARGET).sum()}, {own[0].min():.1f}, {own[1].mean():.1f}" for own in found]
        rows.append([name, *cells, f"{attainable[1].mean():.1f}"])
    print("\n".join(aligned(rows)))


def gate(draws: int) -> None:
    print("Promoted, in percent, where the challenger wins 50% (equal), 40% (worse), 67% and 80% of the disagreements")
    disagreements = (0.0025, 0.01, 0.05, 0.2)
    rows = [["images", *(f"{share:.2%} disagree" for share in disagreements)]]
    for images, group_size in ((100, 1), (200, 1), (1000, 1), (5000, 1), (1000, 4)):
        rates = [
            [
                promotion_rate(images, share, won, count, group_size)
                for won, count in ((0.5, 10 * draws), (0.4, draws), (2 / 3, draws), (0.8, draws))
            ]
            for share in disagreements
        ]
        name = f"{images:,}" if group_size == 1 else f"{images:,} in groups of {group_size}"
        rows.append([name, *(" / ".join(f"{rate:.1f}" for rate in own) for own in rates)])
    print("\n".join(aligned(rows)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["threshold", "crowds", "gate"])
    parser.add_argument("--draws", type=int, default=200, help="20 times as many with a reference, 10 for equal models")
    parser.add_argument("--output", type=Path, default=Path("whosaid-output/accuracy"), help="keeps the embeddings")
    arguments = parser.parse_args()
    if arguments.part == "crowds":
        crowds(arguments.draws, arguments.output)
    else:
        (thresholds if arguments.part == "threshold" else gate)(arguments.draws)
