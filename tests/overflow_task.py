"""float16's optimizer on two logical devices, one of which overflows: overflow_task.py. Prints what each step did."""

import json
from types import SimpleNamespace

import keras
import tensorflow as tf

from whosaid.config import Config
from whosaid.training.devices import choose_devices
from whosaid.training.optimizer import build_optimizer

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
data = {"grades": "g", "items": "i", "reference": "r"}
own = {"synchronize_batch_norm": False}
devices = {
    mode: choose_devices(Config(data=data, backbone={"mode": mode}, devices=own)) for mode in ("frozen", "finetune")
}
strategy = devices["finetune"].strategy
with strategy.scope():
    weight = keras.Variable([1.0])
    network = SimpleNamespace(trunk=SimpleNamespace(trainable_variables=[]), trainable=[weight])
    optimizer = build_optimizer(network, 1.0, "mixed_float16")


@tf.function
def step(gradients):
    def on_device():
        optimizer.apply([gradients[tf.distribute.get_replica_context().replica_id_in_sync_group, None]], [weight])

    strategy.run(on_device)


steps = []
for gradients in ([float("inf"), 1.0], [1.0, float("inf")], [1.0, float("nan")], [1e4, 1e4]):
    step(tf.constant(gradients))
    steps.append(
        {"weights": [float(own[0]) for own in weight.value.values], "scale": float(optimizer.dynamic_scale.numpy())}
    )
print(
    json.dumps(
        {"devices": {mode: [found.count, found.synchronizes] for mode, found in devices.items()}, "steps": steps}
    )
)
