"""Pi-DUAL (Wang et al., 2023): logits = (1 - γ(a)) f(x) + γ(a) ε(a), where `a` has a random code. It serves f."""

import tensorflow as tf

from whosaid.config.hyperparameters import Training
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Dataset
from whosaid.training.layers import dense
from whosaid.training.methods.no_pi import NoPrivileged
from whosaid.training.methods.per_grade import PrivilegedEmbedding


class PiDual(NoPrivileged):
    random_code = True

    def __init__(self, data: Dataset, settings: Training, width: int) -> None:
        super().__init__(data, settings, width)
        hidden = settings.privileged_width
        self.embed = PrivilegedEmbedding(data.privileged_size, hidden, settings.random_length)
        self.noise_hidden, self.gate_hidden = (dense(hidden, hidden, activation="relu") for _ in range(2))
        self.noise, self.gate = dense(hidden, self.n_classes), dense(hidden, 1, activation="sigmoid")

    def grade_logits(self, batch: Tensors) -> tf.Tensor:
        e = self.embed.of_grades(batch)
        gate = self.gate(self.gate_hidden(e))
        return (1 - gate) * super().grade_logits(batch) + gate * self.noise(self.noise_hidden(e))
