import csv
import itertools
import json
import random
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from project import read_rows, write_rows

from whosaid import InputError, find_consensus, read_grades
from whosaid.cli.main import main
from whosaid.consensus.em import PRIOR_RIGHT, PRIOR_WRONG, Tally, dawid_skene, run_em, welinder_perona
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import METHODS
from whosaid.data.simulation import Crowd, simulate_grades

every_method = pytest.mark.parametrize("method", METHODS)


def simulated(classes, seed, images=40):
    labels = np.random.default_rng(seed).integers(classes, size=images)
    grades = simulate_grades(labels, classes, Crowd(graders=6, repeat_share=0.3), seed=seed)
    return Opinions.collapsed(grades.image, grades.grader, grades.label, images, classes)


def plain_em(votes, iterations, model):
    """The same models with dense matrices and products of probabilities, a grade at a time."""
    k, eye = votes.n_classes, np.eye(votes.n_classes)
    grades = list(zip(votes.item, votes.grader, votes.label, votes.weight, strict=True))
    posterior = votes.mean_opinions()
    for _ in range(iterations):
        counts = np.zeros((votes.n_graders, k, k))
        for image, grader, label, weight in grades:
            counts[grader, :, label] += weight * posterior[image]
        if model is dawid_skene:
            confusion = (counts + 0.8 * eye + 0.2 * (1 - eye) / (k - 1)) / (counts.sum(axis=2, keepdims=True) + 1)
        else:
            right, seen = (x.sum(axis=(1, 2) if k > 2 else 2, keepdims=True) for x in (counts * eye, counts))
            accuracy = (right + PRIOR_RIGHT) / (seen + PRIOR_RIGHT + PRIOR_WRONG)
            confusion = accuracy * eye + (1 - accuracy) * (1 - eye) / (k - 1)
        joint = np.tile(posterior.sum(axis=0) + 1, (votes.n_items, 1))
        for image, grader, label, weight in grades:
            joint[image] *= confusion[grader, :, label] ** weight
        posterior = joint / joint.sum(axis=1, keepdims=True)
    return posterior


@pytest.mark.parametrize("model", [welinder_perona, dawid_skene])
@pytest.mark.parametrize("classes", [2, 3, 7])
def test_em_agrees_with_a_plain_version(classes, model):
    votes = simulated(classes, classes)
    found = run_em(Tally(votes), model, votes.mean_opinions(), max_iterations=8, tolerance=0)
    np.testing.assert_allclose(found, plain_em(votes, 8, model), atol=1e-10)


def test_the_estimates_of_1979(real_data):
    folder = real_data / "label_only" / "dawid_skene_1979"
    expected, votes = (
        json.loads((folder / "reference_estimates.json").read_text()),
        read_grades(folder / "grades.csv").votes,
    )
    votes = replace(votes, weight=np.ones(315))  # their assumptions: each repeat counts, and nothing is smoothed
    posterior = run_em(Tally(votes), partial(dawid_skene, smoothing=0), votes.mean_opinions(), class_pseudo_count=0)
    counts = np.zeros((5, 4, 4))
    np.add.at(counts, (votes.grader, slice(None), votes.label), posterior[votes.item])
    np.testing.assert_allclose(posterior.mean(axis=0), expected["class_priors"], atol=0.0051)
    rates = counts / counts.sum(axis=2, keepdims=True)
    np.testing.assert_allclose(rates, expected["error_rates[observer][true][observed]"], atol=0.0051)


@pytest.mark.parametrize(
    ("name", "method", "least"),  # half a point below crowd-kit 1.4.2's Dawid-Skene
    [
        ("label_only/bluebirds", "welinder", 87),
        ("label_only/bluebirds", "auto", 88.4),
        ("label_only/dogs", "auto", 83.8),
        ("labelme", "auto", 78.7),
        ("music", "auto", 76.4),
        ("label_only/bluebirds", "dawid-skene", 88.4),
        ("label_only/dogs", "dawid-skene", 83.8),
        ("labelme", "dawid-skene", 78.7),
    ],
)
def test_accuracy_on_real_grades(real_data, name, method, least):
    found = find_consensus(real_data / name / "grades.csv", method)
    gold = {row["image_id"]: row["grade"] for row in read_rows(real_data / name / "gold.csv")}
    assert 100 * np.mean([gold[i] == grade for i, grade in zip(found.image_ids, found.grades, strict=True)]) >= least


def rows_of(**graders):
    """Each grader's classes for images 0, 1 and so on; a space is no grade."""
    return [(image, name, k) for name, own in graders.items() for image, k in enumerate(own) if k != " "]


@every_method
def test_an_image_whose_only_grade_is_empty(method):
    grades = read_grades([*rows_of(x="ab", y="ab"), (2, "x", ""), (2, "y", None)])
    assert (grades.classes, grades.ungraded_images) == (("a", "b"), ["2"])
    assert find_consensus(grades, method).grades == ["a", "b"]


@every_method
def test_a_two_way_tie_is_shown_and_favours_no_class(method):
    found = find_consensus(rows_of(x="ab" * 100, y="ba" * 100), method)
    assert found.tied.all()
    assert found.confidence == pytest.approx(0.5)
    assert 70 < found.grades.count("a") < 130


@every_method
def test_zero_and_one_are_no_booleans(method):
    frame = pd.DataFrame({"task": [1, 1, 2, 2, 3], "worker": [0, 1, 0, 1, 0], "label": [0, 0, 1, 1, None]})
    assert find_consensus(frame, method).grades == ["0", "1"]


