"""The annotator model for ratings: a grader's rating is their offset, plus their slope times the score, plus noise.

Graders are only compared on the same items, so one who was given the bad items is not taken for harsh. Related graders
are compared with those outside their bloc, and a bloc weighs as much as its mean rating is precise.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse
from scipy.special import softmax

from whosaid.consensus.answers import AnswerConsensus, Answers, Panel, has_label, means_by
from whosaid.core.answer_model import FEWEST_TRUSTED, OF_GRADERS, OF_TRUTH, Band

_ROUNDS = 32
_SLOPE_ROUNDS = (8, 16, 24)  # in every round, teams that share no items would drift apart
_WIDEST_SLOPES = 0.25  # their standard deviation, before a grader's own ratings are seen
_LEAST_NOISE = 0.25  # of the typical variance, so that nobody outweighs all others
_ASSUMED_NOISE = 0.25  # of the ratings' variance, until graders share items
_MEASURED_ON_TRUTH = 10  # trusted items of one grader
_MOST_TRUSTED = 1000  # that the calibration is fitted on
_TINY = 1e-9


@dataclass(frozen=True)
class _Raters:
    """In standard units: the ratings' mean is 0 and their variance 1."""

    offset: np.ndarray
    slope: np.ndarray
    noise: np.ndarray  # a variance

    def evidence(self, answers: Answers, panel: Panel) -> np.ndarray:
        """[opinions, 2]: each one's precision, and that times the score which it points to."""
        offset, slope, noise = (own[answers.grader] for own in (self.offset, self.slope, self.noise))
        return (np.array([slope, answers.value - offset]) * (panel.weight * slope / noise)).T


class _Comparison:
    """Each rating beside the score that the graders outside its bloc give the item."""

    def __init__(self, answers: Answers, panel: Panel, raters: _Raters) -> None:
        self.total = partial(np.bincount, answers.grader, minlength=answers.n_graders)
        self._grader, self._rating = answers.grader, answers.value
        self._precision, pull = panel.of_others(raters.evidence(answers, panel)).T
        self._others = pull / (self._precision + _TINY)
        self._slope, self._noise = raters.slope[answers.grader], raters.noise[answers.grader]
        self._weight = self._precision / (self._noise * self._precision + self._slope**2 + _TINY)
        self._seen = self.total(self._weight) + _TINY
        self.residuals = answers.value - raters.offset[answers.grader] - self._slope * self._others

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - (self.total(self._weight * values) / self._seen)[self._grader]

    def offsets(self, slope: np.ndarray) -> np.ndarray:
        return _shrunk(self.total(self._weight * (self._rating - slope[self._grader] * self._others)), self._seen, 9.0)

    def slopes(self) -> np.ndarray:
        """The others' score is drawn in by as much as it is uncertain, or every slope would seem too flat."""
        apart, weight = self._centred(self._others), self._weight
        blur = (1 - weight / self._seen[self._grader]) / (self._precision + _TINY)
        variance = max((weight**2 @ (apart**2 - blur) + 1) / (weight @ weight + 1), 0.05)
        doubt = variance / (1 + variance * self._precision)
        likely, sure = apart * self._precision * doubt, 1 / (self._noise + self._slope**2 * doubt)
        pull = self.total(sure * likely * (self._centred(self._rating) - likely))
        return 1 + _shrunk(pull, self.total(sure * likely**2), _WIDEST_SLOPES**2)

    def noises(self, residuals: np.ndarray, expected: np.ndarray, skill: np.ndarray) -> np.ndarray:
        """`expected` is each grader's noise beside the others', before their ratings are seen."""
        share = self._weight * self._noise  # of a residual's variance that is the grader's own
        squares = self.total((share * residuals) ** 2) / expected
        counts = self.total(share) * (1 - 1 / np.maximum(self.total(share > 0), 2))
        typical = np.inf
        for _ in range(3):  # a busy spammer must not set it
            typical = max((np.minimum(squares, typical * (2 * counts + 6)).sum() + 0.01) / (counts.sum() + 1), 1e-4)
        excess = (squares / typical - counts) / (counts + 6)
        usual = typical * np.exp(np.clip(skill * (skill @ excess) / (skill**2 @ (counts / (counts + 6)) + 1), -2, 2))
        spread = np.sum((squares / usual - counts) ** 2 / (counts + 2) - 2 * counts / (counts + 2)) / (counts.sum() + 1)
        prior = np.clip(2 / max(spread, _TINY), 6, 100)  # as so many of a grader's own ratings
        return expected * np.maximum((squares + prior * usual) / (counts + prior), _LEAST_NOISE * typical)


