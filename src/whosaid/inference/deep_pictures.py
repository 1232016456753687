"""Pictures with more than 8 bits a sample: which stored values are black and white."""

import io
import sys
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from whosaid.inference.contents import ItemError

_BITS, _PHOTOMETRIC, _MAX_VALUE, _SAMPLE_FORMAT, _SIGNED_MIN, _SIGNED_MAX = 258, 262, 281, 339, 340, 341  # TIFF tags
_OVERSHOOT = 0.25  # of floats beyond their range, as filters and resampling leave it
_CURE = "data.bit_depth or --bit-depth"


class Range(NamedTuple):
    black: float
    white: float
    doubt: str = ""  # why the range may be wrong


def is_deep(picture: Image.Image) -> bool:
    """Of a picture that is opened and not yet loaded."""
    return picture.mode.startswith(("I", "F")) or (picture.format in ("PNG", "TIFF") and ";16" in _raw_mode(picture))


def _raw_mode(picture: Image.Image) -> str:
    arguments = picture.tile[0].args if getattr(picture, "tile", None) else ""  # type: ignore[attr-defined]
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def eight_bits(picture: Image.Image, content: bytes, bit_depth: int | None) -> tuple[Image.Image, str]:
    """The upright picture, and a warning or nothing."""
    tags = dict(getattr(picture, "tag_v2", {}))
    if picture.format == "PPM" and picture.tile[0].codec_name != "raw":  # Pillow has scaled it by its declared maximum
        bit_depth = 16
    values, opacity = _samples(picture, content)
    finite = values[np.isfinite(values)]
    lowest, highest = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    black, white, doubt = (
        _declared(tags, content, lowest, highest)
        or _from_setting(bit_depth, highest, values.dtype.kind == "f")
        or _from_type(tags, values.dtype.kind == "f", lowest, highest)
    )
    shares = np.nan_to_num((values.astype(np.float32) - black) / (white - black)).clip(0, 1)
    if tags.get(_PHOTOMETRIC) == 0:  # white is zero, which Pillow heeds only up to 8 bits
        shares = 1 - shares
    return Image.fromarray(np.rint(255 * shares * opacity).astype(np.uint8)), doubt


def _upright(picture: Image.Image) -> np.ndarray:
    picture.load()
    ImageOps.exif_transpose(picture, in_place=True)
    return np.asarray(picture)


def _samples(picture: Image.Image, content: bytes) -> tuple[np.ndarray, np.ndarray | float]:
    """Grey or RGB values, and the opacity from 0 to 1."""
    if picture.mode.startswith(("I", "F")):
        return _upright(picture), 1.0
    if _raw_mode(picture).startswith(("CMYK", "LA", "RGBa")):  # Pillow gives only their high bytes
        _upright(picture)
        values = np.asarray(picture.convert("RGBA"), np.uint16) * 257
    else:
        values = _upright(picture).astype(np.uint16) << 8 | _low_bytes(content)
    return values[..., :3], values[..., 3:] / 65535 if values.shape[-1] == 4 else 1.0


def _low_bytes(content: bytes) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one."""

    def swapped(raw_mode: str) -> str:
        big_endian = raw_mode.endswith("B") or (raw_mode.endswith("N") and sys.byteorder == "big")
        return raw_mode[:-1] + ("L" if big_endian else "B")

    picture = Image.open(io.BytesIO(content), formats=("PNG", "TIFF"))
    for index, tile in enumerate(picture.tile):
        arguments = (swapped(tile.args[0]), *tile.args[1:]) if isinstance(tile.args, tuple) else swapped(str(tile.args))
        picture.tile[index] = tile._replace(args=arguments)
    return _upright(picture)


def _declared(tags: dict, content: bytes, lowest: float, highest: float) -> Range | None:
    """Only a range that holds the values counts: writers also scale their values up, and keep the declaration."""
    black = float(np.min(tags.get(_SIGNED_MIN, 0)))
    white = float(np.max(tags.get(_SIGNED_MAX) or tags.get(_MAX_VALUE) or 0))
    if not white and np.max(tags.get(_BITS, 16)) == 12:
        white = 4095
    if content.startswith(b"\x89PNG") and (at := content.find(b"sBIT", 0, content.find(b"IDAT"))) > 0:
        white = 2 ** content[at + 4] - 1
    if black <= lowest and highest <= white and black < white and white not in (32767, 65535):
        return Range(black, white)
    return None


def _from_setting(bit_depth: int | None, highest: float, floats: bool) -> Range | None:
    if not bit_depth or (floats and highest <= 1 + _OVERSHOOT):
        return None
    white = 2**bit_depth - 1
    if highest > white * (1 + _OVERSHOOT * floats):
        raise ItemError(f"its values reach {highest:,.0f}, more than the {bit_depth} bits of {_CURE} hold")
    return Range(0, white)


def _from_type(tags: dict, floats: bool, lowest: float, highest: float) -> Range:
    if floats:
        whites = [1, 255, 65535]
    elif np.max(tags.get(_BITS, 16)) == 32:
        whites = [255, 65535]
    else:
        whites = [32767 if np.max(tags.get(_SAMPLE_FORMAT, 1)) == 2 else 65535]
    white = next((top for top in whites if highest <= top * (1 + _OVERSHOOT * floats)), None)
    if white is None or lowest < -_OVERSHOOT * floats * abs(highest):
        white_value = max(highest, -lowest)
        doubt = f"it declares no range, so its own values were taken: {lowest:g} is black and {white_value:g} white"
        return Range(min(lowest, 0), white_value, doubt)
    if white > 1 and 0 < highest < white / 4:
        bits = int(highest).bit_length()
        doubt = f"it seems to use only the low {bits} of {white.bit_length()} bits, and is nearly black. Set {_CURE}"
        return Range(0, white, doubt)
    return Range(0, white)


def as_in_first_release(picture: Image.Image) -> Image.Image:
    """Models of that release learned from these pixels. `picture` is loaded, and grey."""
    values = np.nan_to_num(np.asarray(picture, dtype=np.float32))
    white = 65535 if picture.mode != "F" else next((top for top in (1, 255) if values.max() <= top), 65535)
    return Image.fromarray(np.rint(values.clip(0, white) * (255 / white)).astype(np.uint8))
