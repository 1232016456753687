"""The referral threshold and the promotion gate, on seeded simulations whose truth is known."""

import argparse
import sys
from pathlib import Path

from whosaid.evaluation.results_table import aligned

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from safety_draws import SHAPES, Screening, promotion_rate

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
    parser.add_argument("part", choices=["threshold", "gate"])
    parser.add_argument("--draws", type=int, default=200, help="20 times as many with a reference, 10 for equal models")
    arguments = parser.parse_args()
    (thresholds if arguments.part == "threshold" else gate)(arguments.draws)
