import argparse
from pathlib import Path

import numpy as np

from whosaid.api import find_consensus
from whosaid.cli.grade_options import GradeSource, add_reading_options
from whosaid.cli.overwriting import require_replaceable
from whosaid.consensus.output import write_consensus
from whosaid.consensus.posterior import METHODS
from whosaid.core.spreadsheet import write_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("grades", nargs="+", metavar="GRADES", help="files, folders or globs; or one config")
    parser.add_argument("--method", choices=METHODS, default="dawid-skene", help="default: %(default)s")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.csv")
    parser.add_argument("--graders", type=Path, metavar="FILE.csv", help="also write each grader's reliability")
    parser.add_argument("--known", metavar="FILE", help="image_id and grade of images whose class is certain")
    add_reading_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    grades = GradeSource.of(arguments.grades, arguments).read()
    require_replaceable([arguments.output, arguments.graders], [*grades.table.sources, arguments.known])
    found = find_consensus(grades, arguments.method, arguments.known)
    write_consensus(arguments.output, found.image_ids, found.classes, found.posterior, grades.votes.graders_per_image())
    if arguments.graders:
        columns = {"grader_id": grades.grader_ids, "grades": np.bincount(grades.votes.grader)}
        write_columns(arguments.graders, columns | {"reliability": np.array([*found.reliability.values()], float)})
    print(
        f"{len(grades):,} grades by {len(grades.grader_ids):,} graders gave the classes of {len(found.image_ids):,} "
        f"images, {found.tied.sum():,} of them tied: {arguments.output}"
    )
    if grades.left_out:
        print("Left out: " + ", ".join(f"{n:,} {reason.replace('_', ' ')}" for reason, n in grades.left_out.items()))
