import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from project import CLASSES, read_rows

from whosaid.core.errors import InputError


def splits_of(snapshot):
    return dict(zip(snapshot.images["image_id"].to_pylist(), snapshot.images["split"].to_pylist(), strict=True))


def set_aside(project):
    return {row["image_id"]: row["reason"] for row in read_rows(*project.at("snapshot/set_aside.csv"))}


def test_test_labels_are_stored_apart(project):
    project.grades.append({"image_id": "im200", "grader_id": "g0", "grade": "one"})
    snapshot = project.ingest()
    assert snapshot.manifest.images == {"train": 120, "val": 40, "test": 60}
    assert snapshot.manifest.excluded_grades["on_test_image"] == 1
    assert not snapshot.targets()[snapshot.rows("test")].any()
    assert set(snapshot.images["label"].take(snapshot.rows("train")).to_pylist()) == {-1}
    labels = pq.read_table(*project.at("test_labels/labels.parquet"))
    assert [CLASSES[label] for label in labels["label"].to_pylist()] == [
        row["grade"] for row in project.reference[160:]
    ]


def test_exclusions_are_counted(project):
    project.grades = [row for row in project.grades if row["image_id"] not in ("im000", "im001", "im002")]
    kept = len(project.grades)
    project.grades += [
        {"image_id": "im000", "grader_id": "judge", "grade": "one"},
        {"image_id": "im001", "grader_id": "g0", "grade": "Blurred"},
        {"image_id": "im001", "grader_id": "g1", "grade": "blurred"},
        {"image_id": "im002", "grader_id": "g0", "grade": ""},
        {"image_id": "im003", "grader_id": "judge", "grade": "one"},
        {"image_id": "im003", "grader_id": "g0", "grade": "blurred"},
    ]
    project.reference[-1]["grade"] = "blurred"
    manifest = project.ingest("data.exclude_graders=[judge, nobody]", "data.ungradable=[blurred]").manifest
    counts = {reason: n for reason, n in manifest.excluded_grades.items() if n}
    assert counts == {"excluded_grader": 2, "ungradable": 3, "empty": 1}
    assert (manifest.grades_read, manifest.grades) == (kept + 6, kept)
    assert set_aside(project) == {
        "im000": "excluded_grader",
        "im001": "ungradable",
        "im002": "empty",
        "im219": "ungradable",
    }
    assert "no grades: nobody" in manifest.warnings[0]


def test_validation_by_hash_keeps_patients_whole_and_never_moves_an_image(project):
    project.reference = [{"image_id": row["image_id"], "grade": row["grade"]} for row in project.reference[160:]]
    for row in project.grades:
        row["Patient"] = int(row["image_id"][2:]) // 3
    settings = ("data.group_column=Patient", "data.validation_share=0.3")
    with pytest.raises(InputError, match=r"reference.csv: it has no column 'Patient'"):
        project.ingest(*settings)
    project.reference = [row | {"Patient": ""} for row in project.reference]
    whole = splits_of(project.ingest(*settings))
    assert 18 <= list(whole.values()).count("val") <= 54
    assert all(len({whole[f"im{3 * patient + n:03d}"] for n in range(3)}) == 1 for patient in range(40))
    project.grades = project.grades[100:]
    assert splits_of(project.ingest(*settings)).items() < whole.items()


@pytest.mark.parametrize(("column", "settings"), [("eye", ["data.group_column=eye"]), ("Patient No", []), ("MRN", [])])
def test_no_patient_lies_in_two_splits(project, column, settings):
    patients = {"im000": "p", "im130": "p", "im200": "p", "im001": "q", "im131": "q", "im002": "r", "im003": "r"}
    for row in project.reference:
        row[column] = patients.get(row["image_id"], "")
    snapshot = project.ingest(*settings)
    assert patients.keys() - splits_of(snapshot).keys() == {"im000", "im130", "im001"}
    assert [row["reason"] for row in read_rows(*project.at("snapshot/set_aside.csv"))] == ["group_in_other_split"] * 3
    assert "'im000' (train): in one group with 'im200' (test)" in snapshot.manifest.warnings[0]


