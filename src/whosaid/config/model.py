"""The typed config. docs/configuration.md describes every key."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from whosaid.config.cluster_settings import Beam, Cluster
from whosaid.config.learning import Learning
from whosaid.config.operations import (
    Abstaining,
    Monitoring,
    Prediction,
    Promotion,
    Referral,
    Report,
    Retention,
    Retrain,
    Tuning,
)
from whosaid.config.question_settings import AnswerSettings, QuestionSettings, require_consistent
from whosaid.config.reading import Reading, Source, Sources
from whosaid.config.section import Names, Section, Text
from whosaid.core.classes import class_key
from whosaid.core.form import Form


class Data(Reading):
    grades: Annotated[Sources, Field(min_length=1)]
    items: Text
    kind: Literal["image", "text", "features"] | None = None
    text_column: Text | None = None
    feature_columns: Names = ()
    bit_depth: int | None = Field(None, ge=8, le=32)
    reference: Source | None = None
    trusted: Source | None = None
    graders: Source | None = None
    group_column: Text | None = None
    validation_share: float = Field(0.1, gt=0, lt=1)
    max_bad_picture_share: float = Field(0.05, ge=0, le=1)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if len({self.kind, self.text_column and "text", self.feature_columns and "features"} - {None, ()}) > 1:
            raise ValueError("kind, text_column and feature_columns name different kinds of item. Keep one.")
        return self


class PrivilegedColumns(Section):
    categories: Names = ()
    order_by: Text | None = None


class Config(Learning):
    """What is learned, and also from which files, where, and what becomes of the model."""

    name: str = Field("whosaid", pattern=r"^[\w][\w .-]*$", max_length=100)
    data: Data
    privileged_columns: PrivilegedColumns = PrivilegedColumns()
    tune: Tuning = Tuning()
    referral: Referral = Referral()
    abstention: Abstaining = Abstaining()
    promotion: Promotion = Promotion()
    report: Report = Report()
    retrain: Retrain = Retrain()
    retention: Retention = Retention()
    prediction: Prediction = Prediction()
    monitoring: Monitoring = Monitoring()
    beam: Beam = Beam()
    tracking_uri: Text | None = None
    cache_uri: Text | None = None
    cluster: Cluster | None = None

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        keys = [class_key(name) for name in (*self.classes, *self.data.ungradable)]
        if repeated := sorted({key for key, n in Counter(keys).items() if n > 1}):
            raise ValueError(f"{repeated[0]!r} stands twice in classes and data.ungradable. Keep one.")
        if len(self.classes) == 1 and self.answer_type != "tags":
            raise ValueError("classes has one entry. List at least two.")
        if self.classes and self.answer_type in (None, "class"):
            self.positive_labels(self.classes)
        questions = [self.question(name) for name in self.questions or [""]]
        for question in questions:
            require_consistent(question)
        if self.promotion.needs_positive_classes and not any(question.refers for question in questions):
            raise ValueError("promotion names a binary metric, which needs positive_classes. Add that key.")
        return self

    def for_question(self, name: str) -> Self:
        """The config of that question alone, with its own settings at the top."""
        own = self.questions.get(name, QuestionSettings())
        referral = self.referral.model_copy(update=own.referral.model_dump(exclude_none=True))
        promotion = self.promotion.suited_to(self.question(name)) if len(self.questions) > 1 else self.promotion
        changes = {"referral": referral, "promotion": promotion, "questions": {}}
        return self.model_copy(update={**dict(own.over(self)), **changes})

    def jointly(self, form: Form) -> Self:
        """Of the fine-tuned network that the questions share. Its classes are those of each question in turn."""
        questions = {name: QuestionSettings(classes=tuple(map(str, range(*span)))) for name, span in form.heads.items()}
        network = {"methods": (self.embedding_network(),), "privileged": (), "questions": questions}
        return self.model_copy(update={**dict(AnswerSettings(ordinal=False)), **network})

    @property
    def shared_cache(self) -> str | None:
        root = self.cluster and self.cluster.pipeline_root.rstrip("/")
        return self.cache_uri or (f"{root}/cache" if root else None)
