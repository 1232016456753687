"""Each item's class by crowd-kit's Dawid-Skene and by cleanlab, or -1 for one to leave out: INPUTS.npz OUTPUT.npz."""

import sys
import warnings

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.multiannotator import get_label_quality_multiannotator
from crowdkit.aggregation import DawidSkene

warnings.simplefilter("ignore")
data = dict(np.load(sys.argv[1]))
grades = pd.DataFrame({"task": data["image"], "worker": data["grader"], "label": data["label"]})
if len(grades) == len(data["majority"]):  # CROWDLAB refuses one grade an item, so cleanlab drops doubtful ones
    cleanlab = np.where(find_label_issues(data["majority"], data["held_out"], n_jobs=1), -1, data["majority"])
else:
    answers = grades.pivot_table("label", "task", "worker", aggfunc="last").to_numpy(float)
    quiet = {"verbose": False, "return_detailed_quality": False, "return_annotator_stats": False}
    found = get_label_quality_multiannotator(answers, data["held_out"], **quiet)
    cleanlab = found["label_quality"]["consensus_label"].to_numpy(int)
np.savez(sys.argv[2], crowd_kit=DawidSkene().fit_predict(grades).sort_index().to_numpy(int), cleanlab=cleanlab)
