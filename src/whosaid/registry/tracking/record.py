"""Evaluations, tuning trials and drift checks as MLflow runs. Each method's run has the same metric names."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from pydantic_core import to_jsonable_python

from whosaid.config import Config
from whosaid.core.mlflow_address import VIEW_TAG, without_password
from whosaid.evaluation.drift.checks import Drift
from whosaid.evaluation.results import DataCounts, Evaluated, OperatingPoint, Served, StoredEvaluation
from whosaid.registry.tracking.client import open_experiment
from whosaid.registry.tracking.runs import (
    PARENT_TAG,
    RUN_KEY_TAG,
    TRAINED_TAG,
    PipelineRun,
    code_tags,
    find_run,
    parameters,
)

_LONGEST_TEXT = 5000
# Few, because the run list sorts its columns by name and shows only the first ones.
_TABLE_1 = ("error", "binary_error", "binary_auc", "spec_at_97_sens", "micro_f1", "mae")
_CONTEXTS = {"train": "training", "val": "validation", "test": "testing"}


def as_metrics(values: Mapping[str, float | None], step: int = 0) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(name, value, now, step) for name, value in values.items() if value is not None]


def _datasets(config: Config, data: DataCounts) -> Iterator[DatasetInput]:
    for split, context in _CONTEXTS.items():
        from_grades = split == "train" or not config.data.reference or (split == "val" and data.validation == "grades")
        origins = config.data.grades[:10] if from_grades else [config.data.reference]
        source = json.dumps({"uri": ", ".join(map(str, origins))})
        profile = json.dumps({"num_rows": data.images[split]})
        dataset = Dataset(f"{config.name}-{split}", data.fingerprints[split][:32], "local", source, profile=profile)
        yield DatasetInput(dataset, [InputTag("mlflow.data.context", context)])


def _shared_tags(results: Evaluated) -> dict[str, str]:
    undefined = {f"undefined.{metric}": reason for metric, reason in results.undefined.items()}
    return {"whosaid.data_fingerprint": results.data.fingerprint, **undefined}


def record_methods(run: PipelineRun, parent: Run, evaluation: StoredEvaluation, prefix: str) -> dict[str, str]:
    """The id of each method's run. Those that an earlier try finished are kept."""
    results, client, config = evaluation.results, run.client, run.config
    children = {}
    for name in reversed(results.methods):  # the UI lists the newest run first
        children[name] = run.method_run(parent, prefix + name)
        if children[name].info.status == "FINISHED":
            continue
        run_id = children[name].info.run_id
        scores, training = results.methods[name], evaluation.training.get(name)
        fits = [fit.model_dump() for fit in training.fits] if training else []
        best: Any = fits[training.best] if training else {"curve": [], "settings": {"weight": results.ensemble}}
        # The compare view sorts by name, so these names put Table 1 above the spreads and the curves.
        summaries = {(split, metric): own for split in scores for metric, own in scores[split].items()}
        metrics = as_metrics({f"{split}_{metric}": own.mean for (split, metric), own in summaries.items()})
        metrics += as_metrics({f"{split}_std/{metric}": own.std for (split, metric), own in summaries.items()})
        for point in best["curve"]:
            metrics += as_metrics({f"training/{key}": v for key, v in point.items() if key != "epoch"}, point["epoch"])
        settings = {"method": name, "replicates": config.replicates, "backbone": config.backbone.model_dump()}
        tags = _shared_tags(results) | {"whosaid.selected": str(name == results.selected).lower()}
        own = list(parameters(settings | best["settings"]))
        client.log_batch(run_id, metrics, own, [RunTag(*tag) for tag in tags.items()])
        client.log_inputs(run_id, list(_datasets(config, results.data)))
        replicates = {"scores": scores, "fits": fits, "recipes": evaluation.recipes[name]}
        client.log_dict(run_id, to_jsonable_python(replicates), "replicates.json")
        client.set_terminated(run_id)
    return {name: child.info.run_id for name, child in children.items()}


def save_table_view(run: PipelineRun, parent: Run, questions: Sequence[Evaluated]) -> None:
    """A view of MLflow's run list that is Table 1: a row for each of this run's methods, and its test figures."""
    measured = {metric for own in questions for scores in own.methods.values() for metric in scores["test"]}
    view = {
        "searchFilter": f"tags.`{PARENT_TAG}` = '{parent.info.run_id}'",
        "orderByKey": "tags.`mlflow.runName`",  # in the order of time, the methods would be folded into their parent
        "orderByAsc": True,
        "selectedColumns": [f"metrics.`test_{metric}`" for metric in _TABLE_1 if metric in measured],
    }
    run.client.set_experiment_tag(parent.info.experiment_id, VIEW_TAG, json.dumps(view))


