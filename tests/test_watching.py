"""Learning curves and progress while a run trains."""

import logging
import subprocess
import sys
import time
import uuid

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from whosaid.core import messages
from whosaid.registry.tracking import curves
from whosaid.registry.tracking.curves import streaming_curves
from whosaid.registry.tracking.runs import PipelineRun
from whosaid.training import loop
from whosaid.training.devices import Devices
from whosaid.training.fits import MethodFits
from whosaid.training.kept_fits import Fit
from whosaid.training.loop import Progress


@pytest.fixture(scope="module")
def tracking_uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('watched')}/mlflow.db"


@pytest.fixture
def run(prepared, tracking_uri, tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "_SECONDS_BETWEEN_SENDS", 0.02)
    opened = PipelineRun(prepared.config(f"tracking_uri={tracking_uri}"), uuid.uuid4().hex)
    opened.open(str(tmp_path))
    return opened


def streamed(run, replicate=0):
    [child] = run.children(run.find()) or [None]
    history = child and run.client.get_metric_history(child.info.run_id, f"training/replicate_{replicate}/val_error")
    return sorted((point.step, point.value) for point in history or ())


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_each_replicates_curve_is_in_the_methods_run_before_the_task_ends(run, data):
    fits = MethodFits(run.config, data, Devices.single())
    with streaming_curves(run.config, run.key):
        for replicate in (0, 1):
            curve = [(point["epoch"], point["val_error"]) for point in fits.fit("bn", replicate).curve]
            eventually(lambda: streamed(run, replicate) == curve)  # noqa: B023
    [child] = run.children(run.find())
    assert (child.info.run_name, child.info.status) == ("bn", "RUNNING")
    assert run.method_run(run.find(), "bn").info.run_id == child.info.run_id


def test_an_outage_is_warned_of_once_and_loses_no_epoch(run, monkeypatch, caplog):
    refusals = []

    def refuse(*_):
        refusals.append(1)
        raise MlflowException("connection refused")

    with streaming_curves(run.config, run.key):
        with monkeypatch.context() as outage:
            outage.setattr(MlflowClient, "log_batch", refuse)
            for epoch in range(1, 121):
                messages.epoch(messages.Epoch("dn", 0, {"epoch": epoch, "val_error": 1 / epoch, "val_auc": None}))
            eventually(lambda: len(refusals) > 2)
        eventually(lambda: len(streamed(run)) == 120)
    assert caplog.text.count("training goes on") == 1


def test_a_task_that_trains_briefly_or_not_at_all_imports_no_mlflow():
    check = """
import sys
from whosaid.components import task as entry
from whosaid.core import messages
from whosaid.registry.tracking import curves
curves._SECONDS_BETWEEN_SENDS = 600
with entry.streaming_curves(None, "key"):
    messages.epoch(messages.Epoch("dn", 0, {"epoch": 1}))
assert "mlflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_time_left_follows_the_pace_and_the_patience(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "whosaid")
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now)}))
    monkeypatch.setattr(Progress, "_next_line", None)
    watch, fit = Progress("dn", 0, steps=100, epochs=30, patience=4), Fit()
    now = 500  # the first steps have traced the graph, and do not count
    watch.stepped(fit, 20)
    now = 620
    watch.stepped(fit, 40)
    now, fit.last_epoch, fit.best_epoch = 980, 1, 1
    fit.curve.append({"epoch": 1, "train_loss": 0.5, "val_error": 12.0})
    watch.validated(fit)
    assert [record.message for record in caplog.records if record.name == "whosaid"] == [
        "dn, replicate 0: epoch 1 of at most 30, step 40 of 100; 36 min to 4.9 h left",
        "dn, replicate 0: epoch 1 of at most 30, loss 0.500, validation error 12.0%; 40 min to 4.8 h left",
    ]
