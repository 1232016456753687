"""The consensus of ratings or tags, and the model that learns it from embeddings."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls
from scipy.special import logit

from whosaid.consensus.answers import AnswerConsensus, Answers, Panel, has_label, logistic
from whosaid.consensus.kernel_em.kernels import suitable_ridges
from whosaid.consensus.kernel_em.labelled import separable
from whosaid.consensus.kernel_em.ridge import STRENGTHS
from whosaid.consensus.ratings import rating_consensus
from whosaid.consensus.tags import tag_consensus
from whosaid.core.answer_model import FEWEST_TRUSTED, OF_GRADERS, OF_TRUTH, AnswerModel, Band
from whosaid.core.kernel_model import Expansion, weighted_sum
from whosaid.core.question import Question

FEWEST_ITEMS = 4  # for a model
_STRENGTHS = (1e-4, 1e-3, *STRENGTHS, 1e4)  # ratings can be exact, as classes never are
_BENDS = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles at which a rating's curve may bend
_STRAIGHTNESS = 1.0
_CURVE_POINTS = 200


@dataclass(frozen=True)
class AnswerFit:
    model: AnswerModel
    held_out: np.ndarray  # what is predicted for each item from its embedding alone, without its group
    consensus: AnswerConsensus


def answer_consensus(
    question: Question, answers: Answers, trusted: np.ndarray | None = None, skill: np.ndarray | None = None
) -> AnswerConsensus:
    """`trusted` is NaN for an item without a label, as is the consensus of one without a grade either.

    `skill` is each grader's on other questions, in standard units.
    """
    trusted = answers.no_trusted() if trusted is None else trusted.astype(float)
    graded, is_rating = answers.graders_per_item() > 0, question.answer_type == "rating"
    predicted, targets = np.repeat(trusted[:, None], 3, axis=1) if is_rating else trusted.copy(), trusted.copy()
    doubt = np.where(has_label(trusted), 0, np.nan)
    if not graded.any():
        return AnswerConsensus(predicted, targets, doubt, np.zeros(0), np.zeros(0), np.zeros(0), {})
    own = answers.of_items(graded)
    panel, skill = Panel(own), np.zeros(own.n_graders) if skill is None else skill[: own.n_graders]
    if is_rating:
        found = rating_consensus(own, trusted[graded], panel, skill, _ends(question, answers, trusted))
    else:
        found = tag_consensus(own, trusted[graded], panel, skill)
    predicted[graded], targets[graded], doubt[graded] = found.predicted, found.targets, found.doubt
    return replace(found, predicted=predicted, targets=targets, doubt=doubt, blocs=panel.blocs)


def plain_consensus(answers: Answers, trusted: np.ndarray) -> np.ndarray:
    """The mean rating, without an interval; or each tag's share of ticks."""
    means = np.where(np.isnan(trusted), answers.means(), trusted)
    return means if means.ndim > 1 else np.column_stack([means, np.full((len(means), 2), np.nan)])


def _ends(question: Question, answers: Answers, trusted: np.ndarray) -> tuple[float, float]:
    every = np.concatenate([answers.value, trusted])
    return question.range or (np.nanmin(every), np.nanmax(every))


