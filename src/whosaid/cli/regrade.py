import argparse
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.cli.consensus import adjudicated, first_ten
from whosaid.cli.console import warn
from whosaid.cli.first_grades import task_texts, with_ungraded_items
from whosaid.cli.grade_options import GradeSource, add_reading_options
from whosaid.cli.overwriting import require_replaceable
from whosaid.config.operations import Referral
from whosaid.config.section import suggestion
from whosaid.consensus.graders import evidence as stored
from whosaid.consensus.graders.answer_evidence import AnswerEvidence, AnyEvidence, load_evidence
from whosaid.consensus.graders.evidence import Backlog, Evidence, Names, scale_of
from whosaid.consensus.graders.profiles import KEY_VARIABLE, profiles, pseudonym
from whosaid.consensus.graders.queue import CONFIDENCE, FIRST_GRADES, MAX_GRADERS, plan
from whosaid.consensus.graders.reliability import NOT_MEASURABLE, Reliability, reliability
from whosaid.consensus.graders.tasks import LOCAL_FILES, image_columns, sheet_columns, write_label_studio
from whosaid.consensus.posterior import consensus_warnings, unmeasured_warnings
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.form import FORM_FILE, Form
from whosaid.core.spreadsheet import write_questions
from whosaid.data.adjudication_sheet import TEST_SHARE, AdjudicationSheet
from whosaid.data.known import known_labels
from whosaid.data.splits import read_groups
from whosaid.evaluation.referral import wanting_labels
from whosaid.stages.output_folder import results_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="DIR|GRADES", help="a run's output folder or its evidence.npz; or grades alone"
    )
    parser.add_argument("--output", required=True, metavar="FILE", help="CSV, or Label Studio tasks for .json")
    parser.add_argument("--model", metavar="NAME", help="which one, where DIR holds several")
    parser.add_argument("--format", choices=("csv", "label-studio"), help="default: by the file's name")
    parser.add_argument("--budget", type=int, metavar="N", help="grades to ask for (default: one for each open item)")
    parser.add_argument(
        "--confidence", type=float, default=CONFIDENCE, help="that settles an item (default: %(default)s)"
    )
    parser.add_argument(
        "--max-graders", type=int, default=MAX_GRADERS, metavar="N", help="an item (default: %(default)s)"
    )
    parser.add_argument("--per-grader", type=int, metavar="N", help="the most that one grader is asked for")
    parser.add_argument("--images", metavar="FILE.csv", help="also write every item's status")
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
    group = parser.add_argument_group("which items to adjudicate")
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
    folder = _run_folder(arguments.paths)
    questions, tested = _of_grades(arguments) if folder is None else (_of_run(arguments, folder), [])
    found = {
        name: own.reliability if isinstance(own, AnswerEvidence) else reliability(own)
        for name, own in questions.items()
    }
    if arguments.adjudicate:
        _ask_for_true_classes(arguments, questions, tested)
    else:
        _ask_for_grades(arguments, questions, found, folder)
    if arguments.graders:
        write_questions(arguments.graders, {name: _grader_columns(own, found[name]) for name, own in questions.items()})
    for name, own in found.items():
        best_first = np.argsort(-own.accuracy.value, kind="stable")
        titles = {} if own.crowd is None else {"expert": "Experts", "exclude": "Consider excluding"}
        if NOT_MEASURABLE in own.status:
            titles[NOT_MEASURABLE] = "Reliability not measurable"
        for status, title in titles.items():
            graders = [questions[name].names.graders[j] for j in best_first if own.status[j] == status]
            print(f"{title}{f' for {name}' if len(found) > 1 else ''} ({len(graders):,}): {first_ten(graders)}")


