"""What all parts of the config share: no unknown keys, a suggestion for a misspelling, and names of users' own code."""

import difflib
import pkgutil
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from whosaid.core import storage


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True, allow_inf_nan=False
    )


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Text, ...], BeforeValidator(as_list)]


def suggestion(word: str, options: Iterable[str]) -> str:
    options = list(options)
    close = difflib.get_close_matches(word.lower(), options, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(options)}."


def require_known(word: str, options: Iterable[str], what: str) -> str:
    options = list(options)
    if word not in options:
        raise ValueError(f"{word!r} is not {what}. {suggestion(word, options)}")
    return word


def explained(fault: Any, *place: str) -> str:
    """One of pydantic's errors, as the key and what is wrong with it."""
    key = ".".join(map(str, (*place, *fault["loc"])))
    if fault["type"] == "missing":
        return f"{key}: this key is required. Add it."
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}".removeprefix(": ")
    return f"{key}: {fault['msg']}, not {fault['input']!r}."


@contextmanager
def faults_of(*place: str) -> Iterator[None]:
    """For a section that a validator checks by itself, because only then is its class known."""
    try:
        yield
    except ValidationError as error:
        raise ValueError(explained(error.errors()[0], *place)) from None


@cache
def advertised(group: str) -> dict[str, str]:
    """The installed entry points' import paths, by name. None is imported."""
    return {point.name: point.value for point in entry_points(group=group)}


def is_import_path(word: str) -> bool:
    module, colon, attribute = word.partition(":")
    return bool(colon) and all(part.isidentifier() for part in f"{module}.{attribute}".split("."))


def load_plugin(path: str) -> Any:
    """`path` is `package.module:NAME`. Raises ValueError, which the config turns into a message."""
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's code
        raise ValueError(
            f"{path} cannot be imported ({type(error).__name__}: {error}). Install its package where whosaid runs."
        ) from error


@cache
def package_versions(*import_paths: str) -> dict[str, str]:
    """Of the installed distributions that hold these modules or objects."""
    holders = packages_distributions()
    packages = {re.split("[.:]", path)[0] for path in import_paths}
    return {name: version(name) for package in sorted(packages) for name in holders.get(package, [])}


@cache
def package_code(import_path: str) -> str:
    """A hash of the source of the user's package that holds `import_path`, which is not imported."""
    package = import_path.partition(":")[0].partition(".")[0]
    spec = find_spec(package) if package != "whosaid" else None
    if spec is None:
        return ""
    folders = spec.submodule_search_locations
    files = sorted(path for folder in folders for path in Path(folder).rglob("*.py")) if folders else [spec.origin]
    return storage.sha256(*map(str, files))
