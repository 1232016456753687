"""crowd-kit's Dawid-Skene: GRADES.csv OUTPUT.csv [ITERATIONS]. Prints the seconds of the fit and its iterations."""

import sys
import time

import pandas as pd
from crowdkit.aggregation import DawidSkene

grades = pd.read_csv(sys.argv[1], dtype=str).rename(
    columns={"image_id": "task", "grader_id": "worker", "grade": "label"}
)
model = DawidSkene(n_iter=int(sys.argv[3]), tol=float("-inf")) if len(sys.argv) > 3 else DawidSkene()
started = time.perf_counter()
posterior = model.fit_predict_proba(grades[["task", "worker", "label"]])
print(time.perf_counter() - started, len(model.loss_history_))
posterior.assign(grade=posterior.idxmax(axis=1)).rename_axis("image_id").to_csv(sys.argv[2])
