"""Which code is running."""

import hashlib
import json
import subprocess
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
