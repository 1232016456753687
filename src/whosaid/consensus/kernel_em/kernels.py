"""Which kernels suit the embeddings: the best linear one and the best Gaussian one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from whosaid.consensus.kernel_em.ridge import STRENGTHS, Ridge
from whosaid.core.kernel_model import Expansion, Kernel, Scaling

MOST_LANDMARKS = 2048
_TRIAL_ITEMS, _TRIAL_LANDMARKS = 2000, 500
_SHARPNESSES = (1.0, 4.0, 16.0)  # in units of one over the mean squared distance
_OUTLYING = 2.0  # standard deviations


def _scalings(embeddings: np.ndarray) -> list[Scaling]:
    """Features on an equal footing, which mixed units need; and as they are, which principal components need."""
    centre = np.median(embeddings, axis=0).astype(np.float64)
    deviation = (embeddings - centre).std(axis=0)
    varies = deviation > 0
    deviation[~varies] = 1
    limit = _OUTLYING * deviation
    common = np.sqrt((varies * deviation**2).sum()) or 1.0
    equal = varies / deviation / np.sqrt(max(varies.sum(), 1))
    return [Scaling(centre, equal, limit), Scaling(centre, varies / common, limit)]


def _kernel(scaling: Scaling, landmarks: np.ndarray, sharpness: float) -> Kernel:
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
    landmarks = embeddings[order[:MOST_LANDMARKS]]
    choices = (trial.best(scalings, [0.0]), gaussian)
    return [Ridge(_kernel(scaling, landmarks, sharpness), embeddings, groups) for scaling, sharpness in choices]
