"""The code that a served model carries: `inference` and what that imports, as a package with a name of its own.

MLflow puts a model's code first on the path. Under the name `whosaid` it would hide an installed release, or be
hidden by one that is already imported.
"""

import re
from pathlib import Path

from whosaid.core import storage
from whosaid.core.code_version import PACKAGE_DIR
from whosaid.core.formats import digest

_IMPORT = re.compile(r"^(\s*from )whosaid\.([\w.]+)( import (?:\([^)]*\)|.*))", re.MULTILINE)
_IMPORTED_BY_NAME = "core/storage/local.py"


def _serving_sources() -> dict[str, str]:
    waiting = [_IMPORTED_BY_NAME, *(f"inference/{path.name}" for path in (PACKAGE_DIR / "inference").glob("*.py"))]
    sources = {"__init__.py": '"""The code of one model that whosaid trained."""\n'}
    while waiting:
        name = waiting.pop()
        if name in sources or not (PACKAGE_DIR / name).is_file():
            continue
        sources[name] = (PACKAGE_DIR / name).read_text(encoding="utf-8")
        waiting += [(parent / "__init__.py").as_posix() for parent in Path(name).parents]
        for _, module, imported in _IMPORT.findall(sources[name]):
            path = module.replace(".", "/")
            for candidate in (path, *(f"{path}/{word}" for word in re.findall(r"\w+", imported))):
                waiting += [f"{candidate}.py", f"{candidate}/__init__.py"]
    return sources


def write_bundle(folder: Path) -> Path:
    """Returns the package. Models with the same code share its name."""
    sources = _serving_sources()
    package = folder / f"whosaid_model_{digest(sources)[:12]}"
    for name, source in sources.items():
        storage.write_bytes(str(package / name), _IMPORT.sub(rf"\1{package.name}.\2\3", source).encode())
    return package
