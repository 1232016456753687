"""Scale normalisation of fundus photographs (Guan et al., Appendix E): the disk alone, filling a black square.

Circles are proposed from pairs of edge points that face each other, and ranked by how much of their outline is an
edge that faces the centre. Straight cuts, bars and text therefore do not pull the fit. A circle is then accepted only
if the retina ends at it: a wrong crop is worse than a picture set aside.
"""

from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from whosaid.inference.contents import Depth, ItemError, is_dicom
from whosaid.inference.decode import DECLARED_DEPTH, decode, open_picture

_WORKING_SIDE = 256
_DARK_LEVEL = 6  # added before the logarithm, so that noise in a black border makes no edge
_MIN_EDGE = 0.04  # change of log brightness a pixel
_ON_CIRCLE = 1.25  # pixels
_FACING = np.cos(np.radians(15))
_LONG_LINE = 50  # pixels; no arc that fits the picture stays this long within a pixel and a half of a line
_SECTORS = 120
_PROPOSALS, _REFINED = 3000, 6
_CIRCLES_AT_ONCE = 32  # so that their distances stay in the processor's cache
# Detection always sees the same pixels, so a picture's disk does not depend on the size asked for.
_DETECTION_SIDE = 600


class Disk(NamedTuple):
    """In pixels from the top left corner of the picture."""

    center_x: float
    center_y: float
    radius: float

    def scaled(self, factor: float) -> "Disk":
        return Disk(*(value * factor for value in self))


class _Edges(NamedTuple):
    points: np.ndarray  # [n, 2], x and y
    inward: np.ndarray  # unit vectors toward the brighter side
    strength: np.ndarray

    def where(self, selection: np.ndarray | slice) -> "_Edges":
        return _Edges(*(column[selection] for column in self))


def find_disk(picture: Image.Image) -> Disk:
    scale = _WORKING_SIDE / max(picture.size)
    if min(picture.size) < 32 or min(picture.size) * scale < 32:
        raise ItemError("no fundus disk: the picture is too small or too narrow")
    # The box keeps the two axes at one scale when the short side is rounded down.
    size = (int(picture.width * scale + 1e-6), int(picture.height * scale + 1e-6))
    box = (0, 0, min(size[0] / scale, picture.width), min(size[1] / scale, picture.height))
    pixels = np.asarray(picture.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=2), dtype=np.float32)
    corners = pixels[[1, 1, -2, -2], [1, -2, 1, -2]].min(axis=1)
    if np.median(corners) > 200:  # some exports have a white border
        pixels = 255 - pixels
    brightness = reduce(np.maximum, np.moveaxis(pixels, 2, 0))  # NumPy's own maximum is slow along a short last axis
    edges = _find_edges(brightness)
    straight = _straight(edges)
    curved = edges.where(~straight)
    circle = _best_circle(curved, size)
    fault = "no circular edge" if circle is None else _fault(circle, curved, edges.points[straight], brightness)
    if circle is None or fault:
        raise ItemError(f"no fundus disk: {fault}")
    return Disk(*circle.tolist()).scaled(1 / scale)


def _find_edges(brightness: np.ndarray) -> _Edges:
    level = np.log(brightness + _DARK_LEVEL)
    along_x, along_y = (ndimage.gaussian_filter(level, 1.0, order, mode="nearest") for order in ((0, 1), (1, 0)))
    strength = np.hypot(along_x, along_y)
    y, x = np.nonzero(strength > _MIN_EDGE)
    inward = np.stack([along_x[y, x], along_y[y, x]], axis=1) / strength[y, x, None]
    before, after = (
        ndimage.map_coordinates(strength, [y + side * inward[:, 1], x + side * inward[:, 0]], order=1, mode="nearest")
        for side in (-1, 1)
    )
    here = strength[y, x]
    ridge = (here > before) & (here >= after)
    offset = 0.5 * (after - before)[ridge] / (2 * here - before - after)[ridge]
    points = np.stack([x, y], axis=1)[ridge] + 0.5 + offset[:, None] * inward[ridge]
    return _Edges(points, inward[ridge], here[ridge])


