"""A sentence encoder's settings, from the files of sentence-transformers or of transformers, and its stored form."""

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from whosaid.config.backbone import Backbone
from whosaid.core.errors import InputError
from whosaid.inference.graphs import export_graph
from whosaid.inference.text_encoders import TOKENIZER_FILE
from whosaid.training.features.frozen_bert import ARCHITECTURES, FrozenBert, can_run, first_position
from whosaid.training.features.frozen_layers import StoredWeights
from whosaid.training.features.model_files import ModelFiles

_ONNX_FILES = ("model.onnx", "onnx/model.onnx")
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}
_POOLINGS |= {"max": "max", "max_tokens": "max"}
_USUAL_TOKENS = 512


def sentence_settings(backbone: Backbone, files: ModelFiles) -> dict[str, Any]:
    """The arguments of `Sentences`."""
    if TOKENIZER_FILE not in files.names:
        raise InputError(
            f"{files.title}: there is no {TOKENIZER_FILE}, which a text encoder needs. Name a text encoder in "
            "backbone.name, or save its tokenizer beside it."
        )
    config, own = files.json("config.json"), files.json("sentence_bert_config.json")
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in files.json("modules.json")}
    if others := sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise _needs_export(files, f"a {others[0]} module")
    limit = config.get("max_position_embeddings", 0) - first_position(config)
    declared = own.get("max_seq_length") or files.json("tokenizer_config.json").get("model_max_length")
    max_tokens = backbone.max_tokens or min(declared or _USUAL_TOKENS, limit or _USUAL_TOKENS)
    if 0 < limit < max_tokens:
        raise InputError(f"{files.title}: it takes at most {limit} tokens at a time. Lower backbone.max_tokens.")
    return {
        "max_tokens": int(max_tokens),
        "pooling": backbone.pooling or _pooling(files, modules.get("Pooling")),
        "unit_length": "Normalize" in modules,
        "lower_case": bool(own.get("do_lower_case")),
        "prompt": f"{backbone.prompt} " if backbone.prompt else "",
        "onnx_file": _onnx_file(backbone, files, config),
        "output": backbone.output,
    }


def _pooling(files: ModelFiles, folder: str | None) -> str:
    stored = files.json(f"{folder}/config.json")
    modes = [key.removeprefix("pooling_mode_") for key in stored if key.startswith("pooling_mode_") and stored[key]]
    mode = str(stored.get("pooling_mode") or " and ".join(modes) or "mean")
    if mode not in _POOLINGS:
        raise _needs_export(files, f"pooling by {mode}")
    return _POOLINGS[mode]


def _onnx_file(backbone: Backbone, files: ModelFiles, config: dict[str, Any]) -> str | None:
    if backbone.source == "onnx":
        return files.names[0]
    if can_run(config) and files.weights():
        return None
    if found := [name for name in _ONNX_FILES if name in files.names]:
        return found[0]
    files.required_weights()
    raise _needs_export(files, f"a {config.get('model_type')} model that is none of {', '.join(ARCHITECTURES)}")


def _needs_export(files: ModelFiles, what: str) -> InputError:
    return InputError(f"{files.title}: {what} runs only as an ONNX file. Export it as docs/encoders.md shows.")


def store_sentence_model(files: ModelFiles, onnx_file: str | None, folder: Path) -> None:
    if onnx_file:
        files.link([name for name in files.names if name.startswith(onnx_file) or name.endswith(".data")], folder)
    else:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                stored = StoredWeights(files.link(files.required_weights(), Path(scratch)))
                network = FrozenBert(stored, files.json("config.json"))
        except InputError:
            raise
        except Exception as error:  # safetensors has its own types
            raise InputError(f"{files.title}: its weights do not fit its config.json ({error!r:.200}).") from error
        inputs = {"ids": tf.TensorSpec([None, None], tf.int32), "mask": tf.TensorSpec([None, None], tf.bool)}
        export_graph(folder, lambda given: {"states": network(given["ids"], given["mask"])}, stored.variables, inputs)
    files.link([TOKENIZER_FILE], folder)
