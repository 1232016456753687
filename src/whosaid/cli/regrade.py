import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from whosaid.cli.grade_options import GradeSource, add_reading_options
from whosaid.cli.overwriting import require_replaceable
from whosaid.consensus.graders import evidence as stored
from whosaid.consensus.graders.evidence import Evidence, Names, scale_of
from whosaid.consensus.graders.profiles import profiles, pseudonym
from whosaid.consensus.graders.queue import CONFIDENCE, MAX_GRADERS, plan
from whosaid.consensus.graders.reliability import reliability
from whosaid.consensus.graders.tasks import LOCAL_FILES, image_columns, write_label_studio, write_sheet
from whosaid.core import storage
from whosaid.core.classes import looks_ordinal
from whosaid.core.errors import InputError
from whosaid.core.spreadsheet import write_columns, write_records


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="DIR|GRADES", help="a run's output folder or its evidence.npz; or grades alone"
    )
    parser.add_argument(
        "--output", type=Path, required=True, metavar="FILE", help="CSV, or Label Studio tasks for .json"
    )
    parser.add_argument("--format", choices=("csv", "label-studio"), help="default: by the file's name")
    parser.add_argument("--budget", type=int, metavar="N", help="grades to ask for (default: one for each open image)")
    parser.add_argument(
        "--confidence", type=float, default=CONFIDENCE, help="that settles an image (default: %(default)s)"
    )
    parser.add_argument(
        "--max-graders", type=int, default=MAX_GRADERS, metavar="N", help="an image (default: %(default)s)"
    )
    parser.add_argument("--per-grader", type=int, metavar="N", help="the most that one grader is asked for")
    parser.add_argument("--images", type=Path, metavar="FILE.csv", help="also write every image's status")
    parser.add_argument("--graders", type=Path, metavar="FILE.csv", help="also write every grader's figures and status")
    parser.add_argument("--image-prefix", default=LOCAL_FILES, metavar="URL", help="for tasks (default: %(default)s)")
    add_reading_options(parser)


def _evidence(arguments: argparse.Namespace) -> Evidence:
    first, outputs = arguments.paths[0], [arguments.output, arguments.images, arguments.graders]
    address = first if first.endswith(".npz") else storage.join(first, stored.FILE)
    if len(arguments.paths) == 1 and storage.is_file(address):
        require_replaceable(outputs, [address])
        return Evidence.load(address)
    if storage.is_folder(storage.join(first, "runs")):
        raise InputError(f"{first}: no run here has finished training. Finish one, or name files of grades.")
    source = GradeSource.of(arguments.paths, arguments)
    grades, config = source.read(), source.config
    require_replaceable(outputs, grades.table.sources)
    scale = scale_of(
        len(grades.classes),
        config.is_ordinal(grades.classes) if config else looks_ordinal(grades.classes, bool(source.classes)),
        [],
    )
    return Evidence.of_grades(
        grades.votes, Names(grades.image_ids, grades.grader_ids, list(grades.classes), grades.passed, scale)
    )


def execute(arguments: argparse.Namespace) -> None:
    for flag in ("budget", "max_graders", "per_grader"):
        if (value := getattr(arguments, flag)) is not None and value < 1:
            raise InputError(f"--{flag.replace('_', '-')} must be 1 or more.")
    if not 0 < arguments.confidence <= 1:
        raise InputError("--confidence must be above 0 and at most 1.")
    evidence, output = _evidence(arguments), arguments.output
    found = reliability(evidence)
    queue = plan(evidence, found, arguments.budget, arguments.confidence, arguments.max_graders, arguments.per_grader)
    if (arguments.format or output.suffix.lower()) in ("label-studio", ".json"):
        print(f"The labelling interface is {write_label_studio(output, evidence, queue, arguments.image_prefix)}")
    else:
        write_sheet(output, evidence, queue)
    if arguments.images:
        write_columns(
            arguments.images, image_columns(evidence, queue, np.arange(len(queue.status))) | {"status": queue.status}
        )
    if arguments.graders:
        write_records(
            arguments.graders, [row | {"pseudonym": pseudonym(row["grader_id"])} for row in profiles(evidence, found)]
        )
    counts = Counter(queue.status.tolist())
    print(f"{len(queue.images):,} grades to ask for are in {output}")
    print(f"Images: {counts['open']:,} open, {counts['settled']:,} settled, {counts['capped']:,} unsettled at the cap")
    if nobody := queue.graders.count(None):
        print(f"{nobody:,} need a new grader: all others have seen them, are busy, or should be excluded")
    for status, title in (("expert", "Experts"), ("exclude", "Consider excluding")):
        own = [evidence.names.graders[j] for j in np.argsort(-found.accuracy.value) if found.status[j] == status]
        print(f"{title} ({len(own):,}): {', '.join(own[:10]) or 'nobody'}{', ...' * (len(own) > 10)}")
