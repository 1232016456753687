"""Objects of users' own packages, named by an entry point or an import path."""

import pkgutil
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from whosaid.core import storage

Plugin = TypeVar("Plugin")


@cache
def advertised(group: str) -> dict[str, str]:
    """The installed entry points' import paths, by name. None is imported."""
    return {point.name: point.value for point in entry_points(group=group)}


def is_import_path(word: str) -> bool:
    module, colon, attribute = word.partition(":")
    return bool(colon) and all(part.isidentifier() for part in f"{module}.{attribute}".split("."))


def load_plugin(path: str, kind: type[Plugin]) -> Plugin:
    """`path` is `package.module:NAME`. Raises ValueError, which the config turns into a message."""
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's code
        raise ValueError(
            f"{path} cannot be imported ({type(error).__name__}: {error}). Install its package where whosaid runs."
        ) from error
    if not isinstance(found, kind):
        raise ValueError(f"{path} is not a whosaid.{kind.__name__}. See docs/extending.md.")
    return found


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
