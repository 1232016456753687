"""Scale normalisation of fundus photographs (Guan et al., Appendix E): the disk alone, filling a black square."""

from functools import lru_cache

import numpy as np
from PIL import Image

from whosaid.inference.decode import DECLARED_DEPTH, Depth, decode, open_picture
from whosaid.inference.disk import Disk, find_disk
from whosaid.inference.suffixes import is_dicom

# Detection always sees the same pixels, so a picture's disk does not depend on the size asked for.
_DETECTION_SIDE = 600


def normalize_fundus(content: bytes, size: int, depth: Depth = DECLARED_DEPTH) -> tuple[np.ndarray, Disk]:
    """The crop, and the disk in the upright picture at its full size."""
    picture = decode(content, _DETECTION_SIDE, depth)
    full_side = max(picture.size if is_dicom(content) else open_picture(content).size)
    disk = find_disk(picture).scaled(full_side / max(picture.size))
    wanted_scale = size / (2 * disk.radius)
    if max(picture.size) < min(1, wanted_scale) * full_side:
        picture = decode(content, at_least=round(min(picture.size) / max(picture.size) * full_side * wanted_scale))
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
