"""The one DAG. Which training tasks it has follows from the config's methods."""

import json
import re
from typing import Any

from kfp import dsl

from whosaid.components.aggregate import aggregate
from whosaid.components.close_run import close_run
from whosaid.components.evaluate import evaluate
from whosaid.components.fit_averaging import fit_averaging
from whosaid.components.ingest import ingest
from whosaid.components.open_run import open_run
from whosaid.components.preprocess import preprocess
from whosaid.components.register import register
from whosaid.components.train_baseline import train_baseline
from whosaid.components.train_doctor_net import train_doctor_net
from whosaid.components.train_em_baseline import train_em_baseline
from whosaid.components.train_privileged import train_privileged
from whosaid.config import Config
from whosaid.methods.table import Family
from whosaid.pipelines.platform import Platform

_TRAINERS: dict[Family, Any] = {
    "baseline": train_baseline,
    "doctor_net": train_doctor_net,
    "em_baseline": train_em_baseline,
    "privileged": train_privileged,
}


def build_pipeline(settings: Config, platform: Platform) -> Any:
    # KFP would take `{{` in a class name or a path for the start of one of its placeholders.
    config_json = json.dumps(settings.model_dump(mode="json")).replace("{{", "{\\u007b")
    name = re.sub(r"[^a-z0-9]+", "-", f"whosaid-{settings.name}".lower()).strip("-")
    run_key, place = platform.run_key, platform.place

    @dsl.pipeline(name=name, description="Learn from individual grades, compare the methods and register the best.")
    def whosaid(config: str = config_json, cache_uri: str = platform.cache_uri) -> None:
        with dsl.ExitHandler(place(close_run(config=config, run_key=run_key), "light", cached=False)):
            opened = open_run(config=config, run_key=run_key, artifact_root=platform.artifact_root)
            ingested = place(ingest(config=config).after(place(opened, "light", cached=False)), "light", cached=False)
            snapshot = ingested.outputs["snapshot"]
            records = place(aggregate(config=config, snapshot=snapshot), "beam").output
            features = place(
                preprocess(config=config, cache_uri=cache_uri, snapshot=snapshot, records=records), "beam"
            ).output
            data = {"config": config, "records": records, "features": features}

            with dsl.ParallelFor(platform.replicate_groups(settings), name="replicates") as replicates:
                trained = {
                    family: place(trainer(replicates=replicates, cache_uri=cache_uri, **data), "training")
                    for family, trainer in _TRAINERS.items()
                    if settings.method_names(family)
                }
                if settings.method_names("averaging"):
                    head_outputs = trained["doctor_net"].outputs["head_outputs"]
                    trained["averaging"] = place(fit_averaging(head_outputs=head_outputs, **data), "training")

            predictions = {family: dsl.Collected(task.outputs["predictions"]) for family, task in trained.items()}
            models = {family: dsl.Collected(task.outputs["models"]) for family, task in trained.items()}
            test_labels = ingested.outputs["test_labels"]
            evaluation = place(
                evaluate(snapshot=snapshot, test_labels=test_labels, **data, **predictions), "light"
            ).output
            registered = register(config=config, run_key=run_key, evaluation=evaluation, features=features, **models)
            place(registered, "light", cached=False)

    return whosaid
