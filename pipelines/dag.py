"""The one DAG. Which training tasks it has follows from the config's methods."""

import json
from typing import Any

from kfp import dsl

from whosaid.components.aggregate import aggregate
from whosaid.components.check_news import check_news
from whosaid.components.close_run import close_run
from whosaid.components.configure import configure
from whosaid.components.evaluate import evaluate
from whosaid.components.fit_abstention import fit_abstention
from whosaid.components.fit_averaging import fit_averaging
from whosaid.components.fit_consensus import fit_consensus
from whosaid.components.ingest import ingest
from whosaid.components.preprocess import preprocess
from whosaid.components.promote import promote
from whosaid.components.register import register
from whosaid.components.report import report
from whosaid.components.run_form import RunForm, config_text
from whosaid.components.score_champion import score_champion
from whosaid.components.task_records import LAST_TASK_VARIABLE
from whosaid.components.train_baseline import train_baseline
from whosaid.components.train_doctor_net import train_doctor_net
from whosaid.components.train_em_baseline import train_em_baseline
from whosaid.components.train_kernel_em import train_kernel_em
from whosaid.components.train_privileged import train_privileged
from whosaid.config import Config
from whosaid.config.method_registry import METHODS, Family
from whosaid.core.errors import InputError
from whosaid.pipelines.platform import Platform, pipeline, pipeline_name

_LONGEST_CONFIG = 80_000  # it reaches a pod in one argument, which Linux limits to 128 KiB
_TRAINERS: dict[Family, Any] = {
    "baseline": train_baseline,
    "doctor_net": train_doctor_net,
    "em_baseline": train_em_baseline,
    "privileged": train_privileged,
}


def build_pipeline(settings: Config, platform: Platform) -> Any:
    config_json, form = config_text(settings.model_dump(mode="json")), RunForm.of(settings, platform.cache_uri)
    if len(json.dumps(config_json)) > _LONGEST_CONFIG:
        raise InputError(
            f"The config is longer than {_LONGEST_CONFIG:,} characters. Name many files by a glob or a folder, and let "
            "many classes be inferred."
        )
    place = platform.place

    @pipeline(pipeline_name(settings))
    def whosaid(
        grades: str = form.addresses["grades"],
        items: str = form.addresses["items"],
        reference: str = form.addresses["reference"],
        trusted: str = form.addresses["trusted"],
        force_retraining: bool = form.force_retraining,
        overrides: str = "{}",
        config: str = config_json,
        cache_uri: str = platform.cache_uri,
    ) -> None:
        """Learn from individual grades, and register the best model.

        Args:
            grades: Each annotator's grades: an address, a glob, or a JSON list of them.
            items: The pictures, texts or feature vectors: a folder, a glob or a table.
            reference: The ground truth that tests the model, and the splits. Empty for none.
            trusted: Adjudicated labels to learn from. Empty for none.
            force_retraining: Train again although nothing has changed.
            overrides: Other keys of the config, as JSON such as {"seed": 1, "promotion.margin": 0.5}. Another kind of
                method, backbone or preset, other replicates, retention or machines need a new `whosaid submit`.
            config: The whole config as it was compiled. The other parameters are applied to it.
            cache_uri: Where prepared pictures and finished fits are kept between runs.
        """
        run = {"run_key": platform.run_key, "cache_uri": cache_uri}
        tracked = {"artifact_root": platform.artifact_root, **run}
        # The exit task can wait for no other, and must work after a bad edit too.
        with dsl.ExitHandler(place(close_run(config=config_json, **tracked), "light", cached=False)):
            addresses = {"grades": grades, "items": items, "reference": reference, "trusted": trusted}
            switches = {"force_retraining": force_retraining, "overrides": overrides}
            configured = configure(config=config, compiled=form.model_dump_json(), **addresses, **switches, **run)
            common = {"config": place(configured, "light", cached=False).output, "cache_uri": cache_uri}
            ingested = place(ingest(**common), "beam" if settings.beam.engine else "light", cached=False).outputs
            checked = check_news(config=common["config"], ledger=ingested["ledger"], **tracked)
            checked = place(checked, "light", cached=False).outputs
            with dsl.If(checked["Output"] == True, name="news") as news:  # noqa: E712 - KFP records the comparison
                _retrain(settings, platform, common, ingested, checked["news"])
                *others, last = news.tasks
                last.after(*others).set_env_variable(LAST_TASK_VARIABLE, "true")

    return whosaid


def _retrain(settings: Config, platform: Platform, common: dict[str, Any], ingested: Any, news: Any) -> None:
    place, config, snapshot = platform.place, common["config"], ingested["snapshot"]
    records = place(aggregate(snapshot=snapshot, **common), "beam").output
    features = place(preprocess(snapshot=snapshot, records=records, **common), "encoding").output
    consensus = place(fit_consensus(snapshot=snapshot, features=features, **common), "beam").output
    data = {"records": records, "features": features, "consensus": consensus}

    trained = _train_networks(settings, platform, common | data) if settings.trained_methods() else {}
    kernel = None
    if settings.method_names("kernel"):
        given = {"run_key": platform.run_key, "snapshot": snapshot, "features": features, **common}
        if network := settings.embedding_network():
            given["tuned"] = dsl.Collected(trained[METHODS[network].family].outputs["predictions"])
        kernel = place(train_kernel_em(**given), "beam")

    def collected(artifact: str) -> dict[str, Any]:
        """Anew for each task that reads them, because the compiler changes what it is given."""
        networks = {family: dsl.Collected(task.outputs[artifact]) for family, task in trained.items()}
        return networks | ({"kernel": kernel.outputs[artifact]} if kernel else {})

    test_labels = ingested["test_labels"]
    evaluated = place(
        evaluate(config=config, snapshot=snapshot, test_labels=test_labels, **data, **collected("predictions")), "light"
    )
    chosen = {"snapshot": snapshot, "features": features, "evaluation": evaluated.output}
    abstention = place(fit_abstention(**common, **chosen, **collected("models")), "inference").output
    recorded = {"test_labels": test_labels, "ledger": ingested["ledger"], **common, **chosen}
    registered = register(run_key=platform.run_key, abstention=abstention, **recorded, **collected("models"))
    registration = place(registered, "light", cached=False).outputs["registration"]

    # As late as it can be, so that the champion has the least time to change.
    scored = score_champion(snapshot=snapshot, registration=registration, **common)
    contest = {"registration": registration, "champion": place(scored, "inference", cached=False).output}
    tested = {"snapshot": snapshot, "test_labels": test_labels, "evaluation": evaluated.output}
    verdict = place(promote(config=config, run_key=platform.run_key, **tested, **contest), "light", cached=False).output
    place(report(news=news, verdict=verdict, **recorded, **contest), "light", cached=False)


def _train_networks(settings: Config, platform: Platform, inputs: dict[str, Any]) -> dict[Family, Any]:
    place = platform.place
    with dsl.ParallelFor(
        platform.replicate_groups(settings), name="replicates", parallelism=platform.parallelism
    ) as replicates:
        given = {"replicates": replicates, "run_key": platform.run_key, **inputs}
        trained = {
            family: place(trainer(**given), "training")
            for family, trainer in _TRAINERS.items()
            if settings.method_names(family)
        }
        if settings.method_names("averaging"):
            head_outputs = trained["doctor_net"].outputs["head_outputs"]
            trained["averaging"] = place(fit_averaging(head_outputs=head_outputs, **given), "beam")
    return trained
