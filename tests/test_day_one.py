"""A project that has grades and no reference yet."""

import numpy as np
import pytest
from project import CLASSES, Project, digits, read_rows, write_rows

from whosaid import InputError
from whosaid.cli.main import main
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.data.simulation import Crowd
from whosaid.data.snapshot import labels_of_test_rows


def without_reference(folder):
    project = Project(folder, Crowd(graders=8, grades_per_image=5, accuracy=0.85))
    del project.settings["data"]["reference"]
    return project


def splits_of(snapshot):
    return dict(zip(snapshot.images["image_id"].to_pylist(), snapshot.images["split"].to_pylist(), strict=True))


def test_held_out_grades_stand_in_for_the_reference(tmp_path):
    project = without_reference(tmp_path)
    project.grades.append({"image_id": "im200", "grader_id": "g0", "grade": "blurred", "seconds": 1})
    snapshot = project.ingest("data.ungradable=[blurred]")
    manifest, rows = snapshot.manifest, snapshot.rows("test")
    assert (manifest.provisional, manifest.ungraded_items, sum(manifest.images.values())) == (True, 99, 120)
    assert any("provisional" in warning for warning in manifest.warnings)
    assert 5 < len(rows) < 25
    assert not np.isin(snapshot.grades["row"], rows).any()
    labels = labels_of_test_rows(*project.at("test_labels"), snapshot, rows)
    truth = digits()[1][[project.ids.index(image_id) for image_id in labels["image_id"].to_pylist()]]
    assert np.mean(labels["label"].to_numpy() == truth) > 0.85


def test_groups_stay_whole_and_no_image_moves_as_grades_arrive(tmp_path):
    project = without_reference(tmp_path)
    project.settings["data"]["group_column"] = "patient"
    project.grades = [row | {"patient": f"p{int(row['image_id'][2:]) // 2}"} for row in project.grades]
    everything = splits_of(project.ingest())
    assert all(everything[project.ids[i]] == everything[project.ids[i + 1]] for i in range(0, 120, 2))
    project.grades = [row for row in project.grades if row["image_id"] < "im100"]
    assert splits_of(project.ingest()).items() <= everything.items()


def test_too_few_images_to_hold_any_out(tmp_path):
    project = without_reference(tmp_path)
    held_out = {image_id for image_id, split in splits_of(project.ingest()).items() if split == "test"}
    project.grades = [row for row in project.grades if row["image_id"] not in held_out]
    with pytest.raises(InputError, match="too few graded items or groups to hold a tenth out"):
        project.ingest()


def test_a_wrong_grade_is_reported_once(tmp_path):
    project = without_reference(tmp_path)
    project.grades[0]["grade"] = "seven"
    with pytest.raises(InputError) as error:
        project.ingest()
    assert str(error.value).count("'seven'") == 1
    assert CLASSES[0] in str(error.value)


def run(project, key, *overrides):
    project.news(key, *overrides)
    project.run(*overrides)
    return project.register(key, *overrides)


def test_from_day_one_to_an_adjudicated_test_set(tmp_path, capsys):
    project = without_reference(tmp_path)
    project.settings |= {"tracking_uri": sqlite_uri(tmp_path), "methods": ["bn"], "replicates": 1}
    [shown], truth = project.at("results"), dict(zip(project.ids, digits()[1], strict=True))
    first = run(project, "first", "training.epochs=2")
    assert (first["provisional"], first["promotion"]["promoted"], first["data"]["ungraded_items"]) == (True, True, 100)
    for name in ("report.html", "MODEL_CARD.md", "table.txt"):
        assert "Provisional" in (shown / name).read_text()
    held_out = {image for image, split in splits_of(project.ingest()).items() if split == "test"}

    second = run(project, "second")
    assert not second["promotion"]["promoted"]
    assert "no adjudicated test item" in second["promotion"]["reason"]
    where = [f"--tracking-uri={project.settings['tracking_uri']}", f"--output={shown}"]
    assert main(["promote", project.config().name, "--reason=it agrees more", *where]) == 0
    page = (shown / "report.html").read_text()
    assert "<h1>Provisional. Version 2 (bn) is the champion" in page
    assert "No adjudicated label has tested" in page.partition("it agrees more")[0]
    assert "it agrees more" in page

    project.picture("broken").write_bytes(b"no picture")
    assert main(["regrade", str(shown), "--first-grades=1", f"--output={tmp_path}/next.csv"]) == 0
    asked = read_rows(tmp_path / "next.csv")
    assert sorted(row["image_id"] for row in asked) == project.ids[120:]
    assert "broken.png" in capsys.readouterr().err
    right = [row["consensus"] == CLASSES[truth[row["image_id"]]] for row in asked]
    assert float(asked[0]["confidence"]) < float(asked[-1]["confidence"])
    assert np.mean(right[50:]) > 0.75

    sheet = tmp_path / "adjudicated.csv"
    assert main(["regrade", str(shown), "--adjudicate", "--budget=30", f"--output={sheet}"]) == 0
    rows = read_rows(sheet)
    assert {row["image_id"] for row in rows if row["split"] == "test"} <= held_out
    assert [row["split"] for row in rows[15:]] == ["val"] * 10 + ["train"] * 5
    write_rows(sheet, [row | {"grade": CLASSES[truth[row["image_id"]]]} for row in rows])
    project.settings["data"] |= {"reference": sheet.name, "trusted": sheet.name}
    third = run(project, "third")
    assert (third["provisional"], third["promotion"]["comparison"]["images"]) == (False, 15)
    assert third["referral"]["adjudicated"] and not first["referral"]["confidence_reached"]
    assert "rovisional" not in (shown / "report.html").read_text() + (shown / "MODEL_CARD.md").read_text()
    confidences = {row["image_id"]: row for row in read_rows(shown / "consensus.csv")}
    for row in read_rows(sheet)[15:]:
        assert (confidences[row["image_id"]]["grade"], confidences[row["image_id"]]["confidence"]) == (
            row["grade"],
            "1",
        )

    assert main(["regrade", str(project.write()), "--adjudicate", "--budget=200", f"--output={tmp_path}/more.csv"]) == 0
    more = {row["image_id"] for row in read_rows(tmp_path / "more.csv")}
    assert more == set(project.ids[:120]) - {row["image_id"] for row in rows}


def test_one_grade_an_image_leaves_the_model_uncalibrated_and_the_graders_unmeasured(tmp_path):
    project = without_reference(tmp_path)
    project.settings |= {"tracking_uri": sqlite_uri(tmp_path), "methods": ["bn"], "replicates": 1}
    project.grades = list({row["image_id"]: row for row in project.grades}.values())
    project.news("only")
    [[recipe]] = project.run()["recipes"].values()
    assert recipe["members"][0]["temperature"] == 1
    assert any("not calibrated" in warning for warning in project.register("only")["warnings"])
    [shown] = project.at("results")
    assert {(row["status"], row["reliability"]) for row in read_rows(shown / "graders.csv")} == {("not measurable", "")}
    assert "<b>not measurable</b>" in (shown / "report.html").read_text()
