"""From a file's bytes to upright 8-bit RGB. The Beam stage and the served model share this code."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
MAX_PIXELS = 150_000_000


class PictureError(Exception):
    """One picture cannot be used. The message is the reason, in a few words."""


def open_picture(content: bytes) -> Image.Image:
    """Read the header alone."""
    if not content:
        raise PictureError("the file is empty")
    too_large = f"more than {MAX_PIXELS:,} pixels"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        raise PictureError(f"not a picture in a known format ({', '.join(FORMATS)})") from None
    except Image.DecompressionBombError:
        raise PictureError(too_large) from None
    except Exception as error:  # Pillow's plugins raise many types on damaged files
        raise PictureError(f"corrupt picture ({error})") from None
    if picture.width * picture.height > MAX_PIXELS:
        raise PictureError(too_large)
    return picture


def decode(content: bytes, at_least: int | None = None) -> Image.Image:
    """With `at_least`, a large JPEG is decoded at a reduced size whose sides are still that long."""
    picture = open_picture(content)
    try:
        if at_least:
            picture.draft(None, (at_least, at_least))
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
        return _as_rgb(picture)
    except MemoryError:
        raise
    except Exception as error:
        raise PictureError(f"corrupt picture ({error})") from None


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep pictures at 255 instead of scaling them.
        values = np.nan_to_num(np.asarray(picture, dtype=np.float32))
        white = 65535 if picture.mode != "F" else next((top for top in (1, 255) if values.max() <= top), 65535)
        picture = Image.fromarray(np.rint(values.clip(0, white) * (255 / white)).astype(np.uint8))
    elif picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def encode_png(pixels: np.ndarray) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=1)
    return content.getvalue()
