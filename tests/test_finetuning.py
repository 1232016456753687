"""Streaming, augmentation, many devices and resuming."""

import colorsys
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import tensorflow as tf
from fitting import fit_replicate, plain_step
from project import FINETUNE, Project, digits, encoded
from servers import free_ports
from slow import SLOW

from whosaid.config.hyperparameters import Augmentation
from whosaid.stages.in_process import InProcess
from whosaid.stages.train import train
from whosaid.training.devices import Devices
from whosaid.training.features import picture_shards
from whosaid.training.feed import Feed
from whosaid.training.fitter import MethodFitter
from whosaid.training.layers import Noise
from whosaid.training.trunks import FinetunedBackbone, augment

# 120 images in batches of 36 leave 12: one device's part of the last batch is short, and the other's is empty.
GLOBAL_BATCH = 36
# On a flat background, rounding decides max pooling's ties and flips many ReLUs at once, so the digits get some grain.
PIXELS = (0.7 * digits()[0] + np.random.default_rng(0).uniform(20, 70, (220, 8, 8))).astype(np.uint8)
SETTINGS = (*FINETUNE, "methods=[dn]", "replicates=1", "training.epochs=2", "training.shared_l2=0.01")


@pytest.fixture(scope="module")
def streamed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("streamed"))
    for image_id, pixels in zip(project.ids, PIXELS, strict=True):
        project.picture(image_id).write_bytes(encoded(pixels))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(picture_shards, "_PIXELS_PER_SHARD", 25 * 64)
        project.preprocess(*FINETUNE)
    return project


def start(project, output, *overrides, devices=1, plain=True):
    arguments = [
        sys.executable,
        Path(__file__).with_name("train_task.py"),
        project.folder,
        output,
        str(devices),
        *overrides,
    ]
    return subprocess.Popen(arguments, env=os.environ | {"PLAIN_STEPS": "1" * plain})


def finish(*tasks):
    try:
        assert [task.wait(timeout=600) for task in tasks] == [0] * len(tasks)
    finally:
        for task in tasks:
            task.kill()


def train_here(project, output, *overrides):
    stages = InProcess(project.config(*overrides), project.folder / "work", f"{output}/cache", "run")
    job = stages.job(models=output / "models", predictions=output / "predictions", head_outputs=output / "outputs")
    train(job, "doctor_net", range(job.config.replicates))


def stored(output):
    return {
        f"{path.relative_to(output)}:{name}": a
        for path in output.glob("*/dn/*.npz")
        for name, a in np.load(path).items()
    }


@pytest.fixture(scope="module")
def on_one_device(streamed, tmp_path_factory):
    output = tmp_path_factory.mktemp("one")
    with patch("whosaid.training.optimizer._HeadRateAdam.update_step", plain_step):
        train_here(streamed, output, *SETTINGS, f"training.batch_size={GLOBAL_BATCH}")
    return stored(output)


def assert_same_training(found, expected):
    assert found.keys() == expected.keys() != set()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=2e-4, err_msg=name)


def test_mirrored_devices_match_one(streamed, on_one_device, tmp_path):
    finish(start(streamed, tmp_path, *SETTINGS, f"training.batch_size={GLOBAL_BATCH // 2}", devices=2))
    assert_same_training(stored(tmp_path), on_one_device)


@pytest.mark.parametrize("synchronizes", [True, False])
def test_batch_normalisation_spans_the_devices_unless_told_not_to(streamed, synchronizes):
    config, devices = (
        streamed.config(*FINETUNE),
        SimpleNamespace(count=2, precision="float32", synchronizes=synchronizes),
    )
    trunk = FinetunedBackbone(streamed.dataset(), config.training, config.backbone, config.augmentation, devices)
    assert {layer.synchronized for layer in trunk.backbone.layers if hasattr(layer, "synchronized")} == {synchronizes}


@SLOW
def test_unsynchronised_batch_normalisation_uses_each_devices_own_statistics(streamed, on_one_device, tmp_path):
    settings = (*SETTINGS, f"training.batch_size={GLOBAL_BATCH // 2}", "devices.synchronize_batch_norm=false")
    finish(start(streamed, tmp_path, *settings, devices=2))
    found = stored(tmp_path)
    assert all(np.isfinite(values).all() for values in found.values())
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same_training(found, on_one_device)


