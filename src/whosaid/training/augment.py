"""Random changes of colour (Guan et al., Appendix E), applied on the device to a whole batch."""

import numpy as np
import tensorflow as tf

from whosaid.config.hyperparameters import Augmentation
from whosaid.inference.prepare import flipped
from whosaid.training.noise import Noise

# Luma and two chroma axes, as in NTSC. Saturation scales the chroma plane and hue turns it.
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.5959, -0.2746, -0.3213], [0.2115, -0.5227, 0.3112]])
_KEEP_LUMA, _KEEP_CHROMA, _TURN_CHROMA = (
    (np.linalg.inv(_TO_YIQ) @ part @ _TO_YIQ).T.astype(np.float32)
    for part in (np.diag([1, 0, 0]), np.diag([0, 1, 1]), np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]]))
)


def augment(pixels: tf.Tensor, settings: Augmentation, noise: Noise) -> tf.Tensor:
    """`pixels` is [images, height, width, 3], from 0 to 255."""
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
