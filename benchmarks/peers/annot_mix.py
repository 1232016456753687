"""scikit-activeml's Annot-Mix, tuned: INPUTS.npz. Prints the seconds from arrays to the model, and its test accuracy.

It gets the search of whosaid's networks: their candidates, three folds and 60 epochs, scored on held-out grades.
"""

import sys
import time

import numpy as np
from networks import classifier

data, epochs = dict(np.load(sys.argv[1])), 60
started = time.perf_counter()
mean, deviation = data["train"].mean(axis=0), data["train"].std(axis=0)
train, answers, folds = (data["train"] - mean) / deviation, data["answers"], np.arange(len(data["train"])) % 3


def fitted(candidate: list[float], rows: np.ndarray):
    rate, *dropouts, l2 = candidate
    model = classifier("Annot-Mix", data, epochs, rate, dropouts, l2)
    model.fit(train[rows], answers[rows])
    return model


def agreement(candidate: list[float]) -> int:
    predicted = np.empty(len(train))
    for fold in range(3):
        predicted[folds == fold] = fitted(candidate, folds != fold).predict(train[folds == fold])
    return (answers == predicted[:, None]).sum()


model = fitted(max(data["candidates"].tolist(), key=agreement), folds >= 0)
seconds = time.perf_counter() - started
print(seconds, 100 * np.mean(model.predict((data["test"] - mean) / deviation) == data["test_labels"]))
