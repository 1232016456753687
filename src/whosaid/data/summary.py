"""What `whosaid check` says about grades."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from whosaid.consensus.agreement import agreement_between, agreement_within, krippendorff_alpha
from whosaid.core.errors import bullet_list
from whosaid.data.grades import Grades

_CLASSES_SHOWN = 25


def summarise(grades: Grades) -> dict[str, Any]:
    votes = grades.votes
    per_image = votes.graders_per_image()
    shares_an_image = np.bincount(votes.grader, per_image[votes.image] > 1) > 0
    return {
        "grades": len(grades),
        "images": len(grades.image_ids),
        "graders": len(grades.grader_ids),
        "classes": list(grades.classes),
        "files": grades.files,
        "left_out": grades.left_out,
        "ungraded_images": grades.ungraded_images,
        "class_counts": dict(
            zip(grades.classes, np.bincount(votes.label, None, votes.n_classes).tolist(), strict=True)
        ),
        "workloads": dict(zip(grades.grader_ids, np.bincount(votes.grader).tolist(), strict=True)),
        "graders_per_image": _spread(per_image),
        "repeat_grades": len(grades) - int(per_image.sum()),
        "isolated_graders": [
            name for name, shares in zip(grades.grader_ids, shares_an_image, strict=True) if not shares
        ],
        "agreement_between": agreement_between(votes),
        "agreement_within": agreement_within(votes),
        "krippendorff_alpha": krippendorff_alpha(votes),
        "privileged_candidates": [
            "grader_id",
            *(key for key in ("seconds", "timestamp") if grades.table.filled(key).any()),
        ],
    }


def _spread(counts: Any) -> dict[str, float]:
    return {"min": int(np.min(counts)), "median": float(np.median(counts)), "max": int(np.max(counts))}


def _reasons(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items() if count) or "nothing"


def describe(summary: Mapping[str, Any]) -> Iterator[str]:
    def figure(key: str, form: str, reason: str) -> str:
        return f"undefined ({reason})" if summary[key] is None else format(summary[key], form)

    spread = "{min:,} to {max:,}, median {median:g}"
    yield "{grades:,} grades of {images:,} images by {graders:,} graders".format(**summary)
    yield "Read:" + bullet_list(["{file}: {layout}, {rows:,} rows".format(**file) for file in summary["files"]])
    yield f"Left out: {_reasons(summary['left_out'])}"
    if lost := summary["ungraded_images"]:
        yield f"Images left without a grade ({len(lost):,}):{bullet_list(lost)}"
    counts = list(summary["class_counts"].items())
    yield f"Classes ({len(counts):,}):"
    width = max(len(name) for name, _ in counts[:_CLASSES_SHOWN])
    yield from (f"  {name:{width}}  {n:9,}  {n / summary['grades']:6.1%}" for name, n in counts[:_CLASSES_SHOWN])
    if len(counts) > _CLASSES_SHOWN:
        yield "  ... --json has the others"
    yield f"Grades a grader: {spread.format(**_spread(list(summary['workloads'].values())))}"
    yield f"Graders an image: {spread.format(**summary['graders_per_image'])}"
    yield f"Regrades: {summary['repeat_grades']:,}"
    yield f"Graders who share no image: {len(summary['isolated_graders']):,}"
    yield f"Agreement between graders: {figure('agreement_between', '.1%', 'no image has two graders')}"
    yield f"Agreement within a grader: {figure('agreement_within', '.1%', 'nobody regraded')}"
    yield f"Krippendorff's alpha: {figure('krippendorff_alpha', '.3f', 'it needs shared images of two classes')}"
    yield f"Columns for `privileged`: {', '.join(summary['privileged_candidates'])}"
    if run := summary.get("run"):
        yield "A run would have {train:,} training, {val:,} validation and {test:,} test images".format(**run["images"])
        yield f"  images set aside: {_reasons(run['excluded_images'])}"
        yield f"  grades left out: {_reasons(run['excluded_grades'])}"
