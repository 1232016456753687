"""The one training loop, for every method, backbone mode and number of devices."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Optimisation
from whosaid.core import messages
from whosaid.core.errors import RunError
from whosaid.evaluation.scoring import rank
from whosaid.inference.graphs import Tensors
from whosaid.training.dataset import Examples
from whosaid.training.devices import Devices
from whosaid.training.feed import Feed
from whosaid.training.kept_fits import Checkpoint, Fit
from whosaid.training.layers import Noise
from whosaid.training.network import Network, Predictor, assign, read
from whosaid.training.optimizer import PolyakAverage, build_optimizer

_SECONDS_BEFORE_FIRST, _SECONDS_BETWEEN = 5, 10
_STEPS_BETWEEN_REPORTS = 20


@dataclass
class Progress:
    """What a fit tells of itself while it trains: a line now and then for people, and every epoch for MLflow."""

    method: str
    replicate: int | None  # None in a trial of the search, whose scores are no validation errors
    steps: int  # in one epoch
    epochs: int  # at most
    patience: int | None  # None where nothing stops it early
    _first_step: tuple[float, float] | None = field(default=None, init=False)  # when, and after how many epochs
    _next_line: ClassVar[float | None] = None  # one clock for all, so that many quick fits are heard from too

    def stepped(self, fit: Fit, steps_done: int) -> None:
        """Within an epoch. The pace is measured from the first call, because the first steps also trace the graph."""
        done = fit.last_epoch + steps_done / self.steps
        if self._is_due(done):
            self._say(fit, done, f"epoch {fit.last_epoch + 1} of {self._length}, step {steps_done:,} of {self.steps:,}")

    def validated(self, fit: Fit) -> None:
        last = fit.curve[-1]
        if self.replicate is not None:
            messages.epoch(messages.Epoch(self.method, self.replicate, last))
        if self._is_due(fit.last_epoch):
            error = last.get("val_error", last.get("val_binary_error"))
            figures = f"loss {last['train_loss']:.3f}, validation error {error:.1f}%"
            self._say(fit, fit.last_epoch, f"epoch {fit.last_epoch} of {self._length}, {figures}")

    @property
    def _length(self) -> str:
        return f"at most {self.epochs}" if self.patience and self.patience < self.epochs else str(self.epochs)

    def _is_due(self, done: float) -> bool:
        now = time.monotonic()
        Progress._next_line = Progress._next_line or now + _SECONDS_BEFORE_FIRST
        self._first_step = self._first_step or (now, done)
        return now >= Progress._next_line and done > self._first_step[1]

    def _say(self, fit: Fit, done: float, text: str) -> None:
        assert self._first_step
        now = time.monotonic()
        Progress._next_line = now + _SECONDS_BETWEEN
        if self.replicate is None:
            messages.progress(f"{self.method}: trying settings by cross-validation, epoch {fit.last_epoch}")
            return
        pace = (now - self._first_step[0]) / (done - self._first_step[1])
        soonest = min(self.epochs, fit.best_epoch + (self.patience or self.epochs))
        bounds = dict.fromkeys(messages.duration(pace * max(end - done, 0)) for end in (soonest, self.epochs))
        messages.progress(f"{self.method}, replicate {self.replicate}: {text}; {' to '.join(bounds)} left")


class DivergedError(RunError):
    """The loss or the predictions stopped being numbers."""


@dataclass(frozen=True)
class Validation:
    inputs: Examples
    score: Callable[[np.ndarray], dict[str, Any]]  # from probabilities to the metrics that `rank` reads


class Trainer:
    """Traces its step once and then fits any number of replicates. `network` was built in the strategy's scope."""

    def __init__(self, name: str, network: Network, settings: Optimisation, devices: Devices) -> None:
        self.network, self.predictor = network, Predictor(network, devices.strategy)
        self._name, self._settings, self._devices, self._strategy = name, settings, devices, devices.strategy
        with self._strategy.scope():
            self._optimizer = build_optimizer(network, settings.head_learning_rate_ratio, devices.precision)
        self._fresh_optimizer = read(self._optimizer.variables)
        self._polyak = PolyakAverage(network.variables, settings.polyak_decay)
        self._state = [*network.variables, *self._optimizer.variables, *self._polyak.averages]
        self._feed: Feed | None = None
        self.run_steps = tf.function(self._steps, autograph=False)

    def fit(
        self,
        examples: Examples,
        validation: Validation,
        seed: int,
        start_competes: bool = False,
        checkpoint: Checkpoint | None = None,
        epochs: int | None = None,
        replicate: int | None = None,
    ) -> Fit:
        """Leaves the network at the epoch that validation prefers; with `start_competes`, that may be epoch 0.

        With `epochs`, exactly so many are trained, and validation has no say. A `replicate` streams its curve.
        """
        settings = self._settings
        fit = self._start(seed, checkpoint)
        validation_batches = self.predictor.batches(validation.inputs)
        if start_competes and not fit.curve:
            self._validate(fit, validation, validation_batches, {})
        if not self._feed or self._feed.examples is not examples:
            self._feed = Feed(examples, settings.batch_size, self._strategy)
        feed = self._feed
        batches = iter(feed.shuffled(seed, range(fit.last_epoch, settings.epochs)))
        patience = None if epochs else settings.patience
        progress = Progress(self._name, replicate, feed.steps, epochs or settings.epochs, patience)
        while fit.last_epoch < (epochs or min(settings.epochs, fit.best_epoch + settings.patience)):
            self.set_learning_rate(settings.learning_rate * settings.learning_rate_decay**fit.last_epoch)
            loss = self._epoch(fit, batches, feed, progress)
            fit.last_epoch += 1
            with self._polyak.in_place():
                self._validate(fit, validation, validation_batches, {"train_loss": loss}, keep=bool(epochs))
            if checkpoint and checkpoint.due:
                checkpoint.save(fit, read(self._state))
            progress.validated(fit)
        assign(self.network.variables, fit.weights)
        return fit

    def set_learning_rate(self, rate: float) -> None:
        self._optimizer.learning_rate = rate

    def _start(self, seed: int, checkpoint: Checkpoint | None) -> Fit:
        fit, state = checkpoint.load() if checkpoint else (Fit(), [])
        if self._devices.count > 1 and len(set(self._devices.values_of_all(fit.last_epoch))) > 1:
            raise RunError(
                "The workers found different checkpoints. Give them one cache_uri that all of them can reach."
            )
        if fit.last_epoch:
            messages.progress(f"{self._name}: going on from the checkpoint after epoch {fit.last_epoch}")
        if state:
            assign(self._state, state)
        else:
            self.network.reset(seed)
            assign(self._optimizer.variables, self._fresh_optimizer)
        return fit

    def _validate(
        self, fit: Fit, validation: Validation, batches: Any, figures: dict[str, float], keep: bool = False
    ) -> None:
        probabilities = self.predictor(batches, validation.inputs.count)["probabilities"]
        if not np.isfinite(probabilities).all():
            raise DivergedError(f"the predictions became NaN in epoch {fit.last_epoch}")
        score = validation.score(probabilities)
        fit.curve.append({"epoch": fit.last_epoch, **figures, **{f"val_{name}": v for name, v in score.items()}})
        if keep or rank([score]) < fit.rank:
            fit.rank, fit.best_epoch = rank([score]), fit.last_epoch
            fit.weights = read(self.network.variables)

    def _epoch(self, fit: Fit, batches: Any, feed: Feed, progress: Progress) -> float:
        """Returns its mean loss. On pictures it can take hours, so it runs in parts and reports between them."""
        part = _STEPS_BETWEEN_REPORTS if feed.examples.pictures else feed.steps
        total = 0.0
        for done in range(0, feed.steps, part):
            if done:
                progress.stepped(fit, done)
            total += float(self.run_steps(batches, tf.constant(min(part, feed.steps - done))))
            if not math.isfinite(total):
                raise DivergedError(f"the loss became NaN or infinite in epoch {fit.last_epoch + 1}")
        return total / feed.steps

    def _steps(self, batches: Any, steps: tf.Tensor) -> tf.Tensor:
        """The sum of the next steps' losses. Looping inside the graph spares each step Python's overhead."""

        def step(done: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            loss = self._strategy.run(self._step_on_device, (next(batches),))
            self._polyak.update(self._optimizer.iterations.value)
            return done + 1, total + self._strategy.reduce("SUM", loss, axis=None)

        def goes_on(done: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
            return (done < steps) & tf.math.is_finite(total)

        return tf.while_loop(goes_on, step, (0, 0.0), parallel_iterations=1)[1]

    def _step_on_device(self, batch: Tensors) -> tf.Tensor:
        devices, device_batch = self._devices.count, self._settings.batch_size
        with tf.GradientTape() as tape:
            loss = self.network.loss(batch, Noise(batch, device_batch, device_batch * devices), devices)
            scaled_loss = self._optimizer.scale_loss(loss)
        variables = self.network.trainable
        gradients = tape.gradient(scaled_loss, [variable.value for variable in variables], unconnected_gradients="zero")
        self._optimizer.apply([tf.convert_to_tensor(gradient) for gradient in gradients], variables)
        return loss
