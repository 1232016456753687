"""The keys that describe answers. At the top of a config they hold for every question, or else for one."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from whosaid.config.section import Names, Section, require_known
from whosaid.core import limits
from whosaid.core.classes import class_key
from whosaid.core.question import AnswerType, Question

_OF_RATINGS = ("range", "refer_above", "refer_below")
_OF_CLASSES = ("classes", "ordinal", "positive_classes")


class AnswerSettings(Section):
    answer_type: AnswerType | None = None
    classes: Annotated[Names, Field(max_length=limits.CLASSES)] = ()
    ordinal: bool | None = None
    positive_classes: Names = ()
    range: tuple[float, float] | None = None
    refer_above: float | None = None
    refer_below: float | None = None

    def given(self, keys: tuple[str, ...]) -> dict[str, object]:
        return {key: getattr(self, key) for key in keys if getattr(self, key) not in (None, ())}

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range is the lowest rating and then the highest, as in [1, 5].")
        return self

    def declared(self, name: str = "") -> Question:
        keys = {key: getattr(self, key) for key in _OF_RATINGS + _OF_CLASSES}
        return Question(name, self.answer_type or "class", **keys, type_assumed=self.answer_type is None)


class OwnReferral(Section):
    sensitivity: float | None = Field(None, gt=0, le=100)
    confidence: float | None = Field(None, ge=0.5, lt=1)


class QuestionSettings(AnswerSettings):
    referral: OwnReferral = OwnReferral()

    def over(self, shared: AnswerSettings) -> AnswerSettings:
        """A question takes the shared keys that suit its type. One that lists its classes is no rating."""
        answer_type = self.answer_type or ("class" if self.classes and shared.answer_type == "rating" else None)
        answer_type = answer_type or shared.answer_type
        suitable = _OF_RATINGS if answer_type == "rating" else _OF_CLASSES
        inherited = shared.given(_OF_RATINGS + _OF_CLASSES if answer_type == shared.answer_type else suitable)
        keys = inherited | self.given(_OF_RATINGS + _OF_CLASSES)
        return AnswerSettings.model_validate({**keys, "answer_type": answer_type})


def require_consistent(question: Question) -> None:
    place = f"questions.{question.name}: " if question.name else ""
    keys = [class_key(name) for name in question.classes]
    if len(set(keys)) < len(keys):
        raise ValueError(f"{place}a class stands twice in classes. Keep one.")
    if question.answer_type == "rating" and question.positive_classes:
        raise ValueError(f"{place}a rating has no positive_classes. Give its cut-off in refer_above or refer_below.")
    if question.answer_type != "rating" and any(getattr(question, key) is not None for key in _OF_RATINGS):
        raise ValueError(f"{place}range, refer_above and refer_below are for ratings. Add answer_type: rating.")
    for name in question.positive_classes if keys else ():
        require_known(class_key(name), keys, f"a class, in {place}positive_classes")
