import argparse

from whosaid.cli.cluster import Target, add_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)


def execute(arguments: argparse.Namespace) -> None:
    target = Target(arguments)
    pipeline = target.compiled_for_server()
    address = target.api().submit(pipeline)
    print(f"Started {pipeline.name}, version {pipeline.version}: {address}")
