"""What a model's publisher says of it, in the files of transformers, sentence-transformers, timm or keras-hub."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from whosaid.config.backbone import Backbone
from whosaid.config.backbone_table import IMAGENET_DEVIATION, IMAGENET_MEAN
from whosaid.core.errors import InputError
from whosaid.inference.onnx_encoders import OnnxNetwork
from whosaid.inference.prepare import Framing
from whosaid.inference.text_encoders import TOKENIZER_FILE
from whosaid.training.features.model_files import ModelFiles

_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
_ONNX_FILES = ("model.onnx", "onnx/model.onnx")
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}
_POOLINGS |= {"max": "max", "max_tokens": "max"}
_USUAL_TOKENS = 512
_SENTENCE_OUTPUT = "sentence_embedding"  # of an export that includes the pooling and the layers after it
_E5 = re.compile(r"\be5-(small|base|large)\b(?!-instruct)")
_ARCHITECTURES = ("bert", "roberta", "xlm-roberta", "camembert", "mpnet", "distilbert")  # those of `FrozenBert`
_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")


@dataclass(frozen=True)
class PictureInput:
    """`mean` and `std` are of pixels from 0 to 1."""

    size: int = 224
    mean: tuple[float, ...] = tuple(IMAGENET_MEAN.tolist())
    std: tuple[float, ...] = tuple(IMAGENET_DEVIATION.tolist())
    framing: Framing = field(default_factory=Framing)

    def as_configured(self, backbone: Backbone) -> "PictureInput":
        framing = self.framing
        if backbone.resize == "stretch":
            framing = Framing(framing.interpolation)
        elif backbone.resize == "crop" and framing.stretch:
            framing = replace(framing, stretch=False, rounds_offset=True)
        framing = replace(
            framing,
            interpolation=backbone.interpolation or framing.interpolation,
            crop_share=backbone.crop_share or framing.crop_share,
        )
        size = backbone.image_size or self.size
        return PictureInput(size, backbone.mean or self.mean, backbone.std or self.std, framing)


def published_input(backbone: Backbone, files: ModelFiles) -> PictureInput:
    """The config's keys win over the publisher's."""
    config = files.json("config.json")
    try:
        if backbone.source == "built-in":
            published = PictureInput()
        elif "pretrained_cfg" in config:
            published = _of_timm(config["pretrained_cfg"])
        elif processor := files.json("preprocessor_config.json"):
            published = _of_transformers(processor)
        elif converter := files.json("image_converter.json"):
            published = _of_keras_hub(converter["config"])
        elif backbone.mean and backbone.std:
            published = PictureInput(config.get("image_size", PictureInput.size))
        else:
            raise InputError(
                f"{files.title}: it does not say how pictures are scaled, so it may be no picture backbone. Add its "
                "preprocessor_config.json, or set backbone.mean and backbone.std."
            )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{files.title}: the description of its input cannot be used ({error!r}).") from error
    return published.as_configured(backbone)


def _channels(values: Any) -> tuple[float, ...]:
    return tuple(np.broadcast_to(np.array(values, float), 3).tolist())


def _side(size: Any) -> int:
    sides = set(size.values() if isinstance(size, dict) else np.ravel(size).tolist()) - {None}
    if len(sides) != 1:
        raise ValueError(f"the size {size} is not square")
    return int(sides.pop())


def _interpolation(name: str) -> str:
    return name if name in _INTERPOLATIONS else "bicubic"


def _of_timm(described: dict[str, Any]) -> PictureInput:
    stretch = described.get("crop_mode") == "squash"
    framing = Framing(_interpolation(described["interpolation"]), stretch, described.get("crop_pct", 0.875), True)
    size = _side(described["input_size"][1:])
    return PictureInput(size, _channels(described["mean"]), _channels(described["std"]), framing)


def _of_transformers(described: dict[str, Any]) -> PictureInput:
    fitted = _side(described["size"])
    size = _side(described["crop_size"]) if described.get("do_center_crop") else fitted
    stretch = not (isinstance(described["size"], dict) and described["size"].get("shortest_edge"))
    interpolation = _interpolation(Image.Resampling(described.get("resample", Image.Resampling.BILINEAR)).name.lower())
    mean, std = (described["image_mean"], described["image_std"]) if described.get("do_normalize", True) else (0, 1)
    top = 255 * described.get("rescale_factor", 1 / 255) if described.get("do_rescale", True) else 255
    framing = Framing(interpolation, stretch, min(1.0, size / fitted))
    return PictureInput(size, _channels(np.divide(mean, top)), _channels(np.divide(std, top)), framing)


def _of_keras_hub(described: dict[str, Any]) -> PictureInput:
    std = 1 / (255 * np.array(described.get("scale") or 1.0))
    mean = -np.array(described.get("offset") or 0.0) * std
    framing = Framing(
        _interpolation(described.get("interpolation", "")), not described.get("crop_to_aspect_ratio", True)
    )
    return PictureInput(
        _side(described.get("image_size") or PictureInput.size), _channels(mean), _channels(std), framing
    )


def sentence_settings(backbone: Backbone, files: ModelFiles) -> dict[str, Any]:
    """The arguments of `Sentences`."""
    if TOKENIZER_FILE not in files.names:
        raise InputError(
            f"{files.title}: there is no {TOKENIZER_FILE}, which a text encoder needs. Name a text encoder in "
            "backbone.name, or save its tokenizer beside it."
        )
    config, own = files.json("config.json"), files.json("sentence_bert_config.json")
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in files.json("modules.json")}
    others = sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"})
    onnx_file = _onnx_file(backbone, files, config, others)
    output = backbone.output
    if onnx_file and not (output or backbone.pooling) and _SENTENCE_OUTPUT in _outputs(files, onnx_file):
        output = _SENTENCE_OUTPUT
    if others and not (onnx_file and (output or backbone.pooling)):
        raise _needs_export(files, f"a {others[0]} module")
    limit = config.get("max_position_embeddings", 0) - first_position(config)
    declared = own.get("max_seq_length") or files.json("tokenizer_config.json").get("model_max_length")
    max_tokens = backbone.max_tokens or min(declared or _USUAL_TOKENS, limit or _USUAL_TOKENS)
    if 0 < limit < max_tokens:
        raise InputError(f"{files.title}: it takes at most {limit} tokens at a time. Lower backbone.max_tokens.")
    return {
        "max_tokens": int(max_tokens),
        "pooling": backbone.pooling
        or ("mean" if output == _SENTENCE_OUTPUT else _pooling(files, modules.get("Pooling"))),
        "unit_length": "Normalize" in modules,
        "lower_case": bool(own.get("do_lower_case")),
        "prompt": f"{backbone.prompt} " if backbone.prompt else _prompt(backbone, files, config),
        "onnx_file": onnx_file,
        "output": output,
    }


def _prompt(backbone: Backbone, files: ModelFiles, config: dict[str, Any]) -> str:
    """E5's is in no file. Its model card asks for this one wherever embeddings serve as features."""
    described = files.json("config_sentence_transformers.json")
    own = described.get("prompts", {}).get(described.get("default_prompt_name"), "")
    return own or ("query: " if _E5.search(f"{backbone.public_name} {config.get('_name_or_path')}") else "")


