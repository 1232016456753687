"""A run's audit. It alone reads the grades on test items, which are stored beside the test labels."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from whosaid.config.operations import Report
from whosaid.consensus.graders.profiles import pseudonym
from whosaid.core.formats import stamped, write_json
from whosaid.data.readers.table import TextTable
from whosaid.data.snapshot import EVERY_GRADE, NO_LABEL, Snapshot, answers_in
from whosaid.evaluation.audit.findings import audit_of
from whosaid.evaluation.audit.presentation import section
from whosaid.evaluation.audit.study import ServedAnswers, Study
from whosaid.evaluation.holdout import Holdout


def audit_section(
    snapshot: Snapshot, holdout: Holdout, test_labels: Path, settings: Report, key: str, folder: Path
) -> str:
    """Writes audit.json into `folder`. `key` is the secret behind pseudonyms."""
    cells, images, question = pq.read_table(test_labels / EVERY_GRADE), snapshot.images, snapshot.question
    grades = TextTable(cells, ["the snapshot"], *np.zeros((2, len(cells)), int))
    if settings.pseudonyms:
        grades = grades.translated("grader_id", {name: pseudonym(name, key) for name in grades.distinct("grader_id")})
    truth = np.full((len(images), *holdout.truth.labels.shape[1:]), np.nan)
    labelled = images["label"].to_numpy() != NO_LABEL
    truth[labelled] = answers_in(images.filter(labelled), question)
    if not holdout.truth.provisional:
        truth[holdout.rows] = holdout.truth.labels

    model, served = holdout.challenger.where(~holdout.challenger.failed), None
    if not model.binary:
        # As a grader would give them. An unrounded score would be nearer to a panel than any rating can be.
        if question.answer_type == "rating":
            answers = question.rounded(model.probabilities[:, 0])
        else:
            answers = model.probabilities > 0.5 if truth.ndim > 1 else model.probabilities.argmax(axis=1)
        referred = question.referable(answers) if model.decision.referral_threshold is None else model.referred
        served = ServedAnswers(holdout.rows[~holdout.challenger.failed], answers, referred)
    study = Study(question, grades, images["image_id"].to_pylist(), images["group"].to_pylist(), truth, served)
    audit = audit_of([study], settings.epsilon)
    write_json(folder / "audit.json", stamped("audit", asdict(audit)))
    return section(audit)
