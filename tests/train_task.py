"""A training task in a process of its own: train_task.py PROJECT OUTPUT LOGICAL_DEVICES KEY=VALUE..."""

import os
import sys
from pathlib import Path

import tensorflow as tf
from fitting import plain_step

from whosaid.config import load_config
from whosaid.stages.train import FitFolders, Prepared, train
from whosaid.training.optimizer import _HeadRateAdam

project, output, devices, *overrides = sys.argv[1:]
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * int(devices)
)
if os.environ["PLAIN_STEPS"]:
    _HeadRateAdam.update_step = plain_step
config = load_config(Path(project, "config.yaml"), overrides)
inputs = Prepared(*(Path(project, "work", name) for name in Prepared._fields))
folders = FitFolders(Path(output, "models"), Path(output, "predictions"))
train(config, "doctor_net", range(config.replicates), "run", f"{output}/cache", inputs, folders)
