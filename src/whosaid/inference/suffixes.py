"""How picture and text files are recognised. This module does not import Pillow."""

import re

PLAIN_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm")
SUFFIXES = (*PLAIN_SUFFIXES, ".dcm", ".dicom")
TEXT_SUFFIXES = (".txt", ".md")
SIGNATURE_LENGTH = 132

_PLAIN = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|II[*+]\0|MM\0[*+]|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|P[56]\s+[#\d]", re.DOTALL
)
# Older systems leave out the preamble, and start with one of the first tags of group 2 or 8.
_DICOM = re.compile(rb".{128}DICM|[\x02\x08]\0[\0\x01\x05\x08\x16]\0([A-Z]{2}|..\0\0)", re.DOTALL)


def is_dicom(start: bytes) -> bool:
    return _DICOM.match(start) is not None


def starts_like_picture(start: bytes) -> bool:
    """For files whose name does not tell, as is usual for DICOM."""
    return is_dicom(start) or _PLAIN.match(start) is not None
