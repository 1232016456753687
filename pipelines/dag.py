"""The training pipeline, whose training tasks follow from the config's methods, and the prediction pipeline."""

import json
from typing import Any

from kfp import dsl

from whosaid.components.evaluate import evaluate, fit_abstention
from whosaid.components.ingest import check_news, configure, ingest
from whosaid.components.predict import close_batch, monitor_batch, predict_batch
from whosaid.components.preprocess import aggregate, fit_consensus, preprocess
from whosaid.components.register import close_run, promote, register, report, score_champion
from whosaid.components.run_form import RunForm, config_text
from whosaid.components.task import LAST_TASK_VARIABLE
from whosaid.components.train import (
    fit_averaging,
    train_baseline,
    train_doctor_net,
    train_em_baseline,
    train_estimators,
    train_privileged,
)
from whosaid.config import Config
from whosaid.config.method_registry import METHODS, Family
from whosaid.core.errors import InputError
from whosaid.pipelines.platform import Platform, pipeline, pipeline_name
from whosaid.stages.table import STAGES

_LONGEST_CONFIG = 80_000  # it reaches a pod in one argument, which Linux limits to 128 KiB
_TRAINERS: dict[Family, Any] = {
    "baseline": train_baseline,
    "doctor_net": train_doctor_net,
    "em_baseline": train_em_baseline,
    "privileged": train_privileged,
    "averaging": fit_averaging,
}


class _Flow:
    """Gives each task the parameters, and the earlier tasks' artifacts, that its component asks for by name."""

    def __init__(self, settings: Config, platform: Platform, **values: Any) -> None:
        self._settings, self._platform = settings, platform
        self.values = {"run_key": platform.run_key, "artifact_root": platform.artifact_root, **values}

    def add(self, component: Any, **given: Any) -> dsl.PipelineTask:
        stage = STAGES[component.python_func.__name__]
        named = {name: value for name, value in self.values.items() if name in component.component_spec.inputs}
        task = self._platform.place(component(**named | given), stage.work_for(self._settings), stage.cached)
        self.values |= task.outputs
        return task


def build_pipeline(settings: Config, platform: Platform) -> Any:
    config_json, form = config_text(settings.model_dump(mode="json")), RunForm.of(settings, platform.cache_uri)
    if len(json.dumps(config_json)) > _LONGEST_CONFIG:
        raise InputError(
            f"The config is longer than {_LONGEST_CONFIG:,} characters. Name many files by a glob or a folder, and let "
            "many classes be inferred."
        )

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
        flow = _Flow(settings, platform, config=config_json, cache_uri=cache_uri)
        # The exit task can wait for no other, and must work after a bad edit too.
        with dsl.ExitHandler(flow.add(close_run)):
            addresses = {"grades": grades, "items": items, "reference": reference, "trusted": trusted}
            switches = {"force_retraining": force_retraining, "overrides": overrides}
            configured = flow.add(configure, config=config, compiled=form.model_dump_json(), **addresses, **switches)
            flow.values["config"] = configured.output
            flow.add(ingest)
            checked = flow.add(check_news)
            with dsl.If(checked.outputs["Output"] == True, name="news") as news:  # noqa: E712 - KFP records it
                _retrain(flow, settings, platform)
                *others, last = news.tasks
                last.after(*others).set_env_variable(LAST_TASK_VARIABLE, "true")

    return whosaid


def _retrain(flow: _Flow, settings: Config, platform: Platform) -> None:
    flow.add(aggregate)
    flow.add(preprocess)
    flow.add(fit_consensus)
    networks = _train_networks(flow, settings, platform) if settings.trained_methods() else {}
    estimators = None
    if settings.method_names("estimator"):
        tuned = {}
        if network := settings.embedding_network():
            tuned["tuned"] = dsl.Collected(networks[METHODS[network].family].outputs["predictions"])
        estimators = flow.add(train_estimators, **tuned)

    def collected(artifact: str) -> dict[str, Any]:
        """Anew for each task that reads them, because the compiler changes what it is given."""
        of_networks = {family: dsl.Collected(task.outputs[artifact]) for family, task in networks.items()}
        return of_networks | ({"estimator": estimators.outputs[artifact]} if estimators else {})

    flow.add(evaluate, **collected("predictions"))
    flow.add(fit_abstention, **collected("models"))
    flow.add(register, **collected("models"))
    flow.add(score_champion)  # as late as it can be, so that the champion has the least time to change
    flow.add(promote)
    flow.add(report)


def _train_networks(flow: _Flow, settings: Config, platform: Platform) -> dict[Family, dsl.PipelineTask]:
    groups = platform.replicate_groups(settings)
    with dsl.ParallelFor(groups, name="replicates", parallelism=platform.parallelism) as replicates:
        return {
            family: flow.add(trainer, replicates=replicates)
            for family, trainer in _TRAINERS.items()
            if settings.method_names(family)
        }


def prediction_name(config: Config) -> str:
    """No training pipeline's name ends so."""
    return f"{pipeline_name(config)}--batch"


def build_prediction_pipeline(settings: Config, platform: Platform) -> Any:
    compiled = settings.prediction
    config = config_text(settings.model_dump(mode="json"))
    patterns, folder = list(compiled.items), compiled.required_output()

    @pipeline(prediction_name(settings))
    def prediction(items: list = patterns, output: str = folder, model: str = compiled.model or "") -> None:
        """Classify new items, and check them for drift.

        Args:
            items: Folders, globs or tables of pictures, texts or feature vectors.
            output: The folder below which each run writes predictions.csv and drift.json.
            model: An MLflow URI such as models:/NAME/3, or a model's folder. Empty for the champion.
        """
        flow = _Flow(settings, platform, config=config, cache_uri=platform.cache_uri)
        with dsl.ExitHandler(flow.add(close_batch)):
            predicted = flow.add(predict_batch, items=items, output=output, model=model)
            flow.add(monitor_batch, config=predicted.outputs["Output"]).set_env_variable(LAST_TASK_VARIABLE, "true")

    return prediction