@every_method
def test_a_grader_who_shares_no_image(method):
    found = find_consensus(rows_of(x="aaaaaaab", y="aaaaaaab", alone="        b"), method)
    assert (found.grades[-1], found.reliability["alone"]) == ("b", None)
    assert found.reliability["x"] > 0.9


@every_method
def test_a_class_that_never_wins_and_one_that_nobody_used(method):
    rows = rows_of(x="aabbab", y="aabbab", z="cabbab")
    plain, declared = find_consensus(rows, method), find_consensus(read_grades(rows, classes="azbc"), method)
    assert (plain.classes, plain.grades, declared.grades) == (("a", "b", "c"), list("aabbab"), list("aabbab"))
    assert plain.posterior[0, 2] > 0
    np.testing.assert_array_equal(declared.posterior, np.insert(plain.posterior, 1, 0, axis=1))


@every_method
def test_one_grade_for_every_image(method):
    assert find_consensus(rows_of(x="a" * 8, y=" " * 8 + "ab"), method).grades == list("a" * 9 + "b")


@every_method
def test_all_grades_identical(method):
    grades = read_grades(rows_of(x="aaa", y="aaa"))
    assert (grades.alpha, find_consensus(grades, method).confidence.tolist()) == (None, [1, 1, 1])


@every_method
def test_one_graders_repeats_lose_to_two_other_graders(method):
    assert find_consensus([(0, "x", "a")] * 3 + [(0, "y", "b"), (0, "z", "b")], method).grades == ["b"]


def test_alpha_is_one_where_those_who_graded_agree():
    assert read_grades(rows_of(x="112", y="11 ", z=" 12")).alpha == 1


@pytest.mark.parametrize("seed", range(3))
def test_alpha_against_its_definition(seed):
    chance = random.Random(seed)
    graders = {name: "".join(chance.choices("aab c", k=30)) for name in "wxyz"}
    units = [own for column in zip(*graders.values(), strict=True) if len(own := "".join(column).replace(" ", "")) > 1]
    values = "".join(units)
    observed = sum(a != b and 1 / (len(unit) - 1) for unit in units for a, b in itertools.permutations(unit, 2))
    expected = np.mean([a != b for a, b in itertools.permutations(values, 2)])
    assert read_grades(rows_of(**graders)).alpha == pytest.approx(1 - observed / len(values) / expected)


def test_known_answers_unmask_a_majority_that_is_wrong():
    method = "dawid-skene"
    truth, wrong = "abcabcabcabc" * 3, "abaabaabaaba" * 3
    rows, known = rows_of(x=truth, y=wrong, z=wrong), dict(enumerate(truth[:24]))
    assert "".join(find_consensus(rows, "majority", known).grades).count("c") == 8
    found = find_consensus(rows, method, known)
    assert found.grades == [truth[int(image)] for image in found.image_ids]
    assert found.reliability["x"] > 0.9 > found.reliability["y"]
    with pytest.raises(InputError, match="unknown class"):
        find_consensus(rows, method, {0: "d"})


@pytest.mark.parametrize("seed", range(4))
def test_row_order_layout_and_graders_names_change_nothing(tmp_path, seed):
    votes, chance = simulated(3, seed), random.Random(seed)
    cells = {(f"i{i}", j): f"c{k}" for i, j, k in zip(votes.item, votes.grader, votes.label, strict=True)}
    rows = [(image, grader, grade) for (image, grader), grade in cells.items()]
    names = chance.sample("uvwxyz", 6)
    renamed = chance.sample([(image, names[grader], grade) for image, grader, grade in rows], len(rows))
    frame = pd.DataFrame(renamed, columns=["image", "rater", "label"])
    frame[:30].pivot(index="image", columns="rater", values="label").to_excel(tmp_path / "a.xlsx")
    frame[30:60].to_json(tmp_path / "b.jsonl", orient="records", lines=True)
    frame[60:].to_parquet(tmp_path / "c.parquet")
    for method in METHODS:
        first, second = find_consensus(rows, method), find_consensus(tmp_path, method)
        assert first.grades == second.grades
        np.testing.assert_array_equal(first.posterior, second.posterior)
        assert [second.reliability[name] for name in names] == pytest.approx(list(first.reliability.values()))


def test_the_command(tmp_path, capsys):
    rows = [("=1+1", "@x", -1), ("=1+1", "y", -1), ("b", "@x", 1), ("b", "y", -1), ("b", "z", 1)]
    write_rows(tmp_path / "g.csv", [dict(zip(("image", "rater", "label"), row, strict=True)) for row in rows])
    command = ["consensus", f"{tmp_path}/g.csv", "--method=majority", f"--graders={tmp_path}/r.csv"]
    assert main([*command, f"--output={tmp_path}/c.csv"]) == 0
    assert list(csv.reader((tmp_path / "c.csv").open())) == [
        ["image_id", "grade", "confidence", "tied", "graders", "p_-1", "p_1"],
        ["'=1+1", "-1", "1", "false", "2", "1", "0"],
        ["b", "1", "0.66666667", "false", "3", "0.33333333", "0.66666667"],
    ]
    assert read_rows(tmp_path / "r.csv")[0] == {"grader_id": "'@x", "grades": "2", "reliability": "0.83333333"}
    assert main([*command, f"--output={tmp_path}/g.csv"]) == 2
    assert "would be overwritten" in capsys.readouterr().err


def test_check_and_consensus_load_no_heavy_library(project):
    calls = [["check", str(project.write())], ["consensus", "grades.csv", "--output=c.csv"]]
    script = f"import sys; from whosaid.cli.main import main; assert not any(map(main, {calls}))\n"
    script += "assert not {'tensorflow', 'mlflow', 'kfp', 'apache_beam'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], cwd=project.folder, check=True)
