"""whosaid's time against a plain alternative's, measured side by side, with both sides' peak memory."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from crowds import write_project
from PIL import Image
from processes import DATA, WHOSAID, Measured, chosen, job, measure, peer, print_cpu_ratio, print_ratio
from runs import FIXED_TABLE_1, Run, table, written

from whosaid.config.hyperparameters import CANDIDATES
from whosaid.consensus.opinions import Opinions

PICTURES = sorted((DATA / "labelme").glob("images-*.parquet"))


def _answer_matrix(votes: Opinions) -> np.ndarray:
    """[images, graders], NaN where there is no grade. It has no room for repeats, so the last one stands."""
    graders = np.unique(votes.grader, return_inverse=True)[1]
    answers = np.full((votes.n_items, graders.max() + 1), np.nan)
    answers[votes.item, graders] = votes.label
    return answers


def _cold(work: str, run: Run) -> Measured:
    """The floor runs before and after, and its faster time counts."""
    before, ours, after = job("embedding_alone", 112, *PICTURES), run.start(), job("embedding_alone", 112, *PICTURES)
    floor = min(before, after, key=lambda own: own.seconds)
    print_ratio(f"{work} against decoding and embedding alone", ours.seconds, floor.seconds, ours, floor)
    print_cpu_ratio("The same", ours, floor)
    run.print_stage_costs()
    return ours


def cold(folder: Path) -> None:
    """Also an unchanged run."""
    run = Run("labelme", folder, *FIXED_TABLE_1)
    first, again = _cold("Table 1 at fixed settings", run), run.start()
    print_ratio("An unchanged run against the cold one", again.seconds, first.seconds, again, first)


def default(folder: Path) -> None:
    """Also serving its model."""
    run = Run("labelme", folder)
    _cold("The default config", run)
    found = job("serving", run.results["model_uri"], PICTURES[0])
    print_ratio(f"Serving {run.results['selected']} against the backbone", *found.figures, found)


def retraining(folder: Path) -> None:
    """The new grades are those of new images, which costs more than new grades of old ones."""
    grades = table("labelme", "grades.csv").sort_values("image_id", key=lambda ids: ids.str[::-1], kind="stable")
    run = Run("labelme", folder, *FIXED_TABLE_1, f"data.grades={folder / 'grades.csv'}")
    written(grades[: round(len(grades) / 1.1)], folder / "grades.csv")
    first = run.start()
    written(grades, folder / "grades.csv")
    again = run.start()
    print_ratio("Retraining on 10% new grades against its cold run", again.seconds, first.seconds, again, first)
    run.print_stage_costs()


def _music_arrays(folder: Path) -> Path:
    from accuracy_sets import load_set

    data = load_set("music", folder)
    votes, arrays = (
        data.items.votes,
        {"train": data.items.embeddings, "test": data.test, "test_labels": data.test_labels},
    )
    np.savez(
        folder / "inputs.npz", **arrays, answers=_answer_matrix(votes), classes=votes.n_classes, candidates=CANDIDATES
    )
    return folder / "inputs.npz"


def music(folder: Path) -> None:
    ours, run = job("kernel_em", _music_arrays(folder)), Run("music", folder / "run", "methods=[kernel-em]")
    print_cpu_ratio("A cold run against the estimator's process", run.start(), ours)
    run.print_stage_costs()


def annot_mix(folder: Path) -> None:
    arrays = _music_arrays(folder)
    ours, theirs = job("kernel_em", arrays), peer("annot_mix", arrays)
    print_ratio("kernel-em against tuned Annot-Mix", ours.figures[0], theirs.figures[0], ours, theirs)
    print(f"Their accuracy is {ours.figures[1]:.1f}% and {theirs.figures[1]:.1f}%")


def text(folder: Path) -> None:
    """On 4,000 graded and 1,000 test sentences."""
    gold, grades = table("sentiment", "gold.csv"), table("sentiment", "grades.csv")
    graded = grades[grades["image_id"].isin(grades["image_id"].drop_duplicates().sample(4000, random_state=0))]
    files = {"grades": graded, "reference": gold[gold["split"] == "test"].sample(1000, random_state=0)}
    settings = [f"data.{key}={written(rows, folder / f'{key}.csv')}" for key, rows in files.items()]
    choosing = Run("sentiment", folder / "choosing", *settings)
    first = choosing.start()
    winner = Run("sentiment", folder / "named", *settings, f"backbone.name={choosing.results['encoder']['name']}")
    print_cpu_ratio("A run that chooses its encoder against one that names the winner", first, winner.start())


def training(folder: Path) -> None:
    """Each side keeps both cores busy in the way that suits it better: one process, or two."""
    from common import prepare

    run = Run("labelme", folder)
    data = prepare(run.config, folder, folder / "cache")
    (mean, scale), votes = data.standardisation, data.train.votes()
    inputs = (data.train.views[0].per_image["embedding"] - mean) * scale
    np.savez(folder / "inputs.npz", train=inputs, answers=_answer_matrix(votes), classes=votes.n_classes)
    rounds = []
    for _ in range(3):
        with ThreadPoolExecutor(2) as pool:
            ours = list(pool.map(lambda _: job("crowd_layer", run.file, folder, 60), range(2)))
            pair = list(pool.map(lambda _: peer("crowd_layer", folder / "inputs.npz", 120, 1), range(2)))
        single = peer("crowd_layer", folder / "inputs.npz", 120, 2)
        rounds.append([*(1 / sum(1 / own.figures[0] for own in side) for side in (ours, pair)), single.figures[0]])
    seconds = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print_ratio("A replicate-epoch against two CrowdLayer processes", seconds[0], seconds[1], ours[0], pair[0])
    print_ratio("A replicate-epoch against one CrowdLayer process", seconds[0], seconds[2], ours[0], single)


def embedding(folder: Path) -> None:
    ours, theirs = job("beam_embedding", PICTURES[0], 112), peer("embedding", PICTURES[0], 112)
    print_ratio("Embedding in Beam against PyTorch", ours.figures[0], theirs.figures[0], ours, theirs)


def fundus(folder: Path) -> None:
    found = job("fundus", *(f for f in (DATA / "fundus_raw" / "images").glob("*.jpg") if Image.open(f).width > 3000))
    print_ratio("Fundus normalisation against reduced decoding", *found.figures, found)


def consensus(folder: Path) -> None:
    grades = write_project(folder, 126_522, 570_000, 54, 5).with_name("grades.csv")
    output, peer_output = folder / "consensus.csv", folder / "crowd-kit.csv"
    ours, theirs = job("dawid_skene", grades, 30), peer("crowd_kit", grades, peer_output, 30)
    print_ratio(
        "An iteration against crowd-kit's", ours.figures[0] / 30, theirs.figures[0] / theirs.figures[1], ours, theirs
    )
    rounds = [
        (measure(*WHOSAID, "consensus", grades, "--output", output), peer("crowd_kit", grades, peer_output))
        for _ in range(3)
    ]
    ours, theirs = (sorted(side, key=lambda run: run.seconds)[1] for side in zip(*rounds, strict=True))
    work = f"The command against crowd-kit's ({theirs.figures[1]:.0f} iterations)"
    print_ratio(work, ours.seconds, theirs.seconds, ours, theirs)


if __name__ == "__main__":
    parts = (cold, default, retraining, music, annot_mix, text, training, embedding, fundus, consensus)
    chosen({part.__name__: part for part in parts}, __doc__)
