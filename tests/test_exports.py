"""The labelling tools' exports: real ones where they are at hand, and small ones for what those lack."""

import json

import pytest
from project import grade_rows, write_rows

from whosaid import InputError, read_grades
from whosaid.data.values import parse_numbers

THUMBNAIL = "https://pbs.twimg.com/ext_tw_video_thumb/1040666103398072320/pu/img/UwxoSwoEDpSpYyO7.jpg"


@pytest.mark.parametrize(
    ("name", "options", "counts", "first"),
    [
        ("labelstudio_csv_person1.csv", {}, (20, 20, 1), ("img_200.jpg", "1", "No Trucks")),
        ("labelstudio_jsonmin_multi.json", {}, (60, 20, 3), ("img_240.jpg", "1", "No Truck")),
        ("labelstudio_full_enterprise_choices.json", {}, (1, 1, 1), ("6141", "user0@example.org", "Positive")),
        (
            "labelstudio_legacy_completion.json",
            {"grader_from_file_name": True},
            (1, 1, 1),
            ("combined_34.jpg", "labelstudio_legacy_completion", "Unclean"),
        ),
        (
            "mturk_image_tags.csv",
            {"columns": {"grade": "Answer.Tag1"}},
            (60, 60, 2),
            (THUMBNAIL, "AWORKER000002", "flooding"),
        ),
        ("toloka_assignments.tsv", {}, (40, 30, 3), ("00028cae73--65bfa3a1a15018044b04914f", "1a".zfill(32), "2")),
        (
            "zooniverse_question.csv",
            {"columns": {"grade": "T0"}},
            (7, 7, 1),
            ("96588105", f"not-logged-in-{'1d'.zfill(20)}", "No"),
        ),
        ("wide_carcinoma.csv", {}, (826, 118, 7), ("1", "A", "1")),
    ],
)
def test_real_exports_are_read(real_data, name, options, counts, first):
    grades = read_grades(real_data / "exports" / name, **options)
    assert (len(grades), len(grades.image_ids), len(grades.grader_ids)) == counts
    assert grade_rows(grades)[0] == first
    if "wide" not in name:
        assert min(parse_numbers(grades.table.texts("timestamp"))) > 1.5e9
        assert "toloka" in name or min(parse_numbers(grades.table.texts("seconds"))) > 0


@pytest.mark.parametrize(
    ("name", "counts", "first"),
    [
        ("prodigy_choice.jsonl", (32, 11, 3), ("a_133", "presto_distortion-person1", "no distorsión")),
        ("crowdflower_full.csv", (21, 3, 10), ("1856505106", "900010", "yes")),
        ("cvat_tags.xml", (20, 20, 1), ("photo_00.jpg", "person1", "Daytime_Rainy")),
        ("peerannot_answers.json", (27, 13, 3), ("0", "1", "1")),
    ],
)
def test_real_exports_with_nested_answers_are_read(real_data, name, counts, first):
    grades = read_grades(real_data / "exports" / name)
    assert ((len(grades), len(grades.image_ids), len(grades.grader_ids)), grade_rows(grades)[0]) == (counts, first)


def test_the_headerless_matrix(real_data):
    path = real_data / "exports" / "wide_labelme_answers.txt"
    cells = [(i, j, k) for i, row in enumerate(path.read_text().splitlines(), 1) for j, k in enumerate(row.split(), 1)]
    assert grade_rows(read_grades(path)) == sorted((str(i), str(j), k) for i, j, k in cells if k != "-1")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("labelstudio_full_community_polygons.json", "no class answer .*polygons"),
        ("labelstudio_legacy_completion.json", "records no grader"),
        ("mturk_image_tags.csv", "several questions .Answer.Tag1, Answer.Tag2"),
        ("mturk_raw_quoted.csv", "no class answer .*boxes"),
        ("zooniverse_question.csv", "several questions .T0, T1"),
        ("zooniverse_survey_and_question.csv", "T3: .* joins several answers"),
        ("labelbox_v1.json", "Labelbox export has no class answer"),
        ("labelbox_v2_masks.ndjson", "Labelbox export has no class answer .*masks"),
        ("sagemaker_consolidated.manifest", "SageMaker export records no grader"),
        ("qualtrics_headers.csv", "Qualtrics .* no two of them share a scale"),
        ("vote_counts_ferplus.csv", "vote counts"),
        ("labelstudio_csv_person*.csv", "--grader-from-file-name"),
    ],
)
def test_real_exports_are_refused_with_the_cause(real_data, name, cause):
    with pytest.raises(InputError, match=cause):
        read_grades(real_data / "exports" / name)


