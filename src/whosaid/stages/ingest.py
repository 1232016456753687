"""Read and check a run's inputs, and store them as a snapshot, the test labels and a ledger."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from whosaid.core import messages
from whosaid.core.errors import Problems
from whosaid.core.formats import digest
from whosaid.data.bins import Bins
from whosaid.data.graders import FAMILY, KIND, declared_in
from whosaid.data.grades import Asked
from whosaid.data.inputs import Inputs, gather_inputs
from whosaid.data.labels import answers_of, is_answer
from whosaid.data.readers.grade_files import GRADE_COLUMNS, read_grade_files
from whosaid.data.readers.table import TEXT, TextTable, joined
from whosaid.data.set_aside import exclude_grades, save_set_aside
from whosaid.data.snapshot import (
    ANSWER,
    EVERY_GRADE,
    NO_LABEL,
    OF_GRADER,
    PRIVILEGED,
    USER_COLUMN,
    PrivilegedColumn,
    Snapshot,
    SnapshotManifest,
    answer_column,
    cell_hashes,
    declared_columns,
    row_hashes,
    save_test_labels,
    unordered_digest,
)
from whosaid.data.splits import TRUSTED
from whosaid.data.suggestions import Attempt
from whosaid.data.summary import describe_files
from whosaid.stages.job import Job
from whosaid.stages.news import Ledger
from whosaid.stages.shared_network import store_joint_snapshot


def ingest(job: Job) -> None:
    config, problems = job.config, Problems()
    read = read_grade_files(config.data.grades, config.data, config.classes, problems)
    gathered = gather_inputs(config, read, job.cache_uri, problems, job.spread)
    Attempt(config.data.grades, config.data, Asked(config, config.questions)).suggest(problems)
    problems.raise_any()
    assert read and gathered
    messages.progress(describe_files(read.files))
    for warning in gathered.warnings:
        messages.warning(warning)
    job = replace(job, form=gathered.form)
    job.each(lambda own: _store(own, gathered.questions[own.question], read.rows_read, gathered.warnings))
    if len(job.form.names) > 1 and config.backbone.mode == "finetune":
        job = replace(job, form=store_joint_snapshot(job))
    job.form.save(job["snapshot"])
    Ledger.of(job).save(job["ledger"])


def _store(job: Job, inputs: Inputs, rows_read: int, warnings: list[str]) -> None:
    grades, question, counts, excluded = inputs.grades, inputs.question, inputs.image_counts(), inputs.excluded
    answers = answers_of(grades, question)
    bins = Bins.of(question, answers)
    images, grade_table, classes = _image_table(inputs, bins), _grade_table(inputs, bins), bins.names
    manifest = SnapshotManifest(
        classes=classes,
        question=question,
        bin_means=[] if question.answer_type == "class" else bins.means(answers).round(9).tolist(),
        positive_labels=inputs.positive,
        privileged=[
            PrivilegedColumn(name=name, kind="number" if pa.types.is_floating(column.type) else "category")
            for name, column in inputs.privileged.items()
        ],
        validation="reference" if len(inputs.reference["val"]) else "grades",
        grades_read=rows_read,
        grades=len(grades),
        graders=len(grades.distinct("grader_id")),
        images=counts,
        pictures_sought=len(inputs.splits),
        excluded_grades=excluded.grades,
        passed=excluded.passed,
        pictures=job.config.data.items,
        items=inputs.traits,
        provisional=inputs.provisional,
        ungraded_items=inputs.ungraded_items,
        fingerprints=_fingerprints(images, grade_table, classes, list(counts)),
        warnings=warnings + inputs.warnings,
    )
    save_set_aside(job["snapshot"], excluded.images)
    Snapshot(images, grade_table, manifest).save(job["snapshot"])
    test = inputs.reference["test"]
    test = test.where(test.among("image_id", inputs.image_ids[-counts["test"] :]))
    named = {key for key in test.keys if not key.startswith("#")}
    further = sorted(named - {"image_id", "grade", "split", "question"})
    labels = {"image_id": test.cells["image_id"], **_answer_columns(test, bins)}
    save_test_labels(job["test_labels"], pa.table(labels | {USER_COLUMN + key: test.cells[key] for key in further}))
    _store_for_audit(job, inputs)

    answered = {"class": f"{len(classes)} classes", "tags": f"{len(question.classes)} tags", "rating": "a rating"}
    messages.progress(
        f"{len(grades):,} grades by {manifest.graders:,} graders, {answered[question.answer_type]}; "
        f"{counts['train']:,} training, {counts['val']:,} validation and {counts['test']:,} test items"
    )
    if job.config.data.trusted:
        labelled = len(inputs.pictures.keys() & inputs.trusted.distinct("image_id"))
        messages.progress(f"{labelled:,} trusted labels, {counts.get(TRUSTED, 0):,} of them on items without a grade")
    if left_out := [f"{n:,} {reason.replace('_', ' ')}" for reason, n in excluded.grades.items() if n]:
        messages.progress(f"grades left out: {', '.join(left_out)}")
    if inputs.ungraded_items:
        messages.progress(f"{inputs.ungraded_items:,} {inputs.traits.noun} have no grade; `whosaid regrade` ranks them")
    if inputs.privileged:
        messages.progress("privileged: " + ", ".join(f"{c.name} ({c.kind})" for c in manifest.privileged))
    for warning in inputs.warnings:
        messages.warning(warning)


def _store_for_audit(job: Job, inputs: Inputs) -> None:
    """Grades on test items have no say in what the classes are, and cannot stop a run."""
    grades = exclude_grades(inputs.every_grade, job.config.data, {})[0]
    grades = grades.where(grades.among("image_id", inputs.image_ids))
    unseen = set(grades.distinct("grade")).difference(inputs.grades.distinct("grade"))
    if (unknown := grades.among("grade", [text for text in unseen if not is_answer(text, inputs.question)])).any():
        messages.warning(f"the audit leaves out unknown answers on test items:{grades.places(unknown)}")
    kept = grades.where(~unknown).cells.select([key for key in (*GRADE_COLUMNS, KIND, FAMILY) if grades.has(key)])
    pq.write_table(kept, job["test_labels"] / EVERY_GRADE)


def _answer_columns(table: TextTable, bins: Bins) -> dict[str, Any]:
    labels = {"label": bins.labels(answers_of(table, bins.question))}
    return labels if bins.question.answer_type == "class" else labels | {ANSWER: table.cells["grade"]}


def _image_table(inputs: Inputs, bins: Bins) -> pa.Table:
    image_ids, splits, groups, pictures = inputs.image_ids, inputs.splits, inputs.groups, inputs.pictures
    labelled = joined(inputs.teaching[1:])
    places = pc.index_in(pa.array(image_ids, TEXT), labelled.cells["image_id"])
    answers = pa.table(_answer_columns(labelled, bins)).take(places)
    return pa.table(
        {
            "image_id": image_ids,
            "split": [splits[image_id] for image_id in image_ids],
            "group": [groups.get(image_id, "") for image_id in image_ids],
            **{name: answers[name].fill_null("" if name == ANSWER else NO_LABEL) for name in answers.column_names},
            "sha256": [pictures[image_id].sha256 for image_id in image_ids],
            "source": [pictures[image_id].location.source for image_id in image_ids],
            "position": [pictures[image_id].location.position for image_id in image_ids],
        }
    )


def _grade_table(inputs: Inputs, bins: Bins) -> pa.Table:
    grades, privileged = inputs.grades, inputs.privileged
    columns = {
        "row": grades.codes("image_id", inputs.image_ids),
        "grader_id": grades.cells["grader_id"],
        **_answer_columns(grades, bins),
        "order": np.arange(len(grades)),
    }
    columns |= {f"{PRIVILEGED}{index}": column for index, column in enumerate(privileged.values())}
    declared = declared_in(grades, inputs.question)
    if skill := inputs.skill:  # rounded, or the order of the rows would count for its fingerprint
        declared["skill"] = np.round(list(skill.values()), 6)[grades.codes("grader_id", list(skill))]
    return pa.table(columns | declared_columns(declared)).sort_by("row")


def _fingerprints(images: pa.Table, grades: pa.Table, classes: Sequence[str], splits: Sequence[str]) -> dict[str, str]:
    """Of each split's content: file names, formats and row order do not count."""
    rows = grades["row"].to_numpy()
    further = [name for name in grades.column_names if name.startswith((PRIVILEGED, OF_GRADER))]
    columns = ["image_id", "sha256", answer_column(images)]
    if pc.any(pc.not_equal(images["group"], "")).as_py():
        columns.append("group")  # it decides the folds
    of_images = row_hashes(cell_hashes(images[name]) for name in columns)
    of_grades = row_hashes(
        [of_images[rows], *(cell_hashes(grades[name]) for name in ("grader_id", answer_column(grades), *further))]
    )
    masks = {split: pc.equal(images["split"], split).to_numpy() for split in splits}
    return {
        split: digest([classes, unordered_digest(of_images[mask]), unordered_digest(of_grades[mask[rows]])])
        for split, mask in masks.items()
    }
