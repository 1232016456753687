"""What a noisy label is worth (Guan et al., Appendix B)."""

import math

from scipy.special import xlogy


def label_information(noise: float, n_classes: int) -> float:
    """The mutual information, in nats, between equally likely classes and a label that is wrong at random."""
    return math.log(n_classes) + float(xlogy(1 - noise, 1 - noise) + xlogy(noise, noise / (n_classes - 1)))