def _shrunk(pull: np.ndarray, precision: np.ndarray, widest: float) -> np.ndarray:
    """Each grader's departure from the typical one, believed as far as all graders' departures exceed chance."""
    variance = min(widest, 0.1)
    for _ in range(5):
        doubt = 1 / (precision + 1 / variance)
        variance = min((np.sum((pull * doubt) ** 2) + 0.01) / (precision @ doubt + 1), widest)
    return pull / (precision + 1 / variance)


def _fit(answers: Answers, panel: Panel, skill: np.ndarray) -> _Raters:
    # Where nothing tells a bloc's noise from the others', its members count as independent, as in the mean rating.
    alone = np.nan_to_num(means_by(answers.grader, panel.weight * panel.copies, answers.n_graders), nan=1)
    raters = _Raters(np.zeros(len(alone)), np.ones(len(alone)), 0.5 * alone)
    for index in range(_ROUNDS):
        compared = _Comparison(answers, panel, raters)
        slope = compared.slopes() if index in _SLOPE_ROUNDS else raters.slope
        offset = (raters.offset + compared.offsets(slope)) / 2  # or two graders would swap theirs in every round
        noise = compared.noises(panel.bloc_means(compared.residuals), alone, skill)
        # The scale is that of the graders who are no spammers.
        signal = np.maximum(slope, 0.01) ** 2 / (slope**2 + noise)
        work = compared.total(panel.weight)
        voice = work * np.minimum(1, 2 * signal / np.quantile(signal, 0.6, weights=work, method="inverted_cdf")) ** 2
        slope = slope / max(np.average(np.abs(slope), weights=voice), 0.25)
        raters = _Raters(offset - slope * np.average(offset, weights=voice), slope, noise)
    return raters


