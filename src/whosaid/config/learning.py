"""The part of the config that training sees. It names no data file, and nothing outside it can decide a fit."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any, Literal, Self

import yaml
from pydantic import Field, field_validator, model_validator

from whosaid.config.backbone import Backbone
from whosaid.config.backbone_table import DEFAULT_BACKBONE, finetune_learning_rate
from whosaid.config.hyperparameters import Augmentation, Averaging, Training
from whosaid.config.method_registry import ALL, ENSEMBLE, KERNEL_EM, METHODS, TABLE_1, VOTE_REGRESSION, Family
from whosaid.config.question_settings import AnswerSettings, QuestionSettings
from whosaid.config.section import Names, Section, Text, faults_of, require_known
from whosaid.core.classes import class_key, looks_ordinal
from whosaid.core.question import Question

PRESETS = ("paper",)
_HEAD_LEARNING_RATE = 2e-3


def merged(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    result = dict(below)
    for key, value in above.items():
        both_sections = isinstance(value, dict) and isinstance(below.get(key), dict)
        result[key] = merged(below[key], value) if both_sections else value
    return result


def _section(settings: dict[str, Any], name: str) -> dict[str, Any]:
    return settings[name] if isinstance(settings.get(name), dict) else {}


def _with_preset(settings: dict[str, Any]) -> dict[str, Any]:
    name = require_known(str(settings["preset"]), PRESETS, "a preset")
    preset = yaml.safe_load(files("whosaid.config").joinpath(f"{name}.yaml").read_text())
    for method, own in preset["per_method"].items():
        for key in _section(settings, METHODS[method].section):
            own.pop(key, None)
    return merged(preset, settings)


def _with_finetuning(settings: dict[str, Any]) -> dict[str, Any]:
    rate = finetune_learning_rate(str(settings["backbone"].get("name") or DEFAULT_BACKBONE))
    training = {
        "epochs": 20,
        "patience": 5,
        "batch_size": 32,
        "learning_rate": rate,
        "head_learning_rate_ratio": round(_HEAD_LEARNING_RATE / rate, 1),
        "backbone_dropout": 0.0,
        "head_dropout": 0.2,
        "shared_l2": 0.0,
    }
    return merged({"training": training}, settings)


def with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that depend on other keys: a preset's, and fine-tuning's. What the user wrote always wins."""
    if isinstance(settings.get("backbone"), str | list):
        settings = settings | {"backbone": {"name": settings["backbone"]}}
    if settings.get("preset"):
        settings = _with_preset(settings)
    return _with_finetuning(settings) if _section(settings, "backbone").get("mode") == "finetune" else settings


class Devices(Section):
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    synchronize_batch_norm: bool = True
    checkpoint_seconds: float = Field(30, ge=0)


class Heads(Section):
    min_images: int | None = Field(None, ge=1)


class Evaluation(Section):
    prior_correction: bool = True
    flips: bool = False
    calibrate: bool = True
    learn_from_validation: bool = True


