"""What the evaluation stage stores.

served.npz     the chosen model's probabilities for each split, and the splits' rows of the snapshot
rightness.npz  each method's on each test image
"""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from whosaid.core.formats import Manifest
from whosaid.data.prepared import Records
from whosaid.evaluation.metrics import BINARY_METRICS, METRICS
from whosaid.evaluation.stored_fits import FitDetails
from whosaid.inference.decision import Decision
from whosaid.inference.recipe import Recipe


class MethodTraining(BaseModel):
    best: int
    fits: list[FitDetails]


class StoredEvaluation(Manifest):
    FORMAT = "evaluation"

    results: dict[str, Any]  # the part of results.json that evaluation knows
    training: dict[str, MethodTraining]
    heads: Records
    recipes: dict[str, list[Recipe]]
    served: Decision
    embeddings: str | None = None  # where the chosen model's first network keeps its own, if it is fine-tuned

    @property
    def method(self) -> str:
        return self.results["selected"]

    @property
    def replicate(self) -> int:
        return self.results["selected_replicate"]

    @property
    def recipe(self) -> Recipe:
        return next(own for own in self.recipes[self.method] if self.replicate in own.members[0].replicates)


def served_test_probabilities(evaluation_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    """The usable test rows of the snapshot, and the chosen model's probabilities for them."""
    with np.load(evaluation_dir / "served.npz") as stored:
        return stored["test_rows"], stored["test"]


TITLES = {
    "error": "error %",
    "binary_error": "binary error %",
    "binary_auc": "binary AUC %",
    "spec_at_97_sens": "spec@97%sens",
    "nll": "NLL",
    "ece": "ECE %",
    "qwk": "kappa %",
}


def cell(summary: dict[str, Any] | None, metric: str) -> str:
    if summary is None:
        return "-"
    if summary["mean"] is None:
        return "undefined"
    digits = 3 if metric == "nll" else 2
    spread = f" ± {summary['std']:.{digits}f}" if len(summary["replicates"]) > 1 else ""
    return f"{summary['mean']:.{digits}f}{spread}"


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def _binary_loss_table(methods: dict[str, Any]) -> list[str]:
    """The paper's Table 5."""
    if not {"bn", "bn-binary"} <= methods.keys():
        return []
    rows = [[TITLES[m], *(cell(methods[name]["test"][m], m) for name in ("bn-binary", "bn"))] for m in BINARY_METRICS]
    return [*aligned([["baseline trained with", "binary loss", "all classes"], *rows]), ""]


def _skip_notes(skipped: dict[str, str]) -> list[str]:
    groups = {reason: [name for name in skipped if skipped[name] == reason] for reason in skipped.values()}
    return [f"Skipped {', '.join(names)}: {reason}" for reason, names in groups.items()]


def format_table(results: dict[str, Any]) -> str:
    methods = results["methods"]
    shown = [metric for metric in METRICS if any(metric in method["test"] for method in methods.values())]
    rows = [["method", "val error %", *(TITLES[metric] for metric in shown)]]
    for name, method in methods.items():
        label = f"{name} *" if name == results["selected"] else name
        rows.append(
            [label, cell(method["val"].get("error"), "error"), *(cell(method["test"].get(m), m) for m in shown)]
        )
    leader = results.get("leader")
    lines = [
        *_binary_loss_table(methods),
        f"Scores on {results['data']['images']['test']:,} test images, mean ± standard deviation over replicates",
        *aligned(rows),
        f"* chosen on validation; a method must clearly beat {leader} there" if leader else "* chosen on validation",
        *_skip_notes(results["skipped"]),
        *(f"{metric} is undefined: {reason}" for metric, reason in results["undefined"].items()),
    ]
    if results.get("provisional"):
        lines.append("Provisional: the test labels are the graders' own consensus, since there is no data.reference")
    return "\n".join(lines)
