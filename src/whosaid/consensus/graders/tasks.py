"""A regrading queue as files that people can fill in, and that ingestion reads back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from whosaid.consensus.graders.answer_evidence import AnswerEvidence, AnyEvidence
from whosaid.consensus.graders.queue import Queue
from whosaid.consensus.posterior import most_likely
from whosaid.core import storage
from whosaid.core.formats import write_json
from whosaid.core.question import NO_TAG

LOCAL_FILES = "/data/local-files/?d="


def image_columns(evidence: AnyEvidence, queue: Queue, rows: np.ndarray | slice) -> dict[str, np.ndarray]:
    names = evidence.names
    if isinstance(evidence, AnswerEvidence):
        found = evidence.columns()
        answer = {"consensus": found["grade"]} | {key: found[key] for key in found.keys() & {"confidence", "score"}}
    else:
        labels = most_likely(evidence.posterior, names.images)[0]
        answer = {"consensus": np.array(names.classes, object)[labels], "confidence": evidence.posterior.max(axis=1)}
    columns = {"image_id": np.array(names.images, object), "priority": queue.priority, **answer}
    return {key: own[rows] for key, own in (columns | {"graders": evidence.votes.graders_per_item()}).items()}


def _grader_names(evidence: AnyEvidence, queue: Queue) -> list[str]:
    return ["" if grader is None else evidence.names.graders[grader] for grader in queue.graders]


def sheet_columns(evidence: AnyEvidence, queue: Queue, question: str) -> dict[str, Any]:
    columns = image_columns(evidence, queue, queue.images)
    if question:
        columns["question"] = np.full(len(queue.images), question, object)
    to_fill = {"grader_id": _grader_names(evidence, queue), "grade": [""] * len(queue.images)}
    return {"image_id": columns["image_id"], **to_fill, **columns}


def write_label_studio(
    path: Path | str,
    queues: Mapping[str, tuple[AnyEvidence, Queue]],
    prefix: str,
    texts: Mapping[str, str] | None,
) -> str:
    """A task for each item of any question's queue. Returns the labelling interface beside them, which asks all.

    The tasks hold no consensus, which would sway the grader. With `texts`, each shows its text in place of a picture.
    """
    tasks: dict[str, Any] = {}
    shown, several = "image" if texts is None else "text", len(queues) > 1
    view = f'<View>\n  <{shown.title()} name="{shown}" value="${shown}"/>\n'
    for question, (evidence, queue) in queues.items():
        names = evidence.names
        for item, grader in zip(queue.images, _grader_names(evidence, queue), strict=True):
            image_id = names.images[item]
            picture = (names.pictures and names.pictures[item]) or image_id
            address = picture if storage.is_remote(picture) and prefix == LOCAL_FILES else prefix + quote(picture)
            data = {shown: address if texts is None else texts[image_id], "image_id": image_id}
            data |= {"suggested_grader": grader} | ({"question": question} if question and not several else {})
            tasks.setdefault(image_id, {"data": data | {"priority": round(float(queue.priority[item]), 4)}})
        if question:
            view += f"  <Header value={quoteattr(question)}/>\n"
        view += _control(evidence, f'name={quoteattr(question if several else "choice")} toName="{shown}"')
    write_json(path, list(tasks.values()))
    interface = f"{str(path).removesuffix(Path(path).suffix)}.xml"
    storage.write_bytes(interface, f"{view}</View>\n".encode())
    return interface


def _control(evidence: AnyEvidence, attributes: str) -> str:
    """A long scale is a field for a number. "No tag" has a box, so that it cannot be taken for a skipped task."""
    answers, several = list(evidence.names.classes), ""
    if isinstance(evidence, AnswerEvidence):
        question = evidence.question
        answers = list(question.classes)
        if question.range is None:
            answers, several = [*answers, NO_TAG], ' choice="multiple"'
        elif question.is_numbered and np.ptp(question.range) > question.step * (len(answers) - 0.5):
            ends = f'min="{question.range[0]:.12g}" max="{question.range[1]:.12g}"'
            step = question.step or 10 ** np.floor(np.log10(np.ptp(question.range)) - 2)
            return f'  <Number {attributes} {ends} step="{step:g}"/>\n'
    choices = (f"    <Choice value={quoteattr(name)}/>\n" for name in [*answers, *evidence.backlog.ungradable[:1]])
    return f"  <Choices {attributes}{several}>\n{''.join(choices)}  </Choices>\n"
