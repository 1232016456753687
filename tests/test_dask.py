"""The DAG with its work on pictures on a Dask cluster of two workers on loopback."""

import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from distributed import Client
from project import FINETUNE
from servers import free_ports, running
from slow import SLOW

from whosaid.cli.main import main
from whosaid.core.errors import InputError, RunError
from whosaid.core.formats import read_json
from whosaid.core.store import CHECKSUM_SUFFIX
from whosaid.data.items import PICTURES, Location
from whosaid.registry.locate import classifier_folder
from whosaid.stages.classifying import classify
from whosaid.stages.job import Job
from whosaid.training.features import beam_runner


@contextmanager
def dask_cluster(folder, count):
    """Yields a client, the scheduler's address and the workers' processes."""
    [port], dask = free_ports(1), [sys.executable, "-m", "dask"]
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"],
    )
    worker = [*dask, "worker", address, *quiet, "--no-nanny", "--nthreads=1"]
    with ExitStack() as stack:
        stack.enter_context(running([*dask, "scheduler", f"--port={port}", *quiet], lambda: True, cwd=folder))
        workers = [stack.enter_context(running(worker, lambda: True, cwd=folder)) for _ in range(count)]
        client = stack.enter_context(Client(address, timeout=300, set_as_default=False))
        client.wait_for_workers(count, timeout=300)
        yield client, address, workers


def on_dask(address):
    return f"beam.options=[--runner=DaskRunner, --dask_client_address={address}]"


def content_of(path):
    """After its hash, a checksum file has its shard's time of writing, which differs between runs."""
    return path.read_bytes().split()[0] if path.suffix == CHECKSUM_SUFFIX else path.read_bytes()


def run(project, name, *overrides):
    output = project.folder / name
    assert main(["run", str(project.write()), f"--output={output}", *(f"--set={o}" for o in overrides)]) == 0
    cache = output / "cache"
    files = [path for part in ("entries", "shards") for path in cache.glob(f"pictures-v*/*/{part}/**/[!.]*.*")]
    return read_json(output / "results.json"), {path.relative_to(cache): content_of(path) for path in files}


def champions_answers(project, results, *overrides):
    locations = [Location(str(project.picture(image_id))) for image_id in project.ids[:20]]
    with classifier_folder(results["model_uri"], None) as folder:
        answers = list(
            classify(Job(project.config(*overrides), str(project.folder), "", Path), folder, "", locations, PICTURES)
        )
    assert [answer.location for answer in answers] == locations
    return answers


@pytest.mark.parametrize("mode", [(), pytest.param(FINETUNE, marks=SLOW)], ids=["frozen", "finetune"])
def test_the_figures_equal_a_local_runs_although_a_worker_is_killed_midway(project, tmp_path, mode):
    project.settings |= {"methods": ["dn"], "replicates": 1}

    def note_files_and_die_once():
        written = []

        def watch(event, arguments):
            if event != "os.rename":
                return
            written.append(str(arguments[1]))
            with (tmp_path / "written").open("a") as log:
                log.write(written[-1] + "\n")
            if sum("/entries/" in name for name in written) == 20:
                try:
                    (tmp_path / "killed").touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(watch)

    with dask_cluster(tmp_path, 2) as (client, address, workers):
        client.run(note_files_and_die_once)
        results, cache = run(project, "dask", on_dask(address), *mode)
        assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
        answers = champions_answers(project, results, on_dask(address))
    local_results, local_cache = run(project, "local", *mode)
    assert answers == champions_answers(project, local_results)
    assert (results["methods"], results["registered"]) == (local_results["methods"], local_results["registered"])
    assert cache == local_cache
    by_workers = set(map(Path, (tmp_path / "written").read_text().splitlines()))
    assert len(cache) >= 220
    assert {tmp_path / "dask" / "cache" / name for name in cache if name.suffix != ".json"} < by_workers
    sent_back = [path for path in by_workers if path.parent.name == "in-transit"]
    assert len(sent_back) == (2 if mode else 5), "hashes, the champion's answers, and each split's embeddings"
    assert not any(path.exists() for path in sent_back)


def test_a_cluster_that_cannot_do_the_work_is_named(project, tmp_path):
    with pytest.raises(InputError, match="no scheduler"):
        beam_runner.picture_options(project.config("beam.options=[--runner=DaskRunner]"))
    with dask_cluster(tmp_path, 1) as (client, address, _):
        config = project.config(on_dask(address))
        with (
            pytest.raises(InputError, match=r"tests: the Dask worker .* cannot see this"),
            pytest.MonkeyPatch.context() as m,
        ):
            m.chdir(Path(__file__).parents[1])
            beam_runner.picture_options(config, "tests")
        client.run(exec, "import whosaid.core.code_version as own; own.code_version = lambda: 'another'")
        with pytest.raises(RunError, match="has whosaid another"):
            beam_runner.picture_options(config)
    with pytest.raises(RunError, match="Start its scheduler"):
        beam_runner.picture_options(project.config(on_dask(f"{address}, --dask_connection_timeout=1")))