def _straight(edges: _Edges) -> np.ndarray:
    """The points on long level or upright lines, where a sensor or a mask cuts the disk off."""
    straight = np.zeros(len(edges.points), dtype=bool)
    for axis, side in product((0, 1), (-1, 1)):
        aligned = side * edges.inward[:, axis] > 0.98
        line = np.rint(2 * edges.points[:, axis]).astype(int).clip(0, 2 * _WORKING_SIDE)  # in half pixels
        lengths = np.convolve(np.bincount(line[aligned], minlength=2 * _WORKING_SIDE + 1), np.ones(3), "same")
        straight |= aligned & (lengths[line] > _LONG_LINE)
    return straight


def _on_circle(circles: np.ndarray, edges: _Edges, tolerance: float) -> np.ndarray:
    """[circles, edge points]"""
    # As matrix products, which spare the many large temporary arrays of the differences.
    centers, points = circles[:, :2], edges.points
    squares = (centers**2).sum(axis=1)[:, None] - 2 * centers @ points.T + np.einsum("ij,ij->i", points, points)
    distance = np.sqrt(np.abs(squares, out=squares), out=squares)
    facing = centers @ edges.inward.T - np.einsum("ij,ij->i", points, edges.inward) > _FACING * distance
    distance -= circles[:, 2, None]
    return facing & (np.abs(distance, out=distance) < tolerance)


def _proposals(edges: _Edges, size: tuple[int, int]) -> np.ndarray:
    """Two points of a circle lie one radius from its centre along their normals."""
    first, second = np.random.default_rng(0).choice(
        len(edges.points), (2, _PROPOSALS), p=edges.strength.astype(float) / edges.strength.sum(dtype=float)
    )
    chord, turn = edges.points[first] - edges.points[second], edges.inward[second] - edges.inward[first]
    spread = (turn**2).sum(axis=1)
    radius = (chord * turn).sum(axis=1) / np.maximum(spread, 1e-6)
    center = (
        edges.points[first] + edges.points[second] + radius[:, None] * (edges.inward[first] + edges.inward[second])
    ) / 2
    consistent = np.linalg.norm(chord - radius[:, None] * turn, axis=1) < 0.12 * radius
    circles = np.column_stack([center, radius])
    return circles[(spread > 0.5) & consistent & _plausible(circles, size)][:300]


