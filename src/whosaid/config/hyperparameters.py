"""Hyperparameters."""

from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from whosaid.config.section import Section

# Where the config sets none of these keys, a run chooses among the rows by cross-validation. Each row holds a network
# back less than the one before, and the first has the keys' defaults.
SEARCHED = ("learning_rate", "backbone_dropout", "head_dropout", "shared_l2")
CANDIDATES = ((1e-3, 0.5, 0.5, 1e-2), (3e-3, 0.2, 0.5, 1e-3), (1e-2, 0.0, 0.2, 1e-4))


class Optimisation(Section):
    """What the training loop needs, whatever it trains."""

    epochs: int = Field(60, ge=1)
    patience: int = Field(15, ge=1)
    batch_size: int = Field(64, ge=1)
    learning_rate: float = Field(1e-3, gt=0)
    learning_rate_decay: float = Field(0.99, gt=0, le=1)
    head_learning_rate_ratio: float = Field(1.0, gt=0)
    polyak_decay: float = Field(0.0, ge=0, lt=1)
    head_l1: float = Field(0.0, ge=0)
    head_l2: float = Field(0.0, ge=0)
    confidence_penalty: float = Field(0.0, ge=0)


class Training(Optimisation):
    """For methods that train a network."""

    search: bool = True
    polyak_decay: float = Field(0.99, ge=0, lt=1)
    width: int = Field(128, ge=1)
    backbone_dropout: float = Field(0.5, ge=0, lt=1)
    head_dropout: float = Field(0.5, ge=0, lt=1)
    shared_l2: float = Field(0.01, ge=0)
    class_balancing: bool = False
    em_target: Literal["posterior", "most-likely"] = "posterior"
    privileged_width: int = Field(64, ge=1)
    tram_weight: float = Field(1.0, ge=0)
    marginal_samples: int = Field(1000, ge=1)
    noise_rank: int = Field(6, ge=0)
    noise_samples: int = Field(16, ge=2, multiple_of=2)
    noise_temperature: float = Field(1.3, gt=0)
    sigma_penalty: float = Field(0.001, ge=0)
    slack_weight: float = Field(0.1, ge=0)
    distillation_weight: float = Field(0.5, ge=0, le=1)
    distillation_temperature: float = Field(1.0, gt=0)
    random_length: int = Field(14, ge=1)
    consensus_weight: float = Field(0.8, ge=0, le=1)
    volume_weight: float | None = Field(None, ge=0)  # None is each paper's own
    outlier_weight: float = Field(0.01, ge=0)

    @property
    def is_searched(self) -> bool:
        return self.search and self.model_fields_set.isdisjoint(SEARCHED)

    @model_serializer(mode="wrap")
    def _leave_open_keys_out(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A config travels to its tasks as JSON, where a default would look like the user's choice."""
        open_keys = set(SEARCHED) - self.model_fields_set
        return {key: value for key, value in serialize(self).items() if key not in open_keys}


class Averaging(Optimisation):
    """For methods that fit averaging logits over a trained Doctor Net."""

    epochs: int = Field(20, ge=1)
    patience: int = Field(10, ge=1)
    learning_rate: float = Field(3e-3, gt=0)
    bottleneck: int = Field(3, ge=1)


class Augmentation(Section):
    """For fine-tuning. Each figure bounds a change that is drawn uniformly, up or down, for every picture."""

    brightness: float = Field(0.1, ge=0, le=1)
    saturation: float = Field(0.2, ge=0, le=1)
    hue: float = Field(0.02, ge=0, le=0.5)
    contrast: float = Field(0.2, ge=0, le=1)
    flips: bool = False
