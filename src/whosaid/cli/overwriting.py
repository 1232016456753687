"""Keeps a command's output from replacing what cannot be made again."""

from collections.abc import Iterable
from pathlib import Path

from whosaid.config.reading import Reading
from whosaid.core.errors import InputError, Problems
from whosaid.data.readers.grade_files import read_grade_files

# How our own estimates of images and graders start. They would pass for grades.
_ESTIMATES = (b"image_id,grade,confidence,", b"image_id,priority,consensus,", b"grader_id,grades,")
# In the second, the file's name stands in for a grader, so that a reference counts too.
_READINGS = (Reading(), Reading(grader_from_file_name=True))


def _holds_grades(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(100).startswith(_ESTIMATES):
            return False
    found = (read_grade_files([str(path)], reading, (), Problems()) for reading in _READINGS)
    return any(read.table.filled("grade").any() for read in found if read)


def require_replaceable(outputs: Iterable[Path | None], inputs: Iterable[str | None]) -> None:
    sources = [Path(name) for name in inputs if name and Path(name).exists()]
    for output in (path for path in outputs if path and path.is_file()):
        if any(map(output.samefile, sources)):
            raise InputError(f"{output}: this is one of the inputs, and would be overwritten. Choose another file.")
        if _holds_grades(output):
            raise InputError(f"{output}: it holds grades, which would be overwritten. Choose another file, or move it.")
