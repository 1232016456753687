"""Which kernels suit the embeddings: the best linear one and the best Gaussian one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from whosaid.consensus.kernel_em.ridge import STRENGTHS, Ridge
from whosaid.core.kernel_model import Expansion, Kernel, Scaling
from whosaid.core.outliers import drawn_in, ordinary_moments

MOST_LANDMARKS = 2048
_ITEMS_IN_CELL = 5
_ONE_IN_GROUP = 12  # of a group's items joins the cells, so that near-copies fill none
_SCATTER, _SCATTER_ITEMS = 0.25, 1024  # of the items' own about their cells' means
_TRIAL_ITEMS, _TRIAL_LANDMARKS = 2000, 500
_SHARPNESSES = (1.0, 4.0, 16.0)  # in units of one over the mean squared distance
_OUTLYING = 2.0  # standard deviations


def _scalings(embeddings: np.ndarray) -> list[Scaling]:
    """Features on an equal footing, which mixed units need; and as they are, which principal components need."""
    centre, deviation = np.median(embeddings, axis=0).astype(np.float64), ordinary_moments(embeddings)[1]
    varies = deviation > 0
    deviation[~varies] = 1
    limit = _OUTLYING * deviation
    spread = np.maximum(drawn_in(embeddings - centre, limit).std(axis=0), deviation)  # where many cells are far
    common = np.sqrt((varies * deviation**2).sum()) or 1.0
    equal = varies / spread / np.sqrt(max(varies.sum(), 1))
    return [Scaling(centre, equal, limit), Scaling(centre, varies * deviation / spread / common, limit)]


def _cells(points: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Sets of neighbouring rows, by halving them along their main direction."""
    if len(rows) < 2 * _ITEMS_IN_CELL:
        yield rows
        return
    centred = points[rows] - points[rows].mean(axis=0)
    along = centred @ centred[0]
    for _ in range(3):
        along = centred @ (along @ centred) / (np.abs(along).max() + 1e-30)
    for half in np.split(rows[np.argsort(along, kind="stable")], [len(rows) // _ITEMS_IN_CELL // 2 * _ITEMS_IN_CELL]):
        yield from _cells(points, half)


def _landmarks(scaled: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Points among the items, none of which is an item, because the served model holds them.

    They are scattered about the means of several groups' items. The scatter follows from a covariance alone: random
    mixtures of the items themselves could be solved for them.
    """
    order = np.argsort(groups, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    points = scaled[np.sort(order[place % _ONE_IN_GROUP == 0])]
    cells = list(_cells(points, np.arange(len(points))))
    means = np.array([points[cell].mean(axis=0) for cell in cells])
    residuals = np.vstack([points[cell] - mean for cell, mean in zip(cells, means, strict=True)])
    _, lengths, axes = np.linalg.svd(residuals[:: 1 + len(residuals) // _SCATTER_ITEMS], full_matrices=False)
    scatter = (np.random.default_rng(0).standard_normal((count, points.shape[1]), np.float32) @ axes.T * lengths) @ axes
    return means[np.arange(count) % len(means)] + scatter * (_SCATTER * residuals.std() / (scatter.std() + 1e-30))


def ridge_like(kernel: Kernel, embeddings: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> Ridge:
    """With a Gaussian kernel's scaling and sharpness, and landmarks that suit these items."""
    rows = random.permutation(len(embeddings))[: _ITEMS_IN_CELL * MOST_LANDMARKS]
    scaled = kernel.scaling(embeddings[rows]).astype(np.float32)
    landmarks = _landmarks(scaled, groups[rows], min(len(rows), MOST_LANDMARKS))
    return Ridge(replace(kernel, landmarks=landmarks), embeddings, groups)


def _kernel(scaling: Scaling, landmarks: np.ndarray, sharpness: float) -> Kernel:
    """Its landmarks are items: `Ridge` drops a linear kernel's, and `ridge_like` replaces a Gaussian one's."""
    scaled = scaling(landmarks).astype(np.float32)
    if sharpness:
        return Kernel(scaling, scaled, sharpness / max(2 * float(scaled.var(axis=0).sum()), 1e-6))
    return Kernel(scaling, scaled if scaled.shape[1] > len(scaled) else scaled[:0], 0.0)


@dataclass(frozen=True)
class _Trial:
    """Kernels are tried on a sample of the items, by their held-out squared error."""

    embeddings: np.ndarray
    targets: np.ndarray
    groups: np.ndarray

    def part(self, rows: np.ndarray) -> "_Trial":
        return _Trial(self.embeddings[rows], self.targets[rows], self.groups[rows])

    def regression(self, scaling: Scaling, sharpness: float) -> tuple[np.ndarray, Expansion]:
        """Each item's error, and the regression, at its best strength."""
        ridge = Ridge(_kernel(scaling, self.embeddings[:_TRIAL_LANDMARKS], sharpness), self.embeddings, self.groups)
        centred = self.targets - self.targets.mean(axis=0)
        errors = {own: ((ridge.held_out(centred, own) - centred) ** 2).sum(axis=1) for own in STRENGTHS}
        strength = min(errors, key=lambda own: errors[own].sum())
        return errors[strength], ridge.fitted(centred, strength)

    def best(self, scalings: Sequence[Scaling], sharpnesses: Sequence[float]) -> tuple[Scaling, float]:
        return min(product(scalings, sharpnesses), key=lambda choice: self.regression(*choice)[0].sum())

    def by_relevance(self, scaling: Scaling, sharpness: float) -> Scaling:
        """Each feature is stretched by how much the regression changes along it (Radhakrishnan et al., 2024)."""
        for _ in range(2):
            fitted = self.regression(scaling, sharpness)[1]
            likeness, scaled = fitted.kernel(self.embeddings, np.float32), scaling(self.embeddings)
            relevance = np.full(scaled.shape[1], 1e-30)
            for weights in fitted.weights.T.astype(np.float32):
                pulls = likeness * weights
                slopes = pulls @ fitted.kernel.landmarks - pulls.sum(axis=1, keepdims=True) * scaled
                relevance += (slopes**2).mean(axis=0)
            scaling = replace(scaling, scale=scaling.scale * np.sqrt(relevance / relevance.mean()))
        return scaling

    def relevance_helps(self, scaling: Scaling, sharpness: float) -> bool:
        """It is measured on half the groups, and must lower the others' error by two standard errors."""
        names = np.unique(self.groups)
        if len(names) < 4:
            return False
        first = np.isin(self.groups, names[::2])
        stretched, others = self.part(first).by_relevance(scaling, sharpness), self.part(~first)
        gain = others.regression(scaling, sharpness)[0] - others.regression(stretched, sharpness)[0]
        gain = np.bincount(np.unique(others.groups, return_inverse=True)[1], gain)
        return bool(gain.mean() > 2 * gain.std(ddof=1) / np.sqrt(len(gain)))


def suitable_ridges(
    embeddings: np.ndarray, targets: np.ndarray, groups: np.ndarray, random: np.random.Generator
) -> list[Ridge]:
    """The linear one, then the Gaussian one."""
    order = random.permutation(len(embeddings))
    trial = _Trial(embeddings, targets, groups).part(order[:_TRIAL_ITEMS])
    scalings = _scalings(embeddings[order[: 10 * _TRIAL_ITEMS]])
    gaussian = trial.best(scalings, _SHARPNESSES)
    if trial.relevance_helps(*gaussian):
        scalings = [trial.by_relevance(*gaussian)]
        gaussian = trial.best(scalings, _SHARPNESSES)
    sample = embeddings[order[:MOST_LANDMARKS]]
    linear = Ridge(_kernel(trial.best(scalings, [0.0])[0], sample, 0.0), embeddings, groups)
    return [linear, ridge_like(_kernel(gaussian[0], sample, gaussian[1]), embeddings, groups, random)]


def linear_ridge(embeddings: np.ndarray, targets: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> Ridge:
    order = random.permutation(len(embeddings))
    trial = _Trial(embeddings, targets, groups).part(order[:_TRIAL_ITEMS])
    scaling = trial.best(_scalings(embeddings[order[: 10 * _TRIAL_ITEMS]]), [0.0])[0]
    return Ridge(_kernel(scaling, embeddings[order[:MOST_LANDMARKS]], 0.0), embeddings, groups)
