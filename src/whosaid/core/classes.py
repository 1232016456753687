"""When two answers name the same class."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence

_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,15}([.,]0{1,2})?", re.ASCII)
_EXPONENT = re.compile(r"[+-]?\d(\.\d+)?e[+-]0\d", re.ASCII)  # as numpy.savetxt writes whole numbers
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?")
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<mark>[\s.,'\u2019])\d{3}((?P=mark)\d{3})*(?P<decimals>(?!(?P=mark))[.,]\d+)?"
)
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING_MARKS = frozenset(
    {"na", "n/a", "<na>", "nan", "null", "\\n", "?", ".", "-", "--", "\u2013", "\u2014", *_SPREADSHEET_ERRORS}
)


def class_key(answer: str) -> str:
    """Letter case and spacing do not count, and a spreadsheet's 2.0 is 2."""
    key = " ".join(unicodedata.normalize("NFKC", answer).casefold().replace("\u2212", "-").split())
    if _EXPONENT.fullmatch(key) and float(key).is_integer():
        return str(int(float(key)))
    return str(int(re.split("[.,]", key)[0])) if _WHOLE_NUMBER.fullmatch(key) else key


def number_in(text: str, thousands: str | None = None) -> float:
    """NaN unless the text is one number. A comma marks decimals, but 1,000 is no number until `thousands` is known."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-")
    if grouped := _GROUPED.fullmatch(text):
        if grouped["mark"] == thousands or grouped["mark"] not in ".," or grouped["decimals"]:
            text = text.replace(grouped["mark"], "")
        elif grouped["mark"] == "," and thousands is None:
            return math.nan
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan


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
