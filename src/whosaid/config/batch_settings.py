"""Settings for the prediction pipeline, and for what a model keeps for the monitor."""

from pydantic import Field

from whosaid.config.section import Names, Section, Text
from whosaid.core import storage
from whosaid.core.errors import InputError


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