def test_copies_of_held_out_pictures_are_dropped(project):
    project.picture("im005").write_bytes(project.picture("im200").read_bytes())
    project.picture("im006").write_bytes(project.picture("im130").read_bytes())
    project.picture("im007").write_bytes(project.picture("im008").read_bytes())
    snapshot = project.ingest()
    assert set_aside(project) == {"im005": "duplicate_picture", "im006": "duplicate_picture"}
    assert "'im005' (train): identical to 'im200' (test)" in snapshot.manifest.warnings[0]


def test_a_few_bad_pictures_are_listed_and_many_stop_the_run(project):
    project.picture("im001").unlink()
    project.picture("im201").write_text("not found")
    assert project.ingest().manifest.images == {"train": 119, "val": 40, "test": 59}
    assert set_aside(project) == {"im001": "missing_picture", "im201": "bad_picture"}
    with pytest.raises(InputError, match=r"(?s)2 of 220 pictures.*max_bad_picture_share.*im201.png: not a picture"):
        project.ingest("data.max_bad_picture_share=0.005")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p.grades[3].update(grade="seven"), r"grades.csv, row 5: 'seven' \(1 in all\)"),
        (lambda p: p.reference[200].update(grade="seven"), "reference.csv, row 202: 'seven'"),
        (lambda p: p.reference[200].update(grade=""), r"(?s)no grade.*reference.csv, row 202"),
        (lambda p: p.grades[0].update(grader_id=" "), r"(?s)no grader_id.*grades.csv, row 2"),
        (lambda p: p.reference[0].update(split="tset"), "row 2: 'tset'"),
        (lambda p: p.reference.append(p.reference[0] | {"split": "test"}), r"'im000': train \(.*row 2\) and test"),
        (lambda p: p.reference.append(p.reference[200] | {"grade": "x"}), "two reference grades"),
        (lambda p: [row.update(patient=n) for n, row in enumerate(p.grades)], r"two values of patient.*\n  'im000': 0"),
        (lambda p: p.reference.__delitem__(slice(160, None)), "test split is empty"),
        (lambda p: [row.pop("split") for row in p.reference], "training split is empty"),
        (lambda p: p.settings["data"].update(grades="nothing.csv"), "nothing.csv: no such file. Correct data.grades"),
        (lambda p: p.settings["data"].update(items="nothing"), "nothing: no such file or folder"),
        (lambda p: p.settings["data"].update(group_column="patient"), "column 'patient'"),
        (lambda p: (p.settings.pop("classes"), p.reference[130].update(grade="N/A")), "row 132: 'N/A'"),
        (lambda p: p.settings.update(classes=None, positive_classes=["tow"]), "Did you mean 'two'"),
    ],
)
def test_bad_input(project, change, message):
    change(project)
    with pytest.raises(InputError, match=message):
        project.ingest()


def test_the_fingerprint_follows_content_and_not_layout(project):
    clean = project.ingest().manifest.fingerprints
    random.Random(0).shuffle(project.grades)
    random.Random(0).shuffle(project.reference)
    pq.write_table(pa.Table.from_pylist(project.grades), project.folder / "grades.parquet")
    pictures = [{"image_id": image_id, "image": project.picture(image_id).read_bytes()} for image_id in project.ids]
    pq.write_table(pa.Table.from_pylist(pictures), project.folder / "images.parquet")
    project.settings["data"] |= {"grades": "grades.parquet", "items": "images.parquet"}
    assert project.ingest().manifest.fingerprints == clean
    project.settings["data"]["grades"] = "grades.csv"
    project.grades[0]["grader_id"] = "someone else"
    changed = project.ingest().manifest.fingerprints
    assert [split for split in clean if changed[split] != clean[split]] == ["train"]


def test_a_misspelt_answer_among_inferred_classes_draws_a_warning(project):
    project.grades[2]["grade"] = "three."
    project.grades[3]["grade"] = " THREE "
    manifest = project.ingest("classes=[]").manifest
    assert manifest.classes == ("one", "three", "three.", "two", "zero")
    assert "grades.csv, row 4: 'three.'" in manifest.warnings[0]
