import argparse
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from whosaid.cli.consensus import adjudicated, first_ten
from whosaid.cli.console import warn
from whosaid.cli.first_grades import task_texts
from whosaid.cli.grade_options import GradeSource, add_reading_options
from whosaid.cli.overwriting import require_replaceable
from whosaid.consensus.graders import evidence as stored
from whosaid.consensus.graders.evidence import Backlog, Evidence, Names, scale_of
from whosaid.consensus.graders.profiles import KEY_VARIABLE, profiles, pseudonym
from whosaid.consensus.graders.queue import CONFIDENCE, FIRST_GRADES, MAX_GRADERS, plan
from whosaid.consensus.graders.reliability import NOT_MEASURABLE, Reliability, reliability
from whosaid.consensus.graders.tasks import LOCAL_FILES, image_columns, write_label_studio, write_sheet
from whosaid.consensus.posterior import AUTO, consensus_warnings, unmeasured_warnings
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.spreadsheet import write_columns, write_records
from whosaid.data.adjudication_sheet import TEST_SHARE, AdjudicationSheet
from whosaid.data.known import known_labels
from whosaid.data.splits import read_groups
from whosaid.evaluation.referral import labels_wanted
from whosaid.stages.output_folder import results_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="DIR|GRADES", help="a run's output folder or its evidence.npz; or grades alone"
    )
    parser.add_argument("--output", required=True, metavar="FILE", help="CSV, or Label Studio tasks for .json")
    parser.add_argument("--model", metavar="NAME", help="which one, where DIR holds several")
    parser.add_argument("--format", choices=("csv", "label-studio"), help="default: by the file's name")
    parser.add_argument("--budget", type=int, metavar="N", help="grades to ask for (default: one for each open image)")
    parser.add_argument(
        "--confidence", type=float, default=CONFIDENCE, help="that settles an image (default: %(default)s)"
    )
    parser.add_argument(
        "--max-graders", type=int, default=MAX_GRADERS, metavar="N", help="an image (default: %(default)s)"
    )
    parser.add_argument("--per-grader", type=int, metavar="N", help="the most that one grader is asked for")
    parser.add_argument("--images", metavar="FILE.csv", help="also write every image's status")
    parser.add_argument("--graders", metavar="FILE.csv", help="also write every grader's figures and status")
    parser.add_argument("--image-prefix", default=LOCAL_FILES, metavar="URL", help="for tasks (default: %(default)s)")
    parser.add_argument(
        "--first-grades",
        type=float,
        default=FIRST_GRADES,
        metavar="SHARE",
        help="of the requests, for a run's ungraded items (default: %(default)s)",
    )
    parser.add_argument("--known", metavar="FILE", help="with grades alone: image_id and grade where it is certain")
    group = parser.add_argument_group("which images to adjudicate")
    group.add_argument("--adjudicate", action="store_true", help="ask for --budget true classes, and not for grades")
    group.add_argument(
        "--test-share",
        type=float,
        default=TEST_SHARE,
        metavar="SHARE",
        help="of those, drawn at random for testing; the rest are for validation and training (default: %(default)s)",
    )
    add_reading_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    _check(arguments)
    arguments.paths[0], arguments.title = results_of(arguments.paths[0], arguments.model)
    if arguments.title:
        print(f"The model is {arguments.title}")
    evidence, tested = _evidence(arguments)
    found = reliability(evidence)
    if arguments.adjudicate:
        _ask_for_true_classes(arguments, evidence, tested)
    else:
        _ask_for_grades(arguments, evidence, found)
    if arguments.graders:
        key = evidence.backlog.pseudonym_key or os.environ.get(KEY_VARIABLE)
        rows = [row | {"pseudonym": key and pseudonym(row["grader_id"], key)} for row in profiles(evidence, found)]
        write_records(arguments.graders, rows)
    best_first = np.argsort(-found.accuracy.value, kind="stable")
    titles = {} if found.crowd is None else {"expert": "Experts", "exclude": "Consider excluding"}
    if NOT_MEASURABLE in found.status:
        titles[NOT_MEASURABLE] = "Reliability not measurable"
    for status, title in titles.items():
        own = [evidence.names.graders[j] for j in best_first if found.status[j] == status]
        print(f"{title} ({len(own):,}): {first_ten(own)}")


def _check(arguments: argparse.Namespace) -> None:
    for flag in ("budget", "max_graders", "per_grader"):
        if (value := getattr(arguments, flag)) is not None and value < 1:
            raise InputError(f"--{flag.replace('_', '-')} must be 1 or more.")
    if not 0 < arguments.confidence <= 1:
        raise InputError("--confidence must be above 0 and at most 1.")
    for flag in ("first_grades", "test_share"):
        if not 0 <= getattr(arguments, flag) <= 1:
            raise InputError(f"--{flag.replace('_', '-')} must be from 0 to 1.")
    if arguments.adjudicate and arguments.budget is None:
        raise InputError("--adjudicate needs --budget, the number of images that you can have adjudicated.")
    if arguments.adjudicate and (_wants_tasks(arguments) or arguments.images):
        raise InputError("--adjudicate writes one CSV file. Give --output FILE.csv, without --format or --images.")


