"""The Kubeflow UI's own views of a run. The artifacts are KFP's, but this module needs only their methods."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from whosaid.core import storage
from whosaid.evaluation.report.diagnosis import Diagnosis

_MOST_CLASSES = 30  # the matrix travels in the task's metadata, whose size is limited


def fill_views(
    results: Mapping[str, Any], diagnosis: Diagnosis, page: Path, report: Any, metrics: Any, curves: Any
) -> None:
    storage.copy(page, report.path)
    for split, figures in results["registered"].items():
        for name, value in figures.items():
            if value is not None:
                metrics.log_metric(f"{split}_{name}", value)
    if len(diagnosis.classes) <= _MOST_CLASSES:
        curves.log_confusion_matrix(list(diagnosis.classes), diagnosis.confusion.tolist())
    if diagnosis.roc:
        curves.log_roc_curve(*diagnosis.roc)
