"""One schedule a model, however often the command is repeated or interrupted."""

from whosaid.core.errors import InputError
from whosaid.pipelines.clusters.interface import Compiled, PipelinesApi, Schedule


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
