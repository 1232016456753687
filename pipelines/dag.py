"""The one DAG. Which training tasks it has follows from the config's methods."""

import json
from typing import Any

from kfp import dsl

from whosaid.components.aggregate import aggregate
from whosaid.components.check_news import check_news
from whosaid.components.close_run import close_run
from whosaid.components.evaluate import evaluate
from whosaid.components.fit_averaging import fit_averaging
from whosaid.components.fit_consensus import fit_consensus
from whosaid.components.ingest import ingest
from whosaid.components.preprocess import preprocess
from whosaid.components.register import register
from whosaid.components.score_champion import score_champion
from whosaid.components.train_baseline import train_baseline
from whosaid.components.train_doctor_net import train_doctor_net
from whosaid.components.train_em_baseline import train_em_baseline
from whosaid.components.train_privileged import train_privileged
from whosaid.config import Config
from whosaid.config.method_registry import Family
from whosaid.core.errors import InputError
from whosaid.pipelines.platform import Platform, pipeline_name

_LONGEST_CONFIG = 80_000  # it reaches a pod in one argument, which Linux limits to 128 KiB
_TRAINERS: dict[Family, Any] = {
    "baseline": train_baseline,
    "doctor_net": train_doctor_net,
    "em_baseline": train_em_baseline,
    "privileged": train_privileged,
}


def build_pipeline(settings: Config, platform: Platform) -> Any:
    # KFP would take `{{` in a class name or a path for the start of one of its placeholders.
    config_json = json.dumps(settings.model_dump(mode="json")).replace("{{", "{\\u007b")
    if len(json.dumps(config_json)) > _LONGEST_CONFIG:
        raise InputError(
            f"The config is longer than {_LONGEST_CONFIG:,} characters. Name many files by a glob or a folder, and let "
            "many classes be inferred."
        )
    place = platform.place

    @dsl.pipeline(
        name=pipeline_name(settings), description="Learn from individual grades, and register the best model."
    )
    def whosaid(config: str = config_json, cache_uri: str = platform.cache_uri) -> None:
        run = {"config": config, "run_key": platform.run_key, "artifact_root": platform.artifact_root}
        with dsl.ExitHandler(place(close_run(**run), "light", cached=False)):
            ingested = place(ingest(config=config, cache_uri=cache_uri), "light", cached=False).outputs
            checked = place(
                check_news(cache_uri=cache_uri, ledger=ingested["ledger"], **run), "light", cached=False
            ).outputs
            with dsl.If(checked["Output"] == True, name="news"):  # noqa: E712 - KFP records the comparison
                _retrain(settings, platform, {"config": config, "cache_uri": cache_uri}, ingested, checked["news"])

    return whosaid


def _retrain(settings: Config, platform: Platform, common: dict[str, Any], ingested: Any, news: Any) -> None:
    place, config, snapshot = platform.place, common["config"], ingested["snapshot"]
    records = place(aggregate(snapshot=snapshot, **common), "beam").output
    features = place(preprocess(snapshot=snapshot, records=records, **common), "beam").output
    consensus = place(fit_consensus(snapshot=snapshot, features=features, **common), "beam").output
    data = {"records": records, "features": features, "consensus": consensus}

    with dsl.ParallelFor(platform.replicate_groups(settings), name="replicates") as replicates:
        given = {"replicates": replicates, "run_key": platform.run_key, **common, **data}
        trained = {
            family: place(trainer(**given), "training")
            for family, trainer in _TRAINERS.items()
            if settings.method_names(family)
        }
        if settings.method_names("averaging"):
            head_outputs = trained["doctor_net"].outputs["head_outputs"]
            trained["averaging"] = place(fit_averaging(head_outputs=head_outputs, **given), "beam")
    predictions = {family: dsl.Collected(task.outputs["predictions"]) for family, task in trained.items()}
    models = {family: dsl.Collected(task.outputs["models"]) for family, task in trained.items()}

    test_labels = ingested["test_labels"]
    evaluated = place(
        evaluate(config=config, snapshot=snapshot, test_labels=test_labels, **data, **predictions), "light"
    )
    # As late as it can be, so that the champion has the least time to change.
    champion = place(score_champion(snapshot=snapshot, **common).after(evaluated), "beam", cached=False).output
    judged = {"news": news, "features": features, "evaluation": evaluated.output, "champion": champion}
    place(register(run_key=platform.run_key, **common, **ingested, **judged, **models), "light", cached=False)
