"""Choose on validation, then score every method and replicate on the adjudicated test set."""

from collections.abc import Sequence

import numpy as np

from whosaid.config import Config
from whosaid.config.method_registry import ENSEMBLE, METHODS
from whosaid.consensus.posterior import write_consensus
from whosaid.core import messages, storage
from whosaid.core.formats import digest
from whosaid.core.spreadsheet import write_columns
from whosaid.data.prepared import Records
from whosaid.data.set_aside import count_reasons, load_set_aside
from whosaid.data.snapshot import NO_LABEL, HeldBackLabels, Snapshot
from whosaid.data.splits import SPLITS, TRUSTED
from whosaid.data.stored_consensus import RunConsensus
from whosaid.evaluation.holdout import truth_of
from whosaid.evaluation.metrics import BINARY_METRICS
from whosaid.evaluation.referral import (
    binary_grades,
    choose_operating_point,
    decision_of,
    referral_warnings,
    wanting_labels,
)
from whosaid.evaluation.results import (
    DataCounts,
    Evaluated,
    Figures,
    MethodTraining,
    OperatingPoint,
    StoredEvaluation,
    Summary,
    describe_choice,
)
from whosaid.evaluation.run_evidence import (
    answer_evidence,
    run_evidence,
    validation_evidence,
    validation_is_measured,
    with_backlog,
)
from whosaid.evaluation.scoring import Targets
from whosaid.evaluation.selection import AnswerCandidates, Candidates, best_replicate
from whosaid.evaluation.stored_fits import Fitted, StoredPredictions, embeddings_address
from whosaid.inference.decision import Decision
from whosaid.stages.job import Job, each_question

_ALIKE = {"qwk": "of one class", **dict.fromkeys(BINARY_METRICS, "positive or all negative")}
_COUNTED_AT_INGESTION = {"ungraded_items", "validation", "grades_read", "grades", "graders", "excluded_grades"}


def candidates_of(
    config: Config,
    snapshot: Snapshot,
    rows: dict[str, np.ndarray],
    consensus: RunConsensus,
    fits: dict[str, list[Fitted]],
) -> Candidates:
    known, manifest = snapshot.targets(), snapshot.manifest
    splits = (known[rows["train"]], known[rows["val"]], consensus.posterior)
    targets = Targets(snapshot.classes, manifest.positive_labels, manifest.validation == "reference", *splits)
    if not validation_is_measured(snapshot):  # calibrating through an assumed accuracy does more harm than good
        config = config.model_copy(update={"evaluation": config.evaluation.model_copy(update={"calibrate": False})})
    evidence = validation_evidence(snapshot, rows, consensus.posterior)
    if snapshot.question.answer_type == "class":
        return Candidates(config, fits, targets, evidence)
    return AnswerCandidates(config, fits, targets, evidence, snapshot, rows["val"])


@each_question
def evaluate(job: Job) -> None:
    config, snapshot, rows, folder = job.config, job.snapshot, job.rows, job["evaluation"]
    consensus, stored = RunConsensus.load(job["consensus"]), StoredPredictions.load(job.trained)
    candidates = candidates_of(config, snapshot, rows, consensus, stored.fits)
    fits = candidates.fits
    scores, recipes = {"val": candidates.validation}, candidates.recipes
    selected, chosen = candidates.choose()
    served = {split: candidates.probabilities(recipes[selected][chosen], split) for split in SPLITS}
    decision = decision_of(snapshot.question, METHODS[selected].binary)
    referral, doubts = _referral(job, decision, served["val"])
    folder.mkdir(parents=True, exist_ok=True)
    doubts = _store_evidence(job, consensus, served, referral) + doubts
    for warning in doubts:
        messages.warning(warning)

    truth = truth_of(snapshot, job["test_labels"], rows["test"])
    target = np.eye(len(snapshot.classes))[truth.labels] if truth.is_class else truth.labels
    scores["test"] = candidates.score("test", target)

    results = Evaluated(
        methods={name: {split: _summarise(scores[split][name]) for split in scores} for name in recipes},
        provisional=snapshot.manifest.provisional,
        selected=selected,
        leader=candidates.leader,
        selected_replicate=fits[selected][chosen].replicate if selected in fits else 0,
        ensemble={member.method: member.weight for recipe in recipes.get(ENSEMBLE, ()) for member in recipe.members},
        registered={split: scores[split][selected][chosen] for split in scores},
        referral=referral,
        interval_of=candidates.interval_of(selected),
        adjudicated_labels={
            name: max(_labels_learned(job, member.method) for member in own[0].members) for name, own in recipes.items()
        },
        reused=[name for name in fits if name in stored.reused],
        skipped=config.inapplicable_methods() | stored.skipped,
        encoder_choice=job.features.choice,
        undefined={
            f"{split}_{metric}": f"the {split} items are all {_ALIKE.get(metric, 'labelled or predicted alike')}"
            for split in scores
            for metric, value in scores[split][selected][0].items()
            if value is None
        },
        data=_describe_data(job),
        consensus=consensus.manifest.model_dump(exclude_none=True),
        warnings=snapshot.manifest.warnings + job.features.warnings + stored.warnings + doubts,
    )
    training = {
        name: MethodTraining(best=best_replicate(scores["val"][name]), fits=[fit.details for fit in own])
        for name, own in fits.items()
    }
    storage.copy(job["features"] / "set_aside.csv", folder / "set_aside.csv")
    rightness = {name: candidates.rightness(name, "test", target) for name in recipes}
    np.savez(folder / "rightness.npz", allow_pickle=False, **rightness)
    np.savez(folder / "served.npz", allow_pickle=False, **served, **{f"{s}_rows": r for s, r in rows.items()})
    first = recipes[selected][chosen].members[0]
    network = config.embedding_network() if METHODS[first.method].is_estimator else METHODS[first.method].base
    thresholds = {
        "referral_threshold": referral and referral.threshold,
        "group_column": config.data.group_column or (referral and referral.by_group and "patient"),  # groups unasked
        "group_threshold": referral and referral.by_group and referral.by_group.threshold,
    }
    StoredEvaluation(
        results=results,
        training=training,
        heads=Records.load(job["records"]),
        recipes=recipes,
        served=decision.model_copy(update=thresholds | {"interval_of": results.interval_of}),
        embeddings=embeddings_address(job.trained, network or first.method, first.replicates[0]),
    ).save(folder)
    messages.progress(describe_choice(results))