class Learning(AnswerSettings):
    preset: str | None = None
    questions: dict[Text, QuestionSettings] = {}  # noqa: RUF012 - pydantic copies it
    privileged: Names = ()
    methods: Names = (*TABLE_1, KERNEL_EM)
    replicates: int = Field(10, ge=1, le=1000)
    seed: int = Field(0, ge=0)
    backbone: Backbone = Backbone()
    normalize: Literal["resize", "fundus"] = "resize"
    augmentation: Augmentation = Augmentation()
    heads: Heads = Heads()
    training: Training = Training()
    averaging: Averaging = Averaging()
    per_method: dict[str, dict[str, Any]] = {}  # noqa: RUF012 - pydantic copies it
    evaluation: Evaluation = Evaluation()
    devices: Devices = Devices()

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, given: Any) -> Any:
        return with_defaults(given) if isinstance(given, dict) else given

    @field_validator("methods")
    @classmethod
    def _known_methods(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        """In the registry's order, with the methods that they build on. Import paths stay, for the tasks to follow."""
        if not given:
            raise ValueError("name at least one method, or remove the key.")
        wanted: dict[str, str] = {}
        for word in dict.fromkeys(word for word in given if word != ALL):
            name = METHODS.find(word)
            if wanted.setdefault(name, word) != word:
                raise ValueError(f"{wanted[name]} and {word} are both named {name}. Keep one, or rename an entry.")
        if ALL in given:
            return (ALL, *wanted.values())
        if ENSEMBLE in wanted and all(name == ENSEMBLE or METHODS[name].binary for name in wanted):
            raise ValueError("ensemble combines the other methods. Name at least one that gives a grade.")
        wanted = {base: base for name in wanted if (base := METHODS[name].base)} | wanted
        return tuple(wanted[name] for name in METHODS.in_order(wanted))

    @model_validator(mode="after")
    def _check_methods(self) -> Self:
        for name in (METHODS.find(word) for word in self.methods if word != ALL):
            if need := self.unmet_need(name):
                raise ValueError(f"{name} cannot run: {need}. Set that, or remove the method.")
        if self.backbone.mode != "frozen" and not self.embedding_network():
            for name in self.method_names("estimator"):
                raise ValueError(f"{name} needs a fine-tuned network's embeddings. Add one to methods, such as dn.")
        for name in self.per_method:
            if name not in METHODS:  # one from an import path is found, but not listed
                require_known(name, METHODS, "a method, under per_method")
            if not METHODS[name].settings.model_fields:
                raise ValueError(f"{name} chooses its own settings. Remove per_method.{name}.")
            for key in self.per_method[name]:
                require_known(key, METHODS[name].settings.model_fields, f"a key of per_method.{name}")
            if owner := METHODS[name].trained_as:
                raise ValueError(f"{name} predicts from {owner}'s network. Put its settings under per_method.{owner}.")
        for name in dict.fromkeys([*self.per_method, *self.method_names()]):
            with faults_of("per_method", name):
                self.settings_for(name)
        return self

    def question(self, name: str = "") -> Question:
        """As it is declared: its own settings, over those for every question."""
        return self.questions.get(name, QuestionSettings()).over(self).declared(name)

    def positive_labels(self, classes: tuple[str, ...]) -> list[int]:
        keys = [class_key(name) for name in classes]
        positive = {
            require_known(class_key(name), keys, "a class, in positive_classes") for name in self.positive_classes
        }
        if len(positive) == len(keys):
            raise ValueError("positive_classes names every class. Leave the negative ones out.")
        return sorted(keys.index(key) for key in positive)

    def is_ordinal(self, classes: Sequence[str]) -> bool:
        return looks_ordinal(classes, bool(self.classes)) if self.ordinal is None else self.ordinal

    def unmet_need(self, method: str) -> str | None:
        if METHODS[method].needs_privileged and not self.privileged:
            return "it needs privileged, a list of columns"
        if METHODS[method].needs_frozen and self.backbone.mode != "frozen":
            return "it needs backbone.mode: frozen"
        if METHODS[method].binary:
            questions = map(self.question, self.questions or [""])
            if not any(own.answer_type == "class" and own.positive_classes for own in questions):
                return "it needs positive_classes, of a question with classes"
        return None

    def _asked_for(self) -> list[str]:
        named = [METHODS.find(word) for word in self.methods if word != ALL]
        if KERNEL_EM in named:  # its floor, for crowds that mislead the model of the graders
            named = list({*named, VOTE_REGRESSION})
        return METHODS.in_order({*named, *METHODS} if ALL in self.methods else named)

    def inapplicable_methods(self) -> dict[str, str]:
        """What `methods: all` leaves out, and why."""
        return {name: need for name in self._asked_for() if (need := self.unmet_need(name))}

    def method_names(self, family: Family | None = None) -> list[str]:
        applicable = [name for name in self._asked_for() if not self.unmet_need(name)]
        return [name for name in applicable if family in (None, METHODS[name].family)]

    def trained_methods(self) -> list[str]:
        """The networks."""
        return [name for name in self.method_names() if name != ENSEMBLE and not METHODS[name].is_estimator]

    def embedding_network(self) -> str | None:
        """In a fine-tuned run, the method on whose first replicate's embeddings the estimators are fitted."""
        if self.backbone.mode == "frozen":
            return None
        networks = [name for name in self.trained_methods() if not METHODS[name].base]
        return "dn" if "dn" in networks else next(iter(networks), None)

    def settings_for(self, method: str) -> Any:
        """An object of the method's own class of settings."""
        entry = METHODS[method]
        shared = {} if entry.is_estimator else getattr(self, entry.section).model_dump()
        return entry.settings.model_validate(shared | self.per_method.get(entry.trained_as or method, {}))

    def training_for(self, method: str) -> Training:
        """The settings of a method that trains a network, or of the one that it builds on."""
        return self.settings_for(METHODS[method].base or method)
