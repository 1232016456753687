import argparse
import os
import uuid
from contextlib import nullcontext, suppress

from whosaid.cli.console import held_back_stderr, warn
from whosaid.cli.options import add_model_and_items
from whosaid.cli.overwriting import require_replaceable
from whosaid.core.errors import InputError, RunError
from whosaid.core.mlflow_address import existing_registry
from whosaid.evaluation.drift.checks import Drift
from whosaid.evaluation.drift.profile import Profile, Profiler
from whosaid.inference.classifier import Classifier
from whosaid.registry.locate import classifier_folder
from whosaid.stages.monitor import NO_PROFILES, identify, mlflow_around, profiles_of, publish_drift
from whosaid.stages.predict import ModelItems, answer_warnings, classify_items


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_items(parser)
    parser.add_argument("--output", required=True, metavar="FILE.json", help="a path, gs://... or s3://...")
    parser.add_argument(
        "--reference", nargs="+", default=[], metavar="ITEMS", help="compare with these, and not the model's own data"
    )


def execute(arguments: argparse.Namespace) -> None:
    require_replaceable([arguments.output], [*arguments.items, *arguments.reference])
    tracking_uri = _where_to_log(arguments)
    with held_back_stderr():
        with classifier_folder(arguments.model, arguments.tracking_uri) as folder:
            stored = None
            with suppress(RunError) if arguments.reference else nullcontext():  # it then only names the model
                stored = profiles_of(arguments.model, folder, tracking_uri)
            if not stored and not arguments.reference:
                raise InputError(
                    f"{arguments.model}: {NO_PROFILES}. Name that MLflow with --tracking-uri, or the model's "
                    "training or test items with --reference ITEMS."
                )
            classifier = Classifier(folder)
            model = identify(arguments.model, folder, classifier.version, stored)
            new, warnings = _profile(classifier, arguments.items, arguments)
            reference = stored.parts if stored else {}
            if arguments.reference:
                given, doubts = _profile(classifier, arguments.reference, arguments)
                reference, warnings = {"given": given}, warnings + [f"--reference: {doubt}" for doubt in doubts]
        drift = Drift.of(new, reference, classifier.manifests, model)
        drift.warnings += warnings
        if not tracking_uri:
            drift.warnings.append("nothing was logged to MLflow, since none was found. Name one with --tracking-uri.")
        print(f"{drift.table()}\n\n{drift.headline()} See {arguments.output}", flush=True)
        weights = stored.weights if stored else None
        publish_drift(arguments.output, drift, " ".join(arguments.items), weights, tracking_uri, uuid.uuid4().hex[:12])
    warn(*drift.warnings)


def _profile(classifier: Classifier, patterns: list[str], arguments: argparse.Namespace) -> tuple[Profile, list[str]]:
    given, profiler = ModelItems(patterns, classifier.encoder, arguments.id_column, arguments.encoding), Profiler()
    rows = classify_items(classifier, given, profiler)
    return profiler.profile(classifier, rows), answer_warnings(classifier, given, rows)


def _where_to_log(arguments: argparse.Namespace) -> str | None:
    """Where no MLflow is named, that of the output folder around the model serves."""
    if arguments.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI"):
        return existing_registry(arguments.tracking_uri, arguments.model)
    with suppress(InputError):
        return mlflow_around(arguments.model) or existing_registry(None, arguments.model)
    return None
