"""From a file's bytes to the square of pixels that a backbone sees."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from whosaid.inference.decode import decode
from whosaid.inference.fundus import normalize_fundus

FLIP_VIEWS = 4


@dataclass(frozen=True)
class Preparation:
    """Everything that decides a prepared picture's pixels. It is part of cache keys and of served models."""

    image_size: int
    normalize: str = "resize"

    def apply(self, content: bytes) -> np.ndarray:
        if self.normalize == "fundus":
            return normalize_fundus(content, self.image_size)[0]
        picture = decode(content, at_least=2 * self.image_size)
        return np.asarray(picture.resize((self.image_size, self.image_size), Image.Resampling.BICUBIC))


def flipped(pixels: Any, view: int) -> Any:
    """View 0 to 3 of an array or tensor [..., height, width, 3]: as it is, mirrored, upside down, and both."""
    if view & 1:
        pixels = pixels[..., :, ::-1, :]
    if view & 2:
        pixels = pixels[..., ::-1, :, :]
    return pixels
