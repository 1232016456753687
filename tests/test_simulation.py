from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from project import CLASSES, ingested, read_rows, write_rows

from whosaid.cli.main import main
from whosaid.config import load_config
from whosaid.consensus.agreement import agreement_between, agreement_within
from whosaid.consensus.opinions import Opinions
from whosaid.data.simulation import PROFILES, Crowd, simulate_grades

PAPER_SHARES = np.array([51.03, 24.75, 16.81, 4.17, 3.23]) / 99.99


def simulated(crowd, images, seed=0):
    labels = np.random.default_rng(seed).choice(5, images, p=PAPER_SHARES)
    grades = simulate_grades(labels, 5, crowd, seed)
    return labels, grades, Opinions.collapsed(grades.image, grades.grader, grades.label, images, 5)


def test_agreement_against_counting_pairs():
    _, grades, votes = simulated(Crowd(repeat_share=0.5), 60)
    readings = defaultdict(lambda: defaultdict(list))
    for image, grader, label in zip(grades.image, grades.grader, grades.label, strict=True):
        readings[image][grader].append(label)
    between = [np.equal.outer(a, b).mean() for image in readings.values() for a, b in combinations(image.values(), 2)]
    within = [a == b for image in readings.values() for own in image.values() for a, b in combinations(own, 2)]
    assert (agreement_between(votes), agreement_within(votes)) == pytest.approx((np.mean(between), np.mean(within)))
    alone = Opinions.collapsed([0, 1], [0, 1], [0, 0], 2, 2)
    assert (agreement_between(alone), agreement_within(alone)) == (None, None)


@pytest.mark.parametrize("seed", range(2))
def test_the_paper_profile_matches_its_doctors(seed):
    _, _, votes = simulated(PROFILES["paper"], 30_000, seed)
    assert votes.n_graders == 54
    assert (agreement_between(votes), agreement_within(votes)) == pytest.approx((0.554, 0.707), abs=0.012)


def test_skill_bias_workload_and_time():
    labels, grades, _ = simulated(Crowd(accuracy=0.8, hurried_share=0.3, ordinal=True, class_bias=1), 8000)
    error = grades.label - labels[grades.image]
    careful = grades.seconds > 7
    assert (error[careful] == 0).mean() == pytest.approx(0.8, abs=0.02)
    assert (error[~careful] == 0).mean() < 0.5
    assert (np.abs(error[careful]) == 1).sum() > 2 * (np.abs(error[careful]) > 1).sum()
    assert np.ptp([error[careful & (grades.grader == j)].mean() for j in range(20)]) > 0.3
    assert np.bincount(grades.grader).max() > 10 * np.bincount(grades.grader).min()


def test_simulate_makes_a_project_from_a_table(project, capsys):
    project.write()
    output = project.folder / "out"
    arguments = [f"{project.folder}/reference.csv", f"--images={project.folder}/images", "--classes", *CLASSES]
    assert main(["simulate", *arguments, f"--output={output}", "--profile=paper"]) == 0
    assert "simulated graders" in capsys.readouterr().out
    assert {row["image_id"] for row in read_rows(output / "grades.csv")} == set(project.ids[:120])
    assert read_rows(output / "reference.csv") == project.reference[120:]
    ingested(load_config(output / "config.yaml"), output)
    assert main(["simulate", *arguments, f"--output={project.folder}"]) == 2  # real grades are never overwritten
    assert main(["simulate", *arguments, f"--output={output}", "--accuracy=0.01"]) == 2
    assert "can reach an accuracy from" in capsys.readouterr().err


def test_simulate_takes_class_folders_or_a_table_without_splits(project):
    for row in project.reference:
        (project.folder / "images" / row["grade"]).mkdir(exist_ok=True)
        project.picture(row["image_id"]).rename(project.folder / "images" / row["grade"] / f"{row['image_id']}.png")
    write_rows(
        project.folder / "labels.csv", [{"image_id": r["image_id"], "grade": r["grade"]} for r in project.reference]
    )
    for source in ("images", "labels.csv"):
        output = project.folder / f"from {source}"
        assert (
            main(["simulate", f"{project.folder}/{source}", f"--images={project.folder}/images", f"--output={output}"])
            == 0
        )
        assert 25 < len(read_rows(output / "reference.csv")) < 65
        ingested(load_config(output / "config.yaml"), output)


def test_models_grade_unequally_and_err_on_the_same_items(project, capsys):
    project.write()
    output, truth = project.folder / "simulated", {row["image_id"]: row["grade"] for row in project.reference}
    command = ["simulate", f"{project.folder}/reference.csv", f"--output={output}", "--models=pixels", "--image-size=8"]
    assert main(command) == 2
    command += [f"--images={project.folder}/images", "--graders=6", "--grades-per-image=6"]
    assert main([*command, "--accuracy=0.9"]) == 2
    assert "--accuracy does not apply" in capsys.readouterr().err
    assert main(command) == 0
    grades = pd.read_csv(output / "grades.csv")
    grades["right"] = grades["grade"] == grades["image_id"].map(truth)
    by_grader = grades.groupby("grader_id")["right"].mean()
    assert by_grader.min() + 0.1 < by_grader.max() < 1
    assert grades["confidence"][grades["right"]].mean() > grades["confidence"][~grades["right"]].mean() + 0.3
    # Were mistakes independent of the item, the number right would vary as a binomial one.
    assert grades.groupby("image_id")["right"].sum().var() > 1.2 * (by_grader * (1 - by_grader)).sum()
    assert load_config(output / "config.yaml").privileged == ("grader_id", "confidence")
