"""Adam with a learning rate of their own for the heads, and Polyak averaging (Guan et al., Appendix F)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from whosaid.training.network import Network, read


class _HeadRateAdam(keras.optimizers.Adam):
    """The variables that it is built on learn at `head_ratio` times the rate from the `first_head`th on."""

    def __init__(self, first_head: int, head_ratio: float) -> None:
        super().__init__(learning_rate=1.0, name="adam")
        self._first_head, self._head_ratio = first_head, head_ratio

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        """Keras's own step as one kernel. On embeddings, launching twenty costs more than the arithmetic."""
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate * (self._head_ratio if index >= self._first_head else 1.0),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


class _SharedLossScale(keras.optimizers.LossScaleOptimizer):
    """Skips a step on every device when any overflowed. Keras asks only the first, and then sums all gradients."""

    def check_finite(self, grads: Any) -> tf.Tensor:
        overflowed = tf.cast(~super().check_finite(grads), tf.float32)
        return tf.distribute.get_replica_context().all_reduce("SUM", overflowed) == 0


def build_optimizer(network: Network, head_ratio: float, precision: str) -> keras.optimizers.Optimizer:
    optimizer = _HeadRateAdam(len(network.trunk.trainable_variables), head_ratio)
    if precision == "mixed_float16":  # small gradients would round to zero
        optimizer = _SharedLossScale(optimizer)
    optimizer.build(network.trainable)
    return optimizer


class PolyakAverage:
    """A moving average of weights and batch statistics. In a short run, Keras's own keeps much of the random start."""

    def __init__(self, variables: Sequence, decay: float) -> None:
        self._variables = [variable for variable in variables if decay and variable.dtype == "float32"]
        self._decay = decay
        self.averages = [tf.Variable(value, trainable=False) for value in read(self._variables)]
        self._swap = tf.function(self._exchange, autograph=False).get_concrete_function() if decay else lambda: None

    def update(self, steps_taken: tf.Tensor) -> None:
        steps = tf.cast(steps_taken, tf.float32)
        decay = tf.minimum(self._decay, tf.nn.relu(steps - 1) / (steps + 8))
        for average, variable in zip(self.averages, self._variables, strict=True):
            # In this form the first step, whose decay is 0, forgets the last replicate to the last bit.
            average.assign(decay * average + (1 - decay) * variable.value)

    def _exchange(self) -> None:
        for average, variable in zip(self.averages, self._variables, strict=True):
            live = tf.identity(variable.value)
            variable.value.assign(average)
            average.assign(live)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """The network has the averaged weights inside this block."""
        self._swap()
        yield
        self._swap()
