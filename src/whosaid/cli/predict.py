import argparse
import os
import sys
from itertools import islice
from pathlib import Path
from typing import Any

from whosaid.cli.overwriting import require_replaceable
from whosaid.cli.quiet import held_back_stderr
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.spreadsheet import write_csv
from whosaid.data.picture_ids import shortest_ids
from whosaid.data.pictures import Location, find_pictures, read_pictures
from whosaid.inference.classifier import BATCH_SIZE, Classifier
from whosaid.registry.locate import classifier_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, or an MLflow URI such as models:/NAME/1")
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="pictures, folders of them, or Parquet files")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.csv")
    parser.add_argument(
        "--tracking-uri",
        metavar="URI",
        help="the MLflow that holds MODEL, or a run's output folder (default: MLFLOW_TRACKING_URI, or whosaid-output)",
    )


def execute(arguments: argparse.Namespace) -> None:
    require_replaceable([arguments.output], arguments.images)
    pictures = find_pictures(arguments.images)
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    answers: dict[Location, dict[str, Any]] = {}
    with held_back_stderr(), classifier_folder(arguments.model, arguments.tracking_uri) as folder:
        classifier = Classifier(folder)
        contents = read_pictures(picture.location for picture in pictures)
        while batch := dict(islice(contents, BATCH_SIZE)):
            answers.update(zip(batch, classifier.classify(list(batch.values())), strict=True))
    failures = [f"{location}: {answer['error']}" for location, answer in answers.items() if answer["error"]]
    if len(failures) == len(pictures):
        raise InputError(f"No picture could be classified. Mend or replace the files:{bullet_list(failures)}")
    rows = (
        [image_id, *answers[picture.location].values()]
        for image_id, picture in zip(shortest_ids(pictures), pictures, strict=True)
    )
    write_csv(arguments.output, ["image_id", *classifier.columns], rows)
    if failures:
        print(f"warning: these pictures have an error and no grade:{bullet_list(failures)}", file=sys.stderr)
    print(f"Classified {len(pictures) - len(failures):,} of {len(pictures):,} pictures into {arguments.output}")
