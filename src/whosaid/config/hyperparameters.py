"""Hyperparameters. The defaults were chosen on validation data; docs/results.md says how."""

from typing import Literal

from pydantic import Field

from whosaid.config.section import Section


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
    noise_temperature: float = Field(1.3, gt=0)
    sigma_penalty: float = Field(0.001, ge=0)
    slack_weight: float = Field(0.1, ge=0)
    distillation_weight: float = Field(0.5, ge=0, le=1)
    distillation_temperature: float = Field(1.0, gt=0)
    random_length: int = Field(14, ge=1)
    consensus_weight: float = Field(0.8, ge=0, le=1)


class EmbeddingEm(Section):
    picture_weight: float = Field(0.3, gt=0)
    ridge: float = Field(1.0, gt=0)
    rounds: int = Field(20, ge=1)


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
