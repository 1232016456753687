"""From a file's bytes to upright 8-bit RGB. The Beam stage and the served model share this code."""

import io
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from whosaid.inference.contents import Depth, Examination, ItemError, beyond_depth, is_dicom
from whosaid.inference.dicom import decode_dicom, examine_dicom

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
MAX_PIXELS = 150_000_000
_MOST_DECODED = ContextVar("most_decoded", default=MAX_PIXELS)
_UNREAD_TIFF = "a damaged TIFF, or one of a rare type such as colour in floats. Save it with 8 or 16-bit integers"
_LONGEST_SIDE_IN_SQUARES = 8  # resizing a thin strip costs far more than its pixels
# TIFF's tags, and two of its sample formats.
_BITS, _PHOTOMETRIC, _MAX_VALUE, _PLANAR, _SAMPLE_FORMAT, _SIGNED_MIN, _SIGNED_MAX = 258, 262, 281, 284, 339, 340, 341
_UNSIGNED, _SIGNED = 1, 2
_OVERSHOOT = 0.25  # of floats beyond their range, as filters and resampling leave it
DECLARED_DEPTH = Depth()

# Layouts that Pillow can unpack but does not list: NumPy's default floats, and big-endian white-is-zero.
TiffImagePlugin.OPEN_INFO.setdefault((b"II", 1, (3,), 1, (64,), ()), ("F", "F;64F"))
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (MemoryError, ItemError):
        raise
    except Exception as error:  # Pillow's plugins raise many types on damaged files
        raise ItemError(f"corrupt picture ({error})") from None


@_decoding()
def open_picture(content: bytes) -> Image.Image:
    """Read the header alone, of any format but DICOM."""
    if not content:
        raise ItemError("the file is empty")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(io.BytesIO(content), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
    except UnidentifiedImageError:
        if content.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
            raise ItemError(_UNREAD_TIFF) from None
        raise ItemError(f"not a picture in a known format ({', '.join(FORMATS)}, DICOM)") from None
    except Image.DecompressionBombError:
        raise ItemError(f"more than {MAX_PIXELS:,} pixels") from None
    return picture


@contextmanager
def decoding_at_most(pixels: int) -> Iterator[None]:
    """A lower limit than that of files, for a server: a small PNG can unpack to gigabytes."""
    token = _MOST_DECODED.set(min(pixels, MAX_PIXELS))
    try:
        yield
    finally:
        _MOST_DECODED.reset(token)


def _require_decodable(width: int, height: int) -> None:
    most = _MOST_DECODED.get()
    is_strip = most < MAX_PIXELS and max(width, height) > _LONGEST_SIDE_IN_SQUARES * most**0.5
    if width * height > most or is_strip:
        raise ItemError(f"{width:,} × {height:,} is too large for this server's limit of {most:,} pixels")


def decode(content: bytes, at_least: int | None = None, depth: Depth = DECLARED_DEPTH) -> Image.Image:
    """With `at_least`, a large JPEG is decoded at a reduced size whose sides are still that long."""
    with _decoding():
        if is_dicom(content):
            return decode_dicom(content, _MOST_DECODED.get(), depth)
        picture = open_picture(content)
        if depth.rules > 1 and is_deep(picture):
            _require_decodable(*picture.size)
            return _eight_bits(picture, content, depth)[0].convert("RGB")
        full_size = picture.size
        if at_least:
            picture.draft(None, (at_least, at_least))
        # A progressive JPEG is held whole, however small it comes out.
        _require_decodable(*(full_size if picture.info.get("progressive") else picture.size))
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith(("I", "F")):
            picture = _as_in_first_release(picture)
        elif picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture.convert("RGBA"))
        return picture if picture.mode == "RGB" else picture.convert("RGB")


def depends_on_depth(content: bytes) -> bool:
    try:
        return is_dicom(content) or is_deep(open_picture(content))
    except ItemError:
        return False


def examine(content: bytes, depth: Depth = DECLARED_DEPTH) -> Examination:
    """Only deep pictures are decoded for it."""
    with _decoding():
        if is_dicom(content):
            return examine_dicom(content, MAX_PIXELS, depth)
        picture = open_picture(content)
        doubt, bits = Examination()
        if is_deep(picture) and depth.rules == 1:
            doubt = "a deep picture, which this model decodes by its type's full range. Retrain to use its depth"
        elif is_deep(picture):
            doubt, bits = _eight_bits(picture, content, depth)[1]
        # A camera's JPEG often carries a preview as a second frame.
        if picture.format != "MPO" and (pages := getattr(open_picture(content), "n_frames", 1)) > 1:
            doubt = f"{doubt}; {pages - 1:,} of its {pages:,} pages are unused: only the first is read"
        return Examination(doubt.removeprefix("; "), bits)


def encode_png(pixels: np.ndarray) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=1)
    return content.getvalue()


class Range(NamedTuple):
    black: float
    white: float
    doubt: str = ""  # why the range may be wrong
    bits: int = 0  # that the values take, where the range is assumed


def is_deep(picture: Image.Image) -> bool:
    """Of a picture that is opened and not yet loaded. Signed bytes count too."""
    if picture.format == "TIFF":
        tags = _tags(picture)
        return bool(np.max(tags.get(_BITS, 1)) > 8 or np.max(tags.get(_SAMPLE_FORMAT, _UNSIGNED)) != _UNSIGNED)
    return picture.mode.startswith(("I", "F")) or (picture.format == "PNG" and ";16" in _raw_mode(picture))


def _tags(picture: Image.Image) -> dict:
    return dict(getattr(picture, "tag_v2", {}))


