"""When two answers name the same class."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence

_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,15}([.,]0{1,2})?", re.ASCII)
_EXPONENT = re.compile(r"[+-]?\d(\.\d+)?e[+-]0\d", re.ASCII)  # as numpy.savetxt writes whole numbers
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)(e[+-]?\d{1,2})?", re.ASCII)
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING_MARKS = frozenset(
    {"na", "n/a", "<na>", "nan", "null", "?", "-", "--", "\u2013", "\u2014", *_SPREADSHEET_ERRORS}
)


def class_key(answer: str) -> str:
    """Letter case and spacing do not count, and a spreadsheet's 2.0 is 2."""
    key = " ".join(unicodedata.normalize("NFKC", answer).casefold().replace("\u2212", "-").split())
    if _EXPONENT.fullmatch(key) and float(key).is_integer():
        return str(int(float(key)))
    return str(int(re.split("[.,]", key)[0])) if _WHOLE_NUMBER.fullmatch(key) else key


def number_in(answer: str) -> float:
    """NaN unless the answer is one number. A comma is a decimal mark, but 1,000 could be either, and is no number."""
    key = class_key(answer)
    if not _NUMBER.fullmatch(key) or re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", key):
        return math.nan
    return float(key.replace(",", "."))


def infer_classes(answer_counts: Mapping[str, int]) -> tuple[str, ...]:
    """One name a class, in its commonest spelling; whole numbers come first, in their own order."""
    names: dict[str, str] = {}
    for answer in sorted(answer_counts, key=lambda answer: (-answer_counts[answer], not answer.islower(), answer)):
        key = class_key(answer)
        names.setdefault(key, key if _WHOLE_NUMBER.fullmatch(key) else answer)
    order = sorted(names, key=lambda key: (0, int(key), "") if _WHOLE_NUMBER.fullmatch(key) else (1, 0, key))
    return tuple(names[key] for key in order)


def looks_ordinal(classes: Sequence[str], listed: bool) -> bool:
    """A scale of numbers, or classes that the user has `listed` out of alphabetical order."""
    keys = [class_key(name) for name in classes]
    return len(keys) > 2 and (all(map(_WHOLE_NUMBER.fullmatch, keys)) or (listed and keys != sorted(keys)))
