"""Text cells read as numbers or moments in time."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from whosaid.core.classes import MISSING_MARKS, number_in

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")


def is_missing(text: str) -> bool:
    return not text or text.casefold() in MISSING_MARKS


def parse_numbers(texts: Sequence[str]) -> list[float | None]:
    """NaN for a missing value, None for text that is no number. ISO times, 1:02:03 and 2:03 become seconds."""
    # The whole column decides what a comma means.
    thousands = "," if all(_THOUSANDS.fullmatch(text) for text in texts if "," in text) else ""
    return [_parse(text, thousands) for text in texts]


def _parse(text: str, thousands: str) -> float | None:
    if is_missing(text):
        return math.nan
    if clock := _CLOCK.fullmatch(text):
        parts = [float(part) for part in clock.groups() if part]
        return sum(part * 60**place for place, part in enumerate(reversed(parts)))
    if not math.isnan(number := number_in(text, thousands)):
        return number
    try:
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
