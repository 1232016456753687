"""The frozen backbone as a stored graph, and the embedding of prepared pictures with it."""

import io
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from whosaid.config.learning import Backbone
from whosaid.core import storage
from whosaid.inference.graphs import Graph, export_graph
from whosaid.inference.prepare import flipped
from whosaid.training.features.backbones import frozen_backbone
from whosaid.training.features.pretrained import fetch_weights


def store_backbone(backbone: Backbone, archive: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        weights, graph = Path(scratch, "weights"), Path(scratch, "graph")
        fetch_weights(backbone, weights)
        embed, variables = frozen_backbone(backbone, weights)
        pixels = tf.TensorSpec([None, backbone.image_size, backbone.image_size, 3], tf.uint8)
        export_graph(graph, lambda inputs: {"embedding": embed(inputs["pixels"])}, variables, {"pixels": pixels})
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as packed:
            for path in sorted(graph.rglob("*")):
                packed.write(path, path.relative_to(graph))
    storage.write_bytes(archive, content.getvalue())


def unpack_backbone(archive: str, folder: Path) -> None:
    with storage.open_file(archive) as file, zipfile.ZipFile(file) as packed:
        packed.extractall(folder)


class Embedder:
    def __init__(self, archive: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            unpack_backbone(archive, Path(scratch))
            self._graph = Graph(Path(scratch))

    def __call__(self, pictures: Sequence[np.ndarray], views: int) -> np.ndarray:
        """[pictures, views, width]"""
        pixels = np.stack(pictures)
        return np.stack([self._graph({"pixels": flipped(pixels, view)})["embedding"] for view in range(views)], axis=1)
