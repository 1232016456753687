"""Choosing devices, and float16 on several of them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from whosaid.core import machine


@pytest.fixture(scope="module")
def on_two_devices():
    return json.loads(subprocess.check_output([sys.executable, Path(__file__).with_name("overflow_task.py")]))


def test_an_overflow_on_any_device_skips_the_step_on_all(on_two_devices):
    *skipped, taken = on_two_devices["steps"]
    assert skipped == [{"weights": [1.0, 1.0], "scale": 2.0**power} for power in (14, 13, 12)]
    assert taken["weights"] == pytest.approx([0, 0], abs=1e-3)  # Adam's first step is the learning rate


def test_only_finetuning_uses_several_devices_and_their_settings(on_two_devices):
    assert on_two_devices["devices"] == {"frozen": [1, True], "finetune": [2, False]}


@pytest.mark.parametrize(
    ("limit", "cores"), [("max 100000", 64), ("400000 100000", 4), ("50000 100000", 1), (None, 64)]
)
def test_a_container_uses_its_own_share_of_the_cores(tmp_path, monkeypatch, limit, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(machine, "_CPU_LIMIT", tmp_path / "cpu.max")
    if limit:
        (tmp_path / "cpu.max").write_text(limit)
    assert machine.usable_cores() == cores
