"""A stored classifier behind a server. Each model has its own copy of this module and of what it imports."""

import os
import threading
from pathlib import Path
from typing import Any

import pandas as pd

from whosaid.core.errors import InputError
from whosaid.inference.classifier import GROUP_COLUMNS, Classifier
from whosaid.inference.decode import decoding_at_most
from whosaid.inference.request_items import request_ids, request_items

GROUP = "group"
ID_COLUMNS = ("image_id", "id")
_PIXELS_VARIABLE = "WHOSAID_MAX_PIXELS"
_USUAL_PIXELS = 25_000_000


def _pixel_limit() -> int:
    text = os.environ.get(_PIXELS_VARIABLE) or str(_USUAL_PIXELS)
    if not text.isdecimal() or not int(text):
        raise InputError(f"{_PIXELS_VARIABLE}={text}: give a number of pixels, such as {_USUAL_PIXELS}.")
    return int(text)


class ServedModel:
    def __init__(self, classifier: Classifier, columns: list[str]) -> None:
        self._classifier = classifier
        self._columns = columns
        self._most_pixels = _pixel_limit()
        self._turn = threading.Lock()  # the limit bounds memory only while one picture is decoded at a time

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        classifier, columns = self._classifier, self._columns
        with self._turn, decoding_at_most(self._most_pixels):
            rows = classifier.classify(request_items(model_input, classifier.encoder))
        others = [name for name in model_input if name not in classifier.encoder.columns]
        if GROUP in others and classifier.manifest.group_threshold is not None:
            groups = ["" if group is None else str(group) for group in request_ids(model_input[GROUP])]
            decisions = classifier.decide_groups(rows, groups)
            rows = [row | decision for row, decision in zip(rows, decisions, strict=True)]
            columns = [*columns, *GROUP_COLUMNS]
        for name in ID_COLUMNS:
            if name in others:
                rows = [row | {name: own} for row, own in zip(rows, request_ids(model_input[name]), strict=True)]
                columns = [*columns, name]
        # Missing cells stay None: NaN is not valid in the server's JSON.
        table = pd.DataFrame(rows, index=model_input.index, columns=columns, dtype=object)
        return table.apply(lambda column: column if column.isna().any() else column.infer_objects())


def _load_pyfunc(data_path: str) -> ServedModel:
    if "__pyfunc_model_path__" in os.environ:  # this process is `mlflow models serve`
        # It makes a table of each request, which Arrow's strings would refuse for one broken character.
        pd.set_option("mode.string_storage", "python")
    classifier = Classifier(Path(data_path))
    return ServedModel(classifier, classifier.columns)
