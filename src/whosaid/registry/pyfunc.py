"""Models in format 1 name this module, and an imported whosaid wins over their own copy of it. Keep its name."""

from pathlib import Path

from whosaid.inference.classifier import Classifier
from whosaid.inference.serving import ServedModel


def _load_pyfunc(data_path: str) -> ServedModel:
    """It answers in the columns of the model's stored signature."""
    classifier = Classifier(Path(data_path))
    return ServedModel(classifier, [name for name in classifier.columns if name not in ("abstained", "model_version")])
