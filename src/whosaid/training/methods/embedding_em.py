"""The linear classifier of `consensus.embedding_em`, trained on from there against that method's posterior."""

import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset, Split
from whosaid.training.examples import Examples
from whosaid.training.layers import dense
from whosaid.training.methods.base import Method
from whosaid.training.noise import Noise


class EmbeddingEmNet(Method):
    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        self.posterior = data.consensus["posterior"].astype(np.float32)
        mean, scale = data.standardisation
        kernel = data.consensus["kernel"]
        self.head = dense(width, self.n_classes, kernel_initializer="zeros")
        self.head.set_weights([kernel / scale[:, None], data.consensus["bias"] + mean @ kernel])

    def supervision(self, split: Split) -> Examples:
        return Examples(len(split), {"target": self.posterior})

    def image_losses(self, batch: Tensors, noise: Noise) -> tf.Tensor:
        return self.cross_entropy(batch["target"], tf.nn.log_softmax(self.head(batch["representation"])))

    def predict(self, batch: Tensors) -> Tensors:
        return {"probabilities": tf.nn.softmax(self.head(batch["representation"]))}
