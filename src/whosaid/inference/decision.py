"""From a model's probabilities to a referral. Serving, the gate and the report share this."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from whosaid.inference.groups import highest_of_group


class Decision(BaseModel):
    model_config = ConfigDict(frozen=True)

    classes: list[str]
    positive_classes: list[str] = []
    binary: bool = False  # its classes are then `negative` and `positive`
    binary_positive_classes: list[str] | None = None  # the user's classes that `positive` stands for
    referral_threshold: float | None = None
    group_column: str | None = None
    group_threshold: float | None = None

    def risk(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[:, np.isin(self.classes, self.positive_classes)].sum(axis=1)

    def refers(self, risk: np.ndarray, abstained: np.ndarray) -> np.ndarray:
        assert self.referral_threshold is not None
        return (risk >= self.referral_threshold) | abstained

    def of_groups(self, risk: np.ndarray, unsure: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's highest risk, and whether it is referred. One item that the model cannot tell refers it."""
        threshold = self.referral_threshold if self.group_threshold is None else self.group_threshold
        highest = highest_of_group(risk, unit)
        return highest, (highest >= threshold) | highest_of_group(unsure, unit)
