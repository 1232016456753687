"""The referral threshold and the promotion gate, on seeded simulations whose truth is known, and on real crowds."""

import argparse
import sys
from pathlib import Path

import numpy as np
from accuracy_sets import load_set

from whosaid.config.operations import Referral
from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.evaluation.latent_truth import UNKNOWN, BinaryGrades
from whosaid.evaluation.referral import choose_operating_point
from whosaid.evaluation.results import aligned

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from safety_draws import TARGET, Screening, first_promotions, labelled, promotion_rate, screening_promotions, worn_error

_VALIDATION = 500
SCREENINGS = [
    *(Screening(positives) for positives in (20, 76, 150, 500)),
    *(Screening(shape=shape) for shape in ("skewed toward each other", "positives twice as spread")),
    Screening(accuracy=0.78),
    *(Screening(shape=shape, accuracy=0.78) for shape in ("skewed toward each other", "positives twice as spread")),
    Screening(accuracy=0.78, grades=1),
]


def thresholds(draws: int) -> None:
    rows = [["validation", "positives", "scores", "met %", "stated %", "specificity", "attainable", "one label wrong"]]
    for case in SCREENINGS:
        source = f"{case.grades} at {case.accuracy:.0%}" if case.accuracy else "reference"
        figures = [*case.outcome(draws if case.accuracy else 20 * draws), case.attainable]
        figures += [np.nan if case.accuracy else case.outcome(5 * draws, mislabelled=True)[2]]
        rows.append([source, str(case.positives), case.shape, *(f"{value:.1f}" for value in figures)])
    print("\n".join(aligned(rows)))


def crowd_outcomes(name: str, draws: int, embeddings: Path) -> np.ndarray:
    """[draws, validations, 2]: test sensitivity and specificity, for random positive classes and validation items."""
    data, random, outcomes = load_set(name, embeddings), np.random.default_rng(100), []
    fit, votes = fit_kernel_em(data.items), data.items.votes
    counts, test = votes.class_totals(votes.weight), fit.model.probabilities(data.test)
    for _ in range(draws):
        positive = np.isin(range(votes.n_classes), random.choice(votes.n_classes, min(2, votes.n_classes - 1), False))
        rows = random.permutation(len(counts))[:_VALIDATION]
        score, risk, ill = np.exp(fit.log_votes[rows]) @ positive, test @ positive, positive[data.test_labels]
        graded = BinaryGrades(counts[rows] @ positive, counts[rows] @ ~positive, np.full(len(rows), UNKNOWN))
        labels = positive[data.truth[rows]]
        validations = graded, *map(labelled, (labels, labels | (score == score.min())))
        cuts = [choose_operating_point(Referral(), score, own, [""] * len(rows)).threshold for own in validations]
        outcomes.append([[(risk[ill] >= cut).mean(), (risk[~ill] < cut).mean()] for cut in cuts])
    return 100 * np.array(outcomes)


def crowds(draws: int, embeddings: Path, names: list[str]) -> None:
    print("Draws that met the target, the lowest sensitivity, and the mean specificity")
    rows = [["set", "grades", "adjudicated", "with the least positive item labelled positive"]]
    for name in names:
        found = crowd_outcomes(name, draws, embeddings).transpose(1, 2, 0)
        rows.append([name, *(f"{(own[0] >= TARGET).sum()}, {own[0].min():.1f}, {own[1].mean():.1f}" for own in found)])
    print("\n".join(aligned(rows)))


def gate(draws: int) -> None:
    print("Promoted, in percent, where the challenger wins 50% (equal), 40% (worse), 67% and 80% of the disagreements")
    disagreements, wins = (0.01, 0.05, 0.2), ((0.5, 10 * draws), (0.4, draws), (2 / 3, draws), (0.8, draws))
    rows = [["items", *(f"{share:.0%} disagree" for share in disagreements)]]
    for items, group_size in ((100, 1), (200, 1), (1000, 1), (5000, 1), (1000, 4)):
        rates = [[promotion_rate(items, share, *own, group_size) for own in wins] for share in disagreements]
        name = f"{items:,}" if group_size == 1 else f"{items:,} in groups of {group_size}"
        rows.append([name, *(" / ".join(f"{rate:.1f}" for rate in own) for own in rates)])
    print("\n".join(aligned(rows)))
    print("\nWith thresholds: challengers that were shown to be better, and that were promoted, in percent")
    for before, after in ((95, 98.5), (97, 98.5), (98.5, 99.5)):
        better, promoted = screening_promotions(Screening(auc=before), Screening(auc=after), draws)
        print(f"AUC {before} to {after}: {better:.1f}, {promoted:.1f}")


def chance(draws: int) -> None:
    print("First models that were promoted, in percent: one that guesses, and one that knows half of the answers")
    rows = [["items", *(kinds := ("class", "tags", "rating"))]]
    for items in (30, 100, 300):
        rates = [[first_promotions(kind, items, *own) for own in ((0, 5 * draws), (0.5, draws))] for kind in kinds]
        rows.append([str(items), *(" / ".join(f"{rate:.1f}" for rate in own) for own in rates)])
    print("\n".join(aligned(rows)))


def nights(draws: int) -> None:
    print("After 365 nights: how far the champion's error lies below its true error, in standard errors")
    rows = [["items", "own mistakes", "true gain", "on the test set", "as reported"]]
    for items, own_share, progress in ((200, 0.7, 0), (1000, 0.2, 0), (1000, 0.7, 0), (1000, 0.7, 5)):
        tested, reported, true = np.mean([worn_error(items, 15, own_share, 365, n, progress) for n in range(draws)], 0)
        drifts = (true - np.array([tested, reported])) / np.sqrt(true * (100 - true) / items)
        rows.append([f"{items:,}", f"{own_share:.0%}", str(progress), *(f"{own:.2f}" for own in drifts)])
    print("\n".join(aligned(rows)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["threshold", "crowds", "gate", "chance", "nights"])
    parser.add_argument("--draws", type=int, default=200, help="20 times as many with a reference, 10 for equal models")
    parser.add_argument("--output", type=Path, default=Path("whosaid-output/accuracy"), help="keeps the embeddings")
    parser.add_argument("--sets", nargs="+", default=["labelme", "music", "sentiment"])
    arguments = parser.parse_args()
    if arguments.part == "crowds":
        crowds(arguments.draws, arguments.output, arguments.sets)
    else:
        {"threshold": thresholds, "gate": gate, "chance": chance, "nights": nights}[arguments.part](arguments.draws)
