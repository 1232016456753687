"""How grades are read, by a run and by the commands that need no items."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidatorFunctionWrapHandler, WrapValidator, field_validator

from whosaid.config.section import Names, Section, Text, as_list

_PASSWORD = re.compile(r"://[^/@]*:.*@|(pass(word|wd)?|pwd|token|secret|key)\w*(=|%3D)", re.IGNORECASE)


class Database(Section):
    """The rows that a query gives, in place of a file."""

    database: Text  # as SQLAlchemy writes an address
    query: Text
    password_variable: Text = "WHOSAID_DATABASE_PASSWORD"

    @field_validator("database")
    @classmethod
    def _without_a_password(cls, address: str) -> str:
        if _PASSWORD.search(address):
            raise ValueError(
                "the address holds a password, which would be written into the pipeline and MLflow. Remove it, and "
                "put it in the variable WHOSAID_DATABASE_PASSWORD; on a cluster, through cluster.secrets."
            )
        if not re.match(r"[\w+]+://", address):
            raise ValueError("write an address such as postgresql://reader@host/labels.")
        return address

    def __str__(self) -> str:
        return self.database


def _source(given: Any, as_text: ValidatorFunctionWrapHandler) -> Any:
    """A mapping is a database, so that its faults are not also told as those of a file's name."""
    if isinstance(given, str) and re.match(r"(postgres|mysql|mariadb|mssql|oracle|sqlite)[\w+]*://", given):
        raise ValueError("give a database as {database: ADDRESS, query: SQL}.")
    return Database.model_validate(given) if isinstance(given, dict) else as_text(given)


Source = Annotated[Text | Database, WrapValidator(_source)]
Sources = Annotated[
    tuple[Source, ...], BeforeValidator(lambda given: [given] if isinstance(given, str | dict) else given)
]


class Columns(Section):
    """The user's names, for columns that have none of the usual ones."""

    image_id: Text | None = None
    grader_id: Text | None = None
    grade: Text | None = None  # in a tool's export, the question
    question: Text | None = None
    round: Text | None = None  # it tells regrades apart
    seconds: Text | None = None
    timestamp: Text | None = None
    annotation_id: Text | None = None
    graders: Names = ()  # of a wide table

    def named(self) -> list[str]:
        return [*self.graders, *filter(None, self.model_dump(exclude={"graders"}).values())]


class Reading(Section):
    columns: Columns = Columns()
    layout: Literal["auto", "long", "wide", "transposed"] = "auto"
    query: Text | None = None  # SQL that reshapes each table of grades, which it calls `file`
    encoding: Text | None = None
    grader_from_file_name: bool | None = None
    class_aliases: dict[str, Text] = {}  # noqa: RUF012 - pydantic copies it
    missing: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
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
