"""One small study, made up, as each labelling tool would export it."""

import csv
import io
import json

import pandas as pd
import pytest
from project import grade_rows

from whosaid import InputError, read_grades
from whosaid.config.reading import Reading
from whosaid.data.splits import read_answers

STUDY = {
    "a.jpg": {"ana": "cat", "ben": "cat"},
    "b.jpg": {"ana": "dog", "ben": "cat"},
    "c.jpg": {"ana": "dog", "ben": "dog"},
}
ROWS = [(image, grader, grade) for image, own in STUDY.items() for grader, grade in own.items()]
GRADERS = ["ana", "ben"]


def lines(records):
    return "\n".join(map(json.dumps, records))


def table(records, separator=","):
    records, text = list(records), io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), delimiter=separator)
    writer.writeheader()
    writer.writerows({k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()} for row in records)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(files, **options):
        for name, text in ({"export.txt": files} if isinstance(files, str) else files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return read_grades(tmp_path, **options)

    return read


def toloka(image, grader, grade, status="APPROVED"):
    times = {"ASSIGNMENT:started": "2024-02-04T19:13:20", "ASSIGNMENT:submitted": "2024-02-04T19:13:24"}
    own = {"INPUT:image": image, "OUTPUT:result": grade, "GOLDEN:result": "dog", "ASSIGNMENT:worker_id": grader}
    return own | times | {"ASSIGNMENT:status": status}


def zooniverse(answers):
    return table(
        {
            "classification_id": str(number),
            "user_name": grader,
            "metadata": {"started_at": "2024-01-01T10:00:00Z", "finished_at": "2024-01-01T10:00:04Z"},
            "annotations": answers(grade, number),
            "subject_data": {"7": {"retired": None, "Filename": image}},
            "subject_ids": "7",
        }
        for number, (image, grader, grade) in enumerate(ROWS)
    )


def survey(grade):
    return {"task": "T0", "value": [{"choice": grade, "answers": {"AGAIN": grade}, "filters": {}}]}


def labelbox_label(grader, grade):
    classifications = [
        {"name": "kind", "radio_answer": {"name": grade}},
        {"name": "note", "text_answer": {"content": "dark"}},
    ]
    return {
        "label_details": {"created_by": grader},
        "performance_details": {"skipped": not grade},
        "annotations": {"objects": [], "classifications": classifications if grade else []},
    }


def prodigy(image, grader, **answer):
    return {
        "image": "data:image/png;base64,AA",
        "path": image,
        "_input_hash": 1,
        "_task_hash": 2,
        "_annotator_id": grader,
        **answer,
    }


def stored_annotation(number, image, grader, grade):
    result = [{"from_name": "kind", "value": {"choices": [grade]}}] if grade else []
    task = {"id": image, "data": {"image": image}}
    return json.dumps(
        {"id": number, "completed_by": {"email": grader}, "result": result, "was_cancelled": not grade, "task": task}
    )


def taxonomy(paths):
    return json.dumps(
        [
            {
                "image": image,
                "id": 1,
                "kind": [{"taxonomy": [paths[grade]]}],
                "annotator": grader,
                "annotation_id": number,
                "lead_time": 1,
            }
            for number, (image, grader, grade) in enumerate(ROWS)
        ]
    )


def cvat(grader, mark='<tag label="{}"/>'):
    images = "".join(f'<image name="{image}">{mark.format(own[grader])}</image>' for image, own in STUDY.items())
    meta = f"<meta><job><assignee><username>{grader}</username></assignee></job></meta>"
    return f'<?xml version="1.0"?>\n<annotations>{meta}{images}</annotations>'


def workers(own):
    return [{"workerId": j, "annotationData": {"content": json.dumps({"kind": {"label": k}})}} for j, k in own.items()]


def qualtrics():
    texts = {"StartDate": "Start Date", "EndDate": "End Date", "Status": "Response Type", "ResponseId": "Response ID"}
    texts |= {f"Q{n}": f"What is in {image}?" for n, image in enumerate(STUDY)}
    people = [(j, "IP Address", [own[j] for own in STUDY.values()]) for j in GRADERS] + [
        ("me", "Survey Preview", ["cat"] * 3)
    ]
    rows = [dict(zip(texts, ["2024-01-01", "2024-01-01", status, j, *own], strict=True)) for j, status, own in people]
    return table([texts, {key: {"ImportId": key} for key in texts}, *rows])


EXPORTS = {
    "Toloka": table([*(toloka(*row) for row in ROWS), toloka("a.jpg", "cy", "dog", "REJECTED")], "\t"),
    "Zooniverse question": zooniverse(lambda grade, _: [{"task": "T0", "value": grade}]),
    "Zooniverse survey and button": zooniverse(lambda k, n: [survey(k), {"task": "T1", "value": None if n else "WOW"}]),
    "Zooniverse combo": zooniverse(lambda grade, _: [{"task": "T2", "value": [{"task": "T0", "value": [grade]}]}]),
    "Labelbox": lines(
        {
            "data_row": {"external_id": i},
            "projects": {"p": {"labels": [labelbox_label(*pair) for pair in [*own.items(), ("cy", "")]]}},
        }
        for i, own in STUDY.items()
    ),
    "Labelbox, older": json.dumps(
        [
            {
                "Labeled Data": "x",
                "External ID": i,
                "Created By": j,
                "Label": {"objects": [], "classifications": [{"title": "kind", "answer": {"title": k}}]},
            }
            for i, j, k in ROWS
        ]
    ),
    "Labelbox, oldest": table(
        {"Labeled Data": i, "Created By": j, "Label": {"kind": k} if k else "Skip"}
        for i, j, k in [*ROWS, ("a.jpg", "cy", "")]
    ),
    "Prodigy": lines(
        [
            *(prodigy(i, j, accept=[k], answer="accept") for i, j, k in ROWS),
            prodigy("a.jpg", "cy", accept=["dog"], answer="ignore"),
        ]
    ),
    "doccano, older": lines(
        {"id": i, "text": "...", "annotations": [{"label": k, "user": j} for j, k in own.items()]}
        for i, own in STUDY.items()
    ),
    "CrowdFlower": table(
        {"_unit_id": i[0], "_worker_id": j, "_tainted": str(j == "cy"), "kind": k, "site": "x", "image_url": i}
        for i, j, k in [*ROWS, ("a.jpg", "cy", "dog")]
    ),
    "SageMaker": {
        "output.manifest": lines(
            {"source-ref": i, "job": {"annotationsFromAllWorkers": workers(own)}} for i, own in STUDY.items()
        )
    },
    "SageMaker consolidation request": json.dumps(
        [{"datasetObjectId": "0", "dataObject": {"s3Uri": i}, "annotations": workers(own)} for i, own in STUDY.items()]
    ),
    "Label Studio target storage": {
        str(n): stored_annotation(n, *row) for n, row in enumerate([*ROWS, ("a.jpg", "cy", "")])
    },
    "Label Studio taxonomy": taxonomy({"cat": ["pet", "cat"], "dog": ["dog"]}),
    "CVAT": {**{f"{j}/annotations.xml": cvat(j) for j in GRADERS}, "interface.xml": "<View/>", "README": "Our study"},
    "Qualtrics": qualtrics(),
    "Argilla": lines(
        {
            "id": i,
            "kind.responses": [*own.values(), "cat"],
            "kind.responses.users": [*own, "cy"],
            "kind.responses.status": ["submitted", "submitted", "discarded"],
        }
        for i, own in STUDY.items()
    ),
    "long peerannot": json.dumps(STUDY),
    "long by grader": json.dumps({j: {i: own[j] for i, own in STUDY.items()} for j in GRADERS}),
    "long pandas columns": pd.DataFrame(ROWS, columns=["image", "rater", "label"]).to_json(),
    "long pandas rows": pd.DataFrame(ROWS, columns=["image", "rater", "label"]).to_json(orient="index"),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_each_tool_gives_the_study(read, tool):
    grades = read(EXPORTS[tool])
    assert grade_rows(grades) == ROWS
    assert tool.startswith(grades.files[0]["layout"])
    if tool.startswith(("Toloka", "Zooniverse")):
        assert set(grades.table.texts("seconds")) == {"4.0"}


def test_a_file_a_grader_with_lists_of_none_one_and_two(read):
    more = {"ana": [("d.jpg", [])], "ben": [("d.jpg", ["cat", "dog"])]}
    files = {
        f"{j}.jsonl": lines(
            {"id": 1, "filename": i, "label": k, "Comments": []}
            for i, k in [*((i, [own[j]]) for i, own in STUDY.items()), *more[j]]
        )
        for j in GRADERS
    }
    grades = read(files, grader_from_file_name=True, answer_type="tags")
    assert grade_rows(grades) == [*ROWS, ("d.jpg", "ana", "none"), ("d.jpg", "ben", "cat|dog")]


def test_sagemakers_worker_responses_are_numbered_by_folder(read):
    files = {
        f"iteration-1/{n}/x.json": json.dumps(
            {"answers": [{"workerId": j, "answerContent": {"kind": {"label": k}}} for j, k in own.items()]}
        )
        for n, own in enumerate(STUDY.values())
    }
    assert grade_rows(read(files)) == [(str("abc".index(i[0])), j, k) for i, j, k in ROWS]
    with pytest.raises(InputError, match="repeat its manifest's grades"):
        read(EXPORTS["SageMaker"])


def test_taxonomy_paths_that_end_alike_stay_apart(read):
    assert read(taxonomy({"cat": ["pet", "other"], "dog": ["other"]})).classes == ("other", "pet / other")


def test_prodigys_yes_or_no_question(read):
    answers = {"cat": "accept", "dog": "reject"}
    grades = read(lines(prodigy(i, j, label="CAT", answer=answers[k]) for i, j, k in ROWS))
    assert grade_rows(grades) == [(i, j, answers[k]) for i, j, k in ROWS]


@pytest.mark.parametrize(
    ("export", "columns", "refusal"),
    [
        (
            table({"image": i, "rater": j, "response": {"pick": k, "sure": 1}} for i, j, k in ROWS),
            {"grade": "response.pick"},
            "--column grade=response.pick",
        ),
        (
            lines(
                {"meta": {"file": i}, "votes": [{"by": j, "said": {"kind": k}} for j, k in own.items()]}
                for i, own in STUDY.items()
            ),
            {"image_id": "meta.file", "grader_id": "votes.by", "grade": "votes.said.kind"},
            "no column named",
        ),
        (
            zooniverse(lambda k, _: [survey(k), {"task": "T1", "value": "Dry"}]),
            {"grade": "T0"},
            "several questions .T0, T1",
        ),
        (
            zooniverse(lambda k, _: [survey(k), {"task": "T1", "value": "Dry"}]),
            {"grade": "T0.answers.AGAIN"},
            "several questions",
        ),
        (
            cvat("ana", '<tag label="pet"><attribute name="kind">{}</attribute></tag>'),
            {"grade": "kind"},
            "kind, tag",
        ),
    ],
    ids=range(5),
)
def test_a_path_or_a_question_settles_what_is_unclear(read, export, columns, refusal):
    with pytest.raises(InputError, match=refusal):
        read(export)
    assert grade_rows(read(export, columns=columns)) == [row for row in ROWS if "<" not in export or row[1] == "ana"]


@pytest.mark.parametrize(
    ("export", "refusal"),
    [
        (json.dumps({"images": [], "annotations": [], "categories": []}), "a COCO file"),
        ("trial_type,trial_index,p,q\na,0,1,1\nb,1,0,0\n", "a jsPsych log"),
        ("_unit_id,_trusted_judgments,kind,kind_gold\n1,3,cat,cat\n2,3,dog,dog\n", "CrowdFlower's aggregated report"),
        ("<annotation><object/></annotation>", "Pascal VOC"),
        (cvat("ana", '<box label="{}" xtl="1"/>'), "CVAT export has no class answer .*boxes"),
        ('<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]><annotations/>', "not valid XML"),
        (
            lines(prodigy(i, j, spans=[{"label": k, "points": []}], answer="accept") for i, j, k in ROWS),
            "Prodigy .*polygons",
        ),
        (table({"image": i, "rater": j, "label": [k, "pet"]} for i, j, k in ROWS), "--answer-type tags"),
    ],
    ids=range(8),
)
def test_the_rest_is_refused_by_name(read, export, refusal):
    with pytest.raises(InputError, match=refusal):
        read(export)


def test_lists_in_parquet_and_in_a_data_frame(tmp_path):
    frame = pd.DataFrame([(i, j, [k]) for i, j, k in ROWS], columns=["image", "rater", "label"])
    frame.to_parquet(tmp_path / "g.parquet")
    assert grade_rows(read_grades(frame)) == grade_rows(read_grades(tmp_path)) == ROWS


def test_a_consolidated_manifest_serves_as_a_reference(tmp_path):
    (tmp_path / "out.manifest").write_text(
        lines([{"source-ref": "a.jpg", "job": 0, "job-metadata": {"class-name": "cat"}}])
    )
    reading = Reading(columns={"image_id": "source-ref", "grade": "job-metadata.class-name"})
    found = read_answers(str(tmp_path), "data.reference", reading)
    assert (found.texts("image_id"), found.texts("grade")) == (["a.jpg"], ["cat"])
