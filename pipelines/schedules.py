"""What `submit` and `schedule` need of a platform, and one schedule a model however often they are interrupted."""

import re
from dataclasses import dataclass
from typing import Protocol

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


@dataclass(frozen=True)
class Compiled:
    name: str
    version: str  # the code's version, and a hash of the specification
    specification: str  # YAML


@dataclass(frozen=True)
class Schedule:
    id: str
    name: str
    cron: str
    version: str
    paused: bool


class PipelinesApi(Protocol):
    """Schedules run one run at a time, and do not catch up on those that they missed."""

    def submit(self, pipeline: Compiled) -> str:
        """Returns where to watch the run."""

    def schedules(self) -> list[Schedule]:
        """All of them, oldest first."""

    def save(self, pipeline: Compiled, cron: str, paused: bool, existing: Schedule | None) -> None: ...

    def set_paused(self, schedule: Schedule, paused: bool) -> None: ...

    def delete(self, schedule: Schedule) -> None: ...


def checked_cron(text: str) -> str:
    """Checked here, because Kubeflow and Vertex AI count their fields differently."""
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


def named(api: PipelinesApi, name: str) -> list[Schedule]:
    return [schedule for schedule in api.schedules() if schedule.name == name]


def require_named(api: PipelinesApi, name: str) -> list[Schedule]:
    if not (found := named(api, name)):
        raise InputError(f"There is no schedule {name}. Create it with --cron, as in --cron '0 3 * * *'.")
    return found


def _only(api: PipelinesApi, schedules: list[Schedule]) -> Schedule | None:
    """Keeps the oldest. An interrupted update, or two commands at once, can leave a second."""
    for extra in schedules[1:]:
        api.delete(extra)
    return schedules[0] if schedules else None


def apply(api: PipelinesApi, pipeline: Compiled, cron: str | None) -> str:
    """Create or update the schedule, and say which. A paused one stays paused."""
    existing = _only(api, (named if cron else require_named)(api, pipeline.name))
    cron = cron or (existing.cron if existing else "")
    if existing and (existing.cron, existing.version) == (cron, pipeline.version):
        return "Unchanged"
    api.save(pipeline, cron, bool(existing and existing.paused), existing)
    _only(api, named(api, pipeline.name))
    return "Updated" if existing else "Created"


def set_paused(api: PipelinesApi, name: str, paused: bool) -> None:
    if (schedule := _only(api, require_named(api, name))) and schedule.paused != paused:
        api.set_paused(schedule, paused)