def rating_consensus(
    answers: Answers, trusted: np.ndarray, panel: Panel, skill: np.ndarray, bounds: tuple[float, float]
) -> AnswerConsensus:
    """Every item has a grade. `skill` is each grader's on other questions, in standard units."""
    centre, unit = answers.value.mean(), answers.value.std() or 1.0
    answers, truth = replace(answers, value=(answers.value - centre) / unit), (trusted - centre) / unit
    raters, ends = _fit(answers, panel, skill), (np.array(bounds) - centre) / unit
    amounts = np.column_stack([raters.evidence(answers, panel), panel.weight, panel.weight * answers.value])
    totals = panel.of_items(amounts)
    precision = totals[:, 0]
    between = np.average(totals[:, 1] ** 2 - precision, weights=1 / (1 + precision) ** 2)
    between = np.clip(between / (np.average(precision**2, weights=1 / (1 + precision) ** 2) + _TINY), 0.2, 4)
    # Where ratings pile up at one end, no grader has one offset and one noise, and the mean rating gets half the say.
    belief = 0.5 + 0.5 * np.exp(-(np.mean(answers.value**3) ** 2))
    belief = belief * panel.say

    def scored(sums: np.ndarray, belief: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        doubt = 1 / (sums[:, 0] + 1 / between)
        return np.clip(belief * sums[:, 1] * doubt + (1 - belief) * sums[:, 3] / sums[:, 2], *ends), doubt

    blind, doubt = scored(totals, belief)
    score = blind
    # A regression draws its predictions in by itself, so its targets must not be.
    target = np.clip(score / np.maximum(1 - belief * np.median(doubt) / between, 0.25), *ends)
    # Where an item's graders differ more than their noise explains, its score is less sure.
    apart = answers.value - raters.offset[answers.grader] - raters.slope[answers.grader] * score[answers.item]
    scatter = panel.of_items(panel.weight * panel.bloc_means(apart) ** 2 / raters.noise[answers.grader])
    unmeasured = _ASSUMED_NOISE / (1 + np.sum(totals[:, 2] - 1) / 4) / totals[:, 2]
    error = doubt * (scatter + 4) / (totals[:, 2] + 3) + unmeasured
    error += (
        panel.undecided * panel.of_items(panel.weight * (answers.value - score[answers.item]) ** 2) / totals[:, 2] / 2
    )
    known = has_label(trusted)
    if known.any():
        correction, missed = _calibration(answers, panel, raters, score, truth, error.mean())
        score = np.clip(score + correction, *ends)
        target = target + correction + (score - correction - target) * known.sum() / (known.sum() + FEWEST_TRUSTED)
    if known.sum() >= FEWEST_TRUSTED:
        interval = Band.of(score[known][: len(missed)], missed).around(score)
    else:
        sums = panel.of_others(amounts)
        compared = sums[:, 2] > 0.5
        others, their_doubt = scored(sums[compared], belief[answers.item[compared]])
        missed = answers.value[compared] - others
        own = max((missed @ missed - their_doubt.sum()) / max(len(missed), 1), doubt.mean())
        band = Band.of(others, missed / np.sqrt(own + their_doubt))
        interval = band.around(blind, np.sqrt(own + doubt))
    predicted = np.column_stack([score, np.minimum(interval[:, 0], score), np.maximum(interval[:, 1], score)])
    predicted = np.where(known[:, None], trusted[:, None], np.clip(centre + unit * predicted, *bounds))
    offset, slope, noise, reliability, seen, information = _figures(answers, panel, raters, truth, between)
    figures = {"offset": unit * offset, "slope": slope, "noise": unit * np.sqrt(noise)}
    interval_of = OF_TRUTH if known.sum() >= FEWEST_TRUSTED else OF_GRADERS
    target = np.where(known, trusted, centre + unit * target)
    error = np.where(known, 0, unit * np.sqrt(error))
    return AnswerConsensus(predicted, target, error, reliability, seen, information, figures, interval_of)


def _calibration(
    answers: Answers, panel: Panel, raters: _Raters, score: np.ndarray, truth: np.ndarray, doubt: float
) -> tuple[np.ndarray, np.ndarray]:
    """What trusted labels add to each score, and what is still missed of each label when it is held out.

    A Bayesian regression, on the score itself and on who graded and how they differed from the score.
    """
    rows = np.flatnonzero(has_label(truth))[:_MOST_TRUSTED]
    share = panel.weight / panel.of_items(panel.weight)[answers.item]
    apart = answers.value - raters.offset[answers.grader] - score[answers.item]
    parts = [scipy.sparse.csr_array((share * own, (answers.item, answers.grader))) for own in (1, apart)]
    who, line = scipy.sparse.hstack(parts, format="csr"), np.column_stack([np.ones(len(score)), score])
    likeness, missed, trials = (who[rows] @ who[rows].T).toarray(), truth[rows] - score[rows], []
    for weight in (0.0, 1.0, 10.0):
        values, vectors = np.linalg.eigh(line[rows] @ line[rows].T + weight * likeness)
        for strength in np.logspace(-4, 3, 15):
            inverse = 1 / (1 + strength * values)
            squares = (missed @ vectors) ** 2 @ inverse + doubt  # as if one label had met the expected error
            cost = (len(rows) + 1) * np.log(squares) - np.log(inverse).sum()
            dual = vectors @ (inverse * (missed @ vectors))
            trials.append((cost, strength * dual, strength * weight * dual, dual / (vectors**2 @ inverse)))
    costs, *parts = map(np.array, zip(*trials, strict=True))
    shares = softmax(-costs / 2)
    on_line, on_who, missed = (shares @ own for own in parts)
    return line @ (on_line @ line[rows]) + who @ (who[rows].T @ on_who), missed


def _figures(answers: Answers, panel: Panel, raters: _Raters, truth: np.ndarray, between: float) -> np.ndarray:
    """Each grader's offset, slope, noise and correlation with the score, and on how many items they rest.

    A regression of their ratings on the trusted label, or else on the score that graders outside their bloc give.
    Nothing is drawn towards the crowd here, so that a spammer shows.
    """
    precision, pull = panel.of_others(raters.evidence(answers, panel)).T
    total, known = partial(np.bincount, answers.grader), has_label(truth)[answers.item]
    on_truth = (total(known) >= _MEASURED_ON_TRUTH)[answers.grader]
    doubt = np.where(known & (on_truth | (precision < _TINY)), 0, 1 / (precision + 1 / between))
    score = np.where(doubt == 0, truth[answers.item], pull * doubt)
    counted = np.where(on_truth, known, known | (precision > _TINY))
    count = total(counted)
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = [score, answers.value, doubt, score**2, score * answers.value, answers.value**2]
        true, said, doubt, true_squares, both, said_squares = (total(counted * own) / count for own in columns)
        variance, spread = np.maximum(true_squares - true**2, 0), np.maximum(said_squares - said**2, 0)
        # One item's worth of the fitted line steadies a grader who saw only a few alike.
        slope = (count * (both - true * said) + between * raters.slope) / (count * variance + between)
        noise = spread - 2 * slope * (both - true * said) + slope**2 * (variance - doubt)
        noise = (count * np.maximum(noise, 0) + 2 * raters.noise) / (count + 1)
        information = count * noise / (noise + slope**2 * doubt) * (variance / (variance + doubt))
        information *= (total(known) >= _MEASURED_ON_TRUTH) | ~panel.disputed
        correlation = slope * np.sqrt(between / (slope**2 * between + noise))
    return np.array([said - slope * true, slope, noise, correlation, count, information])
