"""Label Studio's JSON, JSON-MIN and CSV exports, and the files of its target storage."""

import re
from collections import defaultdict
from typing import Any
from urllib.parse import unquote

from whosaid.config.reading import Columns
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.readers.exports import Layout, class_answer, lasting_address, picture_column
from whosaid.data.readers.json_records import Records, cell_text
from whosaid.data.readers.table import TextTable, column_key

NAME = "Label Studio"
_ANSWER = "answer."
_BOOKKEEPING = {
    *("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "was_cancelled", "agreement"),
    *("review", "reviews", "state", "ground_truth", "suggested_grader", "priority"),
}
_UPLOAD = re.compile(r"(?:.*/)?upload/\d+/(?:[0-9a-f]{8}-)?(.+)")


def one_record_an_annotation(address: str, records: Records) -> Records:
    """Tasks of the full JSON format in the shape of JSON-MIN. Other records stay as they are."""
    records = [(number, _as_task(record)) for number, record in records]
    if not any(_is_a_task(record) for _, record in records):
        return records
    flat = []
    for number, task in records:
        try:
            annotations = task.get("annotations") or task.get("completions") or [{}]
            flat += [(number, {**task["data"], "id": task.get("id"), **_flat(one)}) for one in annotations]
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{address}, row {number}: not a {NAME} task ({error!r}). Export it again.") from None
    return flat


def _is_a_task(record: dict[str, Any]) -> bool:
    """Other tools have `data` too, and their answers elsewhere."""
    has_answers = "annotations" in record or "completions" in record
    return isinstance(record.get("data"), dict) and (has_answers or "results" not in record)


def _as_task(record: dict[str, Any]) -> dict[str, Any]:
    """Target storage has the task inside each annotation, and the API has only its id there."""
    if not {"result", "task", "completed_by"} <= record.keys():
        return record
    task = record["task"] if isinstance(record["task"], dict) else {"id": record["task"]}
    return {"data": {}, **task, "annotations": [record]}


def _flat(annotation: dict[str, Any]) -> dict[str, Any]:
    person = annotation.get("completed_by")
    answers = defaultdict(list)
    for result in annotation.get("result") or ():
        if "from_name" in result:
            answers[_ANSWER + cell_text(result["from_name"])].append(result.get("value"))
    return {
        "annotation_id": annotation.get("id"),
        "annotator": person.get("email") or person.get("id") if isinstance(person, dict) else person,
        "was_cancelled": bool(annotation.get("was_cancelled") or annotation.get("skipped")),
        **{key: annotation.get(key) for key in ("created_at", "updated_at", "lead_time")},
        **answers,
    }


def is_label_studio(table: TextTable) -> bool:
    return all(map(table.has, ("id", "annotator", "annotation_id", "lead_time")))


def is_one_annotation(table: TextTable) -> bool:
    return len(table) == 1 and table.has("was_cancelled") and is_label_studio(table)


def _picture_name(text: str) -> str:
    """The name that the file had before Label Studio served it."""
    path, _, query = text.partition("?")
    if path.rstrip("/").endswith("local-files"):
        return unquote(query.removeprefix("d="))
    if upload := _UPLOAD.fullmatch(path):
        return unquote(upload[1])
    return unquote(path.removeprefix("/data/")) if path.startswith("/data/") else lasting_address(text)


def read_label_studio(table: TextTable, columns: Columns) -> Layout:
    fields = [key for key in table.keys if key not in (*_BOOKKEEPING, "grader_id") and not key.startswith("#")]
    picture = picture_column(table, [key for key in fields if not key.startswith(_ANSWER)], columns) or "id"
    served = table.texts(picture)
    names = served if picture == "image_id" else [_picture_name(text) for text in served]
    grader = column_key(columns.grader_id or "")
    grader = grader if table.has(grader) else "annotator"
    layout = Layout(NAME, table.with_columns({"image_id": names, "grader_id": table.texts(grader)}))
    layout.took = {"image_id": table.heading(picture), "grader_id": table.heading(grader)}
    if table.has("was_cancelled"):
        layout.left_out["cancelled"] = table.among("was_cancelled", ["true", "True", "TRUE"])
    uploads = defaultdict(set)
    for name, text in zip(names, served, strict=True):
        uploads[name].add(text.partition("?")[0])
    if twice := sorted(name for name, texts in uploads.items() if len(texts) > 1):
        layout.warnings.append(
            f"{table.sources[0]}: files that were uploaded twice under one name count as one image. If they differ, "
            f"rename them or use --column image_id=id:{bullet_list(twice)}"
        )
    return class_answer(layout, _questions(table, [key for key in fields if key != picture], columns), columns)


def _questions(table: TextTable, fields: list[str], columns: Columns) -> dict[str, str]:
    answers = [key for key in fields if key.startswith(_ANSWER)]
    if answers or table.has("was_cancelled"):
        return {table.headings[key].removeprefix(_ANSWER): key for key in answers}
    # The flat formats mix a task's data with its answers. JSON-MIN puts the data first; CSV is in alphabetical order.
    data = table.keys[: table.keys.index("id")] if table.keys.index("id") < table.keys.index("annotator") else []
    fields = [key for key in fields if key not in (*data, "text", "image", "html", "audio", "video", "url")]
    if "choice" in fields and not columns.grade and not any(key.startswith(("choice_", "choice2")) for key in fields):
        fields = ["choice"]  # the name in Label Studio's own template
    return {table.headings[key]: key for key in fields}
