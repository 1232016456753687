"""Learn classifiers from each grader's own grades."""

import pkgutil
from typing import TYPE_CHECKING, Any

from whosaid.core.errors import InputError

if TYPE_CHECKING:
    from whosaid.api import Consensus, audit, find_consensus, read_grades, read_questions
    from whosaid.config.hyperparameters import Training as MethodSettings
    from whosaid.config.method_registry import EstimatorEntry, MethodEntry
    from whosaid.data.grades import Grades
    from whosaid.training.conformance import check_method
    from whosaid.training.estimator import CrowdClassifier, CrowdRegressor
    from whosaid.training.methods.base import Method
    from whosaid.training.methods.estimators import Estimator

__all__ = [
    "Consensus",
    "CrowdClassifier",
    "CrowdRegressor",
    "Estimator",
    "EstimatorEntry",
    "Grades",
    "InputError",
    "Method",
    "MethodEntry",
    "MethodSettings",
    "audit",
    "check_method",
    "find_consensus",
    "read_grades",
    "read_questions",
]
_ELSEWHERE = {
    "CrowdClassifier": "training.estimator:CrowdClassifier",
    "Estimator": "training.methods.estimators:Estimator",
    "EstimatorEntry": "config.method_registry:EstimatorEntry",
    "CrowdRegressor": "training.estimator:CrowdRegressor",
    "Method": "training.methods.base:Method",
    "MethodEntry": "config.method_registry:MethodEntry",
    "MethodSettings": "config.hyperparameters:Training",
    "check_method": "training.conformance:check_method",
}


def __getattr__(name: str) -> Any:
    # On first use, because each name needs other libraries, and some of those take seconds to import.
    if name in __all__:
        return pkgutil.resolve_name("whosaid." + _ELSEWHERE.get(name, f"api:{name}"))
    raise AttributeError(f"module 'whosaid' has no attribute {name!r}")
