"""Python environments that hold only some of this one's packages. They are made of links, which takes seconds."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib.metadata import distribution
from importlib.util import cache_from_source
from pathlib import Path

from packaging.requirements import Requirement
from servers import ROOT


def unpack_wheel(folder):
    """Builds a wheel of this checkout, and returns the folder into which it is unpacked."""
    ignored = shutil.ignore_patterns("*.egg-info", "__pycache__")
    for name in ("src", "components", "pipelines", "docker"):
        shutil.copytree(ROOT / name, folder / "source" / name, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "README.md", "requirements.txt"):
        shutil.copy(ROOT / name, folder / "source")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder / "source"]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def image_packages(image):
    return (ROOT / "docker" / f"{image}.txt").read_text().split()


def with_dependencies(requirements):
    """What pip would install for them, at the versions that are installed here."""
    seen, waiting = set(), [Requirement(text) for text in requirements]
    while waiting:
        wanted = waiting.pop()
        found = distribution(wanted.name)
        assert wanted.specifier.contains(found.version, prereleases=True), wanted
        for extra in {"", *wanted.extras}:
            if (found.name, extra) not in seen:
                seen.add((found.name, extra))
                needs = map(Requirement, found.requires or ())
                waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return {name for name, _ in seen}


def environment_of(packages, folder, site=None):
    """Returns its bin folder. `site` is an unpacked wheel to add."""
    venv.create(folder, symlinks=True)
    target = next(folder.glob("lib/*/site-packages"))
    for name in (Requirement(text).name for text in packages):
        found = distribution(name)
        source = str(found.locate_file(""))
        files = [line.partition(",")[0] for line in found.read_text("RECORD").splitlines()]
        files = [file for file in files if not file.startswith("..") and "/include/" not in file]
        files += [cache_from_source(file) for file in files if file.endswith(".py")]
        for parent in {os.path.dirname(file) for file in files}:  # noqa: PTH120 - there are 50,000
            (target / parent).mkdir(parents=True, exist_ok=True)
        for file in files:
            if not os.path.lexists(f"{target}/{file}"):
                os.symlink(f"{source}/{file}", f"{target}/{file}")  # noqa: PTH211
        for script in found.entry_points.select(group="console_scripts"):
            path = Path(folder, "bin", script.name)
            path.write_text(
                f"#!{folder}/bin/python\nimport {script.module} as m\nif __name__ == '__main__': m.{script.attr}()"
            )
            path.chmod(0o755)
    if site:
        (target / "whosaid.pth").write_text(str(site))
    return folder / "bin"
