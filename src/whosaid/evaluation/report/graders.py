"""The graders' part of a report, and its files: graders.csv, grader_confusion.csv and graders.json."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.consensus.blocs import describe_blocs
from whosaid.consensus.graders.answer_evidence import AnswerEvidence
from whosaid.consensus.graders.evidence import Evidence
from whosaid.consensus.graders.profiles import (
    confusion_cells,
    profiles,
    pseudonym,
    with_averaging_weights,
    with_changes,
)
from whosaid.consensus.graders.reliability import FEWEST_FOR_A_STATUS, NOT_MEASURABLE, reliability
from whosaid.core.formats import checked, read_json, stamped, write_json
from whosaid.core.spreadsheet import write_columns, write_records
from whosaid.evaluation.report.thumbnails import data_uri
from whosaid.evaluation.results import StoredEvaluation

STORED = "graders.json"
_MOST_ROWS, _MOST_MATRIX_CELLS, _LARGEST_DOWNLOAD = 3000, 40_000, 700_000


def grader_section(
    evidence: Evidence | AnswerEvidence,
    evaluation: StoredEvaluation,
    earlier: Path | None,
    key: str,
    pseudonyms: bool,
    folder: Path,
) -> dict[str, Any]:
    """`earlier` is the last run's graders.json, and `key` the secret behind pseudonyms."""
    found = reliability(evidence) if isinstance(evidence, Evidence) else evidence.reliability
    classes = evidence.names.classes
    facts = [fit.model_extra or {} for training in evaluation.training.values() for fit in training.fits]
    weights = [own["head_weights"] for own in facts if "head_weights" in own]
    heads = {grader.id: grader.head for grader in evaluation.heads.graders}
    rows = with_averaging_weights(profiles(evidence, found), heads, evaluation.heads.own_heads, weights)
    rows = with_changes(rows, _under_real_names(earlier, evidence.names.graders, key) if earlier else None)
    if pseudonyms:
        rows = [row | {"grader_id": pseudonym(row["grader_id"], key)} for row in rows]
    # Never in the order of the real names, which would give pseudonyms away.
    order = sorted(range(len(rows)), key=lambda j: (-rows[j]["images"], rows[j]["grader_id"]))
    listed = [rows[j] for j in order]
    write_json(folder / STORED, stamped("graders", {"graders": listed}))
    write_records(folder / "graders.csv", listed)
    matrices = _write_confusion(evidence, rows, order, folder) if isinstance(evidence, Evidence) else defaultdict(dict)
    measured = [row["reliability"] for row in rows if row["compared_images"] >= FEWEST_FOR_A_STATUS]
    found_blocs = evidence.annotators.blocs if isinstance(evidence, Evidence) else evidence.consensus.blocs
    blocs = [replace(bloc, graders=np.sort(np.argsort(order)[bloc.graders])) for bloc in found_blocs]
    download = (folder / "graders.csv").read_bytes()
    return {
        "rows": [
            rows[j] | {"matrix": matrices[j], "mistakes": _commonest_mistakes(matrices[j])} for j in order[:_MOST_ROWS]
        ],
        "count": len(rows),
        "classes": classes,
        "show_matrices": len(classes) <= 15 and len(rows) * len(classes) ** 2 <= _MOST_MATRIX_CELLS,
        "columns": {key for key in rows[0] if any(row[key] not in (None, "") for row in rows)} | {"reliability"},
        "crowd": found.crowd,
        "blocs": describe_blocs(blocs, [row["grader_id"] for row in listed]) if blocs else "",
        "statuses": {status: int((found.status == status).sum()) for status in ("expert", "exclude", NOT_MEASURABLE)},
        "histogram": [np.histogram(own, 20, (0, 1))[0].tolist() for own in (measured, found.accuracy.value)],
        "fewest": FEWEST_FOR_A_STATUS,
        "download": data_uri("text/csv", download) if len(download) <= _LARGEST_DOWNLOAD else None,
    }


def _write_confusion(
    evidence: Evidence, rows: Sequence[Mapping[str, Any]], order: Sequence[int], folder: Path
) -> dict[int, dict[tuple[int, int], float]]:
    """Returns each grader's matrix."""
    cells, classes = confusion_cells(evidence), evidence.names.classes
    by_row = np.argsort(np.argsort(order)[cells["grader_id"]], kind="stable")
    names = {"grader_id": [row["grader_id"] for row in rows], "true_class": classes, "given_class": classes}
    named = {key: np.array(names[key], object)[own] if key in names else own.round(4) for key, own in cells.items()}
    write_columns(folder / "grader_confusion.csv", {key: own[by_row] for key, own in named.items()})

    matrices: dict[int, dict[tuple[int, int], float]] = defaultdict(dict)
    for j, truth, given, count in zip(*(own.tolist() for own in list(cells.values())[:4]), strict=True):
        matrices[j][truth, given] = count
    return matrices


def _under_real_names(stored: Path, names: Sequence[str], key: str) -> list[dict[str, Any]]:
    real = {pseudonym(name, own): name for name in names for own in (key, "")}  # release 0.2 could do without a key
    rows = checked(read_json(stored), "graders", str(stored))["graders"]
    return [row | {"grader_id": real.get(row["grader_id"], row["grader_id"])} for row in rows]


def _commonest_mistakes(matrix: Mapping[tuple[int, int], float]) -> list[tuple[int, int, float]]:
    wrong = [(truth, given, count) for (truth, given), count in matrix.items() if truth != given and count >= 1.5]
    return sorted(wrong, key=lambda cell: -cell[2])[:2]
