"""Which keys are searched, for which methods, and over what values."""

import math
import random
from dataclasses import dataclass
from typing import Any

from whosaid.config import Config
from whosaid.config.loading import all_keys, with_overrides
from whosaid.config.method_registry import METHODS
from whosaid.config.operations import Range
from whosaid.config.section import suggestion
from whosaid.core.errors import InputError

Space = dict[str, Range | tuple[Any, ...]]

# Changing these would change what a trial is scored on, or nothing at all.
_FIXED = (
    *("name", "preset", "classes", "positive_classes", "methods", "replicates", "seed", "tune", "cluster"),
    *("tracking_uri", "cache_uri", "data.reference", "data.validation_share", "data.group_column"),
)

# The ranges of Guan et al., Appendix H. Its keep probabilities of 0.5 to 1 are drop rates of 0 to 0.5.
_DROP_RATES = tuple(round(0.05 * step, 2) for step in range(11))
_ENTROPY_WEIGHTS = (*(round(0.0025 * step, 4) for step in range(13)), 0.1)
APPENDIX_H: Space = {
    "training.learning_rate": Range(low=1e-7, high=0.03, log=True),
    "training.backbone_dropout": _DROP_RATES,
    "training.head_dropout": _DROP_RATES,
    "training.confidence_penalty": _ENTROPY_WEIGHTS,
    "training.shared_l2": Range(low=4e-6, high=0.1, log=True),
    "training.head_l1": Range(low=4e-6, high=0.04, log=True),
    "training.head_l2": Range(low=1e-5, high=0.04, log=True),
    "averaging.learning_rate": Range(low=1e-7, high=0.03, log=True),
    "averaging.confidence_penalty": _ENTROPY_WEIGHTS,
    "averaging.head_l1": Range(low=1e-3, high=1000, log=True),
    "averaging.head_l2": Range(low=1e-3, high=1000, log=True),
    "per_method.biwdn.bottleneck": (2, 3, 4, 5, 6, 7),
}


def _series(factors: tuple[int, ...], low: float, high: float) -> tuple[float, ...]:
    """Each factor times each power of ten, from `low` to `high`."""
    values = (float(f"{factor}e{power}") for power in range(-7, 4) for factor in factors)
    return tuple(value for value in values if low <= value <= high)


_DIGITS = tuple(range(1, 10))
_LARGE_L2 = (*range(20, 151, 10), 200, 300, 400, 500, 1000)
# Its grids. Each has the value that the paper's Table 4 gives.
APPENDIX_H_GRIDS: Space = APPENDIX_H | {
    "training.learning_rate": _series((1, 3), 1e-7, 0.03),
    "training.shared_l2": _series((1, 4), 4e-6, 0.1),
    "training.head_l1": _series((1, 4), 4e-6, 0.04),
    "training.head_l2": _series((1, 4), 1e-5, 0.04),
    "averaging.learning_rate": _series((1, 3), 1e-7, 0.03),
    "averaging.head_l1": (0.001, *_series(_DIGITS, 0.01, 10), 100, 1000),
    "averaging.head_l2": (0.001, 0.01, *_series(_DIGITS, 0.1, 1), 5, 10, 15, *_LARGE_L2),
}


@dataclass(frozen=True)
class Search:
    name: str
    methods: list[str]
    space: Space

    @property
    def _lists(self) -> dict[str, tuple[Any, ...]]:
        return {key: values for key, values in self.space.items() if not isinstance(values, Range)}

    @property
    def grid_size(self) -> int:
        return math.prod(map(len, self._lists.values()))

    def grid_point(self, number: int, seed: int) -> dict[str, Any]:
        """The points come in a shuffled order, so that a search which is cut short has tried values of every key."""
        draws, seen = random.Random(seed), dict[int, None]()
        while len(seen) <= number:
            seen[draws.randrange(self.grid_size)] = None
        index, point = list(seen)[number], {}
        for key, values in self._lists.items():
            index, place = divmod(index, len(values))
            point[key] = values[place]
        return point


def plan_searches(config: Config) -> list[Search]:
    """First the keys that all methods share, then each method's own, so that every method gets the same budget."""
    usual = APPENDIX_H_GRIDS if config.tune.sampler == "grid" else APPENDIX_H
    space, methods = config.tune.space or usual, config.trained_methods()
    if not methods:
        raise InputError("There is nothing to tune: kernel-em chooses its own settings. Add a network to methods.")
    for key, values in space.items():
        _check(config, key, values)
    shared = {key: v for key, v in space.items() if not key.startswith(("training.", "averaging.", "per_method."))}
    searches = [Search("shared", methods, shared)]
    networks: dict[str, list[str]] = {}
    for name in methods:
        networks.setdefault(METHODS[name].trained_as or name, []).append(name)
    # A teacher's settings are settled before its students'.
    for method in sorted(networks, key=lambda name: METHODS[name].teacher is not None):
        own = {
            f"per_method.{method}.{key.removeprefix(prefix)}": values
            for prefix in (f"{METHODS[method].section}.", f"per_method.{method}.")
            for key, values in space.items()
            if key.startswith(prefix)
        }
        searches.append(Search(method, networks[method], own))
    if not any(search.space for search in searches):
        raise InputError(
            f"tune.space: none of its keys applies to {', '.join(methods)}. Change the keys or the methods."
        )
    return [search for search in searches if search.space]


def _check(config: Config, key: str, values: Range | tuple[Any, ...]) -> None:
    if key in _FIXED or key.partition(".")[0] in _FIXED:
        raise InputError(f"tune.space: {key} cannot be searched, because trials must stay comparable. Remove it.")
    if key not in all_keys() and not key.startswith("per_method."):
        raise InputError(f"tune.space: {key} is not a config key. {suggestion(key, all_keys())}")
    if not values:
        raise InputError(f"tune.space: {key} has no values. Give a list, or low and high.")
    if isinstance(values, Range) and config.tune.sampler == "grid":
        raise InputError(f"tune.space: {key} is a range, and a grid search needs values. List them.")
    if isinstance(values, Range):
        with_overrides(config, {key: values.low}, "tune.space")
        with_overrides(config, {key: values.high}, "tune.space")
    elif key.startswith(("training.", "averaging.", "per_method.")):  # other keys may be valid only in combination
        for value in values:
            with_overrides(config, {key: value}, "tune.space")


def takes_whole_numbers(config: Config, key: str, values: Range) -> bool:
    try:
        with_overrides(config, {key: min(values.low + 0.5, values.high)}, "tune.space")
    except InputError:
        return True
    return False
