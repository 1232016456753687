"""A project that has grades and no reference yet."""

import numpy as np
import pytest
from project import CLASSES, Project, digits

from whosaid import InputError
from whosaid.data.simulation.crowd import Crowd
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
    with pytest.raises(InputError, match="too few graded images or groups to hold a tenth out"):
        project.ingest()


def test_a_wrong_grade_is_reported_once(tmp_path):
    project = without_reference(tmp_path)
    project.grades[0]["grade"] = "seven"
    with pytest.raises(InputError) as error:
        project.ingest()
    assert str(error.value).count("'seven'") == 1
    assert CLASSES[0] in str(error.value)
