"""What all parts of the config share: no unknown keys, and a suggestion for every misspelling."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True, allow_inf_nan=False
    )


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Text, ...], BeforeValidator(_listed)]


def suggestion(word: str, options: Iterable[str]) -> str:
    options = list(options)
    close = difflib.get_close_matches(word.lower(), options, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(options)}."


def require_known(word: str, options: Iterable[str], what: str) -> str:
    options = list(options)
    if word not in options:
        raise ValueError(f"{word!r} is not {what}. {suggestion(word, options)}")
    return word
