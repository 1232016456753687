"""Which images to adjudicate, and which ungraded ones to grade first."""

from dataclasses import replace

import numpy as np
import pytest
from project import read_rows, write_rows
from simulated_grades import independent

from whosaid import read_grades
from whosaid.cli.main import main
from whosaid.config.reading import Reading
from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.graders.adjudication import adjudication_order
from whosaid.consensus.graders.evidence import Backlog, Evidence, Names
from whosaid.consensus.graders.queue import plan
from whosaid.consensus.graders.reliability import reliability
from whosaid.data.adjudication_sheet import AdjudicationSheet
from whosaid.data.splits import read_reference


def evidence_of(rows, known=None):
    grades = read_grades(rows)
    return Evidence.of_grades(grades.votes, Names(grades.image_ids, grades.grader_ids, list(grades.classes), []), known)


def test_the_test_sample_is_typical_and_the_training_labels_mend_mistakes():
    rows, truth = independent(0, 3000)
    evidence = evidence_of(rows)
    wrong = evidence.posterior.argmax(axis=1) != truth
    sheet = AdjudicationSheet.choose(evidence, 1000, 0.7, [])
    test, train = (wrong[list(map(int, images))] for images in (sheet.test, sheet.train))
    assert (len(test), len(train), len({*sheet.test, *sheet.train})) == (700, 300, 1000)
    assert test.mean() == pytest.approx(wrong.mean(), abs=0.03)
    assert train.mean() > 2.5 * wrong.mean()


@pytest.mark.parametrize("budget", [1, 7, 40, 1000])
def test_groups_stay_whole_and_nothing_is_asked_twice(budget):
    rows, truth = independent(1, 90)
    evidence = evidence_of(rows, np.where(np.arange(90) < 10, truth, UNKNOWN))
    evidence = replace(evidence, backlog=Backlog(groups=[f"p{i // 3}" for i in range(90)]))
    sheet = AdjudicationSheet.choose(evidence, budget, 0.5, ["00089"])
    test, train = (np.array(images, int) for images in (sheet.test, sheet.train))
    assert len(test) + len(train) == min(budget, 77)
    assert set(np.bincount(test // 3)) <= {0, 3}
    assert not set(test // 3) & {*(train // 3), 0, 1, 2, 3, 29}
    assert set(train) <= set(range(10, 87))


def test_positive_classes_get_validation_rows_and_later_rounds_stay_typical():
    rows, truth = independent(0, 3000)
    evidence = replace(evidence_of(rows), backlog=Backlog(validation_wanted=400))
    wrong = evidence.posterior.argmax(axis=1) != truth
    first = AdjudicationSheet.choose(evidence, 1000, 0.1, [])
    assert (len(first.test), len(first.val), len({*first.test, *first.val, *first.train})) == (100, 400, 1000)
    known = np.where(np.isin(range(3000), list(map(int, first.val + first.train))), truth, UNKNOWN)
    second = AdjudicationSheet.choose(
        replace(evidence_of(rows, known), backlog=evidence.backlog), 1000, 0.4, first.test
    )
    for sample in (first.val, second.val + second.test):
        assert wrong[list(map(int, sample))].mean() == pytest.approx(wrong.mean(), abs=0.03)


def test_the_filled_sheet_is_a_reference_and_is_not_overwritten(tmp_path, capsys):
    rows = [{"image_id": f"={i}", "grader_id": j, "grade": k} for i, j, k in independent(0, 50)[0]]
    write_rows(tmp_path / "g.csv", rows)
    command = ["regrade", f"{tmp_path}/g.csv", "--adjudicate", f"--output={tmp_path}/a.csv"]
    assert main(command) == 2
    assert "needs --budget" in capsys.readouterr().err
    assert main([*command, "--budget=10"]) == main([*command, "--budget=20"]) == 0
    asked = read_rows(tmp_path / "a.csv")
    assert [list(row.values())[1:] for row in asked] == [["", "test"]] * 10 + [["", "train"]] * 10
    write_rows(tmp_path / "a.csv", [row | {"grade": "1"} for row in asked])
    reference = read_reference(f"{tmp_path}/a.csv", Reading())
    assert list(reference["test"].texts("image_id")) == [row["image_id"].removeprefix("'") for row in asked[:10]]
    assert main([*command, "--budget=20"]) == 2


def test_ungraded_items_share_the_queue_and_the_least_certain_come_first():
    evidence = evidence_of(independent(0, 200)[0])
    found = reliability(evidence)
    names = ["sure", "unsure", "between"]
    evidence = evidence.with_ungraded(names, names, np.array([[1, 0, 0], [0.4, 0.3, 0.3], [0.1, 0.8, 0.1]]))

    def first_grades(**options):
        return [evidence.names.images[i] for i in plan(evidence, found, **options).images if i >= 200]

    assert first_grades(budget=4) == ["unsure", "between"]
    assert first_grades() == first_grades(budget=3, first_grades=1) == ["unsure", "between", "sure"]
    assert first_grades(first_grades=0) == []


def test_labels_go_to_the_boundaries_of_the_items_model_and_not_all_to_one():
    evidence = evidence_of(independent(0, 5)[0])
    item_votes = np.array([[0.9, 0.1, 0], [0.52, 0.48, 0], [0.51, 0.49, 0], [0, 0.58, 0.42], [0, 0, 1]])
    assert list(adjudication_order(evidence.annotators, evidence.posterior, item_votes)) == [2, 3, 1, 0, 4]
