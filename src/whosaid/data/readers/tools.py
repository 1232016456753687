"""The labelling tools, each known by its signature. Paths are those of `nested.reached`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from whosaid.config.reading import Columns
from whosaid.data.readers import flattening
from whosaid.data.readers.columns import GRADE_COLUMNS
from whosaid.data.readers.nested import has_path
from whosaid.data.readers.table import TextTable


class Questions(NamedTuple):
    """Where answers lie: objects with a `name` and an `answer`; else an object with a field a question, or a value."""

    path: str
    name: str = ""
    answer: str = ""


@dataclass(frozen=True)
class Tool:
    name: str
    marks: tuple[str, ...]  # paths that every export has
    roles: Mapping[str, str]  # image_id, grader_id, seconds and so on; a role without a path is found by its usual name
    questions: tuple[Questions, ...] = ()
    prefix: str = flattening.ANSWER  # of the columns that are questions
    inputs: str = ""  # a pattern for the columns of which one may name the picture
    times: tuple[str, ...] = ()  # when the work began and ended
    flatten: Callable[[TextTable, Columns], TextTable] | None = None
    each: str = ""  # the list with an element a grade, which paths call `@`
    left_out: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by reason, a path and its values
    no_grader: str = ""  # advice for an export that names nobody


FOLDER = "(folder)"  # the name of the folder that a file lies in
_PRODIGY = {
    "image_id": "image_id | image | path | meta.file | id | _input_hash",
    "grader_id": "_annotator_id | _session_id | annotator",
    "timestamp": "_timestamp",
}
_PRODIGY_MARKS = ("_input_hash", "_task_hash", "answer")
_IGNORED = {"cancelled": ("answer", "ignore")}
_CONSOLIDATED = "It holds one consolidated class an image; the workers' own are under annotations/worker-response. "
WORKER_RESPONSES = "SageMaker worker responses"
LABEL_STUDIO = "Label Studio"

_TOOLS = (
    Tool(
        LABEL_STUDIO,
        ("id", "annotator", "annotation_id", "lead_time"),
        {"image_id": "id", "grader_id": "annotator"},
        inputs=f"(?!{flattening.ANSWER}|id$)",
        flatten=flattening.label_studio,
        left_out={"cancelled": ("was_cancelled", "true")},
    ),
    Tool(
        "MTurk",
        ("hitid", "workerid"),
        {"image_id": "hitid", "grader_id": "workerid"},
        prefix="answer.",
        inputs=r"input\.",
        flatten=flattening.mturk,
        left_out={"rejected": ("assignmentstatus", "rejected")},
    ),
    Tool(
        "Toloka",
        ("assignment:worker_id",),
        {"image_id": "assignment:task_id", "grader_id": "assignment:worker_id"}
        | {"annotation_id": "assignment:assignment_id", "timestamp": "assignment:started"},
        prefix="output:",
        inputs="input:",
        times=("assignment:started", "assignment:submitted"),  # for the whole page of tasks
        left_out={
            "rejected": ("assignment:status", "rejected"),
            "cancelled": ("assignment:status", "skipped", "expired"),
        },
    ),
    Tool(
        "Zooniverse",
        ("classification_id", "annotations", "subject_ids"),
        {"image_id": "subject_file | subject_ids", "grader_id": "user_name"},
        (Questions("annotations"),),
        times=("metadata.started_at", "metadata.finished_at"),
        flatten=flattening.zooniverse,
    ),
    Tool(
        "Argilla",
        ("*.responses.users",),
        {"image_id": "id", "grader_id": "user"},
        inputs=f"(?!{flattening.ANSWER}|id$)",
        flatten=flattening.argilla,
        left_out={"cancelled": ("status", "discarded", "draft")},
    ),
    Tool("CVAT", ("cvat_image",), {"image_id": "cvat_image", "grader_id": "assignee | owner"}, (Questions("answers"),)),
    Tool(
        "Labelbox",
        ("data_row", "projects"),
        {
            "image_id": "data_row.external_id | data_row.global_key | data_row.row_data | data_row.id",
            "grader_id": "@.label_details.created_by",
            "seconds": "@.performance_details.seconds_to_create",
            "timestamp": "@.label_details.created_at",
            "annotation_id": "@.id",
        },
        (
            Questions("@.annotations.classifications", "name", "radio_answer.name | checklist_answers.name"),
            Questions("@.annotations.objects"),
        ),
        each="projects.*.labels",
        left_out={"cancelled": ("@.performance_details.skipped", "true")},
    ),
    Tool(
        "Labelbox",
        ("Labeled Data", "Label", "Created By"),
        {
            "image_id": "External ID | Global Key | Labeled Data",
            "grader_id": "Created By",
            "seconds": "Seconds to Label",
            "annotation_id": "ID",
        },
        (Questions("Label.classifications", "title", "answer.title | answers.title"), Questions("Label")),
        left_out={"cancelled": ("Skipped | Label", "true", "skip")},
    ),
    Tool(
        "Prodigy",
        ("accept", "answer", "_task_hash | _view_id | _annotator_id | _session_id | options"),
        _PRODIGY,
        (Questions("accept"),),
        left_out=_IGNORED | {"rejected": ("answer", "reject")},
    ),
    Tool("Prodigy", (*_PRODIGY_MARKS, "spans"), _PRODIGY, (Questions("spans"),)),
    Tool("Prodigy", (*_PRODIGY_MARKS, "label"), _PRODIGY, (Questions("", "label", "answer"),), left_out=_IGNORED),
    Tool("Prodigy", _PRODIGY_MARKS, _PRODIGY, (Questions("answer"),), left_out=_IGNORED),
    Tool("doccano", ("id", "Comments", "label.0"), {}, (Questions("label"),)),
    Tool(
        "doccano",
        ("id", "text", "annotations.label", "annotations.user"),
        {"grader_id": "@.user"},
        (Questions("@.label"),),
        each="annotations",
    ),
    Tool(
        "CrowdFlower",
        ("_unit_id", "_worker_id"),
        {"grader_id": "_worker_id"},
        flatten=flattening.crowdflower,
        left_out={"rejected": ("_tainted", "true")},
    ),
    Tool(
        "CrowdFlower",
        ("results.judgments.worker_id",),
        {"image_id": "data.image_url | data.image | data.url | id", "grader_id": "@.worker_id"},
        (Questions("@.data"),),
        each="results.judgments",
        left_out={"rejected": ("@.tainted", "true")},
    ),
    Tool(
        "SageMaker",
        ("source-ref | source | datasetObjectId", "*.annotationsFromAllWorkers | annotations.annotationData"),
        {"image_id": "source-ref | source | dataObject.s3Uri | datasetObjectId", "grader_id": "@.workerId"},
        (Questions("@.annotationData.content"),),
        each="*.annotationsFromAllWorkers | annotations",
    ),
    Tool(
        "SageMaker",
        ("source-ref | source", "*.job-name"),
        {"image_id": "source-ref | source"},
        (Questions("*", "job-name", "class-name | class-map.*"),),
        no_grader=_CONSOLIDATED,
    ),
    Tool(
        WORKER_RESPONSES,
        ("answerContent", "workerId"),
        {"image_id": FOLDER, "grader_id": "workerId", "seconds": "timeSpentInSeconds", "timestamp": "submissionTime"},
        (Questions("answerContent"),),
    ),
)

# Known by their marks, and refused with the reason.
_DRAWN = "which holds drawn objects and no grader's class for a whole image"
_UNREAD = "which is not read as it is"
_NOT_READ = (
    ("a COCO file", ("images", "annotations", "categories"), _DRAWN),
    ("a LabelMe file", ("shapes", "imagePath"), _DRAWN),
    ("a VGG Image Annotator export", ("region_shape_attributes | _via_img_metadata",), _UNREAD),
    ("a Datumaro export", ("categories", "items.annotations"), _UNREAD),
    ("a Supervisely export", ("size", "tags", "objects"), _UNREAD),
    ("a V7 Darwin export", ("annotations", "item.slots | image.original_filename"), _UNREAD),
    ("a SuperAnnotate export", ("metadata", "instances"), _UNREAD),
    ("a Scale AI export", ("task_id", "params", "response"), _UNREAD),
    ("an Encord export", ("label_hash", "data_units"), _UNREAD),
    ("an MD.ai export", ("labelGroups", "datasets"), _UNREAD),
    ("a Vertex AI export", ("imageGcsUri",), "which names no graders"),
    ("CrowdFlower's aggregated report", ("_unit_id", "_trusted_judgments"), "which names no graders"),
    ("a jsPsych log", ("trial_type", "trial_index"), _UNREAD),
)


def _bears(table: TextTable, marks: tuple[str, ...]) -> bool:
    def has(path: str) -> bool:
        return has_path(table, path) or (path[0] == "*" and any(key.endswith(path[1:]) for key in table.keys))

    return all(any(map(has, mark.split(" | "))) for mark in marks)


def tool_of(table: TextTable) -> Tool | None:
    """A table with our own three columns is plain, unless a task's data brought them along."""
    is_plain = all(map(table.has, GRADE_COLUMNS))
    return next(
        (tool for tool in _TOOLS if (tool.name == LABEL_STUDIO or not is_plain) and _bears(table, tool.marks)), None
    )


def unread_tool(table: TextTable) -> str | None:
    """What the file is, and why it is not read."""
    return next((f"{name}, {reason}" for name, marks, reason in _NOT_READ if _bears(table, marks)), None)
