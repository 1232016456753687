"""Lends a stage the workers of Dask or Dataflow, where the config names them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from whosaid.config import Config
from whosaid.data.screening import Spread


def on_workers(config: Config, cache_uri: str | None) -> Spread | None:
    if not (config.beam.engine and cache_uri):
        return None

    def spread(work: Callable[[Any], bytes], tasks: Sequence[Any]) -> Iterable[bytes]:
        if not tasks:  # a night without new pictures needs no worker
            return []
        from whosaid.training.features import beam_runner  # Beam takes seconds to import

        options = beam_runner.picture_options(config, cache_uri, config.data.items)
        return beam_runner.spread(work, tasks, options, cache_uri)

    return spread
