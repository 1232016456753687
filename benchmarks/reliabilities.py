"""Figure 5 of Guan et al.: the graders' reliabilities by Welinder and Perona's EM, here on LabelMe.

python benchmarks/reliabilities.py
"""

import numpy as np
from matplotlib.figure import Figure
from processes import DATA, ROOT
from runs import table
from scipy.stats import spearmanr

from whosaid import find_consensus


def main() -> None:
    found = find_consensus(DATA / "labelme" / "grades.csv", "welinder").reliability
    found = {grader: value for grader, value in found.items() if value is not None}
    grades, truth = table("labelme", "grades.csv"), table("labelme", "gold.csv").set_index("image_id")["grade"]
    right = (grades["grade"] == grades["image_id"].map(truth)).groupby(grades["grader_id"]).mean()[list(found)]
    estimates = list(found.values())
    print(f"{len(found)} graders; median {np.median(estimates):.2f} against a true {right.median():.2f}")
    print(f"rank correlation with their true accuracy: {spearmanr(estimates, right).statistic:.2f}")
    figure, bins = Figure((5.5, 3.5), layout="constrained"), np.linspace(0, 1, 21)
    axes = figure.subplots()
    axes.hist(estimates, bins, label="Estimated from the grades", rwidth=0.9)
    axes.hist(right, bins, histtype="step", color="black", label="Against the ground truth")
    axes.set(xlabel="Reliability", ylabel="Graders", title="LabelMe")
    axes.legend(loc="upper left")
    figure.savefig(ROOT / "docs" / "reliabilities.png", dpi=110)


if __name__ == "__main__":
    main()
