"""The typed config. docs/configuration.md describes every key."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, ValidationError, field_validator, model_validator

from whosaid.config.backbone_table import BACKBONES, RANDOM_WEIGHTS
from whosaid.config.cluster_settings import Beam, Cluster
from whosaid.config.defaults import with_defaults
from whosaid.config.hyperparameters import Augmentation, Averaging, EmbeddingEm, Training
from whosaid.config.method_registry import ENSEMBLE, METHODS, TABLE_1, Family
from whosaid.config.operations import Promotion, Referral, Report, Retrain
from whosaid.config.reading import Reading
from whosaid.config.search_space import Tuning
from whosaid.config.section import Names, Section, Text, require_known
from whosaid.core import limits
from whosaid.core.classes import class_key, looks_ordinal


class Data(Reading):
    grades: Annotated[Names, Field(min_length=1)]
    images: Text
    reference: Text
    graders: Text | None = None
    group_column: Text | None = None
    validation_share: float = Field(0.1, gt=0, lt=1)
    max_bad_picture_share: float = Field(0.05, ge=0, le=1)


class Backbone(Section):
    name: str = "dinov2-small"
    image_size: int = Field(224, ge=1, le=4096)
    mode: Literal["frozen", "finetune"] = "frozen"
    weights: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _size_follows_name(cls, given: Any) -> Any:
        if isinstance(given, dict) and str(given.get("name")) in BACKBONES:
            return {"image_size": BACKBONES[given["name"]].image_size, **given}
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        entry = BACKBONES[require_known(self.name, BACKBONES, "a backbone")]
        if self.image_size < entry.smallest_size:
            raise ValueError(f"{self.name} needs an image_size of at least {entry.smallest_size}.")
        if excess := self.image_size % entry.size_step:
            raise ValueError(
                f"{self.name} needs an image_size that is a multiple of {entry.size_step}, "
                f"such as {self.image_size - excess}."
            )
        if self.weights not in (None, RANDOM_WEIGHTS) and not entry.pretrained:
            raise ValueError(f"{self.name} has no weights to load. Remove backbone.weights.")
        return self

    @property
    def pretrained(self) -> bool:
        return BACKBONES[self.name].pretrained and self.weights != RANDOM_WEIGHTS


class PrivilegedColumns(Section):
    categories: Names = ()
    order_by: Text | None = None


class Devices(Section):
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    checkpoint_seconds: float = Field(30, ge=0)


class Heads(Section):
    min_images: int | None = Field(None, ge=1)


class Evaluation(Section):
    prior_correction: bool = True
    flips: bool = False
    calibrate: bool = True


class Config(Section):
    name: str = Field("whosaid", pattern=r"^[\w][\w .-]*$", max_length=100)
    preset: str | None = None
    data: Data
    classes: Annotated[Names, Field(max_length=limits.CLASSES)] = ()
    ordinal: bool | None = None
    positive_classes: Names = ()
    privileged: Names = ()
    privileged_columns: PrivilegedColumns = PrivilegedColumns()
    methods: Names = TABLE_1
    replicates: int = Field(10, ge=1, le=1000)
    seed: int = Field(0, ge=0)
    backbone: Backbone = Backbone()
    normalize: Literal["resize", "fundus"] = "resize"
    augmentation: Augmentation = Augmentation()
    heads: Heads = Heads()
    training: Training = Training()
    averaging: Averaging = Averaging()
    embedding_em: EmbeddingEm = EmbeddingEm()
    per_method: dict[str, dict[str, Any]] = {}  # noqa: RUF012 - pydantic copies it
    evaluation: Evaluation = Evaluation()
    devices: Devices = Devices()
    tune: Tuning = Tuning()
    referral: Referral = Referral()
    promotion: Promotion = Promotion()
    report: Report = Report()
    retrain: Retrain = Retrain()
    beam: Beam = Beam()
    tracking_uri: Text | None = None
    cache_uri: Text | None = None
    cluster: Cluster | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, given: Any) -> Any:
        return with_defaults(given) if isinstance(given, dict) else given

    @field_validator("methods")
    @classmethod
    def _known_methods(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        """In the table's order, with the methods that they build on."""
        if names == ("all",):
            return names
        if not names:
            raise ValueError("name at least one method, or remove the key.")
        wanted = {require_known(name, METHODS, "a method") for name in names}
        if ENSEMBLE in wanted and all(name == ENSEMBLE or METHODS[name].binary for name in wanted):
            raise ValueError("ensemble combines the other methods. Name at least one that gives a grade.")
        wanted |= {base for name in wanted if (base := METHODS[name].base)}
        return tuple(name for name in METHODS if name in wanted)

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        keys = [class_key(name) for name in (*self.classes, *self.data.ungradable)]
        if repeated := sorted({key for key, n in Counter(keys).items() if n > 1}):
            raise ValueError(f"{repeated[0]!r} stands twice in classes and data.ungradable. Keep one.")
        if len(self.classes) == 1:
            raise ValueError("classes has one entry. List at least two.")
        if self.classes:
            self.positive_labels(self.classes)
        if self.promotion.needs_positive_classes and not self.positive_classes:
            raise ValueError("promotion names a binary metric, which needs positive_classes. Add that key.")
        for name in self.methods:
            if name in METHODS and (need := self.unmet_need(name)):
                raise ValueError(f"{name} cannot run: {need}. Set that, or remove the method.")
        return self

    @model_validator(mode="after")
    def _check_per_method(self) -> Self:
        for name in self.per_method:
            require_known(name, METHODS, "a method, under per_method")
            if owner := METHODS[name].trained_as:
                raise ValueError(f"{name} predicts from {owner}'s network. Put its settings under per_method.{owner}.")
            try:
                self.settings_for(name)
            except ValidationError as error:
                fault = error.errors()[0]
                key = str(fault["loc"][0])
                require_known(key, self._section_for(name).model_dump(), f"a key of per_method.{name}")
                raise ValueError(f"per_method.{name}.{key}: {fault['msg']}, not {fault['input']!r}.") from None
        return self

    @property
    def shared_cache(self) -> str | None:
        return self.cache_uri or (f"{self.cluster.pipeline_root.rstrip('/')}/cache" if self.cluster else None)

    def positive_labels(self, classes: tuple[str, ...]) -> list[int]:
        keys = [class_key(name) for name in classes]
        positive = {
            require_known(class_key(name), keys, "a class, in positive_classes") for name in self.positive_classes
        }
        if len(positive) == len(keys):
            raise ValueError("positive_classes names every class. Leave the negative ones out.")
        return sorted(keys.index(key) for key in positive)

    def unmet_need(self, method: str) -> str | None:
        if METHODS[method].needs_privileged and not self.privileged:
            return "it needs privileged, a list of columns"
        if METHODS[method].needs_frozen and self.backbone.mode != "frozen":
            return "it needs backbone.mode: frozen"
        return "it needs positive_classes" if METHODS[method].binary and not self.positive_classes else None

    def inapplicable_methods(self) -> dict[str, str]:
        """What `methods: all` leaves out, and why."""
        needs = {name: self.unmet_need(name) for name in METHODS if self.methods == ("all",)}
        return {name: need for name, need in needs.items() if need}

    def method_names(self, family: Family | None = None) -> list[str]:
        names = METHODS if self.methods == ("all",) else self.methods
        return [name for name in names if family in (None, METHODS[name].family) and not self.unmet_need(name)]

    def trained_methods(self) -> list[str]:
        return [name for name in self.method_names() if name != ENSEMBLE]

    def is_ordinal(self, classes: Sequence[str]) -> bool:
        return looks_ordinal(classes, bool(self.classes)) if self.ordinal is None else self.ordinal

    def _section_for(self, method: str) -> Training | Averaging:
        return getattr(self, METHODS[method].section)

    def settings_for(self, method: str) -> Training | Averaging:
        section = self._section_for(method)
        return section.model_validate(
            {**section.model_dump(), **self.per_method.get(METHODS[method].trained_as or method, {})}
        )

    def training_for(self, method: str) -> Training:
        """The settings of a method that trains a network, or of the one that it builds on."""
        return cast(Training, self.settings_for(METHODS[method].base or method))
