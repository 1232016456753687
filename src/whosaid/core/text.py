"""Text files in the encodings that editors and spreadsheets save."""

import json
import re
from typing import NamedTuple

from whosaid.core.errors import InputError, Unclear

ENCODING_CURE = "Save it as UTF-8, or name its encoding in data.encoding or with --encoding, as in --encoding cp1251"
_CODE_PAGES = ("cp1251", "cp932", "gb18030", "cp1250", "cp1253", "cp949", "cp1256", "cp1252")
# Western words have an accent here and there. Other alphabets fill whole words with such bytes, or have letters where
# Windows-1252 has signs such as ³.
_NOT_WESTERN = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[\xa1-\xff]{4}|(?<![A-Za-z])[\xc0-\xff]{2,}(?![A-Za-z])|[\xa3\xaf\xb3\xb9\xbe][a-z]{2}"
)


class Decoded(NamedTuple):
    text: str
    warnings: tuple[str, ...]


def decode_text(address: str, content: bytes, encoding: str | None = None, cure: str = ENCODING_CURE) -> Decoded:
    """Without an `encoding`, the text is Unicode or Windows-1252. Tables are too terse to tell other code pages."""
    try:
        text, warnings = content.decode(encoding or json.detect_encoding(content)), []
    except UnicodeError as error:
        if encoding:
            raise InputError(f"{address}: not text in {encoding} ({error}). {cure}.") from None
        if _NOT_WESTERN.search(content) or b"\0" in content:
            options = [{"encoding": name} for name in _CODE_PAGES]
            raise Unclear(f"{address}: not text in UTF-8, UTF-16 or Windows-1252. {cure}.", options) from None
        text, warnings = content.decode("cp1252"), [f"{address}: not UTF-8, so it was read as Windows-1252. {cure}."]
    # The option applies to all files, and one of them may be UTF-8. Other text is almost never valid as that.
    as_utf_8 = content.decode(errors="replace") if encoding else ""
    if not (as_utf_8.isascii() or "\ufffd" in as_utf_8 or "\0" in as_utf_8 or as_utf_8.endswith(text)):
        raise InputError(f"{address}: it is UTF-8, and would be garbled as {encoding}. Save all files in one encoding.")
    return Decoded(text.removeprefix("\ufeff").rstrip("\x1a"), tuple(warnings))  # the last is DOS's end of file
