"""Settings for what surrounds training: retraining, promotion, the report, batch prediction and `whosaid tune`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from whosaid.config.section import Names, Section, Text
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.question import Question

Floor = Literal["accuracy", "sensitivity", "specificity", "binary_auc", "spec_at_97_sens"]


class Retrain(Section):
    min_new_grades: int = Field(1, ge=1)
    force: bool = False


class Retention(Section):
    runs: int | None = Field(None, ge=1)  # None removes nothing
    rollbacks: int | None = Field(None, ge=1)  # None keeps every earlier champion

    @model_validator(mode="after")
    def _check_runs(self) -> Self:
        if self.rollbacks and not self.runs:
            raise ValueError("rollbacks has no effect without runs. Set retention.runs too.")
        return self


class Promotion(Section):
    automatic: bool = True
    metric: Literal["error", "binary_error", "nll"] = "error"
    margin: float = 0.0
    confidence: float = Field(0.95, ge=0.5, lt=1)
    floors: dict[Floor, Annotated[float, Field(ge=0, le=100)]] = {}  # noqa: RUF012 - pydantic copies it

    @property
    def needs_positive_classes(self) -> bool:
        return self.metric == "binary_error" or bool(self.floors.keys() - {"accuracy"})

    def suited_to(self, question: Question) -> Self:
        """For one of several questions: without the figures that it lacks."""
        has = {
            name: question.answer_type != "rating" if name == "accuracy" else question.refers for name in self.floors
        }
        metric = "error" if self.metric == "binary_error" and not question.refers else self.metric
        return self.model_copy(
            update={"metric": metric, "floors": {n: own for n, own in self.floors.items() if has[n]}}
        )


class Referral(Section):
    sensitivity: float = Field(97, gt=0, le=100)
    confidence: float = Field(0.9, ge=0.5, lt=1)


class Abstaining(Section):
    enabled: bool = True
    false_alarms: float = Field(2, gt=0, le=5)


class Report(Section):
    thumbnails: bool = True
    pseudonyms: bool = False
    columns: Names = ()
    epsilon: float = Field(0.1, ge=0, lt=1)


class Prediction(Section):
    items: Names = ()
    output: Text | None = None
    model: Text | None = None
    only_new: bool = True
    groups: Text | None = None

    def required_output(self) -> str:
        if not self.items or not self.output:
            raise InputError("The prediction pipeline needs prediction.items and prediction.output. Add them.")
        if any(storage.join(self.output, "").startswith(storage.join(pattern, "")) for pattern in self.items):
            raise InputError(f"{self.output}: results here would pass for prediction.items. Choose another folder.")
        return self.output


class Monitoring(Section):
    reference_items: int = Field(1500, ge=0, le=5000)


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
