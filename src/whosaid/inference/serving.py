"""A stored classifier behind a server. Each model has its own copy of this module and of what it imports."""

import base64
import os
import threading
from pathlib import Path
from typing import Any

import pandas as pd

from whosaid.core.errors import InputError
from whosaid.inference.classifier import Classifier
from whosaid.inference.contents import ItemError, Kind, text_bytes, text_of, vector_bytes
from whosaid.inference.decode import decoding_at_most
from whosaid.inference.encoder import EncoderSpec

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
        if GROUP in others and any(own.group_threshold is not None for own in classifier.manifests.values()):
            groups = ["" if group is None else str(group) for group in request_ids(model_input[GROUP])]
            decisions = classifier.decide_groups(rows, groups)
            rows = [row | decision for row, decision in zip(rows, decisions, strict=True)]
            columns = [*columns, *classifier.group_columns]
        for name in ID_COLUMNS:
            if name in others:
                rows = [row | {name: own} for row, own in zip(rows, request_ids(model_input[name]), strict=True)]
                columns = [*columns, name]
        # Missing cells stay None: NaN is not valid in the server's JSON.
        table = pd.DataFrame(rows, index=model_input.index, columns=columns, dtype=object)
        return table.apply(lambda column: column if column.isna().any() else column.infer_objects())


def _prepare_mlflows_server() -> None:
    from mlflow import MlflowException
    from mlflow.pyfunc import scoring_server

    # It makes a table of each request, which Arrow's strings would refuse for one broken character.
    pd.set_option("mode.string_storage", "python")
    invocations = scoring_server.invocations

    def refusing_deep_json(*request: Any) -> Any:
        try:
            return invocations(*request)
        except RecursionError:  # the server would take it for a fault of its own
            raise MlflowException.invalid_parameter_value("The request's JSON is nested too deeply.") from None

    scoring_server.invocations = refusing_deep_json


def _load_pyfunc(data_path: str) -> ServedModel:
    if "__pyfunc_model_path__" in os.environ:  # this process is `mlflow models serve`
        _prepare_mlflows_server()
    classifier = Classifier(Path(data_path))
    return ServedModel(classifier, classifier.columns)


def request_items(table: Any, encoder: EncoderSpec) -> list[bytes | ItemError]:
    """`table` is a DataFrame with the column named after the kind of item, or with the columns of training."""
    if encoder.kind in table:
        cells = list(table[encoder.kind])
    elif encoder.columns and all(name in table for name in encoder.columns):
        rows = table[list(encoder.columns)].to_numpy()
        is_column_a_feature = len(encoder.columns) == encoder.width  # or else one column holds texts or lists
        cells = list(rows if is_column_a_feature else rows[:, 0])
    else:
        absent = [name for name in encoder.columns if name not in table]
        further = f", or the columns of training, of which {absent[0]!r} is missing" if absent else ""
        raise InputError(f"The model needs a column named {encoder.kind!r}{further}.")
    return [_content(cell, encoder.kind) for cell in cells]


def request_ids(column: Any) -> list[Any]:
    """As the caller sent them. Beside a gap, pandas has made floats of whole numbers."""
    is_gap = column.isna().tolist()
    cells = [None if gap else cell for cell, gap in zip(column.tolist(), is_gap, strict=True)]
    if any(is_gap):
        return [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]
    return cells


def _content(cell: Any, kind: Kind) -> bytes | ItemError:
    try:
        return vector_bytes(cell) if kind == "features" else _file_or_text(cell, kind)
    except ItemError as error:
        return error


def _file_or_text(cell: Any, kind: Kind) -> bytes:
    if isinstance(cell, list):  # MLflow makes one row of a dictionary of lists of texts
        raise ItemError(f"no {kind}: the cell holds a list. From Python, send a DataFrame with a row an item")
    if not isinstance(cell, str | bytes | bytearray):
        raise ItemError(f"no {kind}: the cell is null, or holds something else")
    if kind == "text":
        return text_bytes(cell if isinstance(cell, str) else text_of(bytes(cell)))
    if not isinstance(cell, str):
        return bytes(cell)
    try:
        return base64.b64decode("".join(cell.split()), validate=True)
    except ValueError:
        raise ItemError("not valid base64") from None
