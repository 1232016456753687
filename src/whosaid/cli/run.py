"""The commands that train on this machine."""

import argparse
import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from whosaid.cli.console import stderr_into
from whosaid.cli.options import Command, add_config, add_output_folder, add_overrides, add_pipeline
from whosaid.config import Config, load_config
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.mlflow_address import without_password
from whosaid.evaluation.results import aligned, format_table
from whosaid.stages.output_folder import best_file, folder_of, using_cache
from whosaid.stages.tuning_space import plan_searches

if TYPE_CHECKING:
    from whosaid.pipelines.containers import Engine


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_output_folder(parser)
    add_pipeline(parser)
    parser.add_argument("--containers", action="store_true", help="run each task in its image, with Docker or podman")


def _run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    from whosaid.pipelines.containers import engine_for
    from whosaid.pipelines.local import predict_locally

    with engine_for(config) if arguments.containers else nullcontext() as engine:
        (predict_locally if arguments.pipeline == "prediction" else run_and_report)(config, arguments.output, engine)


def run_and_report(config: Config, output: Path, engine: "Engine | None" = None) -> None:
    from whosaid.evaluation.report.summary import headline
    from whosaid.evaluation.served_figures import describe_serving
    from whosaid.pipelines.local import run_locally  # KFP, only once the config is known to be good

    results = run_locally(config, output, engine)
    shown = folder_of(output, config.name)
    if results is None:
        print(f"\nNothing was trained; {shown / 'results.json'} stands. To train anyway: --set retrain.force=true")
        return
    program = sys.argv[0] if sys.argv[0].endswith("whosaid") and not Path(sys.argv[0]).is_absolute() else "whosaid"
    compare = without_password(config.tracking_uri or shlex.join([program, "ui", "--output", str(output)]))
    print(f"\nReport:    {shown / 'report.html'}")
    print(f"Results:   {shown / 'results.json'}")
    print(f"Compare:   {compare}")
    print(f"Classify:  {shlex.join([program, 'predict', results.model_uri])} ITEMS --output predicted.csv")
    print(f"\n{format_table(results)}\n")
    promoted, version = results.promotion.promoted, results.mlflow.model_version
    print(headline(results, "is the champion" if promoted else "is not the champion"))
    print(results.reason_besides_problems, *describe_serving(results), sep="\n")
    if not promoted:
        command = [program, "promote", config.name, "--to", str(version), "--tracking-uri"]
        where = [without_password(config.tracking_uri), "--output"] if config.tracking_uri else []
        print(f"To promote it by hand: {shlex.join([*command, *where, str(output)])} --reason TEXT")
    for problem in results.problems:  # last, where the eye falls
        print(f"problem: {problem}")


def _add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_folder(parser)
    add_overrides(parser)


def _demo(arguments: argparse.Namespace) -> None:
    from whosaid.data.simulated_projects import errors_without_and_with_graders, write_demo  # scikit-learn

    config_file = write_demo(arguments.output / "demo")
    print(f"Real handwritten digits with simulated graders are in {config_file.parent}")
    voted, modelled = errors_without_and_with_graders()
    print(
        f"kernel-em's test error is {voted:.1f}% from their majority vote, and {modelled:.1f}% from who said what. "
        "The rest of any lead in the table below comes from its classifier."
    )
    run_and_report(load_config(config_file, arguments.overrides), arguments.output)


def _train(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    if not (cache_uri := config.shared_cache):
        raise InputError("The workers and the pipeline must share a cache. Set cache_uri, or cluster.pipeline_root.")
    from whosaid.stages.in_process import train_ahead

    with using_cache(cache_uri):
        train_ahead(config, cache_uri)
    print(f"The fits are in {cache_uri}. The next run with this config and data takes them up.")


def _add_tune_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_output_folder(parser)
    parser.add_argument("--trials", help="for each search; the same as --set tune.trials=N")


def _tune(arguments: argparse.Namespace) -> None:
    trials = [f"tune.trials={arguments.trials}"] if arguments.trials else []
    config = load_config(arguments.config, arguments.overrides + trials)
    names = [search.name for search in plan_searches(config)]
    log_file = arguments.output / "tuning" / "tune.log"
    storage.write_bytes(str(log_file), b"")
    print(f"Up to {config.tune.trials} trials each for {', '.join(names)}; the full log is {log_file}", flush=True)
    with log_file.open("a", buffering=1, encoding="utf-8") as log, stderr_into(log):
        from whosaid.stages.tune import describe, tune

        with using_cache(config.cache_uri or str(arguments.output / "cache")):
            outcomes = tune(config, arguments.output)
    rows = [["search", "start", "best"]]
    rows += [[o["name"], *("-" if o[key] is None else f"{o[key]:.2f}" for key in ("start", "best"))] for o in outcomes]
    print("\nValidation error in percent (100 - AUC for a binary method)")
    for line, settings in zip(aligned(rows), ["", *(describe(o["settings"]) for o in outcomes)], strict=True):
        print(f"{line}  {settings}".rstrip())
    best = best_file(arguments.output, config.name)
    print(f"Run the best settings with: whosaid run {best} --output {arguments.output}")


RUN = Command(_add_run_arguments, _run)
DEMO = Command(_add_demo_arguments, _demo)
TRAIN = Command(add_config, _train)
TUNE = Command(_add_tune_arguments, _tune)
