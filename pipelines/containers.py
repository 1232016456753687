"""Each task in a container of its own image, by Docker's API, which podman serves too.

As on a cluster, a task has its image's packages, the memory that it requests and no credentials but its variables.
"""

import json
import os
import re
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import docker
from docker.errors import DockerException, ImageNotFound
from docker.types import Mount
from kfp import local
from kfp.local.docker_task_handler import DockerTaskHandler
from requests import RequestException

from whosaid.components.task import MACHINE_VARIABLE
from whosaid.config import Config
from whosaid.config.cluster_settings import USER_ID, Cluster, Machine
from whosaid.config.loading import addresses_in
from whosaid.core import storage
from whosaid.core.errors import InputError, RunError
from whosaid.core.machine import usable_cores
from whosaid.core.mlflow_address import ARTIFACTS, DATABASE, sqlite_file
from whosaid.pipelines.processes import Tasks
from whosaid.stages.table import STAGES, machine_for

_DOCKERS_SOCKET = Path("/var/run/docker.sock")
_PASSED_ON = re.compile(
    r"(AWS|GOOGLE|HF|MLFLOW|WHOSAID)_.*|PG[A-Z]+|STORAGE_EMULATOR_HOST|(?i:(https?|no)_proxy)|\w+_NUM_THREADS"
    r"|TF_(ENABLE_ONEDNN_OPTS|CPP_MIN_LOG_LEVEL)|OPENBLAS_\w+|PYTHONIOENCODING|SSL_CERT_FILE|\w+_CA_BUNDLE"
)
_WRITTEN_KEYS = ("cache_uri", "prediction.output")
_SCRATCH = "/scratch"
_KILLED = 128 + 9


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (DockerException, RequestException) as error:
        raise RunError(f"The container engine failed: {str(error)[:500]}") from None


