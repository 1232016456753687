"""Where a stage's Beam pipelines run."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from whosaid.config import Config
from whosaid.config.cluster_settings import Beam
from whosaid.core import storage
from whosaid.core.code_version import code_version
from whosaid.core.errors import InputError, RunError

# DirectRunner would first try to download Prism.
_IN_PROCESS = "--runner=FnApiRunner"
_DASK = "--runner=apache_beam.runners.dask.dask_runner.DaskRunner"  # Beam does not know it by a short name
_SECONDS_TO_FIND_WORKERS = 600

Task = TypeVar("Task")


@contextmanager
def new_pipeline(options: Sequence[str] = ()) -> Iterator[beam.Pipeline]:
    """Runs as the block ends. Without options it runs in this process."""
    pipeline = beam.Pipeline(options=PipelineOptions([_IN_PROCESS, *options], save_main_session=False))
    try:
        with pipeline:
            yield pipeline
    finally:
        if _DASK in options and hasattr(pipeline, "result"):
            pipeline.result.client.close()  # Beam leaves it open


def run_each(work: Callable[[Task], None], tasks: Sequence[Task], options: Sequence[str]) -> None:
    with new_pipeline(options) as pipeline:
        _ = pipeline | beam.Create(tasks) | beam.Map(work)


def spread(
    work: Callable[[Task], bytes], tasks: Sequence[Task], options: Sequence[str], cache_uri: str
) -> Iterator[bytes]:
    """`map`, on the workers that `options` name. Beam returns no results, so those come back through the cache."""
    if not options or not tasks:
        yield from map(work, tasks)
        return
    prefix = storage.join(cache_uri, "in-transit", uuid.uuid4().hex)
    addresses = [f"{prefix}-{number}" for number in range(len(tasks))]
    try:
        run_each(partial(_store_result, work), list(zip(addresses, tasks, strict=True)), options)
        yield from storage.each(storage.read_bytes, addresses, near=cache_uri)
    finally:
        list(storage.each(storage.remove, addresses, near=cache_uri))


def _store_result(work: Callable[[Task], bytes], addressed: tuple[str, Task]) -> None:
    address, task = addressed
    storage.write_bytes(address, work(task))


def picture_options(config: Config, *addresses: str) -> list[str]:
    """For the pipelines that work on pictures. They read and write by address alone, so they can run anywhere."""
    if config.beam.engine == "dataflow":
        return _dataflow_options(config, addresses)
    if config.beam.engine == "dask":
        return _dask_options(config.beam, addresses)
    return list(config.beam.options)


def _dataflow_options(config: Config, addresses: Sequence[str]) -> list[str]:
    for address in addresses:
        if not address.startswith("gs://"):
            raise InputError(
                f"{address}: Dataflow's workers cannot reach this, as they have only their Google account. "
                "Put pictures and cache in a gs:// bucket."
            )
    options = []
    if cluster := config.cluster:
        options += [f"--sdk_container_image={cluster.image('dataflow')}", "--sdk_location=container"]
        if "@" in (cluster.service_account or ""):  # or they would run as Compute Engine's default account
            options.append(f"--service_account_email={cluster.service_account}")
    return [*options, *config.beam.options]  # the user's own come last, and win


def _dask_options(settings: Beam, addresses: Sequence[str]) -> list[str]:
    _check_dask_workers(settings, addresses)
    options = [*settings.options, _DASK]
    if not (settings.value_of("dask_partition_size") or settings.value_of("dask_npartitions")):
        options.append("--dask_partition_size=1")  # each element is minutes of work, and Beam would bundle 128
    return options


def _check_dask_workers(settings: Beam, addresses: Sequence[str]) -> None:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("beam.options names Dask, which is not installed. Install whosaid's `dask` extra.") from None
    scheduler, scheduler_file = settings.value_of("dask_client_address"), settings.value_of("dask_scheduler_file")
    if not (scheduler or scheduler_file):
        raise InputError("beam.options names Dask but no scheduler. Add --dask_client_address=tcp://HOST:8786.")
    paths = [address for address in addresses if not storage.is_bucket(address) and Path(address).exists()]

    def describe() -> tuple[str, list[str]]:
        """On a worker. It leaves this module alone, whose imports would hold up the worker's heartbeat."""
        from whosaid.core.code_version import code_version

        return code_version(), [path for path in paths if not Path(path).exists()]

    timeout = int(settings.value_of("dask_connection_timeout") or 30)
    try:
        with Client(scheduler, timeout=timeout, scheduler_file=scheduler_file, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=_SECONDS_TO_FIND_WORKERS)
            workers = client.run(describe)
    except (OSError, ImportError) as error:
        raise RunError(
            f"Dask at {scheduler or scheduler_file} cannot be used ({error}). Start its scheduler, and workers that "
            "have whosaid installed."
        ) from None
    for worker, (version, unseen) in workers.items():
        if version != code_version():  # it would fill the cache with another release's results
            raise RunError(f"The Dask worker {worker} has whosaid {version}, not {code_version()}. Start it anew.")
        if unseen:
            raise InputError(f"{unseen[0]}: the Dask worker {worker} cannot see this. Use a bucket or a shared disk.")
