"""A whosaid model behind MLServer, and so behind KServe. It speaks the Open Inference Protocol.

MLServer's own MLflow runtime decodes whole columns, so one bad cell would fail its request.
"""

import asyncio
import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
from mlserver import MLModel
from mlserver.errors import InferenceError
from mlserver.types import InferenceRequest, InferenceResponse, MetadataTensor, Parameters, RequestInput, ResponseOutput

from whosaid.core.errors import InputError
from whosaid.inference.classifier import Classifier, column_types, group_column_types
from whosaid.inference.serving import ServedModel
from whosaid.registry.locate import classifier_folder

_DATATYPES = {"string": "BYTES", "double": "FP64", "boolean": "BOOL"}
_MISSING = {"BYTES": "", "FP64": math.nan}  # tensors have no null; a referral is never missing


class Runtime(MLModel):
    async def load(self) -> bool:
        self._files = ExitStack()  # an encoder may read its files at any time
        folder = self._files.enter_context(classifier_folder(self.settings.parameters.uri, None))
        self._classifier = classifier = Classifier(folder)
        self._model = ServedModel(classifier, classifier.columns)
        types = column_types(classifier.form, classifier.manifests)
        types |= group_column_types(classifier.form, classifier.manifests)
        self._datatypes = {name: _DATATYPES[kind] for name, kind in types.items()}
        encoder = classifier.encoder
        datatype, shape = ("FP32", [-1, encoder.width]) if encoder.kind == "features" else ("BYTES", [-1])
        self.inputs = [MetadataTensor(name=encoder.kind, datatype=datatype, shape=shape)]
        self.outputs = [
            MetadataTensor(name=name, datatype=self._datatypes[name], shape=[-1]) for name in classifier.columns
        ]
        return True

    async def unload(self) -> bool:
        self._files.close()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        columns = {given.name: pd.Series(_cells(given), dtype=object) for given in payload.inputs}
        if len({len(cells) for cells in columns.values()}) > 1:
            lengths = ", ".join(f"{name} has {len(cells)}" for name, cells in columns.items())
            raise InferenceError(f"Every input needs one row an item, but {lengths}.")
        try:
            answers = await asyncio.to_thread(self._model.predict, pd.DataFrame(columns))  # probes go on meanwhile
        except InputError as error:
            raise InferenceError(str(error)) from None
        wanted = [output.name for output in payload.outputs or ()] or list(answers)
        if unknown := [name for name in wanted if name not in answers]:
            raise InferenceError(f"The model has no output {unknown[0]!r}. It has {', '.join(answers)}.")
        return InferenceResponse(
            model_name=self.name,
            model_version=self._classifier.version,
            outputs=[_output(name, self._datatypes.get(name, "BYTES"), answers[name].tolist()) for name in wanted],
        )


def _cells(given: RequestInput) -> list[Any]:
    """One an item, from data that is flat or nested."""
    data = given.data.root
    cells = list(data) if isinstance(data, list | np.ndarray) else [data]
    rows, width = (given.shape or [1])[0], math.prod(given.shape[1:])
    if len(cells) == rows and any(isinstance(cell, list) for cell in cells):
        cells = [cell[0] if given.name != "features" and isinstance(cell, list) and cell else cell for cell in cells]
    elif len(cells) != rows * width:
        raise InferenceError(f"{given.name} has {len(cells)} values, which its shape {given.shape} does not hold.")
    elif given.name == "features":
        cells = [cells[row * width : (row + 1) * width] for row in range(rows)]
    if given.name == "image" and not (given.parameters and given.parameters.content_type == "base64"):
        return cells  # gRPC's bytes are the file itself
    if given.name == "text":
        return cells
    return [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells]


def _output(name: str, datatype: str, cells: list[Any]) -> ResponseOutput:
    data = [_MISSING[datatype] if cell is None else cell for cell in cells]
    parameters = None
    if datatype == "BYTES":
        data = [str(cell).encode(errors="replace") for cell in data]
        parameters = Parameters(content_type="str")
    return ResponseOutput(name=name, datatype=datatype, shape=[len(data)], data=data, parameters=parameters)
