"""From a file's bytes to upright 8-bit RGB. The Beam stage and the served model share this code."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from whosaid.inference.contents import ItemError
from whosaid.inference.deep_pictures import as_in_first_release, eight_bits, is_deep
from whosaid.inference.dicom import decode_dicom, dicom_warning
from whosaid.inference.suffixes import is_dicom

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
MAX_PIXELS = 150_000_000
_MOST_DECODED = ContextVar("most_decoded", default=MAX_PIXELS)
_UNREAD_TIFF = "a damaged TIFF, or one of a rare type such as colour in floats. Save it with 8 or 16-bit integers"
_LONGEST_SIDE_IN_SQUARES = 8  # resizing a thin strip costs far more than its pixels


class PictureError(ItemError):
    """One picture cannot be used."""


@dataclass(frozen=True)
class Depth:
    """How pictures with more than 8 bits a sample are brought down to 8."""

    bits: int | None = None  # that are in use, in files that do not declare it
    rules: int = 2  # 1 is the first release's, which its models keep


DECLARED_DEPTH = Depth()


def open_picture(content: bytes) -> Image.Image:
    """Read the header alone, of any format but DICOM."""
    if not content:
        raise PictureError("the file is empty")
    too_large = f"more than {MAX_PIXELS:,} pixels"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        if content.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
            raise PictureError(_UNREAD_TIFF) from None
        raise PictureError(f"not a picture in a known format ({', '.join(FORMATS)}, DICOM)") from None
    except Image.DecompressionBombError:
        raise PictureError(too_large) from None
    except Exception as error:  # Pillow's plugins raise many types on damaged files
        raise PictureError(f"corrupt picture ({error})") from None
    if picture.width * picture.height > MAX_PIXELS:
        raise PictureError(too_large)
    return picture


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except ItemError as error:
        raise PictureError(str(error)) from None
    except Exception as error:
        raise PictureError(f"corrupt picture ({error})") from None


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
        raise PictureError(f"{width:,} × {height:,} is too large for this server's limit of {most:,} pixels")


def decode(content: bytes, at_least: int | None = None, depth: Depth = DECLARED_DEPTH) -> Image.Image:
    """With `at_least`, a large JPEG is decoded at a reduced size whose sides are still that long."""
    with _decoding():
        if is_dicom(content):
            return decode_dicom(content, _MOST_DECODED.get(), depth.bits)
        picture = open_picture(content)
        if depth.rules > 1 and is_deep(picture):
            _require_decodable(*picture.size)
            return eight_bits(picture, content, depth.bits)[0].convert("RGB")
        full_size = picture.size
        if at_least:
            picture.draft(None, (at_least, at_least))
        # A progressive JPEG is held whole, however small it comes out.
        _require_decodable(*(full_size if picture.info.get("progressive") else picture.size))
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
        return _as_rgb(picture)


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        picture = as_in_first_release(picture)
    elif picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def depends_on_depth(content: bytes) -> bool:
    try:
        return is_dicom(content) or is_deep(open_picture(content))
    except PictureError:
        return False


def picture_warning(content: bytes, depth: Depth = DECLARED_DEPTH) -> str:
    """What decoding leaves out or has to assume, or nothing. Only deep pictures are decoded for it."""
    with _decoding():
        if is_dicom(content):
            return dicom_warning(content, MAX_PIXELS, depth.bits)
        picture = open_picture(content)
        doubts = [eight_bits(picture, content, depth.bits)[1]] if is_deep(picture) else []
        if doubts and depth.rules == 1:
            doubts = ["a deep picture, which this model decodes by its type's full range. Retrain to use its depth"]
        # A camera's JPEG often carries a preview as a second frame.
        if picture.format != "MPO" and (pages := getattr(open_picture(content), "n_frames", 1)) > 1:
            doubts.append(f"{pages - 1:,} of its {pages:,} pages are unused: only the first is read")
        return "; ".join(filter(None, doubts))


def encode_png(pixels: np.ndarray) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=1)
    return content.getvalue()
