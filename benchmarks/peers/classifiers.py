"""One peer's candidates: NAME INPUTS.npz OUTPUT.npz. It stores probabilities, and sees no test label."""

import sys
import warnings

import numpy as np
import pandas as pd
import torch
from networks import answer_matrix, classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from skorch.callbacks import Callback
from threadpoolctl import threadpool_limits

warnings.simplefilter("ignore")
torch.set_num_threads(1)  # two peers run side by side
threadpool_limits(1)
name, data = sys.argv[1], dict(np.load(sys.argv[2]))
train, classes, candidates = data["train"], int(data["classes"]), []


def probabilities(model, inputs: np.ndarray) -> np.ndarray:
    full = np.full((len(inputs), classes), 1e-9)
    full[:, model.classes_.astype(int)] += model.predict_proba(inputs)
    return full / full.sum(axis=1, keepdims=True)


def keep(model) -> None:
    candidates.append([probabilities(model, data[split]).astype(np.float32) for split in ("val", "test")])


def regressions(labels: np.ndarray) -> None:
    """Images labelled -1 are left out."""
    for strength in (3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1):
        keep(LogisticRegression(C=strength, max_iter=200).fit(train[labels >= 0], labels[labels >= 0]))


def dawid_skene() -> np.ndarray:
    from crowdkit.aggregation import DawidSkene

    grades = pd.DataFrame({"task": data["image"], "worker": data["grader"], "label": data["label"]})
    return DawidSkene().fit_predict(grades).sort_index().to_numpy().astype(int)


def crowdlab() -> np.ndarray:
    from cleanlab.filter import find_label_issues
    from cleanlab.multiannotator import get_label_quality_multiannotator

    held_out = np.zeros((len(train), classes))
    for fit, rest in KFold(5, shuffle=True, random_state=0).split(train):
        held_out[rest] = probabilities(LogisticRegression(C=3e-3).fit(train[fit], data["majority"][fit]), train[rest])
    if len(data["image"]) == len(train):  # CROWDLAB refuses one grade an image, so cleanlab drops doubtful ones
        return np.where(find_label_issues(data["majority"], held_out, n_jobs=1), -1, data["majority"])
    quiet = {"verbose": False, "return_detailed_quality": False, "return_annotator_stats": False}
    found = get_label_quality_multiannotator(answer_matrix(data), held_out, **quiet)
    return found["label_quality"]["consensus_label"].to_numpy().astype(int)


class EveryEpoch(Callback):
    """Each epoch is a candidate. Training stops as whosaid's does, 15 epochs after the best."""

    def initialize(self) -> "EveryEpoch":
        self.right: list[float] = []
        return self

    def on_epoch_end(self, net, **_) -> None:
        network = net.module_.clf_module.eval()
        with torch.no_grad():
            candidates.append([network(torch.tensor(data[s]))[0].softmax(1).numpy() for s in ("val", "test")])
        self.right.append(data["val_target"][np.arange(len(data["val"])), candidates[-1][0].argmax(axis=1)].mean())
        if len(self.right) - np.argmax(self.right) > 15:
            raise KeyboardInterrupt  # skorch's way to stop


if name in ("CrowdLayer", "Annot-Mix"):
    for dropout, l2 in ((0.0, 0.0), (0.5, 0.0), (0.0, 1e-3), (0.5, 1e-3)):
        torch.manual_seed(0)
        classifier(name, data, 60, dropout, l2, callbacks=[EveryEpoch()]).fit(train, answer_matrix(data))
elif name == "discriminant":
    for shrinkage in (0.05, 0.2, 0.4, 0.6, 0.8, 0.95):
        keep(LinearDiscriminantAnalysis("lsqr", shrinkage).fit(train, data["majority"]))
else:
    regressions({"crowd-kit": dawid_skene, "cleanlab": crowdlab}.get(name, lambda: data[name])())
np.savez(sys.argv[3], val=[val for val, _ in candidates], test=[test for _, test in candidates])
