"""Text files in the encodings that editors and spreadsheets save."""

import math
from typing import NamedTuple

from charset_normalizer import from_bytes

from whosaid.core.errors import InputError

ENCODING_CURE = "Save it as UTF-8, or name its encoding in data.encoding or with --encoding, as in --encoding cp1251"
_USUAL = ["utf_8", "utf_16", "cp1252"]
_UNMARKED_UTF_16 = {0: ["utf_16_be"], 1: ["utf_16_le"]}  # by the place of a zero byte; almost any bytes pass for these


class Decoded(NamedTuple):
    text: str
    warnings: tuple[str, ...]


def decode_text(address: str, content: bytes, encoding: str | None = None, cure: str = ENCODING_CURE) -> Decoded:
    if encoding:
        try:
            text = content.decode(encoding)
        except UnicodeError as error:
            raise InputError(f"{address}: not text in {encoding} ({error}). {cure}.") from None
        # The option applies to all files, and one of them may be UTF-8. Other text is almost never valid as that.
        as_utf_8 = content.decode(errors="replace")
        is_garbled = not as_utf_8.isascii() and "\ufffd" not in as_utf_8 and not as_utf_8.endswith(text)
        doubt = f"{address}: read as {encoding}, but it looks like UTF-8. Save all files in one encoding."
        return Decoded(_without_marks(text), (doubt,) if is_garbled and "\0" not in as_utf_8 else ())
    allowed = _UNMARKED_UTF_16.get(content.find(0, 0, 2), _USUAL)
    # A table is not prose, so the detector is to ask which encoding is valid, and not how the text looks.
    found = from_bytes(
        content, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=allowed, preemptive_behaviour=False
    ).best()
    if found is None:
        raise InputError(f"{address}: not text in UTF-8, UTF-16 or Windows-1252. {cure}.")
    guess = f"{address}: not UTF-8, so it was read as Windows-1252, which garbles other alphabets. {cure}."
    return Decoded(_without_marks(str(found)), (guess,) if found.encoding == "cp1252" else ())


def _without_marks(text: str) -> str:
    """The byte-order mark, and the end-of-file mark of DOS."""
    return text.removeprefix("\ufeff").rstrip("\x1a")
