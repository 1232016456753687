"""Cron expressions, checked here because Kubeflow and Vertex AI count their fields differently."""

import re

from whosaid.core.errors import InputError

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
_FIELDS: tuple[tuple[str, int, int, list[str]], ...] = (
    ("minute", 0, 59, []),
    ("hour", 0, 23, []),
    ("day", 1, 31, []),
    ("month", 1, 12, _MONTHS),
    ("weekday", 0, 6, _DAYS),
)


def checked_cron(text: str) -> str:
    fields = text.split()
    if len(fields) != len(_FIELDS):
        raise InputError(f"--cron {text!r}: give minute, hour, day, month and weekday, as in '0 3 * * *'.")
    for field, (name, low, high, words) in zip(fields, _FIELDS, strict=True):
        numbers = {word: number for number, word in enumerate(words, low)}
        numbers |= {spelling: n for n in range(low, high + 1) for spelling in (str(n), f"{n:02d}")}
        for part in field.lower().split(","):
            found = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/[1-9]\d*)?", part)
            ends = [numbers.get(end, -1) for end in found.groups() if end] if found else [-1]
            if -1 in ends or ends != sorted(ends):
                raise InputError(f"--cron {text!r}: the {name} cannot be {part!r}. It runs from {low} to {high}.")
    return " ".join(fields)
