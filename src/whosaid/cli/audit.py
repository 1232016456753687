import argparse
from dataclasses import asdict

from whosaid.api import audit
from whosaid.cli.grade_options import GradeSource, add_reading_options
from whosaid.cli.overwriting import require_replaceable
from whosaid.core import storage
from whosaid.core.formats import stamped, write_json
from whosaid.data.readers.table import joined
from whosaid.data.splits import read_answers
from whosaid.evaluation.audit.findings import EPSILON
from whosaid.evaluation.audit.presentation import describe, page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("grades", nargs="+", metavar="GRADES", help="files, folders or globs; or one config")
    parser.add_argument("--reference", metavar="FILE", help="image_id and grade of adjudicated items")
    parser.add_argument("--epsilon", type=float, help=f"a model's handicap against a person (default: {EPSILON})")
    parser.add_argument("--group-column", metavar="NAME", help="items that are not independent, such as a patient's")
    parser.add_argument("--output", metavar="FILE.json", help="write every figure")
    parser.add_argument("--page", metavar="FILE.html", help="write the tables, and a picture of who agrees with whom")
    add_reading_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    source = GradeSource.of(arguments.grades, arguments)
    questions, config = source.read(), source.config
    places, group_column, epsilon = [arguments.reference], arguments.group_column, arguments.epsilon
    if config:
        places = places if arguments.reference else [config.data.reference, config.data.trusted]
        group_column = group_column or config.data.group_column
    if epsilon is None:
        epsilon = config.report.epsilon if config else EPSILON
    references = [read_answers(place, "the reference", source.reading) for place in places if place]
    tables = [own.table for own in questions.values()] + references
    require_replaceable([arguments.output, arguments.page], {name for own in tables for name in own.sources})
    found = audit(questions, joined(references) if references else None, epsilon=epsilon, group_column=group_column)
    if arguments.output:
        write_json(arguments.output, stamped("audit", asdict(found)))
    if arguments.page:
        storage.write_bytes(arguments.page, page(found).encode(errors="replace"))
    print("\n".join(describe(found)))
