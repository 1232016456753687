"""Networks that come as ONNX files, run by ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from whosaid.core.errors import InputError
from whosaid.core.machine import usable_cores

_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}
_TYPES |= {"int64": np.int64, "int32": np.int32}


class OnnxNetwork:
    def __init__(self, path: Path, output: str | None) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its failures are raised too
        options.intra_op_num_threads = usable_cores()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # decoding wants the cores too
        self.name = path.name
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's own types have no common base
            raise self.unfit(f"ONNX Runtime cannot load it ({str(error)[:300]})") from error
        self.inputs = {node.name: node for node in self._session.get_inputs()}
        self.outputs = outputs = [node.name for node in self._session.get_outputs()]
        self._output = output or outputs[0]
        if self._output not in outputs:
            raise InputError(f"{self.name}: no output {output!r}. Set backbone.output to one of {', '.join(outputs)}.")

    def unfit(self, fault: str) -> InputError:
        return InputError(
            f"{self.name}: {fault}. Export it as docs/encoders.md shows, or correct the backbone section."
        )

    def type_of(self, name: str) -> Any:
        return _TYPES.get(self.inputs[name].type.removeprefix("tensor(").removesuffix(")"), np.float32)

    def __call__(self, arrays: dict[str, np.ndarray]) -> np.ndarray:
        """Takes the inputs that it knows from `arrays`, in batches of its own size where that is fixed."""
        count = len(next(iter(arrays.values())))
        fixed = next(iter(self.inputs.values())).shape[0]
        size = fixed if isinstance(fixed, int) and fixed > 0 else count
        parts = []
        for start in range(0, count, size):
            rows = np.arange(start, start + size).clip(max=count - 1)
            try:
                feed = {name: arrays[name][rows].astype(self.type_of(name), copy=False) for name in self.inputs}
                parts.append(self._session.run([self._output], feed)[0])
            except Exception as error:
                raise self.unfit(f"it does not run on these items ({str(error)[:300]})") from error
        return np.concatenate(parts)[:count]


def picture_input(network: OnnxNetwork) -> tuple[str, bool, int | None]:
    """The input's name, whether its channels come first, and its size where that is fixed."""
    shapes = {name: node.shape for name, node in network.inputs.items()}
    name, shape = next(iter(shapes.items()), ("", []))
    if len(shapes) != 1 or len(shape) != 4:
        raise network.unfit(f"a picture backbone has one input of 4 dimensions, and this has {shapes}")
    channels_first = shape[3] not in (1, 3)
    sides = {side for side in (shape[2:] if channels_first else shape[1:3]) if isinstance(side, int) and side > 0}
    if len(sides) > 1:
        raise network.unfit(f"its input {shape} is not square")
    return name, channels_first, min(sides, default=None)


class OnnxPictures:
    def __init__(
        self, folder: Path, file: str, mean: Sequence[float], std: Sequence[float], output: str | None, pooling: str
    ) -> None:
        self._network = OnnxNetwork(folder / file, output)
        self._input, self._channels_first, _ = picture_input(self._network)
        self._grey = self._network.inputs[self._input].shape[1 if self._channels_first else 3] == 1
        self._scale = 1 / (255 * np.array(std, np.float32))
        self._offset = -np.array(mean, np.float32) / np.array(std, np.float32)
        self._pooling = pooling

    def encode(self, items: np.ndarray) -> np.ndarray:
        values = items if self._network.type_of(self._input) == np.uint8 else items * self._scale + self._offset
        if self._grey:
            values = values.mean(axis=3, keepdims=True)
        output = self._network({self._input: values.transpose(0, 3, 1, 2) if self._channels_first else values})
        if output.ndim == 4:
            return output.mean(axis=(2, 3) if self._channels_first else (1, 2), dtype=np.float32)
        if output.ndim == 3:
            return output[:, 0] if self._pooling == "first" else output.mean(axis=1, dtype=np.float32)
        return output
