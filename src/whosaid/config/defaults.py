"""Defaults that depend on other keys: a preset's, and fine-tuning's. What the user wrote always wins."""

from importlib.resources import files
from typing import Any

import yaml

from whosaid.config.backbone_table import DEFAULT_BACKBONE, finetune_learning_rate
from whosaid.config.method_registry import METHODS
from whosaid.config.section import require_known

PRESETS = ("paper",)
_HEAD_LEARNING_RATE = 2e-3


def merged(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    result = dict(below)
    for key, value in above.items():
        both_sections = isinstance(value, dict) and isinstance(below.get(key), dict)
        result[key] = merged(below[key], value) if both_sections else value
    return result


def _section(settings: dict[str, Any], name: str) -> dict[str, Any]:
    return settings[name] if isinstance(settings.get(name), dict) else {}


def _with_preset(settings: dict[str, Any]) -> dict[str, Any]:
    name = require_known(str(settings["preset"]), PRESETS, "a preset")
    preset = yaml.safe_load(files("whosaid.config").joinpath(f"{name}.yaml").read_text())
    for method, own in preset["per_method"].items():
        for key in _section(settings, METHODS[method].section):
            own.pop(key, None)
    return merged(preset, settings)


def _with_finetuning(settings: dict[str, Any]) -> dict[str, Any]:
    rate = finetune_learning_rate(str(settings["backbone"].get("name") or DEFAULT_BACKBONE))
    training = {
        "epochs": 20,
        "patience": 5,
        "batch_size": 32,
        "learning_rate": rate,
        "head_learning_rate_ratio": round(_HEAD_LEARNING_RATE / rate, 1),
        "backbone_dropout": 0.0,
        "head_dropout": 0.2,
        "shared_l2": 0.0,
    }
    return merged({"training": training}, settings)


def with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    if isinstance(settings.get("backbone"), str):
        settings = settings | {"backbone": {"name": settings["backbone"]}}
    if settings.get("preset"):
        settings = _with_preset(settings)
    return _with_finetuning(settings) if _section(settings, "backbone").get("mode") == "finetune" else settings
