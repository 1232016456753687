"""Text files in the encodings that editors and spreadsheets save."""

import codecs

from whosaid.core.errors import InputError


def decode_text(address: str, content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in content[:2]:
        encodings = ["utf-16-be" if content.startswith(b"\0") else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return content.decode(encoding).rstrip("\x1a")
        except UnicodeDecodeError:
            continue
    raise InputError(f"{address}: not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