def _grader_columns(evidence: AnyEvidence, found: Reliability) -> dict[str, list[Any]]:
    key = evidence.backlog.pseudonym_key or os.environ.get(KEY_VARIABLE)
    rows = [row | {"pseudonym": key and pseudonym(row["grader_id"], key)} for row in profiles(evidence, found)]
    return {column: [row[column] for row in rows] for column in rows[0]}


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
        raise InputError("--adjudicate needs --budget, the number of items that you can have adjudicated.")
    if arguments.adjudicate and (_wants_tasks(arguments) or arguments.images):
        raise InputError("--adjudicate writes one CSV file. Give --output FILE.csv, without --format or --images.")


def _wants_tasks(arguments: argparse.Namespace) -> bool:
    return (arguments.format or Path(arguments.output).suffix.lower()) in ("label-studio", ".json")


def _run_folder(paths: list[str]) -> str | None:
    """None for grades alone."""
    first = paths[0]
    if len(paths) == 1 and first.endswith(".npz") and storage.is_file(first):
        return first.rpartition("/")[0] or "."
    if len(paths) == 1 and any(storage.is_file(storage.join(first, name)) for name in (stored.FILE, FORM_FILE)):
        return first
    if storage.is_folder(storage.join(first, "runs")):
        raise InputError(f"{first}: no run here has finished training. Finish one, or name files of grades.")
    return None


def _of_run(arguments: argparse.Namespace, folder: str) -> dict[str, AnyEvidence]:
    if arguments.known:
        raise InputError("--known is for grades alone. For a run, name the file as data.trusted, and run again.")
    form, first = _form_in(folder), arguments.paths[0]
    if strangers := [name for name in arguments.question if name not in form.names]:
        raise InputError(f"{folder}: the run has no question {strangers[0]!r}. {suggestion(strangers[0], form.names)}")
    if not first.endswith(".npz"):
        files = {name: str(form.part(Path(), name) / stored.FILE) for name in arguments.question or form.names}
        addresses = {name: storage.join(folder, file) for name, file in files.items()}
    elif (above := _form_in(folder.rpartition("/")[0] or ".")).several:
        addresses = {next((own for own in above.names if folder.endswith(str(above.part(Path(), own)))), ""): first}
    else:
        addresses = {form.names[0]: first}
    require_replaceable([arguments.output, arguments.images, arguments.graders], list(addresses.values()))
    questions = {name: load_evidence(address) for name, address in addresses.items()}
    for own in questions.values():
        warn(*(own.backlog.warnings or unmeasured_warnings(own.votes, own.known)))
    return questions


def _form_in(folder: str) -> Form:
    file = storage.join(folder, FORM_FILE)
    return Form.model_validate_json(storage.read_bytes(file)) if storage.is_file(file) else Form()


def _of_grades(arguments: argparse.Namespace) -> tuple[dict[str, AnyEvidence], list[str]]:
    """And the ids of the items that a reference holds out for testing."""
    source = GradeSource.of(arguments.paths, arguments)
    questions: dict[str, AnyEvidence] = {}
    for name, grades in source.read().items():
        outputs, config = [arguments.output, arguments.images, arguments.graders], source.config
        require_replaceable(outputs, [*grades.table.sources, arguments.known])
        known, tested = adjudicated(source, grades)
        if arguments.known:
            known = known_labels(arguments.known, grades)
        question = grades.question
        scale = scale_of(len(grades.classes), bool(question.ordinal), [])
        names = Names(grades.image_ids, grades.grader_ids, list(grades.classes), grades.passed, scale)
        groups = read_groups(config.data.group_column, [grades.table]) if config and arguments.adjudicate else {}
        backlog = Backlog(list(source.reading.ungradable), [groups.get(image_id, "") for image_id in grades.image_ids])
        target = config.for_question(name).referral if config else Referral()
        if question.answer_type != "class":
            answers = AnswerEvidence(question, grades.answers, names, known, grades.skill, backlog)
            questions[name] = wanting_labels(answers, question, target)
            continue
        evidence = replace(Evidence.of_grades(grades.votes, names, known), backlog=backlog)
        warn(*consensus_warnings(evidence.annotators, grades.grader_ids, grades.classes))
        questions[name] = wanting_labels(evidence, question, target)
    return questions, tested


