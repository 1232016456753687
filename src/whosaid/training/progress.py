"""What a fit tells of itself while it trains: a line now and then for people, and every epoch for MLflow."""

import time
from dataclasses import dataclass, field
from typing import ClassVar

from whosaid.core import messages
from whosaid.training.checkpoints import Fit

_SECONDS_BEFORE_FIRST, _SECONDS_BETWEEN = 5, 10


@dataclass
class Progress:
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