def fit_answers(
    question: Question,
    embeddings: np.ndarray,
    answers: Answers,
    trusted: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    seed: int = 0,
    skill: np.ndarray | None = None,
) -> AnswerFit:
    """It needs `FEWEST_ITEMS` with a grade or a trusted label. The others teach nothing."""
    trusted = answers.no_trusted() if trusted is None else trusted.astype(float)
    consensus = answer_consensus(question, answers, trusted, skill)
    labelled = has_label(consensus.targets)
    targets = consensus.targets[labelled].reshape(labelled.sum(), -1)
    groups = separable((np.arange(len(labelled)) if groups is None else groups)[labelled])
    unit = targets.std() or 1.0
    sums, terms = _regression(embeddings[labelled], (targets - targets.mean(axis=0)) / unit, groups, seed)
    if question.answer_type == "rating":
        ends, known = _ends(question, answers, trusted), has_label(trusted[labelled])
        points, scores = _curve(sums[:, 0], (targets[:, 0] - targets.mean()) / unit, (ends - targets.mean()) / unit)
        scores = np.clip(targets.mean() + unit * scores, *ends)
        held_out, own = np.interp(sums[:, 0], points, scores), answers.of_items(labelled)
        of_truth = known.sum() >= FEWEST_TRUSTED or not len(own.item)
        rows, values = (np.flatnonzero(known), targets[known, 0]) if of_truth else (own.item, own.value)
        low, high = Band.of(held_out[rows], values - held_out[rows]).around(scores).T
        low, high = np.fmax(np.minimum(low, scores), ends[0]), np.fmin(np.maximum(high, scores), ends[1])
        model = AnswerModel(terms, np.column_stack([points, scores, low, high]), OF_TRUTH if of_truth else OF_GRADERS)
    else:
        slopes, biases = _log_odds(sums, (targets > 0.5) + 0.0)
        terms = [term.then(np.diag(slopes), biases / len(terms)) for term in terms]
        model, sums = AnswerModel(terms, np.zeros((0, 4))), sums * slopes + biases
    predicted = np.empty(consensus.predicted.shape)
    predicted[labelled], predicted[~labelled] = model.answers(sums), model.predict(embeddings[~labelled])
    return AnswerFit(model, predicted, consensus)


def _regression(
    embeddings: np.ndarray, targets: np.ndarray, groups: np.ndarray, seed: int
) -> tuple[np.ndarray, list[Expansion]]:
    """A mix of the linear and the Gaussian ridge regression: its held-out predictions, and its terms."""
    held_out, terms = [], []
    for ridge in suitable_ridges(embeddings, targets, groups, np.random.default_rng(seed)):
        errors = [np.sum((ridge.held_out(targets, strength) - targets) ** 2) for strength in _STRENGTHS]
        strength = _STRENGTHS[np.nanargmin(errors)]
        held_out.append(ridge.held_out(targets, strength))
        terms.append(ridge.fitted(targets, strength))
    linear, gaussian = held_out
    apart, doubt = (gaussian - linear).ravel(), 4 * np.mean((targets - linear) ** 2) + 1e-12
    share = float(np.clip((apart @ (targets - linear).ravel() + doubt / 2) / (apart @ apart + doubt), 0, 1))
    return linear + share * (gaussian - linear), weighted_sum(terms, [1 - share, share])


def _curve(sums: np.ndarray, targets: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points on a rising curve from the regression to the score. Near the scale's ends a regression overshoots."""
    lowest, highest = min(sums.min(), 3 * ends[0]) - 1, max(sums.max(), 3 * ends[1]) + 1
    knots = np.unique([lowest, *np.quantile(sums, _BENDS), highest])
    ramps = np.clip(sums[:, None], knots[:-1], knots[1:])
    centres = ramps.mean(axis=0)
    pull = _STRAIGHTNESS * np.sqrt(5 * np.mean((targets - sums) ** 2) + 1e-12) * np.eye(len(centres))
    slopes = nnls(np.vstack([ramps - centres, pull]), np.concatenate([targets, pull.diagonal()]))[0]
    points = np.unique([*knots, *np.linspace(lowest, highest, _CURVE_POINTS)])
    return points, (np.clip(points[:, None], knots[:-1], knots[1:]) - centres) @ np.maximum(slopes, 0.05)


def _log_odds(sums: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each tag's slope and bias, drawn towards those of all tags."""
    spread, rates = sums.std(axis=0) + 1e-9, logit((targets.sum(axis=0) + 0.5) / (len(targets) + 1))
    features = np.stack([(sums / spread).T, np.ones(sums.T.shape), np.broadcast_to(rates, sums.shape).T], axis=2)
    pooled = logistic(features.reshape(1, -1, 3), targets.T.reshape(1, -1), [0, 0, 1], [1, 1, 1])[0]
    expected = np.column_stack([np.full(len(rates), pooled[0]), pooled[1] + pooled[2] * rates])
    slopes, biases = logistic(features[:, :, :2], targets.T, expected, [4, 0.25]).T
    return np.maximum(slopes, 0) / spread, np.where(slopes > 0, biases, rates)
