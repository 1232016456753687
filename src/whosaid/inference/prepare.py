"""From a file's bytes to the square of pixels that a backbone sees."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from PIL import Image

from whosaid.inference.contents import Depth
from whosaid.inference.decode import DECLARED_DEPTH, decode
from whosaid.inference.fundus import normalize_fundus

FLIP_VIEWS = 4


@dataclass(frozen=True)
class Framing:
    """How a backbone's publisher fits a picture into the square."""

    interpolation: str = "bicubic"
    stretch: bool = True  # or else the shorter side is fitted, and the ends of the longer are cut off
    crop_share: float = 1.0  # of the fitted side that is kept, around the centre
    rounds_offset: bool = False  # of the crop, as torchvision does; transformers rounds it down

    def apply(self, picture: Image.Image, size: int) -> Image.Image:
        fitted = int(size / self.crop_share + 1e-6)
        ends = []
        for side in picture.size:
            resized = fitted if self.stretch else int(fitted * side / min(picture.size))
            offset = round((resized - size) / 2) if self.rounds_offset else (resized - size) // 2
            ends.append((offset * side / resized, (offset + size) * side / resized))
        (left, right), (top, bottom) = ends
        return picture.resize((size, size), Image.Resampling[self.interpolation.upper()], (left, top, right, bottom))


@dataclass(frozen=True)
class Preparation:
    """Everything that decides a prepared picture's pixels. It is part of cache keys and of served models."""

    image_size: int
    normalize: str = "resize"
    framing: Framing = Framing()
    depth: Depth = DECLARED_DEPTH

    @property
    def cache_settings(self) -> dict[str, Any]:
        """Without the depth, which is part of each deep picture's own key, so that the others' entries outlive it."""
        framing = {} if self.framing == Framing() else {"framing": asdict(self.framing)}
        return {"image_size": self.image_size, "normalize": self.normalize, **framing}

    def apply(self, content: bytes) -> np.ndarray:
        if self.normalize == "fundus":
            return normalize_fundus(content, self.image_size, self.depth)[0]
        return np.asarray(self.framing.apply(decode(content, 2 * self.image_size, self.depth), self.image_size))


def flipped(pixels: Any, view: int) -> Any:
    """View 0 to 3 of an array or tensor [..., height, width, 3]: as it is, mirrored, upside down, and both."""
    if view & 1:
        pixels = pixels[..., :, ::-1, :]
    if view & 2:
        pixels = pixels[..., ::-1, :, :]
    return pixels
