"""Every item travels as bytes: a picture as its file, a text as UTF-8, a feature vector as 32-bit floats."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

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


@dataclass(frozen=True)
class Depth:
    """How pictures with more than 8 bits a sample are brought down to 8."""

    bits: int | None = None  # that are in use, in files that do not declare it
    rules: int = 3  # a model keeps those that it learned by: 1 is release 0.1's, and 2 is 0.2's

    @classmethod
    def holding(cls, bits_in_use: Iterable[int]) -> "Depth":
        """The usual depth that holds a set of pictures, apart from one in fifty that is far brighter than the rest."""
        if not (used := sorted(filter(None, bits_in_use))):
            return cls()
        bits = usual_bits(max(own for own in used if own <= used[-1 - len(used) // 50] + 1))
        return cls(bits if bits < 16 else None)


def usual_bits(bits: int) -> int:
    """Sensors have 8, 10, 12, 14 or 16."""
    return max(bits + bits % 2, 8)


def beyond_depth(bits: int) -> ItemError:
    return ItemError(f"its values take more than the {bits} bits that the training pictures or data.bit_depth set")


class Examination(NamedTuple):
    warning: str = ""  # what decoding leaves out or has to assume
    bits: int = 0  # that its values take, where the file does not declare its range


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
