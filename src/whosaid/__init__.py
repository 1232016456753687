"""Learn image classifiers from each grader's own grades."""

import importlib
from typing import TYPE_CHECKING, Any

from whosaid.core.errors import InputError

if TYPE_CHECKING:
    from whosaid.api import Consensus, find_consensus, read_grades
    from whosaid.data.grades import Grades
    from whosaid.training.estimator import CrowdClassifier

__all__ = ["Consensus", "CrowdClassifier", "Grades", "InputError", "find_consensus", "read_grades"]


def __getattr__(name: str) -> Any:
    # On first use, because a served model imports this package without the readers' libraries.
    if name == "CrowdClassifier":
        return importlib.import_module("whosaid.training.estimator").CrowdClassifier
    if name in __all__:
        return getattr(importlib.import_module("whosaid.api"), name)
    raise AttributeError(f"module 'whosaid' has no attribute {name!r}")
