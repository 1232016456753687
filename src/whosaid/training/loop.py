"""The one training loop, for every method, backbone mode and number of devices."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from whosaid.config.training import Optimisation
from whosaid.errors import RunError
from whosaid.graphs import Tensors
from whosaid.training.examples import Examples
from whosaid.training.feed import Feed
from whosaid.training.network import Network, assign, read
from whosaid.training.noise import Noise
from whosaid.training.optimizer import HeadRateAdam, PolyakAverage
from whosaid.training.predictor import Predictor


class DivergedError(RunError):
    """The loss or the predictions stopped being numbers."""


@dataclass(frozen=True)
class Validation:
    inputs: Examples
    # From probabilities to figures by name, lower being better. The first decides, and the next break ties.
    score: Callable[[np.ndarray], dict[str, float]]


@dataclass
class Fit:
    """The best epoch so far, and the learning curve."""

    weights: list[np.ndarray] = field(default_factory=list)
    score: tuple[float, ...] = (math.inf,)
    best_epoch: int = 0
    last_epoch: int = 0
    curve: list[dict[str, float]] = field(default_factory=list)


class Trainer:
    """Traces its step once and then fits any number of replicates. `network` was built in the strategy's scope."""

    def __init__(self, network: Network, settings: Optimisation, strategy: tf.distribute.Strategy) -> None:
        self.network, self.predictor = network, Predictor(network, strategy)
        self._settings, self._strategy = settings, strategy
        with strategy.scope():
            heads = len(network.method.trainable_variables)
            self._optimizer = HeadRateAdam(network.trainable, heads, settings.head_learning_rate_ratio)
        self._fresh_optimizer = read(self._optimizer.variables)
        self._polyak = PolyakAverage(network.trainable, settings.polyak_decay)
        self.run_steps = tf.function(self._steps, autograph=False)

    def fit(self, examples: Examples, validation: Validation, seed: int, start_competes: bool = False) -> Fit:
        """Leaves the network at the epoch that validation prefers; with `start_competes`, that may be epoch 0."""
        settings = self._settings
        self.network.reset(seed)
        assign(self._optimizer.variables, self._fresh_optimizer)
        validation_batches = self.predictor.batches(validation.inputs)
        fit = Fit()
        if start_competes:
            self._validate(fit, validation, validation_batches, {})
        feed = Feed(examples, settings.batch_size, self._strategy)
        batches = iter(feed.shuffled(seed, range(fit.last_epoch, settings.epochs)))
        while fit.last_epoch < min(settings.epochs, fit.best_epoch + settings.patience):
            self._optimizer.learning_rate = settings.learning_rate * settings.learning_rate_decay**fit.last_epoch
            loss = float(self.run_steps(batches, tf.constant(feed.steps))) / feed.steps
            fit.last_epoch += 1
            if not math.isfinite(loss):
                raise DivergedError(f"the loss became NaN or infinite in epoch {fit.last_epoch}")
            with self._polyak.in_place():
                self._validate(fit, validation, validation_batches, {"train_loss": loss})
        assign(self.network.variables, fit.weights)
        return fit

    def _validate(self, fit: Fit, validation: Validation, batches: Any, figures: dict[str, float]) -> None:
        probabilities = self.predictor(batches, validation.inputs.count)["probabilities"]
        if not np.isfinite(probabilities).all():
            raise DivergedError(f"the predictions became NaN in epoch {fit.last_epoch}")
        score = validation.score(probabilities)
        fit.curve.append({"epoch": fit.last_epoch, **figures, **{f"val_{name}": v for name, v in score.items()}})
        if tuple(score.values()) < fit.score:
            fit.score, fit.best_epoch = tuple(score.values()), fit.last_epoch
            fit.weights = read(self.network.variables)

    def _steps(self, batches: Any, steps: tf.Tensor) -> tf.Tensor:
        """The sum of the next steps' losses. Looping inside the graph spares each step Python's overhead."""

        def step(done: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            loss = self._strategy.run(self._step_on_device, (next(batches),))
            self._polyak.update(self._optimizer.iterations.value)
            return done + 1, total + self._strategy.reduce("SUM", loss, axis=None)

        return tf.while_loop(lambda done, _: done < steps, step, (0, 0.0), parallel_iterations=1)[1]

    def _step_on_device(self, batch: Tensors) -> tf.Tensor:
        devices, device_batch = self._strategy.num_replicas_in_sync, self._settings.batch_size
        with tf.GradientTape() as tape:
            loss = self.network.loss(batch, Noise(batch, device_batch, device_batch * devices), devices)
        variables = self.network.trainable
        gradients = tape.gradient(loss, [variable.value for variable in variables], unconnected_gradients="zero")
        self._optimizer.apply([tf.convert_to_tensor(gradient) for gradient in gradients], variables)
        return loss
