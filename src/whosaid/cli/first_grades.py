"""A run's items as `whosaid regrade` needs them: the ungraded as its model sees them, and the texts that tasks show."""

import json
from collections.abc import Sequence

import numpy as np

from whosaid.cli.console import held_back_stderr, warn
from whosaid.consensus.graders.answer_evidence import AnswerEvidence, AnyEvidence
from whosaid.consensus.graders.evidence import Backlog
from whosaid.core import storage
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.formats import checked
from whosaid.data.item_search import find_items, match_items, shortest_ids
from whosaid.data.items import ItemForm, Location, read_items, try_items
from whosaid.data.screening import unnamed_items
from whosaid.data.splits import draw
from whosaid.evaluation.run_evidence import task_picture
from whosaid.inference.classifier import Classifier
from whosaid.registry.locate import classifier_folder

_FEWEST_CANDIDATES = 10_000
_CANDIDATES_A_REQUEST = 10


def with_ungraded_items(evidence: AnyEvidence, results_address: str, budget: int | None, prefix: str) -> AnyEvidence:
    """They are looked for now, so items that came after the run count too. Of very many, a random part is ranked.

    For a rating or tags, their order is random. `prefix` begins the question's columns in the model's answers.
    """
    backlog, classes = evidence.backlog, evidence.names.classes
    if backlog.items is None:
        return evidence
    try:
        found = find_items([backlog.items], ItemForm.model_validate(backlog.item_form))
    except InputError as error:
        warn(f"no ungraded items could be looked for. {error}")
        return evidence
    id_of = dict(zip(found.items, shortest_ids(found.items), strict=True))
    ungraded = unnamed_items(evidence.names.images + backlog.other_ids, found.items)
    if not ungraded:
        return evidence
    candidates = sorted(ungraded, key=lambda item: draw(id_of[item]))
    if budget:
        candidates = candidates[: max(_FEWEST_CANDIDATES, _CANDIDATES_A_REQUEST * budget)]
    if isinstance(evidence, AnswerEvidence):
        pictures = [task_picture(item.location, backlog.items) for item in candidates]
        return evidence.with_ungraded([id_of[item] for item in candidates], pictures)
    print(f"{len(ungraded):,} {found.noun} have no grade; {len(candidates):,} are being ranked for a first one")

    locations = [item.location for item in candidates]
    try:
        shares = _probabilities(
            _model_of(results_address), locations, found.form, [f"{prefix}p_{name}" for name in classes]
        )
    except InputError as error:
        warn(f"the run's model cannot rank them, so their order is random. {error}")
        shares = dict.fromkeys(locations, np.full(len(classes), 1 / len(classes)))
    usable = [item for item in candidates if item.location in shares]
    return evidence.with_ungraded(
        [id_of[item] for item in usable],
        [task_picture(item.location, backlog.items) for item in usable],
        np.reshape([shares[item.location] for item in usable], (-1, len(classes))),
    )


def _model_of(results_address: str) -> str:
    if not storage.is_file(results_address):
        raise InputError(f"{results_address}, which names it, is missing.")
    return checked(json.loads(storage.read_bytes(results_address)), "results", results_address)["model_uri"]


def _probabilities(
    model: str, locations: Sequence[Location], form: ItemForm, columns: Sequence[str]
) -> dict[Location, np.ndarray]:
    """Of the items that can be read."""
    with held_back_stderr(), classifier_folder(model, None) as folder:
        answers = dict(Classifier(folder).classify_each(try_items(locations, form)))
    if any(not answer["error"] and not answer.keys() >= set(columns) for answer in answers.values()):
        raise InputError("It predicts other classes than the graders name.")
    if failures := [f"{location}: {answer['error']}" for location, answer in answers.items() if answer["error"]]:
        warn(f"these ungraded items cannot be read, and are left out:{bullet_list(failures)}")
    return {
        location: np.array([answer[name] for name in columns])
        for location, answer in answers.items()
        if not answer["error"]
    }


def task_texts(backlog: Backlog, image_ids: Sequence[str]) -> dict[str, str] | None:
    """None for pictures. Feature vectors have nothing to show but their ids."""
    kind = backlog.item_form.get("kind")
    if kind == "features":
        return {image_id: image_id for image_id in image_ids}
    if kind != "text":
        return None
    found = find_items([str(backlog.items)], ItemForm(**backlog.item_form))
    items = match_items(image_ids, found.items)
    if gone := [image_id for image_id in image_ids if image_id not in items]:
        raise InputError(f"{backlog.items}: the text {gone[0]!r} is no longer here. Restore it, or run again.")
    contents = dict(read_items((item.location for item in items.values()), found.form))
    return {image_id: contents[item.location].decode() for image_id, item in items.items()}
