import argparse
import os
import sys
from pathlib import Path
from typing import Any

from whosaid.cli.model_items import ModelItems, add_item_arguments
from whosaid.cli.overwriting import require_replaceable
from whosaid.cli.quiet import held_back_stderr
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.spreadsheet import write_csv
from whosaid.data.item_ids import shortest_ids
from whosaid.data.items import Location
from whosaid.inference.classifier import Classifier
from whosaid.registry.locate import classifier_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, or an MLflow URI such as models:/NAME/1")
    add_item_arguments(parser)
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.csv")
    parser.add_argument(
        "--tracking-uri",
        metavar="URI",
        help="the MLflow that holds MODEL, or a run's output folder (default: MLFLOW_TRACKING_URI, or whosaid-output)",
    )


def execute(arguments: argparse.Namespace) -> None:
    require_replaceable([arguments.output], arguments.items)
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    answers: dict[Location, dict[str, Any]] = {}
    with held_back_stderr(), classifier_folder(arguments.model, arguments.tracking_uri) as folder:
        classifier = Classifier(folder)
        given = ModelItems(arguments, classifier.encoder)
        for batch in given.batches():
            answers.update(zip(batch, classifier.classify(list(batch.values())), strict=True))
    items, noun = given.found.items, given.found.noun
    for warning in given.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    failures = [f"{location}: {answer['error']}" for location, answer in answers.items() if answer["error"]]
    if len(failures) == len(items):
        raise InputError(f"No {noun[:-1]} could be classified. Mend or replace the files:{bullet_list(failures)}")
    rows = (
        [image_id, *answers[item.location].values()] for image_id, item in zip(shortest_ids(items), items, strict=True)
    )
    write_csv(arguments.output, ["image_id", *classifier.columns], rows)
    if failures:
        print(f"warning: these {noun} have an error and no grade:{bullet_list(failures)}", file=sys.stderr)
    classified = f"{len(items) - len(failures):,} of {len(items):,} {noun}{given.found.skipped_note}"
    print(f"Classified {classified} into {arguments.output}")
