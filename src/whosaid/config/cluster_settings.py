"""Settings for where the work runs: Beam's engine, and Kubeflow or Vertex AI."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from whosaid.config.section import Names, Section, Text
from whosaid.core.code_version import code_version
from whosaid.core.mlflow_address import without_password

Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_SECRET_NAME = re.compile(r"password|passwd|secret|token|(api|access|private)_?key$", re.IGNORECASE)


def _require_no_secret(name: str, value: str) -> None:
    if _SECRET_NAME.search(name) or without_password(value) != value:
        raise ValueError(
            f"{name} looks like a secret, and would be written into the pipeline and MLflow. Remove it, and give it "
            "to the tasks through cluster.secrets."
        )


def _quantity(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d*[MG]i?", text):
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


class Machine(Section):
    cpu: float = Field(2, gt=0)
    memory: Quantity = "8G"


class LargeMachine(Machine):
    cpu: float = Field(4, gt=0)
    memory: Quantity = "16G"


class Resources(Section):
    light: Machine = Machine()
    beam: LargeMachine = LargeMachine()
    training: LargeMachine = LargeMachine()


class Cluster(Section):
    pipeline_root: Text
    image_repository: Text
    image_tag: Text | None = None
    service_account: Text | None = None
    resources: Resources = Resources()
    gpus: int | None = Field(None, ge=0)
    gpu_type: Text | None = None
    shared_memory: Quantity = "2Gi"
    retries: int = Field(2, ge=0)
    environment: dict[Variable, str] = {}  # noqa: RUF012
    secrets: dict[Variable, Text] = {}  # noqa: RUF012
    endpoint: Text | None = None
    namespace: Text | None = None
    project: Text | None = None
    region: str = Field("us-central1", pattern=r"^[a-z0-9-]+$")

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, value in {**self.environment, "endpoint": self.endpoint or ""}.items():
            _require_no_secret(name, value)
        return self

    def image(self, kind: str) -> str:
        """Images are tagged by their code, so a pipeline cannot meet another version of it."""
        tag = self.image_tag or code_version().replace("+", "-")
        return f"{self.image_repository.rstrip('/')}/whosaid-{kind}:{tag}"
