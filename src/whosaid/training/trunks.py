"""The part of a network below the heads: from a batch's inputs to the shared representation."""

import keras
import numpy as np
import tensorflow as tf

from whosaid.config.backbone import Backbone
from whosaid.config.hyperparameters import Augmentation, Training
from whosaid.inference.graphs import Tensors
from whosaid.inference.prepare import flipped
from whosaid.training.dataset import Dataset
from whosaid.training.devices import Devices
from whosaid.training.features.backbones import build_backbone
from whosaid.training.layers import Noise, dense, dropout, kernels

# Luma and two chroma axes, as in NTSC. Saturation scales the chroma plane and hue turns it.
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.5959, -0.2746, -0.3213], [0.2115, -0.5227, 0.3112]])
_KEEP_LUMA, _KEEP_CHROMA, _TURN_CHROMA = (
    (np.linalg.inv(_TO_YIQ) @ part @ _TO_YIQ).T.astype(np.float32)
    for part in (np.diag([1, 0, 0]), np.diag([0, 1, 1]), np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]]))
)


class Trunk(keras.layers.Layer):
    width: int
    inputs: dict[str, tf.TensorSpec]
    l2 = 0.0
    pretrained = False

    def represent(self, batch: Tensors, noise: Noise | None) -> tf.Tensor:
        """`noise` is None outside training."""
        raise NotImplementedError

    def penalty(self) -> tf.Tensor | float:
        return self.l2 * sum(tf.nn.l2_loss(kernel) for kernel in kernels(self)) if self.l2 else 0.0


class Embedding(Trunk):
    """A frozen backbone's standardised embedding."""

    def __init__(self, data: Dataset, settings: Training) -> None:
        super().__init__()
        self.settings, self.width = settings, data.width
        self.inputs = {"embedding": tf.TensorSpec([None, self.width], tf.float32)}
        self.mean, self.scale = data.standardisation
        self.limit = 8.0 if data.mixed_units else float("inf")  # the user's own features may hold a code such as -9999

    def represent(self, batch: Tensors, noise: Noise | None) -> tf.Tensor:
        standard = tf.clip_by_value((batch["embedding"] - self.mean) * self.scale, -self.limit, self.limit)
        return dropout(standard, self.settings.backbone_dropout, noise)


class SharedLayer(Embedding):
    """A trainable layer over it."""

    def __init__(self, data: Dataset, settings: Training) -> None:
        super().__init__(data, settings)
        self.shared = dense(self.width, settings.width, activation="relu")
        self.width, self.l2 = settings.width, settings.shared_l2

    def represent(self, batch: Tensors, noise: Noise | None) -> tf.Tensor:
        return dropout(self.shared(super().represent(batch, noise)), self.settings.head_dropout, noise)


class FinetunedBackbone(Trunk):
    """The whole backbone, trained from pixels. Its pooled output is the representation."""

    def __init__(
        self, data: Dataset, settings: Training, backbone: Backbone, augmentation: Augmentation, devices: Devices
    ) -> None:
        super().__init__()
        self.augmentation, self.l2, self.pretrained = augmentation, settings.shared_l2, backbone.pretrained
        # Nothing lies between the two dropouts, so they are one.
        self.drop_rate = 1 - (1 - settings.backbone_dropout) * (1 - settings.head_dropout)
        assert data.pretrained
        self.backbone = build_backbone(backbone, data.pretrained, devices.precision)
        self.width = self.backbone.output_shape[1]
        self.inputs = {"pixels": tf.TensorSpec(self.backbone.input_shape, tf.uint8)}
        for layer in self.backbone._flatten_layers():
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.9  # Keras's 0.99 leaves stale statistics after a short run
                layer.synchronized = devices.count > 1 and devices.synchronizes

    def represent(self, batch: Tensors, noise: Noise | None) -> tf.Tensor:
        pixels = tf.cast(batch["pixels"], tf.float32)
        if noise:
            pixels = augment(pixels, self.augmentation, noise)
        return dropout(tf.cast(self.backbone(pixels, training=noise is not None), tf.float32), self.drop_rate, noise)


class StoredOutputs(Trunk):
    """A trained Doctor Net, present only through what it computed."""

    def __init__(self, data: Dataset, width: int) -> None:
        super().__init__()
        self.width = width
        self.inputs = {
            "representation": tf.TensorSpec([None, width], tf.float32),
            "head_probabilities": tf.TensorSpec([None, data.n_heads, data.n_classes], tf.float32),
        }

    def represent(self, batch: Tensors, noise: Noise | None) -> tf.Tensor:
        return batch["representation"]


def augment(pixels: tf.Tensor, settings: Augmentation, noise: Noise) -> tf.Tensor:
    """Random changes of colour (Guan et al., Appendix E). `pixels` is [items, height, width, 3], from 0 to 255."""
    if settings.flips:
        for view in (1, 2):
            pixels = tf.where(noise.uniform([1, 1, 1]) < 0.5, flipped(pixels, view), pixels)
    if not (settings.brightness or settings.saturation or settings.hue or settings.contrast):
        return pixels
    brightness, saturation, hue, contrast = tf.unstack(2 * noise.uniform([4, 1, 1]) - 1, axis=1)
    angle = 2 * np.pi * settings.hue * hue
    chroma = tf.cos(angle) * _KEEP_CHROMA + tf.sin(angle) * _TURN_CHROMA
    colours = tf.reshape(pixels, [-1, pixels.shape[1] * pixels.shape[2], 3])
    colours = colours @ (_KEEP_LUMA + (1 + settings.saturation * saturation) * chroma)
    mean = tf.reduce_mean(colours, axis=1, keepdims=True)
    colours = mean + (1 + settings.contrast * contrast) * (colours - mean) + 255 * settings.brightness * brightness
    return tf.reshape(tf.clip_by_value(colours, 0, 255), [-1, *pixels.shape[1:]])
