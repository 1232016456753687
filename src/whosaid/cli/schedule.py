import argparse

from whosaid.cli.cluster import Target, add_target
from whosaid.core.errors import InputError
from whosaid.evaluation.results import aligned
from whosaid.pipelines.clusters import schedules
from whosaid.pipelines.clusters.cron import checked_cron


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--cron", help="create or update: five fields, in UTC, such as '0 3 * * *'. Without a flag, the time is kept"
    )
    action.add_argument("--list", action="store_true", help="show all of whosaid's schedules there")
    for name in ("pause", "resume", "delete"):
        action.add_argument(f"--{name}", action="store_true")


def execute(arguments: argparse.Namespace) -> None:
    target, cron = Target(arguments), arguments.cron and checked_cron(arguments.cron)
    if arguments.list:
        api = target.api()
    elif arguments.delete:
        api = target.api()
        for schedule in schedules.require_named(api, target.name):
            api.delete(schedule)
    elif arguments.pause or arguments.resume:
        api = target.api()
        schedules.set_paused(api, target.name, arguments.pause)
    elif target.config.retrain.force and not target.predicts:
        raise InputError("retrain.force would make every scheduled run train. Remove it from the config.")
    else:
        pipeline, api = target.compiled_for_server(scheduled=True), target.api()
        print(f"{schedules.apply(api, pipeline, cron)}: {target.name}")
    shown = [s for s in api.schedules() if s.name == target.name or (arguments.list and s.name.startswith("whosaid-"))]
    rows = [[s.name, s.cron, "paused" if s.paused else "active", s.version] for s in shown]
    print("\n".join(aligned([["schedule", "cron (UTC)", "state", "version"], *rows])) if rows else "No schedule.")
