"""Every item travels as bytes: a picture as its file, a text as UTF-8, a feature vector as 32-bit floats."""

import re
import unicodedata
from typing import Any, Literal

import numpy as np

Kind = Literal["image", "text", "features"]  # also the column that holds such items
NOUNS: dict[Kind, str] = {"image": "pictures", "text": "texts", "features": "feature vectors"}
PLAIN_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm")
SUFFIXES = (*PLAIN_SUFFIXES, ".dcm", ".dicom")
TEXT_SUFFIXES = (".txt", ".md")
SIGNATURE_LENGTH = 132

_PLAIN = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|II[*+]\0|MM\0[*+]|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|P[56]\s+[#\d]", re.DOTALL
)
# Older systems leave out the preamble, and start with one of the first tags of group 2 or 8.
_DICOM = re.compile(rb".{128}DICM|[\x02\x08]\0[\0\x01\x05\x08\x16]\0([A-Z]{2}|..\0\0)", re.DOTALL)


class ItemError(Exception):
    """One item cannot be used. The message is the reason, in a few words."""


def text_bytes(text: str) -> bytes:
    """The same bytes whichever system saved the text."""
    return re.sub(r"\r\n?", "\n", unicodedata.normalize("NFC", text)).strip().encode(errors="replace")


def text_of(content: bytes) -> str:
    try:
        text = content.decode()
    except UnicodeDecodeError:
        raise ItemError("not text in UTF-8") from None
    if not text:
        raise ItemError("the text is empty")
    return text


def vector_bytes(values: Any) -> bytes:
    """`values` is a list or array of numbers, or of their spellings."""
    if values is None:
        return b""
    try:
        with np.errstate(over="ignore"):
            vector = np.asarray(values, "<f4")
    except (TypeError, ValueError, OverflowError) as error:
        raise ItemError(f"not a list of numbers ({str(error)[:80]})") from None
    if vector.ndim != 1:
        raise ItemError("not a flat list of numbers")
    return vector.tobytes()


def vector_of(content: bytes, width: int | None = None) -> np.ndarray:
    if not content or len(content) % 4:
        raise ItemError("no feature vector")
    vector = np.frombuffer(content, "<f4")
    if width is not None and len(vector) != width:
        raise wrong_length(len(vector), width)
    if len(bad := np.flatnonzero(~np.isfinite(vector))):
        what = "missing or NaN" if np.isnan(vector[bad[0]]) else "infinite, or too large for 32 bits"
        raise ItemError(f"feature {bad[0] + 1} is {what}")
    return vector


def wrong_length(length: int, width: int) -> ItemError:
    return ItemError(f"the vector's length is {length:,}, where {width:,} features are expected")


def is_dicom(start: bytes) -> bool:
    return _DICOM.match(start) is not None


def starts_like_picture(start: bytes) -> bool:
    """For files whose name does not tell, as is usual for DICOM."""
    return is_dicom(start) or _PLAIN.match(start) is not None
