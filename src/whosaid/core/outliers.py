"""Features' ordinary spread, whatever a few cells hold, and the rows that hold a code such as -9999."""

from functools import reduce

import numpy as np

_FAR = 20  # times a feature's usual deviation; and the gap between a wild value and the next
_WILD_SHARE = 0.02  # a value that more rows have is a pattern, which a model can learn
_ROWS_MEASURED = 20_000


def _sorted_deviations(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's median, its absolute deviations in ascending order, and the one from which a cell is far."""
    centre = np.median(vectors, axis=0).astype(np.float64)
    deviations = np.sort(np.abs(vectors - centre), axis=0)
    zeros = (deviations == 0).sum(axis=0)  # they would leave a sparse feature no spread
    place = np.minimum(zeros + (0.75 * (len(vectors) - 1 - zeros)).astype(int), len(vectors) - 1)
    return centre, deviations, _FAR * deviations[place, np.arange(len(centre))]


def ordinary_moments(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation, without its far cells. A quarter of the cells may be far."""
    vectors = vectors[:: 1 + len(vectors) // _ROWS_MEASURED]
    centre, _, far = _sorted_deviations(vectors)
    centred = vectors - centre
    ordinary = np.abs(centred) <= far
    return centre + centred.mean(axis=0, where=ordinary), centred.std(axis=0, where=ordinary)


def without_far_cells(vectors: np.ndarray) -> np.ndarray:
    """Each is replaced by its feature's median."""
    centre, _, far = _sorted_deviations(vectors[:: 1 + len(vectors) // _ROWS_MEASURED])
    return np.where(np.abs(vectors - centre) <= far, vectors, centre).astype(vectors.dtype)


def drawn_in(values: np.ndarray, limit: np.ndarray | float) -> np.ndarray:
    """Beyond the limit, a value grows only with its logarithm."""
    return np.arcsinh(values / limit) * limit


def _beyond_a_gap(deviations: np.ndarray, fewest_ordinary: int = 1) -> np.ndarray:
    """Those that lie far beyond all others. A quarter may."""
    rising = np.sort(deviations[deviations > 0])
    rising = rising[max(int(0.75 * (len(rising) - 1)), fewest_ordinary - 1) :]
    return deviations >= rising[1:][rising[1:] > _FAR * rising[:-1]].min(initial=np.inf)


def wild_rows(vectors: np.ndarray, opinions: np.ndarray | None = None) -> dict[int, str]:
    """The rows that would poison a model, with the reason. A long tail has no gap, so its rows are not among them.

    `opinions` is [items, classes]. Values that set a rare class apart are its mark, and no fault.
    """
    wild = np.zeros(vectors.shape, bool)
    centre, deviations, far = _sorted_deviations(vectors[:: 1 + len(vectors) // _ROWS_MEASURED])
    reach = np.maximum(vectors.max(axis=0) - centre, centre - vectors.min(axis=0))
    for column in np.flatnonzero(reach > far):
        wild[:, column] = _beyond_a_gap(np.abs(vectors[:, column] - centre[column]))
    # A rare word has so few values that gaps lie between them by chance, so such features are also judged together.
    sparse = np.flatnonzero(deviations[len(deviations) // 2] == 0)
    if wild[:, sparse].any():
        largest = reduce(np.maximum, (np.abs(vectors[:, column] - centre[column]) for column in sparse))
        wild[:, sparse] &= _beyond_a_gap(largest, fewest_ordinary=10)[:, None]
    columns = np.flatnonzero(wild.any(axis=0))
    counts = wild[:, columns].sum(axis=0)
    is_rare = counts <= max(_WILD_SHARE * len(vectors), 1)
    if opinions is not None:
        is_rare &= (counts == 1) | ~(2 * (wild[:, columns].T @ opinions) > opinions.sum(axis=0)).any(axis=1)
    is_garbage = wild.sum(axis=1) > max(vectors.shape[1] / 2, 2)
    reasons = {}
    for row in np.flatnonzero(wild[:, columns[is_rare]].any(axis=1) | is_garbage).tolist():
        column = wild[row].argmax()
        others = vectors[~wild[:, column], column]
        reasons[row] = (
            f"feature {column + 1} is {vectors[row, column]:g}, where the others lie from {others.min():.3g} to "
            f"{others.max():.3g}"
        )
    return reasons
