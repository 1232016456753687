"""Which code is running."""

import ast
import hashlib
import json
import subprocess
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import distribution, distributions
from pathlib import Path

from whosaid.core import storage

PACKAGE_DIR = Path(__file__).parents[1]
# Links to the Dockerfile and the pinned requirements, which a wheel holds as files. Images are tagged by this version.
_IMAGE_FILES = "core/image_files/"


def source_digest() -> str:
    """Tells apart two states of a checkout that share a version number and a commit."""
    digest = hashlib.sha256()
    for name in storage.list_files(str(PACKAGE_DIR)):
        if name.endswith((".py", ".jinja", ".css", "paper.yaml")) or name.startswith(_IMAGE_FILES):
            digest.update(name.encode() + b"\0" + (PACKAGE_DIR / name).read_bytes())
    return digest.hexdigest()[:12]


@cache
def code_version() -> str:
    return f"{distribution('whosaid').version}+{source_digest()}"


def own_imports(source: str) -> Iterator[ast.ImportFrom]:
    """Every `from whosaid… import …` that can run, inside functions too."""

    def among(nodes: Iterable[ast.AST]) -> Iterator[ast.ImportFrom]:
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith("whosaid."):
                yield node
            elif not isinstance(node, ast.expr) and not _is_for_type_checking(node):
                yield from among(ast.iter_child_nodes(node))

    return among(ast.parse(source).body)


def _is_for_type_checking(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def imported_sources(*modules: str) -> dict[str, str]:
    """By path below the package: the text of these modules, and of all of ours that they import."""
    waiting, seen, sources = list(modules), {"whosaid"}, {}
    while waiting:
        if (module := waiting.pop()) in seen:
            continue
        seen.add(module)
        stem = module.removeprefix("whosaid.").replace(".", "/")
        for name in (f"{stem}.py", f"{stem}/__init__.py"):
            if (PACKAGE_DIR / name).is_file():
                sources[name] = (PACKAGE_DIR / name).read_text(encoding="utf-8")
                waiting += [f"{node.module}.{own.name}" for node in own_imports(sources[name]) for own in node.names]
        waiting.append(module.rpartition(".")[0])
    return sources


def installed_versions(*libraries: str) -> dict[str, str]:
    """Of those that are installed: a user may do without one of DICOM's codecs."""
    return {found.name: found.version for name in libraries for found in distributions(name=name)}


def git_commit() -> str | None:
    """Known for an installation from a git URL, and for an editable one in a checkout."""
    origin = json.loads(distribution("whosaid").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        return origin["vcs_info"]["commit_id"]
    if not (PACKAGE_DIR.parents[1] / ".git").exists():
        return None
    try:
        return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=PACKAGE_DIR, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
