import argparse
import os

from whosaid.cli.options import add_config, add_output_folder
from whosaid.cli.quiet import stderr_into
from whosaid.config import load_config
from whosaid.core import storage
from whosaid.evaluation.results import aligned
from whosaid.stages.output.locks import using_cache
from whosaid.stages.output.shown import best_file
from whosaid.stages.tuning.space import plan_searches


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_output_folder(parser)
    parser.add_argument("--trials", help="for each search; the same as --set tune.trials=N")


def execute(arguments: argparse.Namespace) -> None:
    trials = [f"tune.trials={arguments.trials}"] if arguments.trials else []
    config = load_config(arguments.config, arguments.overrides + trials)
    names = [search.name for search in plan_searches(config)]
    log_file = arguments.output / "tuning" / "tune.log"
    storage.write_bytes(str(log_file), b"")
    print(f"Up to {config.tune.trials} trials each for {', '.join(names)}; the full log is {log_file}", flush=True)
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with log_file.open("a", buffering=1, encoding="utf-8") as log, stderr_into(log):
        from whosaid.stages.tuning.search import describe, tune

        with using_cache(config.cache_uri or str(arguments.output / "cache")):
            outcomes = tune(config, arguments.output)
    rows = [["search", "start", "best"]]
    rows += [[o["name"], *("-" if o[key] is None else f"{o[key]:.2f}" for key in ("start", "best"))] for o in outcomes]
    print("\nValidation error in percent (100 - AUC for a binary method)")
    for line, settings in zip(aligned(rows), ["", *(describe(o["settings"]) for o in outcomes)], strict=True):
        print(f"{line}  {settings}".rstrip())
    best = best_file(arguments.output, config.name)
    print(f"Run the best settings with: whosaid run {best} --output {arguments.output}")
