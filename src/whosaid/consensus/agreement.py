"""How well graders agree: raw shares, and coefficients that correct for chance."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from whosaid.consensus.answers import summing
from whosaid.consensus.jackknife import Jackknife
from whosaid.consensus.opinions import Opinions
from whosaid.core.question import Level


def _squares_by_image(votes: Opinions, weights: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Each image's sum of squared total weights, over the groups of its grades that are equal in `columns`."""
    key = votes.item
    for column in columns:
        key = key * (column.max(initial=0) + 1) + column
    _, first, group = np.unique(key, return_index=True, return_inverse=True)
    return np.bincount(votes.item[first], np.bincount(group, weights) ** 2, votes.n_items)


def _agreeing_pairs(votes: Opinions) -> np.ndarray:
    """For each image, among the ordered pairs of its graders."""
    everyone = _squares_by_image(votes, votes.weight, votes.label)
    return everyone - _squares_by_image(votes, votes.weight, votes.grader, votes.label)


def agreement_between(votes: Opinions) -> float | None:
    """Over all pairs of graders who share an image, repeats collapsed. None where there is no such pair."""
    graders = votes.graders_per_item()
    pairs = int((graders * (graders - 1)).sum())
    return float(_agreeing_pairs(votes).sum() / pairs) if pairs else None


def agreement_within(votes: Opinions) -> float | None:
    """Over all pairs of one grader's readings of one image. None where nobody regraded."""
    ones = np.ones(len(votes.item))
    pairs = _squares_by_image(votes, ones, votes.grader).sum() - len(ones)
    return (
        float((_squares_by_image(votes, ones, votes.grader, votes.label).sum() - len(ones)) / pairs) if pairs else None
    )


def self_agreements(votes: Opinions) -> tuple[np.ndarray, np.ndarray]:
    """For each grader: the share of agreeing pairs of readings, summed over regraded images; and their number."""
    again = votes.weight < 1
    grader, weight = votes.grader[again], votes.weight[again]
    cells = (votes.item[again] * votes.n_graders + grader) * votes.n_classes + votes.label[again]
    _, cell, alike = np.unique(cells, return_inverse=True, return_counts=True)
    agreeing = weight * (alike[cell] - 1) / (1 / weight - 1)
    return np.bincount(grader, agreeing, votes.n_graders), np.rint(np.bincount(grader, weight, votes.n_graders))


@dataclass(frozen=True)
class Points:
    """Opinions, sorted by item, placed so that two answers' disagreement is their squared distance, from 0 to 1.

    A sum over all pairs of opinions then follows from sums over the opinions. Repeats count as one drawn at random.
    """

    item: np.ndarray
    grader: np.ndarray
    mean: csr_array  # [opinions, dimensions]
    square: np.ndarray  # the mean squared length

    @classmethod
    def of(cls, item: np.ndarray, grader: np.ndarray, answers: np.ndarray, level: Level) -> "Points":
        """From arrays with an entry for each grade."""
        first, averaging = opinions_among(item, grader)
        if level == "nominal":
            codes = np.unique(answers, return_inverse=True)[1]
            places = csr_array((np.full(len(codes), 0.5**0.5), (np.arange(len(codes)), codes)))
        elif level == "tags":
            places = csr_array(answers) / answers.shape[1] ** 0.5
        else:
            if level == "ordinal":  # Krippendorff's distance is that between mean ranks on the items that are shared
                codes, shared = np.unique(answers, return_inverse=True)[1], np.bincount(item[first])[item[first]] > 1
                counts = np.bincount(codes, shared @ averaging)
                answers = (counts.cumsum() - counts / 2)[codes]
            places = csr_array((answers[:, None] - answers.min()) / (np.ptp(answers) or 1))
        return cls(item[first], grader[first], averaging @ places, averaging @ dots(places, places))

    def take(self, rows: np.ndarray) -> "Points":
        return replace(self, **{name: column[rows] for name, column in vars(self).items()})

    def distances(self, other: "Points") -> np.ndarray:
        """Row by row."""
        return self.square + other.square - 2 * dots(self.mean, other.mean)

    def by_item(self, n_items: int) -> tuple[np.ndarray, csr_array, np.ndarray, np.ndarray]:
        """Each item's number of opinions, their two sums, and the mean distance between two of them, or 0."""
        adding = summing(self.item, n_items)
        count, total, squares = np.bincount(self.item, minlength=n_items), adding @ self.mean, adding @ self.square
        apart = (count - 1) * squares - dots(total, total) + adding @ dots(self.mean, self.mean)
        return count, total, squares, 2 * apart / np.maximum(count * (count - 1), 1)


def opinions_among(item: np.ndarray, grader: np.ndarray) -> tuple[np.ndarray, csr_array]:
    """Each opinion's first grade, and the matrix that averages its grades."""
    pairs = item.astype(np.int64) * (grader.max() + 1) + grader
    _, first, opinion, repeats = np.unique(pairs, return_index=True, return_inverse=True, return_counts=True)
    return first, csr_array((1 / repeats[opinion], (opinion, np.arange(len(pairs)))))


def dots(first: csr_array, second: csr_array) -> np.ndarray:
    return (first * second).sum(axis=1)


# A coefficient is 1 - observed / expected disagreement. These give the two, on all the items and without each unit.


def fleiss_disagreements(points: Points, items: Jackknife) -> tuple[np.ndarray, np.ndarray]:
    """With gaps, as Gwet defines it: every item has one say in the answers' shares, also one with a single grader."""
    count, total, squares, apart = points.by_item(items.size)
    share = 1 / np.maximum(count, 1)
    mean, graded = csr_array(total * share[:, None]), np.maximum(items.sums(count > 0), 1)
    expected = 2 * (items.sums(squares * share) / graded - items.products(mean, mean) / graded**2)
    return items.means(apart, count > 1), expected


def krippendorff_disagreements(points: Points, items: Jackknife) -> tuple[np.ndarray, np.ndarray]:
    count, total, squares, apart = points.by_item(items.size)
    shared = count > 1
    total, size = csr_array(total * shared[:, None]), items.sums(count * shared)
    expected = 2 * (size * items.sums(squares * shared) - items.products(total, total))
    return items.means(apart, count * shared), expected / np.maximum(size * (size - 1), 1)


def cohen_disagreements(first: Points, second: Points, items: Jackknife) -> tuple[np.ndarray, np.ndarray]:
    """Of two graders' opinions on the same items."""
    size = np.maximum(items.sums(np.ones(len(first.item))), 1)
    expected = items.sums(first.square + second.square) / size - 2 * items.products(first.mean, second.mean) / size**2
    return items.sums(first.distances(second)) / size, expected


def coefficient(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """NaN where no item has two graders, or all answers are the same."""
    return 1 - observed / np.where(expected > 1e-12, expected, np.nan)


def krippendorff_alpha(item: np.ndarray, grader: np.ndarray, answers: np.ndarray, level: Level) -> float | None:
    if not len(item):
        return None
    at_once = Jackknife(np.zeros(item.max() + 1))
    alpha = coefficient(*krippendorff_disagreements(Points.of(item, grader, answers, level), at_once))[0]
    return None if np.isnan(alpha) else round(float(alpha), 12)
