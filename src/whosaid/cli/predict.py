import argparse
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from whosaid.cli.model_items import ModelItems, add_item_arguments
from whosaid.cli.overwriting import require_replaceable
from whosaid.cli.quiet import held_back_stderr
from whosaid.config.reading import Reading
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.spreadsheet import write_csv
from whosaid.data.item_ids import match_items, shortest_ids
from whosaid.data.items import Location
from whosaid.data.readers.files import read_table
from whosaid.data.readers.table import column_key
from whosaid.data.splits import read_groups
from whosaid.inference.abstention import MANY_ABSTENTIONS
from whosaid.inference.classifier import GROUP_COLUMNS, Classifier
from whosaid.registry.locate import classifier_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, or an MLflow URI such as models:/NAME/1")
    add_item_arguments(parser)
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.csv")
    parser.add_argument(
        "--groups", metavar="FILE", help="image_id and a group, such as a patient: also refer whole groups"
    )
    parser.add_argument("--group-column", metavar="NAME", help="of --groups (default: that of training, or group)")
    parser.add_argument(
        "--tracking-uri",
        metavar="URI",
        help="the MLflow that holds MODEL, or a run's output folder (default: MLFLOW_TRACKING_URI, or whosaid-output)",
    )


def execute(arguments: argparse.Namespace) -> None:
    require_replaceable([arguments.output], [*arguments.items, *filter(None, [arguments.groups])])
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    answers: dict[Location, dict[str, Any]] = {}
    with held_back_stderr(), classifier_folder(arguments.model, arguments.tracking_uri) as folder:
        classifier = Classifier(folder)
        given = ModelItems(arguments, classifier.encoder)
        groups, doubts = _groups(arguments, classifier, given) if arguments.groups else (None, [])
        for batch in given.batches():
            answers.update(zip(batch, classifier.classify(list(batch.values())), strict=True))
    items, noun = given.found.items, given.found.noun
    for warning in given.warnings + doubts:
        print(f"warning: {warning}", file=sys.stderr)
    failures = [f"{location}: {answer['error']}" for location, answer in answers.items() if answer["error"]]
    if len(failures) == len(items):
        raise InputError(f"No {noun[:-1]} could be classified. Mend or replace the files:{bullet_list(failures)}")
    rows, columns = [answers[item.location] for item in items], classifier.columns
    if groups is not None:
        decisions = classifier.decide_groups(rows, groups)
        rows = [row | {"group": group} | decision for row, group, decision in zip(rows, groups, decisions, strict=True)]
        columns = [*columns, "group", *GROUP_COLUMNS]
    cells = ([image_id, *row.values()] for image_id, row in zip(shortest_ids(items), rows, strict=True))
    write_csv(arguments.output, ["image_id", *columns], cells)
    abstained = Counter(row["abstained"] for row in rows if row["abstained"])
    if _are_many(abstained.total(), len(items) - len(failures)):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in abstained.items())
        print(
            f"warning: the model abstained on {abstained.total():,} of {len(items):,} {noun} ({reasons}). A new "
            "camera, source or population may cause this. Check them before you trust the others' grades.",
            file=sys.stderr,
        )
    if failures:
        print(f"warning: these {noun} have an error and no grade:{bullet_list(failures)}", file=sys.stderr)
    classified = f"{len(items) - len(failures):,} of {len(items):,} {noun}{given.found.skipped_note}"
    print(f"Classified {classified} into {arguments.output}")
    if abstained:
        print(f"The model abstained on {abstained.total():,} of them; the column `abstained` says why.")


def _are_many(abstained: int, total: int) -> bool:
    """A single one among a few is chance."""
    return abstained > max(MANY_ABSTENTIONS * total, 1)


def _groups(arguments: argparse.Namespace, classifier: Classifier, given: ModelItems) -> tuple[list[str], list[str]]:
    """Each item's, or an empty text; and warnings."""
    if classifier.manifest.referral_threshold is None:
        raise InputError(f"{arguments.model} refers nothing, so --groups has no use. Train it with positive_classes.")
    table = read_table(arguments.groups, ("image_id",), "--groups", Reading())
    wanted = [arguments.group_column] if arguments.group_column else [classifier.manifest.group_column, "group"]
    names = [name for name in wanted if name]
    if not (column := next((name for name in names if table.has(column_key(name))), None)):
        raise InputError(f"{arguments.groups}: no column {names[0]!r}. Name the groups' column with --group-column.")
    by_id, items = read_groups(column, [table]), given.found.items
    by_location = {item.location: by_id[image_id] for image_id, item in match_items(by_id, items).items()}
    warnings = list(table.warnings)
    if alone := [str(item.location) for item in items if item.location not in by_location]:
        warnings.append(f"these have no {column} in {arguments.groups}, so each stands alone:{bullet_list(alone)}")
    return [by_location.get(item.location, "") for item in items], warnings
