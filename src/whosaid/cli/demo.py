import argparse

from whosaid.cli.options import add_output_folder, add_overrides
from whosaid.cli.run import run_and_report
from whosaid.config import load_config
from whosaid.data.simulation.demo import write_demo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_folder(parser)
    add_overrides(parser)


def execute(arguments: argparse.Namespace) -> None:
    config_file = write_demo(arguments.output / "demo")
    print(f"Real handwritten digits with simulated graders are in {config_file.parent}")
    run_and_report(load_config(config_file, arguments.overrides), arguments.output)
