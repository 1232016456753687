"""Do the privileged columns tell wrong grades from right ones? If they do not, TRAM has no noise to explain away.

Boosted trees predict from the columns alone whether a grade is wrong, cross-validated over training items with a known
true label. Nothing of whosaid's training is used, so the answer is about the data. An AUC of 50 is chance.
"""

import tempfile
from pathlib import Path

import pandas as pd
from privileged_tables import models
from processes import print_table
from runs import table
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder


def wrong_share_and_auc(grades: pd.DataFrame, gold: pd.DataFrame, categories: list[str], number: str) -> list[str]:
    truth = gold[gold["split"] == "train"].set_index("image_id")["grade"]
    grades = grades[grades["image_id"].isin(truth.index)].astype({number: float})
    wrong = grades["grade"] != grades["image_id"].map(truth)
    columns = make_column_transformer((TargetEncoder(cv=KFold()), categories), ("passthrough", [number]))
    model = make_pipeline(columns, HistGradientBoostingClassifier(max_depth=3, random_state=0))
    chance = cross_val_predict(model, grades, wrong, groups=grades["image_id"], cv=GroupKFold(), method="predict_proba")
    return [f"{100 * wrong.mean():.0f}", f"{100 * roc_auc_score(wrong, chance[:, 1]):.0f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        by_models = pd.read_csv(models(Path(scratch))[0][1].with_name("grades.csv"))
    sets = {
        "cifar100n_subset": (table("cifar100n_subset", "grades.csv"), ["grader_id"], "batch_seconds"),
        "medrel": (table("medrel", "grades.csv"), ["grader_id", "channel"], "seconds"),
        "cifar10n": (by_models, ["grader_id"], "confidence"),
    }
    rows = [[name, *wrong_share_and_auc(own[0], table(name, "gold.csv"), *own[1:])] for name, own in sets.items()]
    print_table([["set", "wrong grades %", "AUC %"], *rows])


if __name__ == "__main__":
    main()
