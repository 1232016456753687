"""The encoder that a run chooses for each text set, against each candidate in hindsight, on the test items.

    .venv/bin/python benchmarks/encoder_choice.py [SET...] [--cache FOLDER]

Each encoder gets one fit of kernel EM, on the training and validation items. The error is the percent of wrong classes,
a rating's absolute error, or the number of wrong tags on an item. Intervals are 95%, and paired by item.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from processes import DATA, ROOT, print_table

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

from whosaid.config import load_config
from whosaid.consensus.answer_fit import fit_answers
from whosaid.consensus.kernel_em.fit import fit_kernel_em
from whosaid.data.snapshot import answers_in, labels_of_test_rows
from whosaid.inference.encoder import joined
from whosaid.stages.in_process import InProcess
from whosaid.stages.job import Job
from whosaid.training.features.choice import choose_encoder
from whosaid.training.features.encoders import plan_choice
from whosaid.training.features.fill_cache import CachedItems

FILES = {"grades": "grades.csv", "items": "items.parquet", "reference": "gold.csv"}
HEADLINES = [f"data.{key}={DATA / 'headline_emotions' / name}" for key, name in FILES.items()]
HEADLINES += ["name=headlines", "questions={valence: {answer_type: rating, range: [-100, 100]}}"]
EXAMPLES = ("sentiment", "medrel", "restaurant_stars", "restaurant_aspects", "relations", "movie_ratings")
SETS = {name: (name, []) for name in EXAMPLES} | {"headlines": ("restaurant_aspects", ["questions=null", *HEADLINES])}


def errors(job: Job, encoders: dict[str, float]) -> np.ndarray:
    """Of each test item, with one encoder or a pair."""
    snapshot, question = job.snapshot, job.snapshot.question
    test = snapshot.rows("test")
    rows = {"learned": np.setdiff1d(np.arange(len(snapshot.images)), test), "test": test}
    plans = [plan_choice(job.config, snapshot.manifest.items, {name: 1.0}) for name in encoders]
    found = [CachedItems(job.config, job.cache_uri, snapshot, p).embedded(rows, dict.fromkeys(rows, 1)) for p in plans]
    scales = list(encoders.values()) if len(encoders) > 1 else [1.0]
    learned, tested = (joined([own.embeddings[split][:, 0] for own in found], scales) for split in rows)
    items = snapshot.labelled_items(rows["learned"], learned)
    truth = answers_in(labels_of_test_rows(job["test_labels"], snapshot, test), question)
    if question.answer_type == "class":
        return 100.0 * (fit_kernel_em(items).model.probabilities(tested).argmax(axis=1) != truth)
    answers = snapshot.answers(rows["learned"])
    predicted = fit_answers(question, learned, *answers, items.groups, skill=snapshot.skill).model.predict(tested)
    return np.abs(predicted[:, 0] - truth) if question.answer_type == "rating" else ((predicted > 0.5) != truth).sum(1)


def compare(name: str, cache: Path, scratch: Path) -> None:
    example, overrides = SETS[name]
    config = load_config(ROOT / "pipelines" / f"{example}.yaml", [*overrides, "backbone=null"])
    stages = InProcess(config.model_copy(update={"name": scratch.name}), scratch, str(cache.absolute()))
    stages.run_stage("ingest")
    job = stages.job()
    choice = choose_encoder(job.config, job.cache_uri, job.each(lambda own: own["snapshot"]))
    print(f"\n{name}: {choice}")
    print_table([[own.name, f"{own.gain:.3f} ± {own.error:.3f}"] for own in choice.candidates])
    singles = [own.name for own in choice.candidates if " + " not in own.name]
    table = [["question", "encoder", "error", "less the chosen one's"]]
    for question, chosen in job.each(errors, choice.chosen).items():
        table.append([question, "chosen", f"{chosen.mean():.3f}", ""])
        for other in (other for other in singles if [other] != list(choice.chosen)):
            gaps = errors(job.about(question), {other: 1.0}) - chosen
            interval = f"{gaps.mean():+.3f} ± {1.96 * gaps.std() / np.sqrt(len(gaps)):.3f}"
            table.append([question, other, f"{(chosen + gaps).mean():.3f}", interval])
    print_table(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", default=list(SETS), help=", ".join(SETS))
    parser.add_argument("--cache", type=Path, default=Path("whosaid-output/cache"))
    arguments = parser.parse_args()
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:  # its name is the run's, so that no earlier choice is kept
            compare(name, arguments.cache, Path(scratch))
