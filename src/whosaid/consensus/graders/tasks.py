"""A regrading queue as files that people can fill in, and that ingestion reads back."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from whosaid.consensus.graders.evidence import Evidence
from whosaid.consensus.graders.queue import Queue
from whosaid.consensus.posterior import most_likely
from whosaid.core import storage
from whosaid.core.formats import write_json
from whosaid.core.spreadsheet import write_columns

LOCAL_FILES = "/data/local-files/?d="


def image_columns(evidence: Evidence, queue: Queue, rows: np.ndarray) -> dict[str, np.ndarray]:
    names, posterior = evidence.names, evidence.posterior
    return {
        "image_id": np.array(names.images, object)[rows],
        "priority": queue.priority[rows],
        "consensus": np.array(names.classes, object)[most_likely(posterior, names.images)[0][rows]],
        "confidence": posterior.max(axis=1)[rows],
        "graders": evidence.votes.graders_per_item()[rows],
    }


def _grader_names(evidence: Evidence, queue: Queue) -> list[str]:
    return ["" if grader is None else evidence.names.graders[grader] for grader in queue.graders]


def write_sheet(path: Path | str, evidence: Evidence, queue: Queue, question: str = "") -> None:
    columns = image_columns(evidence, queue, queue.images)
    if question:
        columns["question"] = np.full(len(queue.images), question, object)
    to_fill = {"grader_id": _grader_names(evidence, queue), "grade": [""] * len(queue.images)}
    write_columns(path, {"image_id": columns["image_id"], **to_fill, **columns})


def write_label_studio(
    path: Path | str,
    evidence: Evidence,
    queue: Queue,
    prefix: str,
    texts: Mapping[str, str] | None = None,
    question: str = "",
) -> str:
    """The tasks hold no consensus, which would sway the grader. Returns the labelling interface beside them.

    With `texts`, each task shows its item's text in place of a picture.
    """
    names, tasks = evidence.names, []
    for image, grader in zip(queue.images, _grader_names(evidence, queue), strict=True):
        image_id = names.images[image]
        picture = (names.pictures and names.pictures[image]) or image_id
        address = picture if storage.is_remote(picture) and prefix == LOCAL_FILES else prefix + quote(picture)
        shown = {"image": address} if texts is None else {"text": texts[image_id]}
        data = {**shown, "image_id": image_id, "suggested_grader": grader}
        if question:
            data["question"] = question
        tasks.append({"data": data | {"priority": round(float(queue.priority[image]), 4)}})
    write_json(path, tasks)
    answers = [*names.classes, *evidence.backlog.ungradable[:1]]
    choices = "".join(f"    <Choice value={quoteattr(name)}/>\n" for name in answers)
    name = "image" if texts is None else "text"
    view = f'<View>\n  <{name.title()} name="{name}" value="${name}"/>\n'
    if question:
        view += f"  <Header value={quoteattr(question)}/>\n"
    view += f'  <Choices name="choice" toName="{name}">\n{choices}'
    interface = f"{str(path).removesuffix(Path(path).suffix)}.xml"
    storage.write_bytes(interface, f"{view}  </Choices>\n</View>\n".encode())
    return interface
