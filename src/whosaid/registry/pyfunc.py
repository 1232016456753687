"""MLflow's way into a stored classifier. Stored models name this module, so it must keep its name."""

from pathlib import Path
from typing import Any

import pandas as pd

from whosaid.inference.classifier import Classifier
from whosaid.inference.request_items import request_items


class _Model:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        rows = self._classifier.classify(request_items(model_input, self._classifier.encoder))
        # A failed item's numbers stay None: NaN is not valid in the server's JSON.
        dtype = object if any(row["error"] for row in rows) else None
        return pd.DataFrame(rows, index=model_input.index, columns=self._classifier.columns, dtype=dtype)


def _load_pyfunc(data_path: str) -> _Model:
    return _Model(Classifier(Path(data_path)))
