"""Seeded grades by simulated graders, as (image_id, grader_id, grade) rows."""

import numpy as np


def answers(random, truth, accuracy, classes):
    """Right with that probability, and otherwise any other class."""
    wrong = random.random(len(truth)) > accuracy
    return (truth + wrong * random.integers(1, classes, len(truth))) % classes


def independent(seed, images=1000, per_image=3, graders=20, classes=3, accuracy=(0.55, 0.9), misleading=0.0):
    """The rows and the true classes. On a `misleading` share of the images, half the grades follow one decoy."""
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=images)
    image = np.repeat(np.arange(images), per_image)
    grader = random.random((images, graders)).argsort(axis=1)[:, :per_image].ravel()
    decoy = answers(random, truth, 1 - misleading, classes)
    seen = np.where(random.random(len(image)) < 0.5, decoy[image], truth[image])
    label = answers(random, seen, random.uniform(*accuracy, graders)[grader], classes)
    return [(f"{i:05d}", f"g{j}", str(k)) for i, j, k in zip(image, grader, label, strict=True)], truth


def busy_swapper(seed, images=600, classes=2, overlap=0.7):
    """One grader sees every image and swaps the first two codes. Four good ones divide a part of the images."""
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=images)
    swapped = np.array([1, 0, *range(2, classes)])[answers(random, truth, 0.95, classes)]
    good = answers(random, truth, 0.9, classes)
    rows = [(f"{i:05d}", "busy", str(swapped[i])) for i in range(images)]
    return rows + [(f"{i:05d}", f"good{i % 4}", str(good[i])) for i in range(int(overlap * images))], truth


def rightness(found, truth):
    return np.array(found.grades) == truth[list(map(int, found.image_ids))].astype(str)
