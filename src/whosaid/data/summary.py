"""What `whosaid check` says about grades."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from whosaid.consensus.agreement import agreement_between, agreement_within
from whosaid.consensus.annotators import blocs_of
from whosaid.consensus.blocs import named_blocs
from whosaid.core.errors import SHOWN_ITEMS, bullet_list
from whosaid.core.question import NO_TAG
from whosaid.data.grades import Grades
from whosaid.data.labels import answers_of
from whosaid.data.privileged import EXPERIENCE
from whosaid.data.readers.columns import GRADE_COLUMNS
from whosaid.data.readers.grade_files import GradeFiles
from whosaid.data.readers.table import TextTable
from whosaid.data.values import parse_numbers

_CLASSES_SHOWN = 25
_GIVES_THE_ANSWER = re.compile(r"(^|_)(gold|truth|true|gt|reference|adjudicated|consensus|majority|final|split)(_|$)")


def summarise_all(questions: Mapping[str, Grades], read: GradeFiles) -> dict[str, Any]:
    return {
        "grades": sum(map(len, questions.values())),
        "images": len({name for own in questions.values() for name in own.image_ids}),
        "graders": len({name for own in questions.values() for name in own.grader_ids}),
        "files": read.files,
        "left_out": dict(read.left_out),
    }


def summarise(grades: Grades) -> dict[str, Any]:
    """Ratings agree where they share a bin, and tags where all are the same."""
    votes, question = grades.votes, grades.question
    per_image = votes.graders_per_item()
    shares_an_image = np.bincount(votes.grader, per_image[votes.item] > 1) > 0
    counts = np.bincount(votes.label, None, votes.n_classes).tolist()
    if question.answer_type == "tags":
        ticks = answers_of(grades.table, question)
        counts = [*ticks.sum(axis=0).tolist(), int((~ticks.any(axis=1)).sum())]
    return {
        "grades": len(grades),
        "images": len(grades.image_ids),
        "graders": len(grades.grader_ids),
        "classes": list(grades.classes),
        **({} if question.answer_type == "class" else {"answer_type": question.answer_type}),
        **({"range": question.range} if question.range else {}),
        "files": grades.files,
        "left_out": grades.left_out,
        "ungraded_images": grades.ungraded_images,
        "class_counts": dict(zip((*grades.classes, NO_TAG), counts, strict=False)),
        "workloads": dict(zip(grades.grader_ids, np.bincount(votes.grader).tolist(), strict=True)),
        "graders_per_image": _spread(per_image),
        "repeat_grades": len(grades) - int(per_image.sum()),
        "isolated_graders": [
            name for name, shares in zip(grades.grader_ids, shares_an_image, strict=True) if not shares
        ],
        "agreement_between": agreement_between(votes),
        "agreement_within": agreement_within(votes),
        "krippendorff_alpha": grades.alpha,
        "level": question.level,
        "blocs": named_blocs(blocs_of(votes), grades.grader_ids),
        "privileged_candidates": privileged_candidates(grades.table),
    }


def _spread(counts: Any) -> dict[str, float]:
    return {"min": int(np.min(counts)), "median": float(np.median(counts)), "max": int(np.max(counts))}


def _reasons(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items() if count) or "nothing"


def describe_left_out(counts: Mapping[str, int]) -> str:
    return f"Left out: {_reasons(counts)}"


def describe_files(files: Sequence[Mapping[str, Any]]) -> str:
    """Each file's layout, and the columns or question that were taken. Many files that were read alike share a line."""
    alike = defaultdict(list)
    for number, file in enumerate(files):
        taken = "; ".join(f"{role}: {name}" for role, name in file["columns"].items())
        alike[file["layout"], taken, number if len(files) <= SHOWN_ITEMS else 0].append(file)
    lines = []
    for (layout, taken, _), own in alike.items():
        more = f" and {len(own) - 1:,} more" if len(own) > 1 else ""
        count = f"{sum(file['rows'] for file in own):,} {'rows' if layout == 'long' else 'answers'}"
        lines.append(f"{own[0]['file']}{more}: {layout}, {count} ({taken})")
    return f"Read:{bullet_list(lines)}"