def test_a_killed_task_goes_on_to_the_same_weights(streamed, tmp_path, caplog):
    settings = (*SETTINGS, "replicates=2", "training.epochs=12", "training.patience=12", "devices.checkpoint_seconds=0")
    task = start(streamed, tmp_path / "killed", *settings, plain=False)
    cache = tmp_path / "killed" / "cache"
    while not ((tmp_path / "killed/predictions/dn/0.npz").exists() and any(cache.glob("checkpoints-v1/*.npz"))):
        assert task.poll() is None
        time.sleep(0.002)
    task.kill()
    assert task.wait() == -9
    train_here(streamed, tmp_path / "killed", *settings)
    [epoch] = [int(line.split()[-1]) for line in caplog.messages if "from the checkpoint" in line]
    assert 0 < epoch < 12  # of the second replicate; the first was finished
    train_here(streamed, tmp_path / "unbroken", *settings)
    np.testing.assert_equal(stored(tmp_path / "killed"), stored(tmp_path / "unbroken"))


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns_and_is_served_in_single(streamed, precision):
    data = streamed.dataset()
    fitter = MethodFitter("bn", streamed.config(*FINETUNE), data, Devices(tf.distribute.get_strategy(), precision))
    assert fitter.network.trunk.backbone.output.dtype == precision.removeprefix("mixed_")
    fit = fit_replicate(fitter, data)
    assert fitter.served.network.trunk.backbone.output.dtype == "float32"
    served = fitter.outputs(fit, {"val": data.val.views})["val"][0]["probabilities"]
    assert (served.argmax(axis=1) == data.val.target.argmax(axis=1)).mean() > 0.6


def test_the_stream_gives_each_picture_once_an_epoch_in_a_new_order(streamed):
    examples = streamed.dataset().train.views[0]
    assert len(examples.pictures.shards) == 5
    feed = Feed(examples, 50, tf.distribute.get_strategy())
    batches = list(feed.shuffled(7, range(2)))
    positions, pixels = (np.concatenate([b[name][b["share"] > 0] for b in batches]) for name in ("position", "pixels"))
    assert sorted(positions[:120]) == sorted(positions[120:]) == list(range(120))
    assert list(positions[:120]) != list(positions[120:])
    np.testing.assert_array_equal(pixels[..., 0], PIXELS[positions])
    np.testing.assert_array_equal(next(iter(feed.shuffled(7, range(1, 2))))["position"], batches[3]["position"])


def augmented(pixels, **amounts):
    settings = Augmentation(**{"brightness": 0, "saturation": 0, "hue": 0, "contrast": 0} | amounts)
    noise = Noise({"seed": tf.constant([1, 2], tf.int64), "slot": 0}, 200, 200)
    return augment(tf.constant(np.tile(pixels, (200, 1, 1, 1)), tf.float32), settings, noise).numpy()


def test_each_augmentation_changes_its_own_quantity_within_its_bound():
    pixels = np.array([[[150.0, 110, 90], [90, 100, 140]]])
    to_yiq = np.vectorize(colorsys.rgb_to_yiq)
    y, i, q = to_yiq(*pixels[0, 0])

    def spans(values, low, high):
        return (values.min(), values.max()) == pytest.approx((low, high), abs=0.04 * (high - low))

    assert spans(augmented(pixels, brightness=0.2) - pixels, -51, 51)
    assert spans(np.diff(augmented(pixels, contrast=0.3), axis=2) / np.diff(pixels, axis=1), 0.7, 1.3)
    for amounts, chroma, turn in (({"saturation": 0.5}, (0.5, 1.5), None), ({"hue": 0.1}, None, (-0.1, 0.1))):
        new_y, new_i, new_q = to_yiq(*augmented(pixels, **amounts)[:, 0, 0].T)
        ratio = (new_i + 1j * new_q) / (i + 1j * q)
        np.testing.assert_allclose(new_y, y, atol=0.5)
        assert spans(np.abs(ratio), *chroma) if chroma else np.allclose(np.abs(ratio), 1, atol=0.02)
        assert spans(np.angle(ratio) / (2 * np.pi), *turn) if turn else np.allclose(np.angle(ratio), 0, atol=0.02)
    assert len(np.unique(augmented(np.arange(12.0).reshape(2, 2, 3), flips=True), axis=0)) == 4


WITH_PLAIN_STEPS = """
import sys, fitting
from whosaid.cli.main import main
from whosaid.training.optimizer import _HeadRateAdam
_HeadRateAdam.update_step = fitting.plain_step
sys.exit(main(sys.argv[1:]))
"""


def test_two_workers_match_one_device_and_the_chief_hands_its_fit_to_the_next_run(
    streamed, on_one_device, tmp_path, caplog
):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
    settings = (*SETTINGS, f"training.batch_size={GLOBAL_BATCH // 2}")
    command = [sys.executable, "-c", WITH_PLAIN_STEPS, "train", streamed.write(), *(f"--set={s}" for s in settings)]

    def worker(index):
        """The fixture's cache has the shards, which decide an epoch's order."""
        cache = shutil.copytree(streamed.folder / "cache", tmp_path / str(index) / "cache")
        task = {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})}
        return subprocess.Popen(
            [*command, f"--set=cache_uri={cache}"], env=os.environ | task, cwd=Path(__file__).parent
        )

    finish(worker(0), worker(1))
    train_here(streamed, tmp_path / "0", *settings)
    assert "reused from the cache: dn" in caplog.messages
    assert_same_training(stored(tmp_path / "0"), on_one_device)
    assert not any(b"best_epoch" in entry.read_bytes() for entry in tmp_path.glob("1/cache/kept-v1/keys/*"))
