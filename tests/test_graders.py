"""Reliabilities, their intervals, and the regrading queue."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from project import CLASSES, read_rows, write_rows
from scipy.stats import binomtest

from whosaid import read_grades
from whosaid.cli.main import main
from whosaid.consensus.agreement import self_agreements
from whosaid.consensus.graders.evidence import Evidence, Names
from whosaid.consensus.graders.queue import plan
from whosaid.consensus.graders.reliability import reliability, wilson
from whosaid.consensus.opinions import Opinions


def crowd(seed, classes, accuracy, images=500, per_image=3):
    """Simulated graders of known accuracy and unequal workloads. Returns the evidence and those accuracies."""
    random = np.random.default_rng(seed)
    truth, work = random.integers(classes, size=images), random.lognormal(0, 1, len(accuracy))
    image = np.repeat(np.arange(images), per_image)
    grader = np.concatenate([random.choice(len(work), per_image, False, work / work.sum()) for _ in range(images)])
    present, grader = np.unique(grader, return_inverse=True)
    accuracy, upward = accuracy[present], random.uniform(0.2, 0.8, len(present))
    # A mistake goes up or down the scale, and round at its ends.
    step = np.where(random.random(len(image)) < upward[grader], 1, -1) * (random.random(len(image)) > accuracy[grader])
    votes = Opinions.collapsed(image, grader, (truth[image] + step) % classes, images, classes)
    names = Names(
        *([str(n) for n in range(size)] for size in (images, len(present), classes)), [], list(range(classes))
    )
    return Evidence.of_grades(votes, names), accuracy


@pytest.mark.parametrize("classes", [2, 5])
def test_intervals_hold_the_truth_about_as_often_as_they_say(classes):
    held, leans, widths = [], [], []
    for seed in range(15):
        evidence, accuracy = crowd(seed, classes, np.random.default_rng(seed).beta(8, 2.5, 40))
        found = reliability(evidence)
        held += list((found.accuracy.low <= accuracy) & (accuracy <= found.accuracy.high))
        leans += list((found.lean.low <= 0) & (found.lean.high >= 0))  # on a ring, nobody leans
        widths += list(found.accuracy.high - found.accuracy.low)
    print(f"coverage: {np.mean(held):.3f} for reliability, {np.mean(leans):.3f} for lean")
    assert 0.92 < np.mean(held) < 0.99
    assert 0.92 < np.mean(leans) < 0.99
    assert np.median(widths) < 0.5


def write(path, rows):
    write_rows(path, [dict(zip(("image_id", "grader_id", "grade"), row, strict=True)) for row in rows])
    return str(path)


def team():
    """Three sound graders, one who grades a step too high, and a newcomer with three wrong grades."""
    rows = [(i, name, i % 4 if (i + n) % 9 else (i + 2) % 4) for n, name in enumerate("abc") for i in range(80)]
    return rows + [(i, "high", min(i % 4 + 1, 3)) for i in range(60)] + [(i, "new", (i + 1) % 4) for i in range(3)]


def test_three_grades_brand_nobody_and_sixty_do(tmp_path):
    arguments = [write(tmp_path / "g.csv", team()), f"--output={tmp_path}/q.csv", f"--graders={tmp_path}/r.csv"]
    assert main(["regrade", *arguments]) == 0
    rows = {row["grader_id"]: row for row in read_rows(tmp_path / "r.csv")}
    assert (rows["new"]["status"], rows["high"]["status"], rows["a"]["status"]) == ("", "exclude", "expert")
    assert float(rows["new"]["reliability_high"]) > 0.55
    assert float(rows["high"]["lean_low"]) < 0.75 < float(rows["high"]["lean_high"])
    assert float(rows["high"]["lean_low"]) > 0.4


def test_self_agreement_and_wilsons_interval():
    votes = Opinions.collapsed([0, 0, 0, 1, 1, 2, 0], [0, 0, 0, 0, 0, 0, 1], [1, 1, 0, 1, 1, 0, 1], 3, 2)
    np.testing.assert_allclose(self_agreements(votes), [[1 / 3 + 1, 0], [2, 0]])
    assert wilson(np.array(3), np.array(11)) == pytest.approx(binomtest(3, 11).proportion_ci(method="wilson"), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_queue_never_asks_who_has_graded_or_is_excluded(seed):
    evidence, _ = crowd(seed, 4, np.array([0.1, 0.95, *[0.75] * 6]))
    found, votes = reliability(evidence), evidence.votes
    queue = plan(evidence, found, budget=50, per_grader=12)
    asked = [(image, grader) for image, grader in zip(queue.images, queue.graders, strict=True) if grader is not None]
    assert (len(queue.images), found.status[0]) == (50, "exclude")
    assert not set(asked) & set(zip(votes.item, votes.grader, strict=True))
    loads = np.bincount([grader for _, grader in asked])
    assert (loads[0], loads.max(), loads[found.accuracy.value.argmax()]) == (0, 12, 12)
    assert list(queue.priority[queue.images]) == sorted(queue.priority, reverse=True)[:50]
    assert evidence.posterior.max(axis=1)[queue.status == "settled"].min() >= 0.95
    assert not len(plan(evidence, found, max_graders=3).images)


def test_answers_come_back_through_ingestion(tmp_path, capsys):
    rows = [(f"-{i}", name, CLASSES[grade]) for i, name, grade in team()]
    rows += [("=open", "a", "one"), ("=open", "b", "two"), ("=open", "c", "blurred")]
    common = ["regrade", write(tmp_path / "g.csv", rows), "--ungradable=blurred", "--budget=1"]
    assert main([*common, f"--output={tmp_path}/q.csv"]) == main([*common, f"--output={tmp_path}/q.json"]) == 0
    [asked] = read_rows(tmp_path / "q.csv")
    assert list(asked.items())[:3] == [("image_id", "'=open"), ("grader_id", "new"), ("grade", "")]
    write_rows(tmp_path / "q.csv", [asked | {"grade": "two"}])
    view, [task] = ElementTree.parse(tmp_path / "q.xml").find("Choices"), json.loads((tmp_path / "q.json").read_text())
    assert sorted(choice.get("value") for choice in view) == sorted([*CLASSES, "blurred"])
    result = [{"from_name": view.get("name"), "type": "choices", "value": {"choices": ["two"]}}]
    (tmp_path / "q.json").write_text(
        json.dumps([task | {"id": 1, "annotations": [{"id": 1, "completed_by": 7, "result": result}]}])
    )
    for answers, options in (("q.csv", {}), ("q.json", {"columns": {"grader_id": "suggested_grader"}})):
        table = read_grades([tmp_path / "g.csv", tmp_path / answers], **options).table
        assert [table.texts(key)[-1] for key in ("image_id", "grader_id", "grade")] == ["=open", "new", "two"]
    assert main([*common, f"--output={tmp_path}/g.csv"]) == main([*common, "--budget=0", "--output=x.csv"]) == 2
