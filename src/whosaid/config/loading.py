"""From a YAML file and `--set` overrides to a checked config."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from whosaid.config.backbone import is_path as names_a_path
from whosaid.config.backbone_table import BACKBONES, HASHING, RANDOM_WEIGHTS
from whosaid.config.model import Config
from whosaid.config.question_settings import QuestionSettings
from whosaid.config.reading import Database
from whosaid.config.section import explained, suggestion
from whosaid.core import storage
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.text import decode_text

_PATH_KEYS = (
    "data.grades",
    "data.items",
    "data.reference",
    "data.trusted",
    "data.graders",
    "cache_uri",
    "prediction.items",
    "prediction.output",
    "prediction.groups",
)
# A config with all these sections is one that a release stored: `best.yaml`, or a run's in MLflow.
_WRITTEN_IN_FULL = {"training", "averaging", "heads", "evaluation", "referral", "promotion", "retrain", "tune", "beam"}
_SQLITE = "sqlite:///"
_LARGEST_FILE = 16 << 20
# Text copied from a web page has them in indentation, after a dash, and after a key's colon.
_ODD_SPACE = re.compile(r"^ *(-|[\w.]+:)?[\u00a0\u2007\u202f](?=\s*[^\s#])", re.MULTILINE)


def load_config(path: str | Path, overrides: Sequence[str] = ()) -> Config:
    """Relative paths start at the file's folder; those in an override start at the working directory."""
    settings = _parse_yaml(_read(str(path)), str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path}: a config holds `key: value` lines, with at least data.grades and data.items.")
    if settings.keys() >= _WRITTEN_IN_FULL:
        _as_today(settings)
    folder = str(path).rpartition("/")[0] if storage.is_remote(str(path)) else Path(path).absolute().parent
    _anchor_paths(settings, folder)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {override}: write KEY=VALUE, as in --set backbone.image_size=112.")
        key, is_structured = key.strip(), text[:1] + text[-1:] == "[]" or text.startswith("{")
        is_path = key in (*_PATH_KEYS, "backbone.weights") and not is_structured
        assign(settings, key, (text or None) if is_path else _parse_yaml(text, f"--set {key}"))
    _anchor_paths(settings, Path.cwd())
    return validate(settings, str(path))


def _as_today(stored: dict[str, Any]) -> None:
    """Without the keys that releases 0.1 and 0.2 had."""
    stored.pop("embedding_em", None)
    if isinstance(stored["evaluation"], dict):
        stored["evaluation"].pop("ensemble_prior", None)
    if isinstance(data := stored.get("data"), dict) and (images := data.pop("images", None)):
        data["items"] = images


def _read(address: str) -> str:
    text, warnings = decode_text(address, storage.read_bytes(address, at_most=_LARGEST_FILE), cure="Save it as UTF-8")
    for warning in warnings:
        logging.getLogger(__name__).warning(warning)
    if found := _ODD_SPACE.search(text):
        line = text.count("\n", 0, found.end()) + 1
        raise InputError(f"{address}, line {line}: a no-break space, which YAML takes for text. Type a plain space.")
    return text


def validate(settings: dict[str, Any], source: str) -> Config:
    try:
        return Config.model_validate(_without_nulls(settings))
    except ValidationError as error:
        raise InputError(f"{source}: mend the config:{bullet_list([_explain(e) for e in error.errors()])}") from None


def with_overrides(config: Config, overrides: dict[str, Any], source: str) -> Config:
    settings = config.model_dump(mode="json")
    for key, value in overrides.items():
        assign(settings, key, value)
    return validate(settings, source)


def assign(settings: dict[str, Any], dotted_key: str, value: Any) -> None:
    """Set a nested key. A mapping is merged into the section that it meets."""
    if isinstance(value, dict) and value and not dotted_key.startswith("tune.space."):
        for key, item in value.items():
            assign(settings, f"{dotted_key}.{key}", item)
        return
    *parents, last = dotted_key.split(".", 2 if dotted_key.startswith("tune.space.") else -1)
    for parent in parents:
        section = settings.get(parent)
        if not isinstance(section, dict):
            settings[parent] = {"name": section} if parent == "backbone" and section else {}
        settings = settings[parent]
    settings[last] = value


def _parse_yaml(text: str, source: str) -> Any:
    try:
        node = yaml.compose(text, yaml.SafeLoader)
        return None if node is None else _as_typed(node, source)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{source}{line}: not valid YAML ({problem}). Check indentation and quotes.") from None
    except RecursionError:
        raise InputError(f"{source}: the YAML is nested too deeply, or refers to itself.") from None


