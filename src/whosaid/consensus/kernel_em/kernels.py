"""Which kernels suit the embeddings: the best linear one and the best Gaussian one."""

import numpy as np

from whosaid.consensus.kernel_em.ridge import STRENGTHS, Ridge
from whosaid.core.kernel_model import Kernel, Scaling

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


def suitable_ridges(
    embeddings: np.ndarray, targets: np.ndarray, groups: np.ndarray, random: np.random.Generator
) -> list[Ridge]:
    """Each kind of kernel is chosen by its held-out squared error on a sample of the items."""
    order = random.permutation(len(embeddings))
    sample = order[:_TRIAL_ITEMS]
    tried, centred = embeddings[sample], targets[sample] - targets[sample].mean(axis=0)
    scalings = _scalings(embeddings[order[: 10 * _TRIAL_ITEMS]])

    def error(choice: tuple[Scaling, float]) -> float:
        ridge = Ridge(_kernel(choice[0], tried[:_TRIAL_LANDMARKS], choice[1]), tried, groups[sample])
        return min(((ridge.held_out(centred, strength) - centred) ** 2).sum() for strength in STRENGTHS)

    ridges = []
    for sharpnesses in ((0.0,), _SHARPNESSES):
        scaling, sharpness = min(((scaling, own) for scaling in scalings for own in sharpnesses), key=error)
        ridges.append(Ridge(_kernel(scaling, embeddings[order[:MOST_LANDMARKS]], sharpness), embeddings, groups))
    return ridges
