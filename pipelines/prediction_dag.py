"""The prediction pipeline: classify new items with the champion, then check them for drift."""

from typing import Any

from kfp import dsl

from whosaid.components.close_batch import close_batch
from whosaid.components.monitor_batch import monitor_batch
from whosaid.components.predict_batch import predict_batch
from whosaid.components.run_form import config_text
from whosaid.config import Config
from whosaid.pipelines.platform import Platform, pipeline, pipeline_name


def prediction_name(config: Config) -> str:
    """No training pipeline's name ends so."""
    return f"{pipeline_name(config)}--batch"


def build_prediction_pipeline(settings: Config, platform: Platform) -> Any:
    place, compiled = platform.place, settings.prediction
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
        run = {"run_key": platform.run_key, "cache_uri": platform.cache_uri}
        with dsl.ExitHandler(place(close_batch(config=config, **run), "light", cached=False)):
            predicted = predict_batch(config=config, items=items, output=output, model=model, **run)
            outputs = place(predicted, "inference", cached=False).outputs
            place(monitor_batch(config=outputs["Output"], batch=outputs["batch"], **run), "light", cached=False)

    return prediction
