import argparse

from whosaid.cli.champion_options import add_champion_arguments, move_champion
from whosaid.registry.versions import Registry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_champion_arguments(parser, "the version that the champion replaced")


def execute(arguments: argparse.Namespace) -> None:
    move_champion(arguments, Registry.roll_back)
