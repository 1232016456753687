"""The cures for a refusal of grades. Each is tried on the files before it is offered."""

import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import yaml

from whosaid.config.question_settings import QuestionSettings
from whosaid.config.reading import Database, Reading
from whosaid.core.errors import Option, Problems
from whosaid.data.grades import Asked, Grades, usable_questions
from whosaid.data.readers.columns import GRADE_COLUMNS, listed
from whosaid.data.readers.grade_files import read_grade_files
from whosaid.data.readers.table import TextTable

_OFFERED, _TRIALS, _SECONDS = 8, 30, 60
_OF_ANSWERS = ("classes", "answer_type")
_FLAGS = {"exclude_graders": "exclude-grader", "columns": "column", "questions": "question"}


class _Offer(NamedTuple):
    is_plausible: bool
    cost: int
    option: Option
    preview: str


@dataclass(frozen=True)
class Attempt:
    sources: Sequence[str | Database | TextTable]
    reading: Reading
    asked: Asked

    def grades(self, problems: Problems, option: Option) -> dict[str, Grades]:
        own = {key: value for key, value in option.items() if key in Reading.model_fields}
        reading = Reading.model_validate(_merged(self.reading.model_dump(include=set(Reading.model_fields)), own))
        shared = self.asked.shared.model_copy(update={key: option[key] for key in _OF_ANSWERS if key in option})
        asked = Asked(shared, dict.fromkeys(option.get("questions", ()), QuestionSettings()) or self.asked.own)
        read = read_grade_files(self.sources, reading, asked.classes, problems)
        return usable_questions(read, reading, asked, problems) if read and not problems else {}

    def suggest(self, problems: Problems) -> list[str]:
        """The flags of each reading that works. The last of the `problems` is told what these readings give."""
        offers: dict[tuple[int, ...], _Offer] = {}
        # An option costs its place in its list, for the likeliest come first. A cure may bring another doubt to light.
        waiting: list[tuple[int, Option, Option]] = [(place, {}, step) for place, step in enumerate(problems.options)]
        tried: list[Option] = []
        end = time.monotonic() + _SECONDS
        while waiting and len(tried) < _TRIALS and time.monotonic() < end:
            cost, before, step = waiting.pop(0)
            if "query" in step and (first := before.get("query", self.reading.query)):
                step = step | {"query": f"with file as ({first}) {step['query']}"}
            if (option := _merged(before, step)) in tried:
                continue
            tried.append(option)
            faults, found = Problems(), {}
            with faults.noting():
                found = self.grades(faults, option)
            if faults:
                waiting += [(cost + place, option, own) for place, own in enumerate(faults.options, 1)]
                waiting.sort(key=itemgetter(0))
            else:
                offers.setdefault(
                    _content(found),
                    _Offer(all(map(_is_plausible, found.values())), cost, option, _preview(option, found)),
                )
        # Readings in which the graders agree come first. Beside those, only the likeliest of the others are shown.
        ranked = sorted(offers.values(), key=lambda offer: not offer.is_plausible)
        ranked = [own for own in ranked if own.is_plausible or own.cost < 2 or not ranked[0].is_plausible][:_OFFERED]
        flags = [shlex.join(_flags(offer.option)) for offer in ranked]
        if ranked:
            problems[-1] += "\nThese options were tried on the grades. Add those that read them rightly:"
            problems[-1] += "".join(f"\n  {text}\n{own.preview}" for text, own in zip(flags, ranked, strict=True))
        return flags


def _is_plausible(grades: Grades) -> bool:
    return 0 < (grades.alpha or 0) < 1


def _merged(first: Option, second: Option) -> Option:
    merged = first | second
    if "columns" in first and "columns" in second:
        merged["columns"] = first["columns"] | second["columns"]
    for key in first.keys() & second.keys() & {"missing", "exclude_graders"}:
        merged[key] = [*first[key], *second[key]]
    return merged


def _flags(option: Option) -> Iterator[str]:
    for key, given in option.items():
        flag = f"--{_FLAGS.get(key, key.replace('_', '-'))}"
        if isinstance(given, bool):
            yield flag if given else flag.replace("--", "--no-")
            continue
        if key == "columns":
            given = [f"{role}={name}" for role, own in given.items() for name in (own if role == "graders" else [own])]
        for value in [",".join(given)] if key == "classes" else given if isinstance(given, list) else [given]:
            yield from [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def _content(found: dict[str, Grades]) -> tuple[int, ...]:
    """Equal for options that give the same grades."""
    rows = ((own.question, *map(tuple, map(own.table.texts, GRADE_COLUMNS))) for own in found.values())
    return tuple(map(hash, rows))


def _preview(option: Option, found: dict[str, Grades]) -> str:
    data = {key: value for key, value in option.items() if key in Reading.model_fields}
    config = {key: option[key] for key in _OF_ANSWERS if key in option} | ({"data": data} if data else {})
    config |= {"questions": {name: {} for name in option["questions"]}} if "questions" in option else {}
    lines = [f"or in a config: {yaml.safe_dump(config, default_flow_style=True, width=1e9, allow_unicode=True)[1:-2]}"]
    for name, grades in list(found.items())[:5]:
        first = zip(*(grades.table.cells[key][:3].to_pylist() for key in GRADE_COLUMNS), strict=True)
        answers = "{:g} to {:g}".format(*grades.question.range) if grades.question.range else listed(grades.classes)
        lines.append(
            f"{name + ': ' if name else ''}{len(grades):,} grades of {len(grades.image_ids):,} items by "
            f"{len(grades.grader_ids):,} graders; {grades.question.answer_type}: {answers}"
        )
        lines += [
            f"  item {item[:40]!r}, grader {grader[:40]!r}, grade {grade[:40]!r}" for item, grader, grade in first
        ]
    return "\n".join(f"      {line}" for line in lines)