def _outputs(files: ModelFiles, onnx_file: str) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        return OnnxNetwork(files.link(files.with_weights(onnx_file), Path(scratch)) / onnx_file, None).outputs


def _pooling(files: ModelFiles, folder: str | None) -> str:
    stored = files.json(f"{folder}/config.json")
    modes = [key.removeprefix("pooling_mode_") for key in stored if key.startswith("pooling_mode_") and stored[key]]
    mode = str(stored.get("pooling_mode") or " and ".join(modes) or "mean")
    if mode not in _POOLINGS:
        raise _needs_export(files, f"pooling by {mode}")
    return _POOLINGS[mode]


def _onnx_file(backbone: Backbone, files: ModelFiles, config: dict[str, Any], modules: list[str]) -> str | None:
    """`modules` are those that only an export can run."""
    if backbone.source == "onnx":
        return files.names[0]
    found = next((name for name in _ONNX_FILES if name in files.names), None)
    if _can_run(config) and files.weights():
        return found if modules else None
    if found:
        return found
    files.required_weights()
    raise _needs_export(files, f"a {config.get('model_type')} model that is none of {', '.join(_ARCHITECTURES)}")


def _needs_export(files: ModelFiles, what: str) -> InputError:
    return InputError(
        f"{files.title}: {what} runs only as an ONNX file. Export it whole, with the output {_SENTENCE_OUTPUT}, as "
        "docs/encoders.md shows."
    )


def _can_run(config: Mapping[str, Any]) -> bool:
    usual = config.get("hidden_act", config.get("activation")) == "gelu" and not config.get("auto_map")
    absolute = "relative" not in config.get("position_embedding_type", "")
    return config.get("model_type") in _ARCHITECTURES and usual and absolute


def first_position(config: Mapping[str, Any]) -> int:
    """Some models count their positions on from the padding token's id."""
    return config.get("pad_token_id", 1) + 1 if config.get("model_type") in _AFTER_PADDING else 0