def test_one_export_a_person(real_data):
    grades = read_grades(real_data / "exports" / "labelstudio_csv_person*.csv", grader_from_file_name=True)
    assert (len(grades.image_ids), len(grades.grader_ids), len(grades)) == (20, 3, 60)
    [warning] = grades.warnings
    assert "person1' and 'labelstudio_csv_person3' nearly coincide: 19 of 20" in warning


def annotation(number, person, *choices, **more):
    result = [{"from_name": "kind", "type": "choices", "value": {"choices": list(choices)}}] * bool(choices)
    note = {"from_name": "note", "type": "textarea", "value": {"text": ["dark"]}}
    return {"id": number, "completed_by": person, "result": [*result, note], "lead_time": 2.5, **more}


def test_label_studio_leaves_out_what_is_no_grade(tmp_path):
    annotations = [annotation(1, 1, "cat"), annotation(2, 2, was_cancelled=True), annotation(3, 3, "cat", "dog")]
    tasks = [
        {"id": 1, "data": {"image": "/data/local-files/?d=pets/a%20b.jpg", "site": "x"}, "annotations": annotations},
        {
            "id": 2,
            "data": {"image": "https://h.example/c.jpg?X-Amz-Signature=1"},
            "annotations": [annotation(4, 1, "dog")],
        },
        {"id": 3, "data": {"image": "/data/upload/1/0123abcd-d.jpg"}, "annotations": [], "predictions": annotations},
    ]
    (tmp_path / "monday.json").write_text(json.dumps(tasks[:1]))
    (tmp_path / "tuesday.json").write_text(json.dumps(tasks))
    grades = read_grades(tmp_path, answer_type="tags")
    first = [("https://h.example/c.jpg", "1", "dog"), ("pets/a b.jpg", "1", "cat")]
    assert grade_rows(grades) == [*first, ("pets/a b.jpg", "3", "cat|dog")]
    assert grades.left_out == {"cancelled": 2, "exported_twice": 2, "empty": 1}
    assert (grades.ungraded_images, grades.table.texts("seconds")) == (["d.jpg"], ["2.5"] * 3)


@pytest.mark.parametrize(
    "answer",
    [
        lambda kind: {"Answer.category.label": kind},
        lambda kind: {"Answer.taskAnswers": json.dumps([{"category": {"label": kind}}])},
        lambda kind: {f"Answer.{name}.on": str(name == kind).lower() for name in ("cat", "dog")},
    ],
)
def test_mturk_leaves_out_rejected_work(tmp_path, answer):
    work = [("A", "Approved", "cat"), ("B", "Rejected", "cat"), ("C", "Submitted", "dog")]
    rows = [
        {"HITId": "h", "WorkerId": worker, "AssignmentStatus": status, "Input.image_url": "a.jpg", **answer(kind)}
        for worker, status, kind in work
    ]
    write_rows(tmp_path / "batch.csv", rows)
    grades = read_grades(tmp_path)
    assert (grade_rows(grades), grades.left_out) == ([("a.jpg", "A", "cat"), ("a.jpg", "C", "dog")], {"rejected": 1})


def test_a_run_takes_an_export_with_its_times_and_urls(project):
    clean = project.ingest("privileged=[seconds]").grades.select(["row", "grader_id", "label", "privileged_0"])
    tasks = [
        {
            "id": number,
            "data": {"image": f"https://pictures.example/set/{row['image_id']}.png"},
            "annotations": [
                annotation(number, row["grader_id"], row["grade"].upper(), lead_time=float(row["seconds"]))
            ],
        }
        for number, row in enumerate(project.grades)
    ]
    for name, part in (("a.json", tasks[:100]), ("b.json", tasks[50:])):
        (project.folder / name).write_text(json.dumps(part))
    project.settings["data"]["grades"] = ["a.json", "b.json"]
    found = project.ingest("privileged=[seconds]").grades.select(clean.column_names)
    assert found.to_pylist() == clean.to_pylist()