def _plausible(circles: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Larger than the optic disc of a picture that the retina fills, and centred inside the picture."""
    inside = ((circles[:, :2] > 0) & (circles[:, :2] < size)).all(axis=1)
    return inside & (circles[:, 2] > 0.18 * min(size)) & (circles[:, 2] < 0.6 * np.hypot(*size))


def _best_circle(edges: _Edges, size: tuple[int, int]) -> np.ndarray | None:
    if len(edges.points) < 20:
        return None
    circles = _proposals(edges, size)
    votes = np.minimum(edges.strength, 0.3)
    sample = slice(None, None, 1 + len(votes) // 1500)
    blocks, sampled = np.array_split(circles, 1 + len(circles) // _CIRCLES_AT_ONCE), edges.where(sample)
    support = np.concatenate([_on_circle(block, sampled, 3.0) @ votes[sample] for block in blocks])
    refined = []
    for _ in range(_REFINED):
        if not support.any():
            break
        start = circles[support.argmax()]
        support[np.abs(circles - start).max(axis=1) < 4] = 0
        refined.append(_refine(start, edges))
    refined = [circle for circle in refined if _plausible(circle[None], size)[0]]
    return max(refined, key=lambda circle: (_on_circle(circle[None], edges, _ON_CIRCLE) @ votes)[0], default=None)


def _refine(circle: np.ndarray, edges: _Edges) -> np.ndarray:
    used = np.zeros(len(edges.points), dtype=bool)
    for tolerance in (4.0, 3.0, 2.0, _ON_CIRCLE, _ON_CIRCLE):
        near = _on_circle(circle[None], edges, tolerance)[0]
        if np.count_nonzero(near) < 10:
            break
        if (near != used).any():
            circle, used = _circle_through(edges.points.compress(near, axis=0)), near
    return circle


def _circle_through(points: np.ndarray) -> np.ndarray:
    design = np.column_stack([2 * points, np.ones(len(points))])
    x, y, rest = np.linalg.lstsq(design, np.einsum("ij,ij->i", points, points))[0]
    return np.array([x, y, np.sqrt(max(rest + x * x + y * y, 0))])


def _sectors(offsets: np.ndarray) -> np.ndarray:
    return np.unique(np.floor(np.arctan2(offsets[:, 1], offsets[:, 0]) / (2 * np.pi) * _SECTORS).astype(int) % _SECTORS)


def _fault(circle: np.ndarray, edges: _Edges, cuts: np.ndarray, brightness: np.ndarray) -> str | None:
    x, y, radius = circle
    seen = _sectors(edges.points[_on_circle(circle[None], edges, _ON_CIRCLE)[0]] - (x, y))
    if len(seen) < 0.1 * _SECTORS:
        return "too little of a circular edge is visible"
    if np.diff(seen, append=seen[0] + _SECTORS).max() > 0.55 * _SECTORS:
        return "the edge is visible on one side only"

    def ring(beyond: float) -> np.ndarray:
        """The brightness in each sector, this many pixels outside the circle; NaN outside the picture."""
        angles = (np.arange(_SECTORS) + 0.5) * 2 * np.pi / _SECTORS
        at = [y + (radius + beyond) * np.sin(angles) - 0.5, x + (radius + beyond) * np.cos(angles) - 0.5]
        return ndimage.map_coordinates(brightness, at, order=0, mode="grid-constant", cval=np.nan)

    height, width = brightness.shape
    distance = np.sqrt((np.arange(width) + 0.5 - x) ** 2 + (np.arange(height)[:, None] + 0.5 - y) ** 2) / radius
    beside_arcs = ring(2.5)[seen]
    retina = np.median(brightness[distance < 0.9])
    border = np.nanmedian(beside_arcs) if np.isfinite(beside_arcs).any() else brightness.min()
    if retina < 1.5 * border + 2:
        return "the inside of the circle is no brighter than its border"

    # Where a straight cut or the frame ends the retina early, no edge is due. Where retina reaches the circle, one is.
    lit = border + max(0.4 * (retina - border), 4)
    edge_due = (ring(-3) > lit) & np.isfinite(ring(1.5))
    edge_due[seen] = False
    edge_due[_sectors((cuts - (x, y))[np.abs(np.hypot(*(cuts - (x, y)).T) - radius + 2) < 3])] = False
    parts, count = ndimage.label(brightness > lit)
    is_retina = np.bincount(parts[distance < 0.95], minlength=count + 1) > 0
    is_retina[0] = False
    beyond = is_retina[parts[(distance > 1.03) & (distance < 1.25)]]
    if edge_due.sum() > len(seen) / 3 or beyond.sum() > 0.03 * beyond.size:
        return "the retina does not end at one circle, as in a montage"
    return None


def normalize_fundus(content: bytes, size: int, depth: Depth = DECLARED_DEPTH) -> tuple[np.ndarray, Disk]:
    """The crop, and the disk in the upright picture at its full size."""
    picture = decode(content, _DETECTION_SIDE, depth)
    full_side = max(picture.size if is_dicom(content) else open_picture(content).size)
    disk = find_disk(picture).scaled(full_side / max(picture.size))
    wanted_scale = size / (2 * disk.radius)
    if max(picture.size) < min(1, wanted_scale) * full_side:
        picture = decode(content, round(min(picture.size) / max(picture.size) * full_side * wanted_scale), depth)
    x, y, radius = disk.scaled(max(picture.size) / full_side)
    left, top, side = int(np.floor(x - radius)), int(np.floor(y - radius)), int(2 * radius) + 2
    square = picture.crop((left, top, left + side, top + side))  # black beyond the picture
    box = (x - radius - left, y - radius - top, x + radius - left, y + radius - top)
    crop = square.resize((size, size), Image.Resampling.BICUBIC, box, reducing_gap=3)
    return np.asarray(crop) * _inside_circle(size), disk


@lru_cache(maxsize=4)
def _inside_circle(size: int) -> np.ndarray:
    offsets = np.arange(size) + 0.5 - size / 2
    inside = np.hypot(offsets, offsets[:, None]) <= size / 2
    return np.dstack([inside] * 3).astype(np.uint8)  # in the crop's own shape and type, which multiplies far faster
