"""What some tools' exports need before a description in `tools` can read them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import compress
from typing import Any
from urllib.parse import unquote

import numpy as np

from whosaid.config.reading import Columns
from whosaid.core.errors import InputError, Unclear, bullet_list
from whosaid.data.readers.columns import is_picture, listed, naming_cure, usual_columns
from whosaid.data.readers.nested import Record, Records, cell_text, lists_at, parsed, reached, spread
from whosaid.data.readers.table import TextTable, column_key, joined

ANSWER = "answer:"  # before a question's name, in the heading of its column
_OTHER_XML = {"annotation": "a Pascal VOC file", "View": "a labelling interface", "annotations": "CVAT's XML for video"}
_OFFSETS = {"PST": "-0800", "PDT": "-0700", "UTC": "+0000", "GMT": "+0000"}
_LABEL_STUDIO_FIELDS = re.compile(
    "id|annotation_id|annotator|(cre|upd)ated_at|lead_time|was_cancelled|agreement|reviews?|state|ground_truth|"
    "suggested_grader|priority|(grader|image)_id|question|text|image|html|audio|video|url|#.*"
)


def cvat_records(address: str, text: str) -> Records:
    """The tags are one question, and each of their attributes is another."""
    from defusedxml.ElementTree import ParseError, fromstring

    try:
        root = fromstring(text.lstrip())
    except (ParseError, ValueError) as error:
        raise InputError(f"{address}: not valid XML ({error}). Export it again.") from None
    if root.tag != "annotations" or root.find("image") is None:
        raise InputError(
            f"{address}: this is {_OTHER_XML.get(root.tag, 'XML of an unknown kind')}, and the only XML that is read "
            "is 'CVAT for images', with tags. Export that, or a table."
        )
    assignees = {task.findtext("id"): task.findtext("assignee/username") for task in root.iterfind("meta//task")}
    assignee, owner = root.findtext("meta/*/assignee/username"), root.findtext("meta/*/owner/username")
    records = []
    for image in root.iterfind("image"):
        answers = defaultdict(list)
        for mark in image:
            answers[mark.tag].append(mark.get("label") if mark.tag == "tag" else mark.attrib)
        for attribute in image.iterfind("tag/attribute"):
            answers[attribute.get("name", "attribute")].append(attribute.text)
        people = {"assignee": assignees.get(image.get("task_id")) or assignee, "owner": owner}
        records.append({"cvat_image": image.get("name"), "answers": answers, **people})
    return list(enumerate(records, 1))


def label_studio_records(address: str, records: Records) -> Records:
    """Tasks of Label Studio's full JSON in the shape of its JSON-MIN. Other records stay as they are."""
    tasks = [(number, _as_task(record)) for number, record in records]
    if not any(map(_is_a_task, (task for _, task in tasks))):
        return records
    flat = []
    for number, task in tasks:
        try:
            annotations = task.get("annotations") or task.get("completions") or [{}]
            flat += [(number, {**task["data"], "id": task.get("id"), **_flat(one)}) for one in annotations]
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{address}, row {number}: not a Label Studio task ({error!r}). Mend it.") from None
    return flat


def _is_a_task(record: Record) -> bool:
    """Other tools have `data` too, and their answers elsewhere."""
    has_answers = "annotations" in record or "completions" in record
    return isinstance(record.get("data"), dict) and (has_answers or {"results", "label"}.isdisjoint(record))


def _as_task(record: Record) -> Record:
    """Target storage has the task inside each annotation, and the API has only its id there."""
    if not {"result", "task", "completed_by"} <= record.keys():
        return record
    task = record["task"] if isinstance(record["task"], dict) else {"id": record["task"]}
    return {"data": {}, **task, "annotations": [record]}


def _flat(annotation: Record) -> Record:
    person = annotation.get("completed_by")
    answers = defaultdict(list)
    for result in annotation.get("result") or ():
        if "from_name" in result:
            answers[ANSWER + cell_text(result["from_name"])].append(result.get("value"))
    return {
        "annotation_id": annotation.get("id"),
        "annotator": person.get("email") or person.get("id") if isinstance(person, dict) else person,
        "was_cancelled": bool(annotation.get("was_cancelled") or annotation.get("skipped")),
        **{key: annotation.get(key) for key in ("created_at", "updated_at", "lead_time")},
        **answers,
    }


def _with_answers(table: TextTable, keys: list[str]) -> TextTable:
    return table.with_headed({ANSWER + table.heading(key): table.cells[key] for key in keys}, drop=keys)


def _varying(table: TextTable, task: str, keys: list[str]) -> list[str]:
    """Only an answer can differ within a task."""
    return [key for key in keys if table.kinds(task, key) > table.kinds(task)]


def _with_unmarked_answers(table: TextTable, task: str, fields: list[str], columns: Columns) -> TextTable:
    """For exports that mix a task's data with its answers."""
    if table.has(named := column_key(columns.grade or "")):
        return _with_answers(table, [named])
    fields = [key for key in fields if table.filled(key).any() and not table.matching(key, r"^/data/|://")]
    if len(fields) > 1 and _varying(table, task, fields) != fields and not columns.question:
        names = list(map(table.heading, fields))
        raise Unclear(
            f"{table.sources[0]}: the export does not say which of {listed(names)} are answers, and which are the "
            f"tasks' data. {naming_cure('grade')}.",
            [*({"columns": {"grade": name}} for name in names), {"columns": {"question": "question"}}],
        )
    return _with_answers(table, fields)


