import argparse
import os

from whosaid.cli.options import add_config
from whosaid.config import load_config
from whosaid.core.errors import InputError
from whosaid.stages.output.locks import using_cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)


def execute(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    if not (cache_uri := config.shared_cache):
        raise InputError("The workers and the pipeline must share a cache. Set cache_uri, or cluster.pipeline_root.")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    from whosaid.stages.train_ahead import train_ahead

    with using_cache(cache_uri):
        train_ahead(config, cache_uri)
    print(f"The fits are in {cache_uri}. The next run with this config and data takes them up.")
