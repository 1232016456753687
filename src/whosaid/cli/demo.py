import argparse

from whosaid.cli.options import add_output_folder, add_overrides
from whosaid.cli.run import run_and_report
from whosaid.config import load_config
from whosaid.data.simulated_projects import errors_without_and_with_graders, write_demo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_folder(parser)
    add_overrides(parser)


def execute(arguments: argparse.Namespace) -> None:
    config_file = write_demo(arguments.output / "demo")
    print(f"Real handwritten digits with simulated graders are in {config_file.parent}")
    voted, modelled = errors_without_and_with_graders()
    print(
        f"kernel-em's test error is {voted:.1f}% from their majority vote, and {modelled:.1f}% from who said what. "
        "The rest of any lead in the table below comes from its classifier."
    )
    run_and_report(load_config(config_file, arguments.overrides), arguments.output)
