"""The input side of a stored model: its encoder's files, and the columns that a request has."""

from pathlib import Path

from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from whosaid.core import storage
from whosaid.data.prepared import Features, unpack_encoder
from whosaid.inference.encoder import EncoderSpec
from whosaid.inference.serving import ID_COLUMNS


def copy_encoder(features: Features, features_dir: Path, classifier_dir: Path) -> None:
    """A fine-tuned backbone is part of the networks, and has no files of its own."""
    if features.encoder_archive:
        unpack_encoder(features.encoder_archive, classifier_dir / "backbone")
    elif features.mode == "frozen":
        storage.copy(features_dir / "backbone", classifier_dir / "backbone")


def input_schema(encoder: EncoderSpec) -> Schema:
    """The model checks cells row by row. MLflow would refuse a whole request for one integer in a vector, or for one
    null or bad base64 in a `binary` column; a `string` column lets bytes pass too.
    """
    kind = AnyType() if encoder.kind == "features" else "string"
    names = [encoder.kind, *encoder.columns]
    items = [ColSpec(kind, name, required=len(names) == 1) for name in names]
    return Schema([*items, *(ColSpec(AnyType(), name, required=False) for name in ID_COLUMNS if name not in names)])
