import argparse
from typing import Any

import numpy as np

from whosaid.api import Consensus, consensus_of
from whosaid.cli.console import warn
from whosaid.cli.grade_options import GradeSource, add_reading_options
from whosaid.cli.overwriting import require_replaceable
from whosaid.consensus.posterior import AUTO, METHODS
from whosaid.core import messages
from whosaid.core.errors import InputError
from whosaid.core.question import COVERAGE
from whosaid.core.spreadsheet import write_questions
from whosaid.data.grades import Grades
from whosaid.data.known import configured_labels, known_labels
from whosaid.data.summary import describe_left_out

Columns = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("grades", nargs="+", metavar="GRADES", help="files, folders or globs; or one config")
    parser.add_argument("--method", choices=METHODS, default=AUTO, help="default: %(default)s")
    parser.add_argument("--output", required=True, metavar="FILE.csv")
    parser.add_argument("--graders", metavar="FILE.csv", help="also write each grader's reliability")
    parser.add_argument("--known", metavar="FILE", help="image_id and grade of items whose answer is certain")
    add_reading_options(parser)


def adjudicated(source: GradeSource, grades: Grades) -> tuple[np.ndarray, list[str]]:
    """The known classes and the test images, where the grades come from a config. Grades alone need neither."""
    if source.config:
        try:
            return configured_labels(source.config, grades)
        except InputError as error:
            warn(f"the config's adjudicated labels are not used. {error}")
    return known_labels({}, grades), []


def first_ten(names: list[str]) -> str:
    shown = ", ".join(names[:10]) or "nobody"
    return f"{shown}, ..." if len(names) > 10 else shown


def execute(arguments: argparse.Namespace) -> None:
    source = GradeSource.of(arguments.grades, arguments)
    questions = source.read()
    sources = next(iter(questions.values())).table.sources
    require_replaceable([arguments.output, arguments.graders], [*sources, arguments.known])
    items, graders, lines = {}, {}, []
    for name, grades in questions.items():
        about = name if len(questions) > 1 else ""
        with messages.about(about):
            from_config = arguments.known is None and arguments.method == AUTO
            known = adjudicated(source, grades)[0] if from_config else known_labels(arguments.known or {}, grades)
            found = consensus_of(grades, arguments.method, known)
        prefix = about and f"{about}: "
        warn(*(prefix + text for text in found.warnings))
        items[name], graders[name] = _item_columns(grades, found), _grader_columns(grades, found)
        lines += [prefix + line for line in _lines(grades, found, arguments.output)]
    write_questions(arguments.output, items)
    if arguments.graders:
        write_questions(arguments.graders, graders)
    print("\n".join(lines))


def _item_columns(grades: Grades, found: Consensus) -> Columns:
    columns: Columns = {"image_id": found.image_ids, "grade": np.array(found.grades, object)}
    if grades.question.answer_type != "rating":
        columns |= {"confidence": found.confidence, "tied": found.tied}
    elif grades.question.is_numbered:
        columns["grade"] = [f"{rating:.12g}" for rating in found.grades]
    columns["graders"] = grades.votes.graders_per_item()
    columns |= {f"p_{name}": column for name, column in zip(found.classes, found.posterior.T, strict=True)}
    if found.score is not None:
        columns["score"] = found.score
    if found.interval is not None:
        columns["low"], columns["high"] = found.interval.T
    return columns


def _grader_columns(grades: Grades, found: Consensus) -> Columns:
    figures = {"reliability": found.reliability, **found.graders}
    columns = {name: np.array([*own.values()], float) for name, own in figures.items()}
    return {"grader_id": grades.grader_ids, "grades": np.bincount(grades.votes.grader), **columns}


def _lines(grades: Grades, found: Consensus, output: str) -> list[str]:
    kind = {"class": "classes", "rating": "scores", "tags": "tags"}[grades.question.answer_type]
    tied = "" if kind == "scores" else f", {found.tied.sum():,} of them tied"
    lines = [
        f"{len(grades):,} grades by {len(grades.grader_ids):,} graders gave the {kind} of {len(found.image_ids):,} "
        f"items{tied}: {output}"
    ]
    if found.interval is not None:
        measured = np.isfinite(found.interval).all()
        holds = (
            f"holds {found.interval_of} {COVERAGE:.0%} of the time" if measured else "needs more items with two graders"
        )
        lines.append(f"The interval from low to high {holds}")
    if unmeasured := [name for name, reliability in found.reliability.items() if reliability is None]:
        lines.append(f"Reliability not measurable ({len(unmeasured):,}): {first_ten(unmeasured)}")
    return [*lines, describe_left_out(grades.left_out)] if grades.left_out else lines
