import argparse

from whosaid.cli.options import add_output_folder
from whosaid.config.operations import Retention
from whosaid.core.errors import InputError
from whosaid.stages.output_folder import RunFolder

_RUNS_KEPT = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_folder(parser)
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and remove nothing")
    parser.add_argument(
        "--keep-runs",
        type=int,
        metavar="N",
        help=f"the newest runs of each model that stay (default: its retention.runs, or {_RUNS_KEPT})",
    )
    parser.add_argument(
        "--keep-rollbacks",
        type=int,
        metavar="N",
        help="the earlier champions that stay (default: its retention.rollbacks, or all)",
    )
    parser.add_argument("--tracking-uri", metavar="URI", help="the runs' MLflow, if it is not the folder's own")


def execute(arguments: argparse.Namespace) -> None:
    output = arguments.output.absolute()
    for flag in ("keep_runs", "keep_rollbacks"):
        if (value := getattr(arguments, flag)) is not None and value < 1:
            raise InputError(f"--{flag.replace('_', '-')} must be 1 or more.")
    if not RunFolder.all_in(output):
        raise InputError(f"{output}: no whosaid run here. Give the --output folder of a run.")

    def retention_of(runs: list[RunFolder]) -> Retention:
        own = next((run.record.retention for run in reversed(runs) if run.record), Retention())
        rollbacks = arguments.keep_rollbacks or own.rollbacks
        return Retention(runs=arguments.keep_runs or own.runs or _RUNS_KEPT, rollbacks=rollbacks)

    from whosaid.stages.cleaning import Cleaning  # MLflow

    cleaning = Cleaning(output, arguments.dry_run)
    try:
        cleaning.clean(retention_of, arguments.tracking_uri)
    except OSError as error:
        raise InputError(f"{output}: cannot be cleaned ({error}). Check the permissions.") from error
    finally:
        for line in cleaning.lines:
            print(line)
    if not cleaning.files:
        print("There is nothing to remove.")
    else:
        print(f"{cleaning.freed / 1e6:,.1f} MB {'would be' if arguments.dry_run else 'were'} freed in {output}")
