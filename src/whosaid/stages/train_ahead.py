"""Training on several machines. A KFP task is one pod, so workers run beside the pipeline and hand it their fits."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from whosaid.config import Config
from whosaid.stages.in_process import InProcess


def train_ahead(config: Config, cache_uri: str) -> None:
    """Every worker calls this with the same arguments. The fits stay in the cache, where the next run finds them."""
    with tempfile.TemporaryDirectory() as scratch:
        stages = InProcess(config, Path(scratch), cache_uri)
        # A process must join the workers before it runs anything in TensorFlow, which preprocessing does.
        with ProcessPoolExecutor(1, get_context("spawn")) as other:
            other.submit(stages.prepare).result()
        stages.train([family for family in stages.families if family != "averaging"])
