from pathlib import Path

import numpy as np
import pytest
from project import CLASSES, ingested, write_rows

from whosaid.config import load_config
from whosaid.core.errors import InputError
from whosaid.data.snapshot import Snapshot
from whosaid.data.values import parse_numbers


def in_file_order(snapshot, column):
    return snapshot.grades.sort_by("order")[f"privileged_{column}"].to_pylist()


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,5", "1,250", "", "N/A"], [1.5, 1.25, np.nan, np.nan]),
        (["1,250", "12,000.5", "7"], [1250, 12000.5, 7]),
        (["1:02:03", "2:03", "1e3"], [3723, 123, 1000]),
        (["1970-01-02", "1970-01-01 01:00:30+01:00", "1970-01-01T00:01:00Z"], [86400, 30, 60]),
        (["fast", "1_0", "01/02/2024"], [None, None, None]),
    ],
)
def test_numbers_as_people_write_them(texts, numbers):
    np.testing.assert_equal(parse_numbers(texts), numbers)


def test_columns_come_from_the_grades_the_graders_and_the_order(project):
    graders = [{"Grader ID": "g0", "Years": "12", "clinic": "3"}, {"Grader ID": "g1", "Years": "n/a", "clinic": "4"}]
    write_rows(project.folder / "graders.csv", graders)
    project.settings["data"]["graders"] = "graders.csv"
    snapshot = project.ingest(
        "privileged=[Years, clinic, experience, seconds]", "privileged_columns.categories=[clinic]"
    )
    assert [column.kind for column in snapshot.manifest.privileged] == ["number", "category", "number", "number"]
    who = [row["grader_id"] for row in project.grades]
    np.testing.assert_equal(in_file_order(snapshot, 0), [12 if grader == "g0" else np.nan for grader in who])
    assert in_file_order(snapshot, 1) == [{"g0": "3", "g1": "4"}.get(grader, "") for grader in who]
    assert in_file_order(snapshot, 2) == [who[:index].count(grader) for index, grader in enumerate(who)]
    assert snapshot.manifest.warnings == []


def test_experience_from_time_stamps(project):
    days = np.random.default_rng(0).integers(1, 29, len(project.grades))
    for row, day in zip(project.grades, days, strict=True):
        row["when"] = f"2024-02-{day:02d}"
    project.grades[0]["when"] = ""
    found = in_file_order(project.ingest("privileged=[experience]", "privileged_columns.order_by=when"), 0)
    expected = [
        sum(other["grader_id"] == row["grader_id"] and "" < other["when"] < row["when"] for other in project.grades)
        for row in project.grades
    ]
    np.testing.assert_equal(found, [np.nan, *expected[1:]])


def test_bad_columns_stop_ingestion(project):
    with pytest.raises(InputError, match=r"privileged names 'secnds'.* Did you mean 'seconds'"):
        project.ingest("privileged=[secnds]")
    project.grades[4]["seconds"] = "slow"
    with pytest.raises(InputError, match=r"(?s)privileged_columns.categories.*grades.csv, row 6: 'slow'"):
        project.ingest("privileged=[seconds]")


@pytest.mark.parametrize("leak", [lambda grade: grade, CLASSES.index, lambda grade: grade in CLASSES[:2]])
def test_a_column_that_gives_the_label_away_is_left_out(project, leak):
    for index, row in enumerate(project.grades):
        row |= {"hint": leak(row["grade"]), "ticket": f"t{index}"}
    manifest = project.ingest("privileged=[grader_id, seconds, ticket, hint]").manifest
    assert [column.name for column in manifest.privileged] == ["grader_id", "seconds", "ticket"]
    assert "hint gives the label away" in manifest.warnings[0]
    with pytest.raises(InputError, match=r"Every privileged column.*\n  hint gives"):
        project.ingest("privileged=[hint]")


def test_of_cifar100ns_columns_only_the_coarse_grade_leaks(real_data, tmp_path):
    config = load_config(
        Path(__file__).parents[1] / "pipelines" / "cifar100n.yaml",
        ["privileged=[grader_id, batch_seconds, grade_coarse]"],
    )
    ingested(config, tmp_path)
    leaks = [text for text in Snapshot.load(tmp_path / "snapshot").manifest.warnings if "label away" in text]
    assert [text.split()[3] for text in leaks] == ["grade_coarse"]


def test_the_encoding_is_fitted_on_the_training_split(project):
    project.grades = [
        {
            "image_id": image_id,
            "grader_id": f"g{index % 3}",
            "grade": CLASSES[index % 4],
            "seconds": index,
            "note": "a\nb",
        }
        for index, image_id in enumerate(project.ids[:120])
    ]
    for index, change in {
        0: {"seconds": -4},
        1: {"seconds": ""},
        2: {"grader_id": "once"},
        3: {"grader_id": "one time"},
    }.items():
        project.grades[index] |= change
    project.grades[119] |= {"seconds": 9e9, "note": ""}
    project.grades += [{"image_id": "im130", "grader_id": "once", "grade": own, "seconds": 0.5} for own in CLASSES] * 50
    project.preprocess("privileged=[grader_id, seconds, note]")
    data = project.dataset()
    graders, deciles, notes = data.train.grades.columns["privileged"].T
    assert data.privileged_size == (3 + 1) + (10 + 1) + 2
    assert graders[2] == graders[3] != graders[5] == graders[8]  # the two rare graders share a code
    assert deciles[0] == deciles[1] == 4  # missing
    assert (np.diff(deciles[2:]) >= 0).all()
    assert set(np.bincount(deciles[2:])[5:]) <= {11, 12, 13}
    assert len(set(notes[:119])) == 1