def privileged_candidates(table: TextTable) -> list[str]:
    """The columns that vary, save ids of rows, JSON, copies of the standard ones, and those that hold the answer."""
    standard = [key for key in ("seconds", "timestamp") if table.filled(key).any()]
    copies = [table.cells[key] for key in (*GRADE_COLUMNS, *standard, "annotation_id") if table.has(key)]
    own = [
        key
        for key in table.keys
        if not (key.startswith("#") or _GIVES_THE_ANSWER.search(key) or any(map(table.cells[key].equals, copies)))
        and _varies_usefully(table, key)
    ]
    return list(dict.fromkeys(["grader_id", *standard, *own, EXPERIENCE]))


def _varies_usefully(table: TextTable, key: str) -> bool:
    texts = table.distinct(key)
    is_number = None not in parse_numbers(texts[:100]) and not key.endswith("id")
    repeats = len(texts) <= max(2, len(table) / 2)
    return len(texts) > 1 and (is_number or repeats) and not table.matching(key, r"^[\[{]|://")


def describe(summary: Mapping[str, Any]) -> Iterator[str]:
    yield "{grades:,} grades of {images:,} items by {graders:,} graders".format(**summary)
    yield describe_files(summary["files"])
    if "questions" not in summary:
        yield from _describe_question(summary)
        return
    yield describe_left_out(summary["left_out"])
    for name, own in summary["questions"].items():
        yield f"\nQuestion {name}: " + "{grades:,} grades of {images:,} items by {graders:,} graders".format(**own)
        yield from _describe_question(own)


def _describe_question(summary: Mapping[str, Any]) -> Iterator[str]:
    def figure(key: str, form: str, reason: str) -> str:
        return f"undefined ({reason})" if summary[key] is None else format(summary[key], form)

    spread = "{min:,} to {max:,}, median {median:g}"
    yield describe_left_out(summary["left_out"])
    if lost := summary["ungraded_images"]:
        yield f"Items left without a grade ({len(lost):,}):{bullet_list(lost)}"
    counts = list(summary["class_counts"].items())
    if "range" in summary:
        yield "Ratings from {:g} to {:g}, by the nearest of:".format(*summary["range"])
    else:
        yield f"{'Tags' if 'answer_type' in summary else 'Classes'} ({len(summary['classes']):,}):"
    width = max(len(name) for name, _ in counts[:_CLASSES_SHOWN])
    yield from (f"  {name:{width}}  {n:9,}  {n / summary['grades']:6.1%}" for name, n in counts[:_CLASSES_SHOWN])
    if len(counts) > _CLASSES_SHOWN:
        yield "  ... --json has the others"
    yield f"Grades a grader: {spread.format(**_spread(list(summary['workloads'].values())))}"
    yield f"Graders an item: {spread.format(**summary['graders_per_image'])}"
    yield f"Regrades: {summary['repeat_grades']:,}"
    yield f"Graders who share no item: {len(summary['isolated_graders']):,}"
    yield f"Agreement between graders: {figure('agreement_between', '.1%', 'no item has two graders')}"
    yield f"Agreement within a grader: {figure('agreement_within', '.1%', 'nobody regraded')}"
    alpha = figure("krippendorff_alpha", ".3f", "it needs shared items of two classes")
    yield f"Krippendorff's alpha: {alpha} ({summary['level']}); `whosaid audit` has more"
    if summary["blocs"]:
        yield f"Graders who are not independent:{bullet_list([bloc['description'] for bloc in summary['blocs']])}"
    yield f"Columns for `privileged`: {', '.join(summary['privileged_candidates'])}"
    if run := summary.get("run"):
        yield "A run would have {train:,} training, {val:,} validation and {test:,} test items".format(**run["images"])
        if "items" in run:
            yield f"  the items are {run['items']}"
        yield f"  items set aside: {_reasons(run['excluded_images'])}"
        yield f"  grades left out: {_reasons(run['excluded_grades'])}"
        if run["ungraded_items"]:
            yield f"  items that have no grade yet: {run['ungraded_items']:,}"