def _wants_tasks(arguments: argparse.Namespace) -> bool:
    return (arguments.format or Path(arguments.output).suffix.lower()) in ("label-studio", ".json")


def _evidence(arguments: argparse.Namespace) -> tuple[Evidence, list[str]]:
    """And the ids of the images in it that a reference holds out for testing."""
    first, outputs = arguments.paths[0], [arguments.output, arguments.images, arguments.graders]
    address = first if first.endswith(".npz") else storage.join(first, stored.FILE)
    if len(arguments.paths) == 1 and storage.is_file(address):
        if arguments.known:
            raise InputError("--known is for grades alone. For a run, name the file as data.trusted, and run again.")
        require_replaceable(outputs, [address])
        evidence = Evidence.load(address)
        warn(*(evidence.backlog.warnings or unmeasured_warnings(evidence.votes, evidence.known)))
        return evidence, []
    if storage.is_folder(storage.join(first, "runs")):
        raise InputError(f"{first}: no run here has finished training. Finish one, or name files of grades.")

    source = GradeSource.of(arguments.paths, arguments)
    grades, config = source.read_one(), source.config
    require_replaceable(outputs, [*grades.table.sources, arguments.known])
    known, tested = adjudicated(source, grades)
    if arguments.known:
        known = known_labels(arguments.known, grades)
    warn(*consensus_warnings(grades.votes, AUTO, known, grades.classes))
    scale = scale_of(len(grades.classes), bool(grades.question.ordinal), [])
    names = Names(grades.image_ids, grades.grader_ids, list(grades.classes), grades.passed, scale)
    groups = read_groups(config.data.group_column, [grades.table]) if config and arguments.adjudicate else {}
    backlog = Backlog(list(source.reading.ungradable), [groups.get(image_id, "") for image_id in grades.image_ids])
    evidence = Evidence.of_grades(grades.votes, names, known)
    if config and config.positive_classes:
        share = evidence.posterior[:, config.positive_labels(tuple(grades.classes))].sum(axis=1).mean()
        backlog = replace(backlog, validation_wanted=labels_wanted(config.referral, share))
    return replace(evidence, backlog=backlog), tested


def _ask_for_true_classes(arguments: argparse.Namespace, evidence: Evidence, tested: list[str]) -> None:
    sheet = AdjudicationSheet.choose(evidence, arguments.budget, arguments.test_share, tested)
    sheet.write(arguments.output, arguments.model)
    validating = f"{len(sheet.val):,} at random for validation, " if sheet.val else ""
    print(
        f"{len(sheet):,} items to adjudicate are in {arguments.output}: {len(sheet.test):,} drawn at random for "
        f"testing, {validating}and the {len(sheet.train):,} most informative for training"
    )
    if len(sheet) < arguments.budget and arguments.test_share < 1:
        print("The budget is not spent, because every other graded image has a label, or is in a test image's group")
    if arguments.title and (learned := len(set(sheet.test) - evidence.backlog.held_out.keys())):
        print(f"This run learned from {learned:,} of the test images, so the gate will not compare its model on those")
    keys = [
        key for key, images in (("data.reference", sheet.test + sheet.val), ("data.trusted", sheet.train)) if images
    ]
    if keys:
        print(f"Fill in its grade column, and name the file as {' and as '.join(keys)}")
        print("If you have labels from earlier rounds, keep all the files in one folder, and name that instead")


def _ask_for_grades(arguments: argparse.Namespace, evidence: Evidence, found: Reliability) -> None:
    if arguments.first_grades and evidence.backlog.items:
        from whosaid.cli.first_grades import with_ungraded_items  # the picture decoders, which grades alone do without

        first = arguments.paths[0]
        folder = (first.rpartition("/")[0] or ".") if first.endswith(".npz") else first
        evidence = with_ungraded_items(evidence, storage.join(folder, "results.json"), arguments.budget)
    limits = (arguments.budget, arguments.confidence, arguments.max_graders, arguments.per_grader)
    queue = plan(evidence, found, *limits, arguments.first_grades)
    output = arguments.output
    if _wants_tasks(arguments):
        texts = task_texts(evidence.backlog, [evidence.names.images[image] for image in queue.images])
        interface = write_label_studio(output, evidence, queue, arguments.image_prefix, texts, arguments.title)
        print(f"The labelling interface is {interface}")
    else:
        write_sheet(output, evidence, queue, arguments.title)
    if arguments.images:
        write_columns(
            arguments.images, image_columns(evidence, queue, np.arange(len(queue.status))) | {"status": queue.status}
        )
    counts = Counter(queue.status.tolist())
    print(f"{len(queue.images):,} grades to ask for are in {output}")
    print(f"Images: {counts['open']:,} open, {counts['settled']:,} settled, {counts['capped']:,} unsettled at the cap")
    if counts["ungraded"]:
        print(f"{(queue.status[queue.images] == 'ungraded').sum():,} of the requests are for a first grade")
    if nobody := queue.graders.count(None):
        print(f"{nobody:,} need a new grader: all others have seen them, are busy, or should be excluded")
