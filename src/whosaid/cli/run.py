import argparse
import shlex
import sys
from pathlib import Path

from whosaid.cli.options import add_config, add_output_folder, add_pipeline
from whosaid.config import Config, load_config
from whosaid.core.mlflow_address import without_password
from whosaid.evaluation.results import format_table
from whosaid.stages.output.shown import folder_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_output_folder(parser)
    add_pipeline(parser)


def execute(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    if arguments.pipeline == "prediction":
        from whosaid.pipelines.local_prediction import predict_locally

        predict_locally(config, arguments.output)
    else:
        run_and_report(config, arguments.output)


def run_and_report(config: Config, output: Path) -> None:
    from whosaid.evaluation.served_figures import describe_serving
    from whosaid.pipelines.local import run_locally  # KFP, only once the config is known to be good

    results = run_locally(config, output)
    shown = folder_of(output, config.name)
    if results is None:
        print(f"\nNothing was trained; {shown / 'results.json'} stands. To train anyway: --set retrain.force=true")
        return
    program = sys.argv[0] if sys.argv[0].endswith("whosaid") and not Path(sys.argv[0]).is_absolute() else "whosaid"
    compare = without_password(config.tracking_uri or shlex.join([program, "ui", "--output", str(output)]))
    promotion, version = results["promotion"], results["mlflow"]["model_version"]
    print(f"\nVersion {version} is {'' if promotion['promoted'] else 'not '}the champion. {promotion['reason']}")
    if not promotion["promoted"]:
        command = [program, "promote", config.name, "--to", str(version), "--output", str(output)]
        where = ["--tracking-uri", without_password(config.tracking_uri)] if config.tracking_uri else []
        print(f"To promote it by hand: {shlex.join(command + where)} --reason TEXT")
    for sentence in describe_serving(results):
        print(sentence)
    print(f"\nReport:    {shown / 'report.html'}")
    print(f"Results:   {shown / 'results.json'}")
    print(f"Compare:   {compare}")
    print(f"Classify:  {shlex.join([program, 'predict', results['model_uri']])} ITEMS --output predicted.csv")
    print(f"\n{format_table(results)}")
