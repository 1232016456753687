"""The code that a served model carries: `inference` and what that imports, as a package with a name of its own.

MLflow puts a model's code first on the path. Under the name `whosaid` it would hide an installed release, or be
hidden by one that is already imported.
"""

from pathlib import Path

from whosaid.core import storage
from whosaid.core.code_version import imported_sources, own_imports
from whosaid.core.formats import digest


def write_bundle(folder: Path) -> Path:
    """Returns the package. Models with the same code share its name."""
    sources = imported_sources("whosaid.inference.serving")
    sources["__init__.py"] = '"""The code of one model that whosaid trained."""\n'
    package = folder / f"whosaid_model_{digest(sources)[:12]}"
    for name, source in sources.items():
        lines = source.split("\n")
        for node in own_imports(source):
            lines[node.lineno - 1] = lines[node.lineno - 1].replace("whosaid", package.name, 1)
        storage.write_bytes(str(package / name), "\n".join(lines).encode())
    return package