def _referral_metrics(point: OperatingPoint, prefix: str) -> dict[str, float | None]:
    figures = {
        f"referral_{key}": getattr(point, key) for key in ("threshold", "confidence_reached", "specificity_cost")
    }
    figures |= {f"{split}_{name}": value for split in ("val", "test") for name, value in getattr(point, split).items()}
    for name, interval in point.test_intervals.items():
        if interval:
            figures[f"test_{name}_low"], figures[f"test_{name}_high"] = interval
    return {prefix + name: value for name, value in figures.items()}


def record_summary(run: PipelineRun, parent: Run, results: Served, prefix: str) -> None:
    client, run_id, data = run.client, parent.info.run_id, results.data
    figures = {f"registered/{split}_{m}": v for split, scores in results.registered.items() for m, v in scores.items()}
    if referral := results.referral:
        figures |= _referral_metrics(referral, "registered/")
        if referral.by_group:
            figures |= _referral_metrics(referral.by_group, "registered/by_group/")
    if abstention := results.abstention:
        figures["registered/test_abstained"] = abstention.test.abstained
    if choice := results.encoder_choice:  # MLflow refuses most punctuation in a metric's name
        figures |= {"encoder_gain/" + re.sub(r"[^\w-]+", "_", own.name)[:200]: own.gain for own in choice.candidates}
        client.set_tag(run_id, "whosaid.encoder", str(choice))
    figures |= {f"data/{key}": getattr(data, key) for key in ("grades", "graders", "heads")}
    for group in ("images", "excluded_images", "excluded_grades"):
        figures |= {f"data/{group}/{key}": count for key, count in getattr(data, group).items()}
    client.log_batch(run_id, as_metrics({prefix + name: value for name, value in figures.items()}))
    client.log_inputs(run_id, list(_datasets(run.config, data)))
    skipped = {f"skipped.{name}": reason for name, reason in results.skipped.items()}
    for key, value in {"whosaid.selected_method": results.selected, **_shared_tags(results), **skipped}.items():
        client.set_tag(run_id, prefix + key, value)


def record_news(run: PipelineRun, parent: Run, news: Mapping[str, Any]) -> None:
    counts = {key: len(v) if isinstance(v, list) else int(v) for key, v in (news["changes"] or {}).items()}
    tags = {TRAINED_TAG: str(news["train"]).lower(), "whosaid.news": news["summary"][:_LONGEST_TEXT]}
    if news["warnings"]:
        tags["whosaid.warning"] = "\n".join(news["warnings"])
    metrics = as_metrics({f"changes/{key}": count for key, count in counts.items()})
    run.client.log_batch(parent.info.run_id, metrics, tags=[RunTag(*tag) for tag in tags.items()])


def record_trial(
    run: PipelineRun, parent: Run, name: str, settings: Mapping[str, Any], scores: Mapping[str, Any], failure: str
) -> None:
    """`scores` has each method's replicates on validation; where it is empty, the trial failed for `failure`."""
    tags = {PARENT_TAG: parent.info.run_id, **code_tags()}
    tags |= {} if scores else {"whosaid.failure": failure[:_LONGEST_TEXT]}
    run_id = run.client.create_run(parent.info.experiment_id, tags=tags, run_name=name).info.run_id
    figures = [own for replicates in scores.values() for one in replicates for own in one.items() if own[1] is not None]
    means = {f"val_{metric}": fmean(value for key, value in figures if key == metric) for metric in dict(figures)}
    run.client.log_batch(run_id, as_metrics(means), list(parameters(settings)))
    run.client.set_terminated(run_id, "FINISHED" if scores else "FAILED")


def record_drift(client: MlflowClient, drift: Drift, items: str, run_key: str) -> str:
    """Returns the run's id. A retried task fills the run that it began."""
    experiment = open_experiment(client, f"{drift.model.name or 'whosaid'} monitoring")
    tags = {RUN_KEY_TAG: run_key, **code_tags(), "drifted": json.dumps(drift.drifted)}
    tags["mlflow.note.content"] = f"{drift.headline()}\n\n```\n{drift.table()}\n```"[:_LONGEST_TEXT]
    run = find_run(client, experiment, run_key) or client.create_run(experiment, None, tags, f"monitor {run_key}")
    given = {"model": drift.model.uri, "model_version": drift.model.version, "items": items}
    params = [Param(key, without_password(str(value))[:_LONGEST_TEXT]) for key, value in given.items() if value]
    client.log_batch(run.info.run_id, as_metrics(_figures(drift)), params)
    client.set_terminated(run.info.run_id)
    return run.info.run_id


def _figures(drift: Drift) -> dict[str, float]:
    figures = {"drifted": float(drift.drifted), "items": float(drift.items)}
    for name, finding in drift.checks.items():
        figures |= {f"drifted/{name}": float(finding.drifted), f"p_value/{name}": finding.p_value}
        for side, value in (("new", finding.new), ("reference", finding.reference)):
            if isinstance(value, float):
                figures[f"{side}/{name}"] = value
            elif value and name == "appearance":  # MLflow refuses many a class's name
                figures |= {f"{side}/{trait}": mean for trait, mean in value.items()}
    return figures
