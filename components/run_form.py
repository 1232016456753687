"""The pipeline's parameters, and the config that a run gets from them."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from whosaid.config import Config
from whosaid.config.loading import validate, with_overrides
from whosaid.config.method_registry import ENSEMBLE, METHODS
from whosaid.config.reading import Source
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.formats import digest

_SOURCE = "The run's parameters"
_ADDRESS_KEYS = ("grades", "items", "reference", "trusted")  # below data
_LONGEST_SHOWN = 2000


def config_text(settings: Mapping[str, Any]) -> str:
    """KFP would take `{{` in a class name or a path for the start of one of its placeholders."""
    return json.dumps(settings).replace("{{", "{\\u007b")


def _shown(value: Source | tuple[Source, ...] | None) -> str:
    """Empty for what a field cannot hold, such as a database. The config's own value then stands."""
    sources = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(source, str) for source in sources):
        return ""
    text = str(sources[0]) if len(sources) == 1 else json.dumps(sources)
    return text if len(text) <= _LONGEST_SHOWN and "{{" not in text else ""


def _graph_settings(config: Config) -> dict[str, str]:
    """Hashes of what decides the compiled tasks, their machines, where they report, and other keys' defaults."""
    fixed = config.model_dump(mode="json", include={"name", "tracking_uri", "cache_uri", "replicates", "cluster"})
    fixed["retention"] = config.retention.model_dump()  # the exit task applies it, from the compiled config
    # The compiled config already holds the defaults of these two, such as the image size and the learning rate.
    fixed["preset"] = config.preset
    fixed["backbone.name"] = config.backbone.name
    fixed["methods"] = sorted({METHODS[name].family for name in config.method_names() if name != ENSEMBLE})
    if config.method_names("estimator") and (network := config.embedding_network()):
        fixed["methods"].append(METHODS[network].family)
    fixed["backbone.mode"] = config.backbone.mode
    fixed["beam.options"] = config.beam.engine
    return {key: digest(value)[:12] for key, value in fixed.items()}


def _require_no_preset_in_the_way(before: Config, after: Config) -> None:
    """In a file, a shared setting replaces the preset's own for each method. Here those are already filled in."""
    hidden = []
    for method in after.trained_methods() if after.preset else ():
        section, earlier = METHODS[method].section, before.per_method.get(method, {})
        for key, value in after.per_method.get(method, {}).items():
            is_edited = getattr(getattr(before, section), key, None) != getattr(getattr(after, section), key, None)
            if is_edited and value == earlier.get(key):
                hidden.append(f"per_method.{method}.{key}")
    if hidden:
        raise InputError(
            f"{_SOURCE} change a shared setting, but these methods have their own:{bullet_list(hidden)}\n"
            "Change those keys instead."
        )


class RunForm(BaseModel):
    """As it was compiled. A field counts only where it was changed, so that it does not undo an edit of `config`."""

    addresses: dict[str, str]
    force_retraining: bool
    cache_uri: str
    graph: dict[str, str]

    @classmethod
    def of(cls, config: Config, cache_uri: str) -> "RunForm":
        addresses = {name: _shown(getattr(config.data, name)) for name in _ADDRESS_KEYS}
        graph = _graph_settings(config)
        return cls(addresses=addresses, force_retraining=config.retrain.force, cache_uri=cache_uri, graph=graph)

    def filled_in(
        self, config: str, addresses: Mapping[str, str], force_retraining: bool, overrides: str, cache_uri: str
    ) -> Config:
        changes = _parsed("overrides", overrides.strip() or "{}", dict)
        for name, text in addresses.items():
            if text != self.addresses[name]:
                address = _parsed(name, text, list) if text.lstrip().startswith("[") else text.strip()
                changes[f"data.{name}"] = address or None
        if force_retraining != self.force_retraining:
            changes["retrain.force"] = force_retraining
        given = validate(_parsed("config", config, dict), _SOURCE)
        settings = with_overrides(given, changes, _SOURCE) if changes else given
        if edited := [key for key, value in _graph_settings(settings).items() if value != self.graph[key]]:
            raise InputError(
                f"{_SOURCE} change what was fixed when the pipeline's tasks were compiled:{bullet_list(edited)}\n"
                "Change that in the config file, and run `whosaid submit` or `whosaid schedule` again."
            )
        _require_no_preset_in_the_way(given, settings)
        if cache_uri != self.cache_uri and settings.cluster and not settings.cluster.reaches(cache_uri):
            raise InputError(
                f"The parameter cache_uri is {cache_uri!r}, but tasks on a cluster share no disk. Give a gs:// or "
                "s3:// address, or a path on one of cluster.volumes."
            )
        return settings


def _parsed(name: str, text: str, kind: type) -> Any:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise InputError(f"The parameter {name} is not valid JSON ({error}). Check its quotes and commas.") from None
    if not isinstance(value, kind):
        raise InputError(f'The parameter {name} must be a JSON object, as {{"seed": 1}}.')
    return value
