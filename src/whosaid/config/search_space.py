"""What `whosaid tune` searches."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from whosaid.config.section import Section


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low <= high, and on a log scale low > 0.")
        return self


class Tuning(Section):
    sampler: Literal["tpe", "grid"] = "tpe"
    trials: int = Field(20, ge=1)
    replicates: int = Field(2, ge=1)
    space: dict[str, Range | tuple[Any, ...]] = {}  # noqa: RUF012 - pydantic copies it
