"""Ratings and tags on the public sets, beside the mean rating or the vote, and a tuned regression on those."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from processes import DATA
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import cross_val_predict

import whosaid
from whosaid.config import Config
from whosaid.evaluation.results import aligned

E5 = "intfloat/e5-small-v2"
SETS = {  # the question, the encoder, and the column whose items go together
    "restaurant_stars": (None, E5, None),
    "headline_emotions": ("valence", E5, None),
    "relevance": (None, "hashing", "query"),
    "movie_ratings": (None, "hashing", None),
    "relations": (None, E5, None),
}
Metric = Callable[[np.ndarray, np.ndarray], float]
OF_RATINGS: dict[str, Metric] = {
    "rounded MAE": lambda found, true: np.abs(np.rint(found) - true).mean(),
    "RMSE": lambda found, true: np.sqrt(np.mean((found - true) ** 2)),
    "correlation": lambda found, true: np.corrcoef(found, true)[0, 1],
}
OF_TAGS: dict[str, Metric] = {
    "micro-F1": lambda found, true: 2 * ((found > 0.5) * true).sum() / ((found > 0.5) + true).sum()
}


def embeddings(name: str, folder: Path) -> pd.DataFrame:
    backbone, items = SETS[name][1], DATA / name / "items.parquet"
    file = folder / f"{name}__{backbone.rpartition('/')[2]}.npz"
    if not file.exists():
        from whosaid.data.screening import screen_items
        from whosaid.training.features.encoders import embed_items

        config = Config.model_validate(
            {"data": {"grades": "unused", "items": str(items)}, "backbone": {"name": backbone}}
        )
        found = screen_items(config.data, dict.fromkeys(pd.read_parquet(items)["image_id"], "train"))
        folder.mkdir(parents=True, exist_ok=True)
        vectors = embed_items(config, found.traits, [item.location for item in found.usable.values()])
        np.savez(file, ids=list(found.usable), vectors=vectors)
    with np.load(file) as stored:
        return pd.DataFrame(stored["vectors"], stored["ids"])


def compared(
    title: str, ours: np.ndarray, plain: np.ndarray, truth: pd.Series | pd.DataFrame, groups: pd.Series
) -> list[list[str]]:
    """With the 95% interval of the difference, from a paired bootstrap of the groups."""
    random, true = np.random.default_rng(0), truth.to_numpy(float)
    members = list(groups[truth.index].reset_index(drop=True).groupby(groups[truth.index].to_numpy()).indices.values())
    draws = [
        np.concatenate([members[own] for own in random.integers(len(members), size=len(members))]) for _ in range(400)
    ]
    rows = []
    for name, metric in (OF_TAGS if true.ndim > 1 else OF_RATINGS).items():
        low, high = np.quantile(
            [metric(ours[own], true[own]) - metric(plain[own], true[own]) for own in draws], [0.025, 0.975]
        )
        rows.append(
            [title, name, f"{metric(ours, true):.3f}", f"{metric(plain, true):.3f}", f"{low:+.3f} to {high:+.3f}"]
        )
    return rows


def logistic_regressions(features: np.ndarray, ticks: np.ndarray, test: np.ndarray) -> np.ndarray:
    """One a tag, with the penalty and the class weights that give the best cross-validated micro-F1 on the vote."""
    learnable = np.flatnonzero(ticks.sum(axis=0) >= 3)

    def held_out(model: LogisticRegression) -> float:
        found = np.column_stack([cross_val_predict(model, features, ticks[:, tag], cv=3) for tag in learnable])
        return OF_TAGS["micro-F1"](found, ticks[:, learnable] + 0.0)

    models = (
        LogisticRegression(C=C, class_weight=own, max_iter=500) for C in (1, 10, 100) for own in (None, "balanced")
    )
    best, found = max(models, key=held_out), np.zeros((len(test), ticks.shape[1]))
    for tag in learnable:
        found[:, tag] = best.fit(features, ticks[:, tag]).predict_proba(test)[:, 1]
    return found


def held(interval: np.ndarray, values: pd.Series) -> str:
    return f"{np.mean((interval[:, 0] <= values) & (values <= interval[:, 1])):.3f}"


def measure(name: str, folder: Path) -> list[list[str]]:
    question, _, together = SETS[name]
    table, gold = (pd.read_csv(DATA / name / f"{own}.csv") for own in ("grades", "gold"))
    table, gold = (own[own["question"] == question] if question else own for own in (table, gold))
    gold, features = gold.set_index("image_id"), embeddings(name, folder)
    items = pd.read_parquet(DATA / name / "items.parquet").set_index("image_id", drop=False)
    groups = items["text"].str.partition(" | ")[0] if together else items["image_id"]
    grades = whosaid.read_grades(table, answer_type="tags" if name == "relations" else "rating")
    ids, found, plain = grades.image_ids, whosaid.find_consensus(grades), whosaid.find_consensus(grades, "majority")
    test = gold.index[(gold["split"] == "test") & ~items["text"][gold.index].isin(items["text"][ids])]
    learned, tested = features.loc[ids], features.loc[test]
    if name == "relations":
        truth = gold["grade"].str.get_dummies().reindex(columns=list(grades.classes), fill_value=0)
        ours = whosaid.CrowdClassifier().fit(learned, grades).predict_proba(tested)
        peer = logistic_regressions(learned.to_numpy(), plain.posterior > 0.5, tested.to_numpy())
        rows = compared("consensus", found.posterior, plain.posterior, truth.loc[ids], groups)
        return rows + compared("model", ours, peer, truth.loc[test], groups)

    truth, random = gold["grade"], np.random.default_rng(0)
    model = whosaid.CrowdRegressor().fit(learned, grades, groups=groups[ids])
    peer = RidgeCV(np.logspace(-4, 3, 15)).fit(learned, plain.score).predict(tested).clip(*grades.question.range)
    rows = compared("consensus", found.score, plain.score, truth[ids], groups)
    rows += compared("model", model.predict(tested), peer, truth[test], groups)

    hidden = (random.random(len(table)) < 0.1) & table.duplicated("image_id")
    rest = whosaid.find_consensus(whosaid.read_grades(table[~hidden], answer_type="rating"))
    places = pd.Index(ids).get_indexer(table["image_id"][hidden])
    rows.append(["consensus", "holds hidden ratings", held(rest.interval[places], table["grade"][hidden]), "", ""])
    known = random.permutation(len(ids)) < min(100, len(ids) // 2)
    taught = whosaid.find_consensus(grades, known=truth[ids][known].to_dict())
    rows.append(["consensus", "holds true scores", held(taught.interval[~known], truth[ids][~known]), "", ""])
    if (file := DATA / name / "grades_test.csv").exists():
        later = pd.read_csv(file).query("image_id in @test")
        interval = model.predict_interval(tested)[test.get_indexer(later["image_id"])]
        rows.append(["model", "holds hidden ratings", held(interval, later["grade"]), "", ""])
    return rows


def seconds_for(tags: int) -> float:
    """Of a fit on 2,000 simulated items, with three of 30 graders each."""
    random = np.random.default_rng(0)
    features = random.normal(size=(2000, 100))
    truth = features @ random.normal(size=(100, tags)) > 12
    ticks = (random.random((2000, 30, tags)) < np.where(truth[:, None], 0.8, 0.03)).astype(float)
    ticks[np.argsort(random.random((2000, 30)), axis=1) >= 3] = np.nan
    started = time.process_time()
    whosaid.CrowdClassifier().fit(features, ticks)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--embeddings", type=Path, default=Path("whosaid-output/embeddings"), help="keeps them")
    arguments = parser.parse_args()
    for name in arguments.sets:
        header = [name, "", "whosaid", "plain", "difference"]
        print("\n".join(aligned([header, *measure(name, arguments.embeddings)])), end="\n\n", flush=True)
    print(f"Fifty tags take {seconds_for(50) / seconds_for(5):.1f} times as long as five")


if __name__ == "__main__":
    main()
