"""MLflow's way into a stored classifier. Each model has its own copy of this module and of what it imports."""

from pathlib import Path
from typing import Any

import pandas as pd

from whosaid.inference.classifier import GROUP_COLUMNS, Classifier
from whosaid.inference.request_items import request_items

GROUP = "group"


class ServedModel:
    def __init__(self, classifier: Classifier, columns: list[str]) -> None:
        self._classifier = classifier
        self._columns = columns

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        classifier, columns = self._classifier, self._columns
        rows = classifier.classify(request_items(model_input, classifier.encoder))
        has_groups = GROUP in model_input and GROUP not in classifier.encoder.columns
        if has_groups and classifier.manifest.group_threshold is not None:
            decisions = classifier.decide_groups(rows, model_input[GROUP].fillna("").astype(str).tolist())
            rows = [row | decision for row, decision in zip(rows, decisions, strict=True)]
            columns = [*columns, *GROUP_COLUMNS]
        # Missing cells stay None: NaN is not valid in the server's JSON.
        table = pd.DataFrame(rows, index=model_input.index, columns=columns, dtype=object)
        return table.apply(lambda column: column if column.isna().any() else column.infer_objects())


def _load_pyfunc(data_path: str) -> ServedModel:
    classifier = Classifier(Path(data_path))
    return ServedModel(classifier, classifier.columns)
