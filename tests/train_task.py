"""A training task in a process of its own: train_task.py PROJECT OUTPUT LOGICAL_DEVICES KEY=VALUE..."""

import os
import sys
from pathlib import Path

import tensorflow as tf
from fitting import plain_step

from whosaid.config import load_config
from whosaid.stages.in_process import InProcess
from whosaid.stages.train import train
from whosaid.training.optimizer import _HeadRateAdam

project, output, devices, *overrides = sys.argv[1:]
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * int(devices)
)
if os.environ["PLAIN_STEPS"]:
    _HeadRateAdam.update_step = plain_step
config = load_config(Path(project, "config.yaml"), overrides)
stages = InProcess(config, Path(project, "work"), f"{output}/cache", "run")
job = stages.job(
    head_outputs=Path(output, "outputs"), **{name: Path(output, name) for name in ("models", "predictions")}
)
train(job, "doctor_net", range(config.replicates))
