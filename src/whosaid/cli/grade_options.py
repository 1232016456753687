"""What the commands that read grades without a run share."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from whosaid.api import validated
from whosaid.cli.console import warn
from whosaid.cli.options import add_overrides
from whosaid.config import Config, load_config
from whosaid.config.question_settings import AnswerSettings, QuestionSettings
from whosaid.config.reading import Columns, Reading
from whosaid.core.errors import InputError, Problems
from whosaid.core.question import AnswerType
from whosaid.data.graders import read_graders, with_graders_columns
from whosaid.data.grades import Asked, Grades, usable_questions
from whosaid.data.readers.grade_files import read_grade_files
from whosaid.data.suggestions import Attempt
from whosaid.data.summary import describe_files, describe_left_out


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser)
    group = parser.add_argument_group("how to read the grades")
    many = {"action": "append", "default": []}
    for flag, metavar, summary in (
        ("--column", "ROLE=NAME", f"the column of {', '.join(Columns.model_fields)}; a.b is a field inside JSON"),
        ("--alias", "ANSWER=CLASS", "another name for a class"),
        ("--missing", "MARK", "a mark that means no grade, such as 99"),
        ("--ungradable", "ANSWER", "an answer that means no grade could be given"),
        ("--question", "NAME", "a question to read (default: all)"),
        ("--exclude-grader", "ID", "a grader to leave out"),
    ):
        group.add_argument(flag, metavar=metavar, help=f"{summary}; may be repeated", **many)  # type: ignore[arg-type]
    group.add_argument("--answer-type", choices=get_args(AnswerType), help="default: class")
    group.add_argument("--classes", nargs="+", default=[], metavar="CLASS", help="default: the answers found")
    group.add_argument("--range", nargs=2, type=float, metavar=("LOW", "HIGH"), help="of a rating's scale")
    group.add_argument("--layout", choices=("long", "wide", "transposed"), help="a row a grade, an item or a grader")
    group.add_argument("--query", metavar="SQL", help="reshape each table, which is called `file`, with DuckDB")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1251 (default: UTF-8, UTF-16 or Windows-1252)")
    group.add_argument(
        "--grader-from-file-name", action=argparse.BooleanOptionalAction, help="each file or sheet is one grader's"
    )


def _pairs(flag: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    if bad := [text for text in texts if "=" not in text]:
        raise InputError(f"{flag} {bad[0]}: write two names with = between them.")
    return [(left, right) for left, _, right in (text.partition("=") for text in texts)]


@dataclass(frozen=True)
class GradeSource(Attempt):
    config: Config | None

    @classmethod
    def of(cls, paths: Sequence[str], arguments: argparse.Namespace) -> "GradeSource":
        """`paths` are files of grades, or one config. Flags win over the config."""
        is_config = len(paths) == 1 and paths[0].lower().endswith((".yaml", ".yml"))
        if arguments.overrides and not is_config:
            raise InputError("--set changes a config, and none was given. Use the flags that --help lists.")
        config = load_config(paths[0], arguments.overrides) if is_config else None
        options = (config.data if config else Reading()).model_dump(include=set(Reading.model_fields))
        for role, name in _pairs("--column", arguments.column):
            options["columns"][role] = (*options["columns"][role], name) if role == "graders" else name
        options["class_aliases"] |= dict(_pairs("--alias", arguments.alias))
        for key in ("missing", "ungradable", "exclude_graders"):
            options[key] += tuple(getattr(arguments, key.removesuffix("s")))
        for key in ("layout", "query", "encoding", "grader_from_file_name"):
            if (value := getattr(arguments, key)) is not None:
                options[key] = value
        reading = validated(Reading, options)
        classes = tuple(arguments.classes[0].split(",") if len(arguments.classes) == 1 else arguments.classes)
        answers = {"classes": classes, "answer_type": arguments.answer_type, "range": arguments.range}
        flags = validated(AnswerSettings, answers)
        declared = config.questions if config else {}
        questions = {name: declared.get(name, QuestionSettings()) for name in arguments.question or declared}
        if config is None:
            return cls(paths, reading, Asked(flags, questions), None)
        changes = {"data": config.data.model_copy(update=dict(reading)), "questions": questions}
        config = config.model_copy(update=changes | flags.given(tuple(answers)))
        return cls(config.data.grades, reading, Asked(config, questions), config)

    def read(self) -> dict[str, Grades]:
        """By question. How they were read goes to stderr."""
        problems = Problems()
        read = read_grade_files(self.sources, self.reading, self.asked.classes, problems)
        if read and self.config and self.config.data.graders:
            read.table = with_graders_columns(read.table, read_graders(self.config.data.graders, self.reading))
        found = usable_questions(read, self.reading, self.asked, problems) if read else {}
        self.suggest(problems)
        problems.raise_any()
        assert read
        print(describe_files(read.files), file=sys.stderr)
        if len(found) > 1 and read.left_out:
            print(describe_left_out(read.left_out), file=sys.stderr)
        warn(*warnings_of(found, read.warnings))
        return found


def warnings_of(found: Mapping[str, Grades], shared: Sequence[str]) -> list[str]:
    """Those about the files, and then each question's own, which bear its name where there are several."""
    own = [
        f"{name}: {text}" if len(found) > 1 else text
        for name, grades in found.items()
        for text in grades.warnings
        if text not in shared
    ]
    return [*shared, *own]
