"""Run what a stage does for one question, for each of a run's questions."""

from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from whosaid.config import Config
from whosaid.core import messages
from whosaid.core.form import FORM_FILE, Form

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
Stage = Callable[Concatenate[Config, Arguments], None]


def for_each(form: Form, work: Callable[..., Value], config: Config, *arguments: Any) -> dict[str, Value]:
    """`work` gets the question's own config, and its part of every folder among the `arguments`."""
    results = {}
    for name in form.names:
        with messages.about(name if form.several else ""):
            results[name] = work(config.for_question(name), *_parts(form, name, arguments))
    return results


def each_question(stage: Stage[Arguments], jointly: bool = False) -> Stage[Arguments]:
    """For a stage whose questions have nothing to do with each other. Its inputs say which they are."""

    @wraps(stage)
    def looped(config: Config, *arguments: Any) -> None:
        folders = list(_folders(arguments))
        form = Form.load(next((folder for folder in folders if (folder / FORM_FILE).is_file()), folders[0]))
        if jointly and form.heads:
            stage(config.jointly(form), *arguments)  # type: ignore[call-arg]
        for_each(form, stage, config, *arguments)
        for folder in folders:
            if not (folder / FORM_FILE).is_file():
                form.save(folder)

    return looped  # type: ignore[return-value]


def each_question_and_jointly(stage: Stage[Arguments]) -> Stage[Arguments]:
    """For a stage that also prepares the data of a network that the questions share."""
    return each_question(stage, jointly=True)


def _folders(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, tuple | list):
        for own in value:
            yield from _folders(own)


def _parts(form: Form, name: str, value: Any) -> Any:
    if isinstance(value, Path):
        return form.part(value, name)
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_parts(form, name, own) for own in value])
    return value