def _referral(job: Job, decision: Decision, predicted: np.ndarray) -> tuple[OperatingPoint | None, list[str]]:
    """From the validation rows. Also returns the doubts about it."""
    config, snapshot, question, rows = job.config, job.snapshot, job.snapshot.question, job.rows["val"]
    if not question.refers:
        return None, []
    risk, grades = decision.risk(predicted), binary_grades(snapshot, rows)
    point = choose_operating_point(config.referral, risk, grades, snapshot.images["group"].take(rows).to_pylist())
    for own in filter(None, (point, point.by_group)):
        own.scores = question.referred_scores(own.threshold)
    lowest = rows[np.where(grades.known == 1, risk, np.inf).argmin()]
    return point, referral_warnings(config.referral, point, snapshot.images["image_id"][lowest].as_py())


def _store_evidence(
    job: Job, consensus: RunConsensus, served: dict[str, np.ndarray], referral: OperatingPoint | None
) -> list[str]:
    """Returns the warnings about the consensus."""
    config, snapshot, folder, set_aside = job.config, job.snapshot, job["evaluation"], load_set_aside(job["features"])
    positives = referral.positives if referral and referral.adjudicated else 0
    if snapshot.question.answer_type != "class":
        answers = with_backlog(answer_evidence(snapshot, job.rows), config, snapshot, set_aside)
        wanting_labels(answers, snapshot.question, config.referral, positives).save(folder / "evidence.npz")
        write_columns(folder / "consensus.csv", answers.columns())
        return []
    graded = np.concatenate([served["train"], served["val"]])
    evidence = run_evidence(snapshot, job.rows, consensus, graded, config.is_ordinal(snapshot.classes))
    evidence = with_backlog(evidence, config, snapshot, set_aside)
    wanting_labels(evidence, snapshot.question, config.referral, positives).save(folder / "evidence.npz")
    graders = evidence.votes.graders_per_item()
    write_consensus(folder / "consensus.csv", evidence.names.images, snapshot.classes, evidence.posterior, graders)
    return evidence.backlog.warnings


def _summarise(replicates: Sequence[Figures]) -> dict[str, Summary]:
    return {metric: Summary.of([scores[metric] for scores in replicates]) for metric in replicates[0]}


def _labels_learned(job: Job, method: str) -> int:
    """The number of adjudicated labels that a method learned from."""
    splits = ["train"] if METHODS[method].from_consensus else []
    if METHODS[method].is_estimator:
        splits = ["train", TRUSTED, *(["val"] if job.config.evaluation.learn_from_validation else [])]
    labels, rows = job.snapshot.images["label"].to_numpy(), job.rows
    return sum(int((labels[rows[split]] != NO_LABEL).sum()) for split in splits if split in rows)


def _describe_data(job: Job) -> DataCounts:
    ingested, labels_fingerprint = job.snapshot.manifest, HeldBackLabels.load(job["test_labels"]).fingerprint
    fingerprints = ingested.fingerprints | {"test": digest([ingested.fingerprints["test"], labels_fingerprint])}
    counts = {
        **ingested.model_dump(mode="json", include=_COUNTED_AT_INGESTION),
        **Records.load(job["records"]).model_dump(exclude={"graders"}),
        "classes": ingested.question.classes,
        "images": {split: len(split_rows) for split, split_rows in job.rows.items()},
        "excluded_images": count_reasons(load_set_aside(job["features"])),
        "pictures_decoded": job.features.pictures_decoded,
        "fingerprint": digest(fingerprints),
        "fingerprints": fingerprints,
    }
    return DataCounts.model_validate(counts)
