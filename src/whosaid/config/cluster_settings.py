"""Settings for where the work runs: Beam's engine, and Kubeflow or Vertex AI."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from whosaid.config.section import Names, Section, Text
from whosaid.core import storage
from whosaid.core.code_version import code_version

Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
USER_ID = 10001  # the images' user
LOCAL_REPOSITORY = "localhost"  # of the images that `make images` builds and does not push
_SECRET_NAME = re.compile(
    r"pass(w|phrase|code)|secret|token(?!izer|s)|credential|webhook|(api|access|private)key"
    r"|(?<![a-z])(pass|pwd?|pin|pat|auth|dsn|salt|sas|cookie|(?<!kms_)keys?)(?![a-z])",
    re.IGNORECASE,
)
_NAMES_A_FILE = re.compile(r"(file|path|dir|GOOGLE_APPLICATION_CREDENTIALS)=/", re.IGNORECASE)
_CREDENTIALS = re.compile(r"://[^/\s]*@|://\S*\?\S|(password|pwd)\s*=", re.IGNORECASE)
# What is not a word, a number or a short name such as s3, in a path, a list or an address, may be a key.
_PLAIN_PART = re.compile(r"[A-Z]?[a-z]{0,16}|[A-Z]{,16}|\d{,10}|[A-Za-z\d]{,6}")
_PATH_OR_HOST = re.compile(r"^/[\w./-]*$|\w+://[\w.-]+")


def holds_credentials(text: str) -> bool:
    """An address with a user or a query, or a connection string with a password."""
    return bool(_CREDENTIALS.search(text))


def _is_plain(value: str) -> bool:
    return all(_PLAIN_PART.fullmatch(part) for part in re.split(r"[\s,.:/=_*-]", _PATH_OR_HOST.sub("", value)))


def _require_no_secret(name: str, value: str, is_plain: bool = True) -> None:
    is_harmless = value.lower() in ("", "0", "1", "true", "false") or _NAMES_A_FILE.search(f"{name}={value}")
    if not is_plain or holds_credentials(value) or (_SECRET_NAME.search(name) and not is_harmless):
        raise ValueError(
            f"{name} looks like a secret, and would be written into the pipeline and MLflow. Remove it, and give it "
            "to the tasks through cluster.secrets."
        )


def _quantity(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d*[MGT]i?", text):
        raise ValueError(f"write a size such as 512M or 8G, not {text!r}.")
    return text


Quantity = Annotated[str, AfterValidator(_quantity)]


class Beam(Section):
    options: Names = ()

    @field_validator("options")
    @classmethod
    def _check(cls, options: tuple[str, ...]) -> tuple[str, ...]:
        for option in options:
            name, _, value = option.partition("=")
            if not re.fullmatch(r"--[\w-]+", name):
                raise ValueError("write each option as --name=value, as in --runner=DataflowRunner.")
            _require_no_secret(name, value)
        return options

    def value_of(self, name: str) -> str | None:
        """The last one given, as Beam reads them."""
        values = [option.partition("=")[2] for option in self.options if option.partition("=")[0] == f"--{name}"]
        return values[-1] if values else None

    @property
    def engine(self) -> Literal["dask", "dataflow"] | None:
        """None for the task's own machine, and for a runner that gets the options as they are."""
        runner = (self.value_of("runner") or "").lower()
        if "dask" in runner:
            return "dask"
        return "dataflow" if "dataflow" in runner else None


class Toleration(Section):
    key: Text | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Text | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.value if self.operator == "Exists" else not self.key:
            raise ValueError("Kubernetes takes a key with operator Equal, and no value with operator Exists.")
        return self


class Volume(Section):
    claim: Text
    path: str = Field(pattern=r"^/.")
    sub_path: str = ""


class Nodes(Section):
    node_selector: dict[Text, str] = {}  # noqa: RUF012 - pydantic copies it
    tolerations: tuple[Toleration, ...] = ()


class Machine(Nodes):
    cpu: float = Field(2, gt=0)
    memory: Quantity = "8G"
    gpus: int | None = Field(None, ge=0)


class LargeMachine(Machine):
    cpu: float = Field(4, gt=0)
    memory: Quantity = "16G"


class Resources(Section):
    light: Machine = Machine()
    beam: LargeMachine = LargeMachine()
    training: LargeMachine = LargeMachine()


class Cluster(Nodes):
    pipeline_root: str = ""  # a run in local containers needs neither of these two
    image_repository: Text = LOCAL_REPOSITORY
    image_tag: Text | None = None
    service_account: Text | None = None
    resources: Resources = Resources()
    gpus: int | None = Field(None, ge=0)
    gpu_type: Text | None = None
    shared_memory: Quantity = "2Gi"
    disk: Literal["none"] | Quantity = "100Gi"
    storage_class: Text | None = None
    volumes: tuple[Volume, ...] = ()
    image_pull_secrets: Names = ()
    parallelism: int = Field(4, ge=1)
    retries: int = Field(2, ge=0)
    retry_days: int = Field(14, ge=1)
    environment: dict[Variable, str] = {}  # noqa: RUF012
    secrets: dict[Variable, Text] = {}  # noqa: RUF012
    endpoint: Text | None = None
    namespace: Text | None = None
    kubeflow_version: str | None = Field(None, pattern=r"^\d+\.\d+(\.\d+)?$")
    project: Text | None = None
    region: str = Field("us-central1", pattern=r"^[a-z0-9-]+$")
    network: str | None = Field(None, pattern=r"^projects/\d+/global/networks/[^/]+$")
    reserved_ip_ranges: Names = ()
    network_attachment: Text | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.network and self.network_attachment:
            raise ValueError("network and network_attachment are two ways into a VPC. Keep one.")
        if self.reserved_ip_ranges and not self.network:
            raise ValueError("reserved_ip_ranges are ranges of a peered network. Set network too.")
        _require_no_secret("endpoint", self.endpoint or "")
        for name, value in self.environment.items():
            _require_no_secret(name, value, _is_plain(value))
        return self

    def reaches(self, address: str) -> bool:
        """Whether every task can read it."""
        mounted = any(PurePosixPath(address).is_relative_to(volume.path) for volume in self.volumes)
        return mounted or storage.is_bucket(address)

    def image(self, kind: str) -> str:
        """Images are tagged by their code, so a pipeline cannot meet another version of it."""
        tag = self.image_tag or code_version().replace("+", "-")
        return f"{self.image_repository.rstrip('/')}/whosaid-{kind}:{tag}"
