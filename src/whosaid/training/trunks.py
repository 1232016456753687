"""The part of a network below the heads: from a batch's inputs to the shared representation."""

import keras
import tensorflow as tf

from whosaid.config.backbone import Backbone
from whosaid.config.hyperparameters import Augmentation, Training
from whosaid.inference.graphs import Tensors
from whosaid.training.augment import augment
from whosaid.training.dataset import Dataset
from whosaid.training.devices import Devices
from whosaid.training.features.backbones import build_backbone
from whosaid.training.layers import dense, kernels
from whosaid.training.noise import Noise, dropout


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

    def represent(self, batch: Tensors, noise: Noise | None) -> tf.Tensor:
        return dropout((batch["embedding"] - self.mean) * self.scale, self.settings.backbone_dropout, noise)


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
