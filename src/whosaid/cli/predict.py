import argparse

from whosaid.cli.console import held_back_stderr, warn
from whosaid.cli.options import add_model_and_items
from whosaid.cli.overwriting import require_replaceable
from whosaid.inference.classifier import Classifier
from whosaid.registry.locate import classifier_folder
from whosaid.stages.predict import (
    ModelItems,
    answer_warnings,
    classify_items,
    describe_predictions,
    find_groups,
    write_predictions,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_items(parser)
    parser.add_argument("--output", required=True, metavar="FILE.csv", help="a path, gs://... or s3://...")
    parser.add_argument(
        "--groups", metavar="FILE", help="image_id and a group, such as a patient: also refer whole groups"
    )
    parser.add_argument("--group-column", metavar="NAME", help="of --groups (default: that of training, or group)")


def execute(arguments: argparse.Namespace) -> None:
    require_replaceable([arguments.output], [*arguments.items, arguments.groups])
    with held_back_stderr(), classifier_folder(arguments.model, arguments.tracking_uri) as folder:
        classifier = Classifier(folder)
        given = ModelItems(arguments.items, classifier.encoder, arguments.id_column, arguments.encoding)
        groups = find_groups(arguments.groups, arguments.group_column, classifier, given) if arguments.groups else None
        rows = classify_items(classifier, given)
    write_predictions(arguments.output, classifier, given, rows, groups)
    warn(*answer_warnings(classifier, given, rows), *(groups.warnings if groups else []))
    print(describe_predictions(arguments.output, classifier, given, rows))
