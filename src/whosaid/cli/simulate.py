import argparse
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from whosaid.cli.console import held_back_stderr
from whosaid.cli.options import staged_folder
from whosaid.cli.overwriting import is_same_file
from whosaid.config.loading import validate
from whosaid.core import storage
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.screening import screen_items
from whosaid.data.simulated_projects import LabelledSet, read_labelled_set, write_project
from whosaid.data.simulation import PROFILES, Crowd, SimulatedGrades, simulate_grades

_OF_MODELS = ("graders", "grades_per_image", "workload_spread")
_FEWEST_OF_A_CLASS = 20


def _flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "labels",
        metavar="LABELS",
        help="a table of image_id, grade and optionally split; or a folder with one subfolder a class",
    )
    parser.add_argument("--output", required=True, metavar="DIR", help="for grades.csv, reference.csv and config.yaml")
    parser.add_argument("--images", "--items", help="the items of a table's ids, for the config")
    parser.add_argument("--classes", nargs="+", default=[], help="in the scale's order (default: sorted)")
    parser.add_argument("--profile", choices=PROFILES, default="default", help="`paper` matches Guan et al.'s doctors")
    parser.add_argument(
        "--models",
        nargs="?",
        const="",
        metavar="BACKBONE",
        help="classifiers of unequal strength grade the items, on this backbone's embeddings (default: as in a run)",
    )
    parser.add_argument("--image-size", type=int, metavar="N", help="for --models (default: the backbone's)")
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


def _grades_by_models(
    labelled: LabelledSet, crowd: Crowd, items: str, arguments: argparse.Namespace
) -> SimulatedGrades:
    from whosaid.data.simulation import grades_by_models
    from whosaid.training.features.encoders import embed_items

    backbone = {"name": arguments.models or None, "image_size": arguments.image_size}
    config = validate({"data": {"grades": "none", "items": items}, "backbone": backbone}, "--models")
    ids, labels = [labelled.image_ids[index] for index in labelled.training], labelled.labels[labelled.training]
    if np.sort(np.bincount(labels, minlength=2))[-2] < _FEWEST_OF_A_CLASS:
        raise InputError(f"{arguments.labels}: models need {_FEWEST_OF_A_CLASS} training items each of two classes.")
    found = screen_items(config.data, dict.fromkeys(ids, "train"))
    if found.set_aside:
        raise InputError(f"Models cannot grade these items. Mend them:{bullet_list(list(map(str, found.set_aside)))}")
    embeddings = embed_items(config, found.traits, [found.usable[image_id].location for image_id in ids])
    return grades_by_models(embeddings, labels, len(labelled.classes), crowd, arguments.seed)


def _absolute(address: str) -> str:
    return address if storage.is_remote(address) else str(Path(address).absolute())


def execute(arguments: argparse.Namespace) -> None:
    crowd, output, source = _crowd(arguments), arguments.output, _absolute(arguments.labels)
    if arguments.seed < 0:
        raise InputError("--seed must not be negative.")
    grades = storage.join(output, "grades.csv")
    if is_same_file(source, storage.join(output, "reference.csv")) or (
        storage.is_file(grades) and b",simulated_" not in storage.read_bytes(grades)
    ):
        raise InputError(f"{output}: this would overwrite files that are not simulated. Choose another --output.")
    labelled = read_labelled_set(source, tuple(arguments.classes))
    images = source if storage.is_folder(source) else arguments.images and _absolute(arguments.images)
    if arguments.models is None:
        given = simulate_grades(labelled.labels[labelled.training], len(labelled.classes), crowd, arguments.seed)
    elif not images:
        raise InputError("--models must see the items. Name them with --images.")
    elif others := [
        name for name in Crowd.model_fields if name not in _OF_MODELS and getattr(arguments, name) is not None
    ]:
        raise InputError(
            f"{_flag(others[0])} does not apply to --models, whose mistakes follow from the items. Remove it."
        )
    else:
        with held_back_stderr():
            given = _grades_by_models(labelled, crowd, images, arguments)
    with staged_folder(output) as folder:
        figures = write_project(labelled, images or None, given, folder)
    right, between, within = (
        "undefined" if (share := figures[key]) is None else f"{share:.1%}"
        for key in ("accuracy", "agreement", "self_agreement")
    )
    print(f"{figures['grades']:,} grades by {figures['graders']} simulated graders are in {grades}")
    print(f"Right: {right}. Agreement between graders: {between}, and within a grader: {within}.")
    command = f"whosaid run {storage.join(output, 'config.yaml')}"
    print(f"{'Next' if images else 'Set data.items in the config, then'}: {command}")