def label_studio(table: TextTable, columns: Columns) -> TextTable:
    if table.has("was_cancelled"):
        return table
    # JSON-MIN puts the data first; CSV is in alphabetical order.
    data = table.keys[: table.keys.index("id")] if table.keys.index("id") < table.keys.index("annotator") else []
    fields = [key for key in table.keys if key not in data and not _LABEL_STUDIO_FIELDS.fullmatch(key)]
    fields = [key for key in fields if key not in map(column_key, columns.named())]
    if "choice" in fields and not any(key.startswith(("choice_", "choice2")) for key in fields):  # its own template
        fields = list(dict.fromkeys(["choice", *_varying(table, "id", fields)]))
    return _with_unmarked_answers(table, "id", fields, columns)


def uploaded_names(table: TextTable) -> TextTable:
    """With the names that the files had before Label Studio served them."""
    names, uploads = {}, defaultdict(set)
    for text in table.matching("image_id", r"^/data/|local-files|upload/\d+/"):
        path, _, query = text.partition("?")
        upload = re.fullmatch(r"(?:.*/)?upload/\d+/(?:[0-9a-f]{8}-)?(.+)", path)
        local = path.rstrip("/").endswith("local-files")
        name = query.removeprefix("d=") if local else upload[1] if upload else path.removeprefix("/data/")
        names[text] = unquote(name)
        uploads[names[text]].add(path)
    if twice := sorted(name for name, paths in uploads.items() if len(paths) > 1):
        table = table.warned(
            f"{table.sources[0]}: files that were uploaded twice under one name count as one item. If they differ, "
            f"rename them or use --column image_id=id:{bullet_list(twice)}"
        )
    return table.translated("image_id", names)


def crowdflower(table: TextTable, columns: Columns) -> TextTable:
    """A question has a `_gold` twin, or differs within a unit."""
    units = table.kinds("_unit_id")
    fields = [key for key in table.keys if not re.fullmatch("(_|#|orig_).*|.*_gold(_reason)?", key)]
    fields = [key for key in fields if key not in usual_columns(table, "image_id")]
    twinned = [key for key in fields if table.has(f"{key}_gold") and (units < 3 or table.kinds(key) < units)]
    asked = _varying(table, "_unit_id", fields) + twinned or [
        key for key in usual_columns(table, "grade") if key in fields
    ]
    if asked and not table.has(column_key(columns.grade or "")):
        return _with_answers(table, asked)
    return _with_unmarked_answers(table, "_unit_id", fields, columns)


def mturk(table: TextTable, columns: Columns) -> TextTable:
    """A group of radio buttons or boxes is exported as one true-or-false column a class."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for key in table.keys:
        if key.startswith("answer.") and set(map(str.casefold, table.distinct(key))) <= {"true", "false", ""}:
            group, _, name = table.heading(key).removesuffix(".on").rpartition(".")
            groups[group if "." in group else "Answer.radio"][name] = key
    for group, own in groups.items():
        if len(own) > 1:
            ticks = np.transpose([table.among(key, table.matching(key, "(?i)true")) for key in own.values()])
            table = table.with_headed({group: [cell_text([*compress(own, row)]) for row in ticks]}, [*own.values()])
    table = table.marked("rejected", table.filled("reject"))  # where a requester has reviewed in the file
    return table.with_columns({"timestamp": list(map(_iso_time, table.texts("submittime")))})


def _iso_time(text: str) -> str:
    """From `Thu Nov 29 18:55:15 PST 2018`."""
    try:
        with_offset = re.sub("|".join(_OFFSETS), lambda zone: _OFFSETS[zone[0]], text)
        return datetime.strptime(with_offset, "%a %b %d %H:%M:%S %z %Y").isoformat()
    except ValueError:
        return text


def argilla(table: TextTable, columns: Columns) -> TextTable:
    """Each question has three lists side by side: the responses, their users and their status."""
    parts, nested = [], [key for key in table.keys if ".responses" in key or ".suggestion" in key]
    for name in (key.removesuffix(".responses.users") for key in table.keys if key.endswith(".responses.users")):
        keys = {"user": f"{name}.responses.users", ANSWER + name: f"{name}.responses"}
        keys |= {"status": status} if table.has(status := f"{name}.responses.status") else {}
        parts.append(spread(table, {new: lists_at(table, key) for new, key in keys.items()}).with_columns({}, nested))
    whole = joined(parts)
    return replace(whole, sources=table.sources, source_of_row=np.zeros(len(whole), np.int32))


def zooniverse(table: TextTable, columns: Columns) -> TextTable:
    """With the field that the user named, or the only one that names a picture; and without combos."""
    several, pictures, answers = len(set(table.texts("workflow_id"))) > 1, [], []
    rows = zip(*map(table.texts, ("workflow_id", "annotations", "subject_data")), strict=True)
    for row, (workflow, *cells) in enumerate(rows):
        if not isinstance(annotations := parsed(cells[0] or "[]"), list):
            raise InputError(f"{table.place(row)}: not a Zooniverse classification. Export it again.")
        fields = map(cell_text, reached(cells[1], f"*.{columns.image_id or '*'}"))
        names = set(fields if columns.image_id else filter(is_picture, fields))
        pictures.append(names.pop() if len(names) == 1 else "")
        answers.append(cell_text({f"{workflow}/" * several + task: value for task, value in _tasks(annotations)}))
    picture = column_key(columns.image_id) if columns.image_id and any(pictures) else "subject_file"
    return table.with_columns({picture: pictures, "annotations": answers}, drop=["user_ip"])


def _tasks(annotations: list[Any]) -> Iterator[tuple[str, Any]]:
    """A combo task's value is a list of other tasks."""
    for annotation in annotations:
        if reached(annotation, "value.task"):
            yield from _tasks(annotation["value"])
        elif task := reached(annotation, "task"):
            yield cell_text(task[0]), next(iter(reached(annotation, "value")), None)
