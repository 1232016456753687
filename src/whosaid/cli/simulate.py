import argparse
from pathlib import Path

from pydantic import ValidationError

from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.data.simulation.crowd import PROFILES, Crowd
from whosaid.data.simulation.labelled_set import read_labelled_set, write_project


def _flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "labels",
        metavar="LABELS",
        help="a table of image_id, grade and optionally split; or a folder with one subfolder a class",
    )
    parser.add_argument(
        "--output", type=Path, required=True, metavar="DIR", help="for grades.csv, reference.csv and config.yaml"
    )
    parser.add_argument("--images", help="the pictures of a table's ids, for the config")
    parser.add_argument("--classes", nargs="+", default=[], help="in the scale's order (default: sorted)")
    parser.add_argument("--profile", choices=PROFILES, default="default", help="`paper` matches Guan et al.'s doctors")
    parser.add_argument("--seed", type=int, default=0)
    crowd = parser.add_argument_group("changes to the profile")
    for name, field in Crowd.model_fields.items():
        kind = {"action": argparse.BooleanOptionalAction} if field.annotation is bool else {"metavar": "N"}
        crowd.add_argument(_flag(name), help=field.description, **kind)


def _crowd(arguments: argparse.Namespace) -> Crowd:
    changes = {name: value for name in Crowd.model_fields if (value := getattr(arguments, name)) is not None}
    if "accuracy" in changes:  # the profile's agreements would override it, or be out of its reach
        changes = {"agreement": None, "self_agreement": None} | changes
    try:
        return Crowd.model_validate(PROFILES[arguments.profile].model_dump() | changes)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{_flag(str(fault['loc'][0]))}: {fault['msg']}, not {fault['input']}.") from None


def execute(arguments: argparse.Namespace) -> None:
    crowd, output, source = _crowd(arguments), arguments.output, Path(arguments.labels).absolute()
    if arguments.seed < 0:
        raise InputError("--seed must not be negative.")
    grades = output / "grades.csv"
    if source.resolve() == (output / "reference.csv").resolve() or (
        grades.exists() and b",simulated_" not in grades.read_bytes()
    ):
        raise InputError(f"{output}: this would overwrite files that are not simulated. Choose another --output.")
    labelled = read_labelled_set(str(source), tuple(arguments.classes))
    images = source if storage.is_folder(str(source)) else arguments.images and Path(arguments.images).absolute()
    figures = write_project(labelled, str(images) if images else None, crowd, arguments.seed, output)
    right, between, within = (
        "undefined" if (share := figures[key]) is None else f"{share:.1%}"
        for key in ("accuracy", "agreement", "self_agreement")
    )
    print(f"{figures['grades']:,} grades by {figures['graders']} simulated graders are in {grades}")
    print(f"Right: {right}. Agreement between graders: {between}, and within a grader: {within}.")
    print(f"{'Next' if images else 'Set data.images in the config, then'}: whosaid run {output / 'config.yaml'}")
