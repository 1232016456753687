"""Figure 1 of Guan et al.: their small network learns 50,000 real images from labels that are mostly wrong.

    apt-get install dataset-fashion-mnist
    python benchmarks/label_noise.py

The folder may also hold MNIST's own four files. Each training label is changed, once, to another class with the given
probability. By the paper's estimate, N such labels are worth N * I_noisy / I_perfect clean ones, so a second network
gets that many. Both stop early on 10,000 clean validation labels, and the learning rate is chosen there at 80% noise.
"""

import argparse
import gzip
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure
from processes import ROOT, print_table
from scipy.stats import entropy

TRAINING, BATCH, LEARNING_RATES = 50_000, 200, (1e-4, 3e-4, 1e-3)


def read_set(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    pixels = np.frombuffer(gzip.decompress((folder / f"{name}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((folder / f"{name}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return pixels.reshape(-1, 28, 28, 1).astype(np.float32) / 255, labels


def label_information(noise: float) -> float:
    """The mutual information, in nats, between ten equally likely classes and a label that is wrong at random."""
    return float(np.log(10) - entropy([1 - noise, *[noise / 9] * 9]))


def papers_network() -> keras.Model:
    """Two convolutional layers of 1,024 units at 64 places, so 16 filters on a grid of 8 by 8; then 32 units."""
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            keras.layers.Conv2D(16, 7, strides=3, activation="relu"),
            keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(32, activation="relu"),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )


def trained(pixels: np.ndarray, labels: np.ndarray, validation: tuple, rate: float) -> tuple[keras.Model, float]:
    """And its validation error. Few labels are repeated, so that every epoch has as many steps."""
    keras.utils.set_random_seed(0)
    network, rows = papers_network(), np.arange(TRAINING) % len(labels)
    network.compile(
        keras.optimizers.Adam(rate),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        steps_per_execution=50,
        jit_compile=False,
    )
    stop = keras.callbacks.EarlyStopping("val_accuracy", patience=3, restore_best_weights=True)
    options = {"validation_data": validation, "validation_batch_size": 1000, "callbacks": [stop], "verbose": 0}
    history = network.fit(pixels[rows], labels[rows], BATCH, epochs=30, **options)
    return network, 1 - max(history.history["val_accuracy"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--noise", type=float, nargs="+", default=[0, 0.5, 0.7, 0.8, 0.85])
    parser.add_argument("--plot", type=Path, default=ROOT / "docs" / "label-noise.png")
    arguments = parser.parse_args()
    (pixels, labels), (test_pixels, test_labels) = (read_set(arguments.data, name) for name in ("train", "t10k"))
    validation, random = (pixels[TRAINING:], labels[TRAINING:]), np.random.default_rng(0)
    chance, shift = random.random(TRAINING), random.integers(1, 10, TRAINING)

    def with_noise(share: float) -> np.ndarray:
        return (labels[:TRAINING] + (chance < share) * shift) % 10

    def test_error(given: np.ndarray) -> float:
        predicted = trained(pixels, given, validation, rate)[0].predict(test_pixels, 1000, verbose=0).argmax(axis=1)
        return 100 * float((predicted != test_labels).mean())

    rate = min(LEARNING_RATES, key=lambda own: trained(pixels, with_noise(0.8), validation, own)[1])
    print(f"learning rate {rate:g}", flush=True)
    rows, errors = [["noise", "nats a label", "test error %", "worth clean labels", "their test error %"]], []
    for noise in arguments.noise:
        errors.append(test_error(with_noise(noise)))
        nats = label_information(noise)
        worth = max(1, round(TRAINING * nats / label_information(0)))
        clean = test_error(labels[:worth]) if noise else errors[-1]
        rows.append([f"{noise:.0%}", f"{nats:.3f}", f"{errors[-1]:.1f}", f"{worth:,}", f"{clean:.1f}"])
        print(*rows[-1], flush=True)
    print_table(rows)
    figure, shares = Figure((5.5, 3.5), layout="constrained"), 100 * np.array(arguments.noise)
    axes = figure.subplots()
    axes.plot(shares, shares, "k:", label="The training labels")
    axes.plot(shares, errors, "o-", label="The network, on the test set")
    axes.set(xlabel="Training labels that are wrong, %", ylabel="Error, %", title=arguments.data.name)
    axes.legend()
    figure.savefig(arguments.plot, dpi=110)


if __name__ == "__main__":
    main()