def _ask_for_true_classes(arguments: argparse.Namespace, questions: dict[str, AnyEvidence], tested: list[str]) -> None:
    """Questions share their splits, so the one with most items chooses for all."""
    evidence = max(questions.values(), key=lambda own: len(own.names.images))
    sheet = AdjudicationSheet.choose(evidence, arguments.budget, arguments.test_share, tested)
    sheet.write(arguments.output, [name or arguments.model or "" for name in questions])
    validating = f"{len(sheet.val):,} at random for validation, " if sheet.val else ""
    print(
        f"{len(sheet):,} items to adjudicate are in {arguments.output}: {len(sheet.test):,} drawn at random for "
        f"testing, {validating}and the {len(sheet.train):,} most informative for training"
    )
    if len(sheet) < arguments.budget and arguments.test_share < 1:
        print("The budget is not spent, because every other graded item has a label, or is in a test item's group")
    if arguments.title and (learned := len(set(sheet.test) - evidence.backlog.held_out.keys())):
        print(f"This run learned from {learned:,} of the test items, so the gate will not compare its model on those")
    keys = [
        key for key, images in (("data.reference", sheet.test + sheet.val), ("data.trusted", sheet.train)) if images
    ]
    if keys:
        print(f"Fill in its grade column, and name the file as {' and as '.join(keys)}")
        if _run_folder(arguments.paths) is None:
            print("Without a run, give it to `whosaid consensus` as --known")
        print("If you have labels from earlier rounds, keep all the files in one folder, and name that instead")


def _ask_for_grades(
    arguments: argparse.Namespace, questions: dict[str, AnyEvidence], found: dict[str, Reliability], folder: str | None
) -> None:
    queues = {}
    for name, evidence in questions.items():
        if folder and arguments.first_grades and evidence.backlog.items:
            results, prefix = storage.join(folder, "results.json"), _form_in(folder).column(name, "")
            evidence = with_ungraded_items(evidence, results, arguments.budget, prefix)
        limits = (arguments.budget, arguments.confidence, arguments.max_graders, arguments.per_grader)
        queues[name or arguments.title] = evidence, plan(evidence, found[name], *limits, arguments.first_grades)
    # The questions take turns until the budget is spent.
    turns = sorted((turn, name) for name, (_, queue) in queues.items() for turn in range(len(queue.images)))
    shares = Counter(name for _, name in turns[: arguments.budget])
    for name, (evidence, queue) in queues.items():
        queues[name] = (
            evidence,
            replace(queue, images=queue.images[: shares[name]], graders=queue.graders[: shares[name]]),
        )

    output = arguments.output
    if _wants_tasks(arguments):
        asked = [own.names.images[item] for own, queue in queues.values() for item in queue.images]
        texts = task_texts(evidence.backlog, list(dict.fromkeys(asked)))
        print(f"The labelling interface is {write_label_studio(output, queues, arguments.image_prefix, texts)}")
    else:
        write_questions(output, {name: sheet_columns(*own, name) for name, own in queues.items()})
    if arguments.images:
        every = {name: image_columns(*own, slice(None)) | {"status": own[1].status} for name, own in queues.items()}
        write_questions(arguments.images, every)
    counts = Counter(status for _, queue in queues.values() for status in queue.status.tolist())
    print(f"{shares.total():,} grades to ask for are in {output}")
    print(f"Items: {counts['open']:,} open, {counts['settled']:,} settled, {counts['capped']:,} unsettled at the cap")
    if counts["ungraded"]:
        first = sum((queue.status[queue.images] == "ungraded").sum() for _, queue in queues.values())
        print(f"{first:,} of the requests are for a first grade")
    if nobody := sum(queue.graders.count(None) for _, queue in queues.values()):
        print(f"{nobody:,} need a new grader: all others have seen them, are busy, or should be excluded")
