"""`CrowdClassifier`'s CPU time and peak memory on simulated items of 384 features, each size in a process of its own.

Beside it stands the fastest like-for-like alternative: a logistic regression on the vote, tuned by cross-validation.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from processes import print_table
from sklearn.linear_model import LogisticRegressionCV

import whosaid

FEATURES, CLASSES, GRADERS, GRADES_AN_ITEM, NEW_ITEMS = 384, 5, 54, 570 / 127, 2000


def simulated(items: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    truth = random.integers(CLASSES, size=items + NEW_ITEMS)
    features = random.standard_normal((len(truth), FEATURES), np.float32)
    features += 0.13 * random.standard_normal((CLASSES, FEATURES), np.float32)[truth]
    right = random.random((items, GRADERS)) < random.uniform(0.3, 0.9, GRADERS)
    answers = np.where(right, truth[:items, None], random.integers(CLASSES, size=right.shape))
    return features, np.where(random.random(right.shape) < GRADES_AN_ITEM / GRADERS, answers, np.nan), truth


def measured(items: int, peer: bool) -> list[str]:
    features, grades, truth = simulated(items)
    model = whosaid.CrowdClassifier()
    started = time.process_time()
    if peer:
        counts = np.stack([(grades == label).sum(axis=1) for label in range(CLASSES)], axis=1)
        model = LogisticRegressionCV(Cs=6, scoring="neg_log_loss").fit(features[:items], counts.argmax(axis=1))
    else:
        model.fit(features[:items], grades)
    seconds, megabytes = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    right = 100 * np.mean(model.predict(features[items:]) == truth[items:])
    name = "regression" if peer else "CrowdClassifier"
    return [name, f"{items:,}", f"{np.isfinite(grades).sum():,}", f"{seconds:.1f}", f"{megabytes:,.0f}", f"{right:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1000, 12_700, 127_000])
    sizes = parser.parse_args().sizes
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [pool.submit(measured, size, peer).result() for size in sizes for peer in (False, True)]
    print_table([["model", "items", "grades", "CPU s", "MB", "accuracy"], *rows])


if __name__ == "__main__":
    main()
