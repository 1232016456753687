"""whosaid's time against a plain alternative's, measured side by side, with both sides' peak memory."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from crowds import write_project
from PIL import Image
from processes import DATA, WHOSAID, chosen, job, measure, peer, print_ratio
from runs import Run

PICTURES = sorted((DATA / "labelme").glob("images-*.parquet"))


def cold(folder: Path) -> None:
    """Also an unchanged run, and serving."""
    run = Run("labelme", folder)
    theirs, ours = job("keras_hub", *PICTURES), run.start()
    print_ratio("A cold run against keras-hub's embedding", ours.seconds, theirs.seconds, ours, theirs)
    run.print_stage_costs()
    again = run.start()
    print_ratio("An unchanged run against the cold one", again.seconds, ours.seconds, again, ours)
    for overrides in ((), ("methods=[biwdn, embedding-em, dn-em, ensemble]",)):
        run.start(*overrides)
        found = job("serving", run.results["model_uri"], PICTURES[0])
        print_ratio(f"Serving {run.results['selected']} against the backbone", *found.figures, found)


def training(folder: Path) -> None:
    """Each side keeps both cores busy in the way that suits it better: one process, or two."""
    from common import prepare

    run = Run("labelme", folder)
    data = prepare(run.config, folder, folder / "cache")
    (mean, scale), votes = data.standardisation, data.train.votes()
    inputs = (data.train.views[0].per_image["embedding"] - mean) * scale
    np.savez(folder / "inputs.npz", train=inputs, image=votes.image, grader=votes.grader, label=votes.label, classes=8)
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
    print_ratio("Fundus normalisation against decoding", *found.figures, found)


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
    chosen({part.__name__: part for part in (cold, training, embedding, fundus, consensus)}, __doc__)
