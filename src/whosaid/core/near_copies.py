"""Items that are copies or near-copies of each other, found by their embeddings in about linear time.

A family lies much closer together than it lies to any other item, and closer than chance brings items with such
features. So a dense cloud in few dimensions, or a table with few possible rows, has no families.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from whosaid.core.outliers import drawn_in, ordinary_moments

_GAP = 2.5  # the next item is this many times farther than the farthest near-copy
_NEIGHBOURS = 48  # the largest family, exact copies aside
_LEAF, _TREES, _WIDTH, _CHANCE_ITEMS = 1024, 4, 128, 200
_OF_CLASS = 0.25  # a family with more of a class's items is that class's cluster, and cannot be held out


def near_copy_families(embeddings: np.ndarray, opinions: np.ndarray | None = None) -> np.ndarray:
    """A number for each item, which it shares with its near-copies. `opinions` is [items, classes]."""
    random, alone = np.random.default_rng(0), np.arange(len(embeddings))
    if not embeddings.size:
        return alone
    points, shuffled = _points(embeddings, random)
    by_chance = _squared_distances(shuffled[:_CHANCE_ITEMS], shuffled)
    np.fill_diagonal(by_chance, np.inf)
    reach = np.quantile(by_chance.min(axis=1), 0.02, method="lower") / 2
    rounding = 1e-5 * np.median((points**2).sum(axis=1))
    if not rounding < reach < np.inf:
        return alone
    rows = np.ascontiguousarray(embeddings + 0.0).view(f"V{(embeddings[0] + 0.0).nbytes}")[:, 0]
    _, first, distinct = np.unique(rows, return_index=True, return_inverse=True)
    neighbours, distances = _nearest(points[first], random)
    distances = np.maximum(distances, rounding)
    ends = (distances[:, :-1] < reach) & (_GAP**2 * distances[:, :-1] < distances[:, 1:])
    item, place = np.nonzero(np.cumsum(ends[:, ::-1], axis=1)[:, ::-1])  # all before the last gap
    links = coo_array((np.ones(len(item)), (item, neighbours[item, place])), (len(first),) * 2).tocsr()
    family = connected_components(links.multiply(links.T), directed=False)[1][distinct]
    shares = np.ones((len(family), 1)) if opinions is None else opinions
    of_family = np.zeros((family.max() + 1, shares.shape[1]))
    np.add.at(of_family, family, shares)
    is_cluster = of_family.max(axis=1) > _OF_CLASS * shares.sum(axis=0)[of_family.argmax(axis=1)]
    return np.unique(np.where(is_cluster[family], -1 - alone, family), return_inverse=True)[1]


def with_near_copies(groups: np.ndarray, embeddings: np.ndarray, opinions: np.ndarray | None = None) -> np.ndarray:
    """The groups, as numbers from 0, joined wherever they share a family. They keep the order of their first items."""
    count = len(groups)
    group, family = np.unique(groups, return_inverse=True)[1], near_copy_families(embeddings, opinions)
    links = coo_array((np.ones(count), (group, count + family)), (2 * count,) * 2)
    return np.unique(connected_components(links, directed=False)[1][group], return_inverse=True)[1]


def _points(embeddings: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Standardised and projected to few dimensions: as they are, and with each feature shuffled among the items."""
    mean, deviation = ordinary_moments(embeddings)
    varying = np.flatnonzero(deviation)
    width = min(len(varying), _WIDTH)
    if width:  # or the noise in nearly constant features, such as a corner pixel, would hide the copies
        deviation = np.maximum(deviation, np.median(deviation[varying]))
    projection = np.linalg.qr(random.normal(size=(len(varying), width)))[0].astype(np.float32)
    points, shuffled = np.zeros((2, len(embeddings), width), np.float32)
    for start in range(0, len(varying), _WIDTH):
        part = varying[start : start + _WIDTH]
        standard = drawn_in((embeddings[:, part] - mean[part]) / deviation[part], 3).astype(np.float32)
        points += standard @ projection[start : start + _WIDTH]
        shuffled += random.permuted(standard, axis=0) @ projection[start : start + _WIDTH]
    return points, shuffled


def _squared_distances(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    return (these**2).sum(axis=1, keepdims=True) + (those**2).sum(axis=1) - 2 * these @ those.T


def _leaves(points: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Of a random projection tree. Near-copies seldom fall on two sides of a cut."""
    if len(rows) <= _LEAF:
        yield rows
        return
    one, other = points[random.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(points[rows] @ (one - other))], 2):
        yield from _leaves(points, half, random)


def _nearest(points: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """[items, neighbours]: the nearest that any tree has found, in order, and their squared distances."""
    count = min(_NEIGHBOURS, len(points) - 1)
    neighbours, distances = np.full((len(points), count), -1), np.full((len(points), count), np.inf, np.float32)
    for _ in range(1 if len(points) <= _LEAF else _TREES):
        for rows in _leaves(points, np.arange(len(points)), random):
            own = _squared_distances(points[rows], points[rows])
            np.fill_diagonal(own, np.inf)
            earlier = np.where(np.isin(neighbours[rows], rows), np.inf, distances[rows])
            found = np.hstack([np.broadcast_to(rows, own.shape), neighbours[rows]])
            lengths = np.hstack([own, earlier])
            best = np.argpartition(lengths, count, axis=1)[:, :count]
            neighbours[rows], distances[rows] = (np.take_along_axis(part, best, 1) for part in (found, lengths))
    order = np.argsort(distances, axis=1)
    return np.take_along_axis(neighbours, order, 1), np.take_along_axis(distances, order, 1)