def _as_typed(node: yaml.Node, source: str) -> Any:
    """Scalars stay text until the model types them: YAML itself reads a class `no` as false and a grader 010 as 8."""
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_as_typed(item, source) for item in node.value]
    mapping, merged = {}, {}
    for key_node, value_node in node.value:
        key, value = str(key_node.value), _as_typed(value_node, source)
        if key == "<<" and isinstance(value, dict):
            merged.update(value)
        elif key in mapping:
            raise InputError(f"{source}, line {key_node.start_mark.line + 1}: {key!r} is set twice. Keep one.")
        else:
            mapping[key] = value
    return merged | mapping


def _without_nulls(settings: Any, prefix: str = "") -> Any:
    """Null asks for the default."""
    if not isinstance(settings, dict):
        return settings
    if prefix == "questions.":  # a name alone asks for that question
        settings = {name: {} if own is None else own for name, own in settings.items()}
    return {key: _without_nulls(value, f"{prefix}{key}.") for key, value in settings.items() if value is not None}


def _anchor_paths(settings: dict[str, Any], folder: Path | str) -> None:
    for dotted_key in _PATH_KEYS:
        *parents, last = dotted_key.split(".")
        section = settings.get(parents[0]) if parents else settings
        if isinstance(section, dict) and (value := section.get(last)):
            listed = isinstance(value, list)
            section[last] = [_anchored(item, folder) for item in value] if listed else _anchored(value, folder)
    if settings.get("backbone"):
        settings["backbone"] = _anchored_encoders(settings["backbone"], folder)


def _anchored_encoders(given: Any, folder: Path | str) -> Any:
    """`given` is a `backbone` section, a name, or a list of either."""
    if isinstance(given, list):
        return [_anchored_encoders(own, folder) for own in given]
    if isinstance(given, dict):
        paths = {"name": _anchored_encoders(given["name"], folder)} if "name" in given else {}
        if given.get("weights") not in (None, "", RANDOM_WEIGHTS):
            paths["weights"] = _anchored(given["weights"], folder)
        return given | paths
    may_be_path = isinstance(given, str) and given not in ("", HASHING, *BACKBONES)
    return _anchored(given, folder) if may_be_path and (names_a_path(given) or Path(folder, given).exists()) else given


def _anchored(value: Any, folder: Path | str) -> Any:
    if isinstance(value, dict) and (address := str(value.get("database"))).startswith(_SQLITE):
        return value | {"database": _SQLITE + _anchored(address.removeprefix(_SQLITE), folder)}
    if not isinstance(value, str) or storage.is_remote(value):
        return value
    if isinstance(folder, str) and not Path(value).expanduser().is_absolute():  # the config lies in a bucket
        return storage.join(folder, value.removeprefix("./"))
    path = Path(folder, Path(value).expanduser())
    # `..` is the real parent where the folder is a link; the last part may be a glob, so it stays.
    return str(Path(os.path.realpath(path.parent), path.name))


def addresses_in(config: Config) -> Iterator[tuple[str, str]]:
    for own in config.backbone.listed.values():
        if own.source in ("folder", "onnx"):
            yield "backbone.name", str(own.name)
        if own.weights not in (None, RANDOM_WEIGHTS):
            yield "backbone.weights", str(own.weights)
    for key in _PATH_KEYS:
        value = attrgetter(key)(config)
        for address in value if isinstance(value, tuple) else [value]:
            if isinstance(address, str):
                yield key, address
            elif isinstance(address, Database) and address.database.startswith(_SQLITE):
                yield key, address.database.removeprefix(_SQLITE)


def all_keys(model: type[BaseModel] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel) and name != "questions":
                yield from all_keys(kind, f"{prefix}{name}.")


def _explain(fault: Any) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        parent, _, last = key.rpartition(".")
        if fault["loc"][0] == "questions" and parent:
            return f"{key}: unknown key. {suggestion(last, all_keys(QuestionSettings))}"
        elsewhere = [known for known in all_keys() if known.rpartition(".")[2] == last]
        siblings = [known.rpartition(".")[2] for known in all_keys() if known.rpartition(".")[0] == parent]
        return f"{key}: unknown key. " + (
            f"Did you mean {elsewhere[0]!r}?" if elsewhere else suggestion(last, siblings)
        )
    if fault["type"] == "string_pattern_mismatch" and key == "name":
        return f"{key}: use letters, digits, spaces, '.', '_' and '-', not {fault['input']!r}."
    return explained(fault)
