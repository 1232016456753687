"""Learning curves on their way to MLflow. A thread sends them, so that training never waits for MLflow or dies of it.

MLflow takes seconds to import, so a task that trains for less, or not at all, leaves its curves to `register`.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from whosaid.config import Config
from whosaid.core import messages
from whosaid.core.form import plain_name
from whosaid.core.mlflow_address import without_password

_SECONDS_BETWEEN_SENDS = 3.0
_SECONDS_FOR_THE_LAST = 10.0
_EPOCHS_A_REQUEST = 50  # MLflow takes 1,000 values


def _run_name(epoch: messages.Epoch) -> str:
    return f"{plain_name(epoch.question)}/{epoch.method}" if epoch.question else epoch.method


class _Stream(logging.Handler):
    def __init__(self, config: Config, run_key: str) -> None:
        super().__init__()
        self._config, self._run_key = config, run_key
        self._waiting: deque[tuple[messages.Epoch, float]] = deque()
        self._method_runs: dict[str, str] = {}
        self._ended = threading.Event()
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._is_down = False

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append((getattr(record, messages.EPOCH), time.time()))
        if self._sender.ident is None:
            self._sender.start()

    def end(self) -> None:
        self._ended.set()
        if self._sender.ident is not None:
            self._sender.join(_SECONDS_FOR_THE_LAST)

    def _keep_sending(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN_SENDS):
            self._try_to_send()
        if self._method_runs:
            self._try_to_send()

    def _try_to_send(self) -> None:
        try:
            while self._waiting:
                self._send()
            self._is_down = False
        except Exception as error:  # whatever it is, the training matters more
            if not self._is_down:
                cause = without_password(str(error)).partition("\n")[0][:200]
                messages.warning(f"Learning curves wait until MLflow answers again, and training goes on ({cause})")
            self._is_down = True

    def _send(self) -> None:
        from mlflow.entities import Metric

        from whosaid.registry.tracking.client import connect
        from whosaid.registry.tracking.runs import PipelineRun

        method = _run_name(self._waiting[0][0])
        if method not in self._method_runs:
            run = PipelineRun(self._config, self._run_key)
            self._method_runs[method] = run.method_run(run.open(), method).info.run_id
        batch = list(takewhile(lambda own: _run_name(own[0]) == method, list(self._waiting)[:_EPOCHS_A_REQUEST]))
        metrics = [
            Metric(f"training/replicate_{epoch.replicate}/{name}", value, int(at * 1000), epoch.figures["epoch"])
            for epoch, at in batch
            for name, value in epoch.figures.items()
            if name != "epoch" and value is not None
        ]
        connect(self._config.tracking_uri).log_batch(self._method_runs[method], metrics)
        for _ in batch:
            self._waiting.popleft()


@contextmanager
def streaming_curves(config: Config, run_key: str) -> Iterator[None]:
    stream = _Stream(config, run_key)
    messages.CURVES.addHandler(stream)
    try:
        yield
    finally:
        messages.CURVES.removeHandler(stream)
        stream.end()
