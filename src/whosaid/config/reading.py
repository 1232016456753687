"""How grades are read, by a run and by the commands that need no pictures."""

from typing import Any, Literal

from pydantic import field_validator

from whosaid.config.section import Names, Section, Text


class Columns(Section):
    """The user's names, for columns that have none of the usual ones."""

    image_id: Text | None = None
    grader_id: Text | None = None
    grade: Text | None = None  # in a tool's export, the question
    seconds: Text | None = None
    timestamp: Text | None = None
    annotation_id: Text | None = None
    graders: Names = ()  # of a wide table

    def named(self) -> list[str]:
        return [*self.graders, *filter(None, self.model_dump(exclude={"graders"}).values())]


class Reading(Section):
    columns: Columns = Columns()
    layout: Literal["auto", "long", "wide", "transposed"] = "auto"
    encoding: Text | None = None
    grader_from_file_name: bool | None = None
    class_aliases: dict[Text, Text] = {}  # noqa: RUF012 - pydantic copies it
    missing: Names = ()
    exclude_graders: Names = ()
    ungradable: Names = ()

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding. Give one such as utf-8, cp1251 or shift_jis.") from None
        return name

    @field_validator("class_aliases", mode="before")
    @classmethod
    def _one_alias_a_key(cls, given: Any) -> Any:
        """`CLASS: [ALIAS, ...]` says the same as `ALIAS: CLASS`."""
        if not isinstance(given, dict):
            return given
        aliases: dict[Any, Any] = {}
        for key, value in given.items():
            for alias, name in [(str(item), key) for item in value] if isinstance(value, list) else [(key, value)]:
                if aliases.setdefault(alias, name) != name:
                    raise ValueError(f"{alias!r} is an alias of two classes. Keep one.")
        return aliases
