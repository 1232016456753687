import argparse
import json
from typing import Any

from whosaid.cli.console import held_back_stderr
from whosaid.cli.grade_options import GradeSource, add_reading_options, warnings_of
from whosaid.config import Config
from whosaid.config.backbone import Backbone
from whosaid.core import messages
from whosaid.core.errors import Problems
from whosaid.data.graders import read_graders, with_graders_columns
from whosaid.data.grades import usable_questions
from whosaid.data.inputs import gather_inputs
from whosaid.data.labels import scale_hints
from whosaid.data.readers.grade_files import read_grade_files
from whosaid.data.screening import ItemTraits
from whosaid.data.set_aside import count_reasons
from whosaid.data.summary import describe, summarise, summarise_all
from whosaid.training.features.model_files import DownloadError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    summary = "a config, to check the reference, items and backbone too; or grades"
    parser.add_argument("paths", nargs="+", metavar="CONFIG|GRADES", help=summary)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_reading_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    source, problems = GradeSource.of(arguments.paths, arguments), Problems()
    read = read_grade_files(source.sources, source.reading, source.asked.classes, problems)
    graders = None
    if read and source.config and source.config.data.graders:
        with problems.noting():
            graders = read_graders(source.config.data.graders, source.reading)
            read.table = with_graders_columns(read.table, graders)
    # With a config, the run's own checks name the same faults.
    found = (
        usable_questions(read, source.reading, source.asked, Problems() if source.config else problems) if read else {}
    )
    parts = {name: summarise(grades) | {"warnings": list(grades.warnings)} for name, grades in found.items()}
    warnings = warnings_of(found, read.warnings) if read and found else []
    for name, grades in found.items():
        if graders:
            parts[name]["privileged_candidates"] += [key for key in graders.keys if not grades.table.has(key)]
        elif not source.config and grades.question.answer_type == "class":
            warnings += scale_hints(grades.classes, bool(source.asked.classes))
    summary: dict[str, Any] = {"grades": 0, "images": 0, "graders": 0, "classes": []}
    if read and len(found) > 1:
        summary = summarise_all(found, read) | {"questions": parts}
    summary |= next(iter(parts.values())) if len(found) == 1 else {}
    summary["warnings"] = warnings
    if source.config and (gathered := gather_inputs(source.config, read, None, problems)):
        summary["warnings"], form = list(gathered.warnings), gathered.form
        for name, inputs in gathered.questions.items():
            summary["warnings"] += [f"{name}: {text}" if form.several else text for text in inputs.warnings]
            run: dict[str, Any] = {
                "images": inputs.image_counts(),
                "excluded_images": count_reasons(inputs.excluded.images),
                "excluded_grades": inputs.excluded.grades,
                "ungraded_items": inputs.ungraded_items,
                "set_aside": [item._asdict() for item in inputs.excluded.images],
            }
            (parts.get(name, {}) if len(found) > 1 else summary)["run"] = run
            if inputs.pictures and name == form.names[0]:  # without any, their kind is unknown
                with problems.noting():
                    run["items"] = _check_backbone(source.config, inputs.traits)
    suggestions = source.suggest(problems)
    if arguments.json:
        print(json.dumps(summary | {"problems": problems, "suggestions": suggestions}, indent=2))
    elif summary["grades"]:
        print("\n".join([*describe(summary), *(f"warning: {text}" for text in summary["warnings"])]))
    problems.raise_any()


def _check_backbone(config: Config, traits: ItemTraits) -> str:
    """A line about the items and their encoder. One that the user brought is loaded and tried, which takes a while."""
    if traits.kind == "features" and not config.backbone.name:
        return f"{traits.noun} of {traits.width} numbers, from {', '.join(traits.form.columns[:30] or ['features'])}"
    candidates = config.backbone.candidates(traits.kind)
    if len(candidates) == 1:
        return f"{traits.noun}, through {_tried(config, traits, *candidates.popitem())}"
    lines = []
    for label, backbone in candidates.items():
        try:
            lines.append(_tried(config, traits, label, backbone))
        except DownloadError as error:
            messages.warning(f"a run would skip {label}: {error}")
    return f"{traits.noun}, through the best of: {' | '.join(lines)}"


def _tried(config: Config, traits: ItemTraits, label: str, backbone: Backbone) -> str:
    ours = backbone.source in ("built-in", "hashing") and not (backbone.weights or backbone.revision)
    if ours or not config.backbone.name:
        return label
    with held_back_stderr():
        from whosaid.training.features.encoders import try_encoder

        return try_encoder(backbone, config.normalize, traits)