@contextmanager
def _podmans_socket() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "podman.sock")
        # In a session of its own, so that it outlives Ctrl-C and can still end the containers.
        command = ["podman", "system", "service", "--time=60", f"unix://{socket}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as service:
            try:
                while service.poll() is None and not socket.exists():
                    time.sleep(0.05)
                yield f"unix://{socket}"
            finally:
                service.terminate()


@contextmanager
def engine_client() -> Iterator[Any]:
    """A client of the one that DOCKER_HOST names, else of Docker, else of podman, as `make images` chooses."""
    with ExitStack() as stack:
        variables = dict(os.environ)
        if not variables.get("DOCKER_HOST") and not _DOCKERS_SOCKET.exists():
            if not shutil.which("podman"):
                raise InputError(
                    "--containers needs Docker or podman. Install one, as with `apt install podman`, and build the "
                    "images with `make images`."
                )
            variables["DOCKER_HOST"] = stack.enter_context(_podmans_socket())
        try:
            client = docker.from_env(environment=variables, timeout=600)
        except DockerException as error:
            raise InputError(
                f"No container engine answers at {variables.get('DOCKER_HOST') or _DOCKERS_SOCKET} "
                f"({str(error)[:300]}). Start it, with `systemctl start docker` or `podman system service`, and build "
                "the images with `make images`."
            ) from None
        stack.callback(client.close)
        yield client


def _image(client: Any, cluster: Cluster, kind: str) -> str:
    """The config's own where the engine has it, else the one that `make images` built of this code."""
    for name in (cluster.image(kind), Cluster().image(kind)):
        with suppress(ImageNotFound):
            return client.images.get(name).id
    program = "podman" if "podman" in json.dumps(client.version()).lower() else "docker"
    raise InputError(f"There is no image {name} of this code. Build it in a checkout: make images ENGINE={program}")


class Engine(NamedTuple):
    client: Any
    images: dict[str, str]  # their ids, by their names in cluster.resources


@contextmanager
def engine_for(config: Config) -> Iterator[Engine]:
    cluster = config.cluster or Cluster()
    with engine_client() as client:
        with _explained():
            images = {kind: _image(client, cluster, kind) for kind, _ in cluster.resources}
        yield Engine(client, images)


def _read_paths(address: str) -> set[Path]:
    """What a path or a glob may name, and the folders to which links in it lead, as a hub's cache has them."""
    path = next(own for own in (Path(address), *Path(address).parents) if own.exists())
    links = [own for own in (path, *path.rglob("*")) if own.is_symlink() and own.exists()]
    journals = [own for ending in ("-wal", "-shm") if (own := Path(f"{path}{ending}")).exists()]  # SQLite's newest rows
    return {path, *journals, *(link.resolve() if link.is_dir() else link.resolve().parent for link in links)}


@contextmanager
def _lent(paths: set[Path]) -> Iterator[None]:
    """What only root may write belongs to the images' user meanwhile."""
    statuses = {path: path.lstat() for path in paths if os.path.lexists(path)}
    lent = [path for path, status in statuses.items() if status.st_uid == 0 and not status.st_mode & stat.S_IWOTH]
    try:
        for path in lent:
            os.lchown(path, USER_ID, -1)
        yield
    finally:
        for path in lent:
            with suppress(FileNotFoundError):
                os.lchown(path, 0, -1)


def bytes_in(quantity: str) -> int:
    number, unit, binary = re.split("([MGT])", quantity)
    return int(number) * (1024 if binary else 1000) ** (2 + "MGT".index(unit))


class _Container:
    """A task. KFP's own handler takes a container that it has lost, as after a kill, for one that succeeded."""

    def __init__(self, container: Any, name: str, limit: str) -> None:
        self._container, self._name, self._limit, self.status = container, name, limit, 1
        self._output = container.attach(stream=True)
        container.start()

    def kill(self) -> None:
        with suppress(DockerException, RequestException):  # it has ended
            self._container.kill()

    def lines(self) -> Iterator[bytes]:
        unfinished = b""
        with _explained():
            for chunk in self._output:
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield from (line + b"\n" for line in lines)
            self.status = self._container.wait(timeout=None)["StatusCode"]
            self._container.reload()
        if self.status == _KILLED or (self.status and self._container.attrs["State"]["OOMKilled"]):
            raise RunError(f"{self._name} was killed, because it ran out of memory. Raise {self._limit}.")


class ContainerTasks(Tasks):
    """Tasks run as the caller, who so owns what they write. Root's run as the images' user."""

    RUNNER = local.DockerRunner()
    HANDLER = DockerTaskHandler

    @_explained()
    def __init__(
        self, engine: Engine, config: Config, environment: Mapping[str, str], log: IO, output: Path, predicts: bool
    ) -> None:
        super().__init__(log)
        self._engine, self._config, self._cluster = engine, config, config.cluster or Cluster()
        named = {*self._cluster.environment, *self._cluster.secrets}  # their values there are the cluster's
        self._variables = {
            name: value
            for name, value in environment.items()
            if (name in named or _PASSED_ON.fullmatch(name)) and not (value.startswith("/") and Path(value).is_dir())
        }
        local_paths = [
            (key, address)
            for key, address in addresses_in(config)
            if not storage.is_remote(address) and (key == "cache_uri" or key.startswith("prediction.") == predicts)
        ]
        written = [Path(address) for key, address in local_paths if key in _WRITTEN_KEYS]
        database = sqlite_file(environment["MLFLOW_TRACKING_URI"]) or output / DATABASE
        read = [address for key, address in local_paths if key not in _WRITTEN_KEYS]
        read += [value for value in self._variables.values() if value.startswith("/") and Path(value).is_file()]
        if predicts and (model := config.prediction.model) and Path(model).is_dir():
            read.append(model)
        writable = {output, database.absolute().parent, *written}
        for folder in writable:
            folder.mkdir(parents=True, exist_ok=True)
        readable = {path for address in read for path in _read_paths(address)} - writable - {Path("/")}
        self._mounts = [Mount(str(path), str(path), "bind", path in readable) for path in sorted(readable | writable)]

        with ExitStack() as stack:
            self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="whosaid-")))
            self._user = f"{os.getuid()}:{os.getgid()}"
            if "name=rootless" in engine.client.info().get("SecurityOptions", ()):
                self._user = "0:0"  # which is the caller
            elif os.getuid() == 0:
                self._user = f"{USER_ID}:{USER_ID}"
                trees = [Path(log.name).parent, output / ARTIFACTS, output / "cache", *written]
                below = [path for tree in trees for path in tree.rglob("*")]
                stack.enter_context(_lent({*writable, database, *trees, *below}))
            self._stack = stack.pop_all()

    @_explained()
    def _start(self, name: str, command: list[str], variables: Mapping[str, str]) -> _Container:
        kind = machine_for(STAGES[name].work_for(self._config))
        machine: Machine = getattr(self._cluster.resources, kind)
        own = {"HOME": _SCRATCH, "TMPDIR": _SCRATCH, "USER": "whosaid", MACHINE_VARIABLE: kind}
        scratch = Path(tempfile.mkdtemp(dir=self._scratch))
        scratch.chmod(0o777)  # its parent keeps others out
        container = self._engine.client.containers.create(
            self._engine.images[kind],
            command,
            environment={**self._variables, **variables, **own},
            user=self._user,
            read_only=True,
            mounts=[Mount(_SCRATCH, str(scratch), "bind"), *self._mounts],
            working_dir=_SCRATCH,
            network_mode="host",  # MLflow and Dask may be on loopback
            mem_limit=bytes_in(machine.memory),
            memswap_limit=bytes_in(machine.memory),
            cpu_period=100_000,
            cpu_quota=round(100_000 * min(machine.cpu, usable_cores())),
            shm_size=bytes_in(self._cluster.shared_memory),
            cap_drop=["ALL"],
            security_opt=["no-new-privileges", "label=disable"],  # SELinux would otherwise relabel the mounts
            labels={"whosaid.task": name},
        )
        self._stack.callback(_explained()(container.remove), force=True)
        return _Container(container, name, f"cluster.resources.{kind}.memory, which is {machine.memory}")

    def close(self) -> None:
        self._stack.close()
