import argparse

import numpy as np

from whosaid.api import find_consensus
from whosaid.cli.console import warn
from whosaid.cli.grade_options import GradeSource, add_reading_options
from whosaid.cli.overwriting import require_replaceable
from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.posterior import AUTO, METHODS, write_consensus
from whosaid.core.errors import InputError
from whosaid.core.spreadsheet import write_columns
from whosaid.data.grades import Grades
from whosaid.data.known import configured_labels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("grades", nargs="+", metavar="GRADES", help="files, folders or globs; or one config")
    parser.add_argument("--method", choices=METHODS, default=AUTO, help="default: %(default)s")
    parser.add_argument("--output", required=True, metavar="FILE.csv")
    parser.add_argument("--graders", metavar="FILE.csv", help="also write each grader's reliability")
    parser.add_argument("--known", metavar="FILE", help="image_id and grade of images whose class is certain")
    add_reading_options(parser)


def adjudicated(source: GradeSource, grades: Grades) -> tuple[np.ndarray, list[str]]:
    """The known classes and the test images, where the grades come from a config. Grades alone need neither."""
    if source.config:
        try:
            return configured_labels(source.config, grades)
        except InputError as error:
            warn(f"the config's adjudicated labels are not used. {error}")
    return np.full(len(grades.image_ids), UNKNOWN), []


def first_ten(names: list[str]) -> str:
    shown = ", ".join(names[:10]) or "nobody"
    return f"{shown}, ..." if len(names) > 10 else shown


def execute(arguments: argparse.Namespace) -> None:
    source = GradeSource.of(arguments.grades, arguments)
    grades = source.read()
    require_replaceable([arguments.output, arguments.graders], [*grades.table.sources, arguments.known])
    known = arguments.known
    if known is None and arguments.method == AUTO:
        labels = zip(grades.image_ids, adjudicated(source, grades)[0], strict=True)
        known = {image_id: grades.classes[label] for image_id, label in labels if label != UNKNOWN} or None
    found = find_consensus(grades, arguments.method, known)
    warn(*found.warnings)
    write_consensus(arguments.output, found.image_ids, found.classes, found.posterior, grades.votes.graders_per_item())
    if arguments.graders:
        columns = {"grader_id": grades.grader_ids, "grades": np.bincount(grades.votes.grader)}
        write_columns(arguments.graders, columns | {"reliability": np.array([*found.reliability.values()], float)})
    print(
        f"{len(grades):,} grades by {len(grades.grader_ids):,} graders gave the classes of {len(found.image_ids):,} "
        f"images, {found.tied.sum():,} of them tied: {arguments.output}"
    )
    if unmeasured := [name for name, reliability in found.reliability.items() if reliability is None]:
        print(f"Reliability not measurable ({len(unmeasured):,}): {first_ten(unmeasured)}")
    if grades.left_out:
        print("Left out: " + ", ".join(f"{n:,} {reason.replace('_', ' ')}" for reason, n in grades.left_out.items()))
