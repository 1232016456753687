"""What is said of graders who cannot be measured, and of a consensus that adjudicated labels contradict."""

import numpy as np
import pytest
from project import read_rows, write_rows
from simulated_grades import answers, busy_swapper, independent

from whosaid import find_consensus
from whosaid.cli.main import main
from whosaid.consensus.contradiction import contradictions, renaming


def write(path, rows, columns=("image_id", "grader_id", "grade")):
    write_rows(path, [dict(zip(columns, row, strict=True)) for row in rows])
    return str(path)


def regraded(folder, rows, *flags):
    files = [write(folder / "g.csv", rows), f"--output={folder}/q.csv", f"--graders={folder}/r.csv"]
    assert main(["regrade", *files, *flags]) == 0
    return {row["grader_id"]: row for row in read_rows(folder / "r.csv")}


def test_one_grade_an_image_measures_nobody(tmp_path, capsys):
    rows, _ = independent(0, 600, 1, graders=5, accuracy=(0.7, 0.7))
    graders = regraded(tmp_path, rows).values()
    assert {(g["status"], g["reliability"], g["reliability_low"], g["lean"]) for g in graders} == {
        ("not measurable", "", "", "")
    }
    assert "not measurable" in capsys.readouterr().err
    assert all(row["grader_id"] for row in read_rows(tmp_path / "q.csv"))
    assert main(["consensus", f"{tmp_path}/g.csv", f"--output={tmp_path}/c.csv"]) == 0
    printed = capsys.readouterr()
    assert "rest on an assumption" in printed.err
    assert "Reliability not measurable (5)" in printed.out


def test_adjudicated_labels_measure_graders_who_share_nothing(tmp_path):
    held = []
    for seed in range(8):
        rows, truth = independent(seed, 1000, 1, graders=5, accuracy=(0.7, 0.7))
        known = write(tmp_path / "k.csv", [(f"{i:05d}", truth[i]) for i in range(200)], ("image_id", "grade"))
        graders = regraded(tmp_path, [*rows, ("late", "stranger", "0")], f"--known={known}")
        assert graders.pop("stranger")["status"] == "not measurable"
        assert sum(int(grader["compared_images"]) for grader in graders.values()) == 200
        assert min(row["image_id"] for row in read_rows(tmp_path / "q.csv")) >= "00200"
        held += [float(g["reliability_low"]) < 0.7 < float(g["reliability_high"]) for g in graders.values()]
    assert np.mean(held) >= 0.9


def test_the_grader_with_swapped_codes_is_the_one_to_exclude(tmp_path):
    graders = regraded(tmp_path, busy_swapper(0)[0])
    assert [name for name, row in graders.items() if row["status"] == "exclude"] == ["busy"]


@pytest.mark.parametrize("method", ["auto", "dawid-skene", "majority"])
def test_a_consensus_that_the_known_answers_contradict_is_said_to(method):
    rows, truth = independent(0, 400, accuracy=(0.8, 0.9))
    known = {f"{i:05d}": truth[i] for i in range(90)}
    assert not find_consensus(rows, method, known).warnings
    merged = [(image, grader, "1" if grade == "2" and image > "00000" else grade) for image, grader, grade in rows]
    [warning] = find_consensus([*merged, ("x", "g0", "2")], method, known).warnings
    assert "contradicts the adjudicated labels" in warning
    assert "items of '2' for '1'" in warning


def test_chance_and_a_missed_rare_class_are_no_renaming():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(300):
        truth = random.integers(2, size=40)
        alarms += bool(contradictions(np.eye(2)[answers(random, truth, 0.55, 2)], truth, "ab"))
    assert alarms <= 3
    truth = np.repeat([0, 1, 2], [100, 100, 15])
    assert renaming(np.eye(3)[truth.clip(max=1)], truth) is None
    assert list(renaming(np.eye(3)[np.array([2, 0, 1])[truth]], truth)) == [2, 0, 1]