def _raw_mode(picture: Any) -> str:
    """Pillow's name for the layout of the stored bytes."""
    arguments = picture.tile[0].args if picture.tile else ""
    return arguments[0] if isinstance(arguments, tuple) else arguments


def _eight_bits(picture: Any, content: bytes, depth: Depth) -> tuple[Image.Image, Examination]:
    """The upright picture, and what had to be assumed."""
    tags = _tags(picture)
    is_scaled = picture.format == "PPM" and picture.tile[0].codec_name != "raw"  # by Pillow, to its declared maximum
    is_grey = Image.getmodebands(picture.mode) == 1
    coarse = not is_grey and _has_packed_planes(picture, tags)
    if is_grey:
        values, opacity = _grey_samples(picture, tags), np.float32(1)
    else:
        colours = _colour_samples(picture, content, tags)
        values = colours[..., :3]
        opacity = colours[..., 3:] / 65535 if picture.mode == "RGBA" else np.float32(1)
    finite = values[np.isfinite(values)]
    lowest, highest = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    black, white, doubt, bits = (
        _declared(tags, content, lowest, highest)
        or _from_setting(16 if is_scaled else depth.bits, highest, values.dtype.kind == "f")
        or _from_type(tags, values.dtype.kind == "f", lowest, highest)
    )
    shares = np.nan_to_num((values.astype(np.float32) - black) / (white - black)).clip(0, 1)
    if coarse and white < 65535 and depth.rules > 2:
        raise ItemError("only the high byte of separate, compressed planes is read. Save it with interleaved colours")
    if tags.get(_PHOTOMETRIC) == 0:  # white is zero, which Pillow heeds only up to 8 bits
        shares = 1 - shares
    return Image.fromarray(np.rint(255 * shares * opacity).astype(np.uint8)), Examination(doubt, bits)


def _upright(picture: Any, layout: Callable[[str], str] = str) -> np.ndarray:
    """`layout` corrects the raw mode of each part of the file."""
    for index, tile in enumerate(picture.tile):
        arguments = (layout(tile.args[0]), *tile.args[1:]) if isinstance(tile.args, tuple) else layout(tile.args)
        picture.tile[index] = tile._replace(args=arguments)
    picture.load()
    ImageOps.exif_transpose(picture, in_place=True)
    return np.asarray(picture)


def _grey_samples(picture: Any, tags: dict) -> np.ndarray:
    is_native = picture.tile and picture.tile[0].codec_name == "libtiff"  # which has already ordered the bytes
    values = _upright(picture, partial(re.sub, r"(?<=\d)B", "N") if is_native else str)
    if values.dtype == np.uint8:
        return values.view(np.int8)
    is_unsigned = np.max(tags.get(_SAMPLE_FORMAT, _UNSIGNED)) == _UNSIGNED
    return values.view(np.uint32) if values.dtype == np.int32 and is_unsigned else values


def _colour_samples(picture: Any, content: bytes, tags: dict) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one."""
    if _raw_mode(picture).startswith(("C", "LA", "RGBa")) or _has_packed_planes(picture, tags):
        _upright(picture)
        return np.asarray(picture.convert("RGBA"), np.uint16) * 257
    orders = {"B": "BL", "L": "LB", "N": "LB" if sys.byteorder == "little" else "BL"}
    file_order = "L" if content.startswith(b"II") else "B"  # which Pillow leaves out for separate planes

    def layout(byte: int, raw_mode: str) -> str:
        bands, _, order = raw_mode.partition(";16")
        return f"{bands};16{orders[order or file_order][byte]}"

    again = Image.open(io.BytesIO(content), formats=("PNG", "TIFF"))
    return _upright(picture, partial(layout, 0)).astype(np.uint16) << 8 | _upright(again, partial(layout, 1))


def _has_packed_planes(picture: Any, tags: dict) -> bool:
    return tags.get(_PLANAR) == 2 and picture.tile[0].codec_name == "libtiff"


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
        raise beyond_depth(bit_depth)
    return Range(0, white)


def _from_type(tags: dict, floats: bool, lowest: float, highest: float) -> Range:
    if floats:
        whites = [1, 255, 65535]
    else:
        bits = int(np.max(tags.get(_BITS, 16)))
        full = 2 ** (bits - 1 if np.max(tags.get(_SAMPLE_FORMAT, _UNSIGNED)) == _SIGNED else bits) - 1
        whites = [255, 65535] if bits == 32 else [full]
    white = next((top for top in whites if highest <= top * (1 + _OVERSHOOT * floats)), None)
    if white is None or lowest < -_OVERSHOOT * floats * abs(highest):
        white_value = max(highest, -lowest)
        doubt = f"it declares no range, so its own values were taken: {lowest:g} is black and {white_value:g} white"
        return Range(min(lowest, 0), white_value, doubt, bits=32)
    is_dark = 0 < highest < white / 4
    if white == 1:
        doubt = f"its floats reach only {highest:.2g} where 1 is white, so it is nearly black. Scale them"
        return Range(0, 1, doubt, math.ceil(255 * highest).bit_length()) if is_dark else Range(0, 1)
    bits = int(highest / (1 + _OVERSHOOT * floats)).bit_length()
    doubt = f"it uses only the low {bits} of {white.bit_length()} bits, and is nearly black beside deeper pictures"
    return Range(0, white, doubt if is_dark else "", bits)


def _as_in_first_release(picture: Image.Image) -> Image.Image:
    """Models of that release learned from these pixels. `picture` is loaded, and grey."""
    values = np.nan_to_num(np.asarray(picture, dtype=np.float32))
    white = 65535 if picture.mode != "F" else next((top for top in (1, 255) if values.max() <= top), 65535)
    return Image.fromarray(np.rint(values.clip(0, white) * (255 / white)).astype(np.uint8))
