"""Every method, the stage that trains it and where its code is. This module imports no model code."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from whosaid.config.hyperparameters import Averaging, Optimisation, Training
from whosaid.config.section import Section, advertised, is_import_path, load_plugin, package_versions, require_known
from whosaid.core.errors import InputError

Family = Literal["baseline", "doctor_net", "averaging", "em_baseline", "privileged", "estimator", "ensemble"]
ALL = "all"
ENSEMBLE = "ensemble"  # evaluation forms it; nothing trains it
KERNEL_EM = "kernel-em"
VOTE_REGRESSION = "vote-regression"
_ENTRY_POINTS = "whosaid.methods"


@dataclass(frozen=True)
class MethodEntry:
    """What must be known of a method without importing TensorFlow.

    >>> SMOOTHED = MethodEntry("my_package.network:SmoothedNet")
    """

    code: str  # the import path of its subclass of `Method`
    family: Family = "baseline"  # the task that trains it
    settings: type[BaseModel] = Training  # a subclass adds keys to `per_method.NAME`
    base: str | None = None  # the method whose frozen outputs this one combines
    trained_as: str | None = None  # the method whose trained network this one predicts from
    teacher: str | None = None
    needs_privileged: bool = False
    needs_frozen: bool = False
    from_consensus: bool = False  # learns from the run's consensus
    linear: bool = False  # has no shared layer
    binary: bool = False  # predicts only negative or positive
    estimates_shares: bool = False  # of the classes, so that no prior correction applies

    @property
    def is_estimator(self) -> bool:
        return self.family == "estimator"

    @property
    def libraries(self) -> dict[str, str]:
        """The versions of others' packages that its served model needs. A network's is a graph, and needs none."""
        if not self.is_estimator or self.code.startswith("whosaid."):
            return {}
        code = self.load()
        if isinstance(code, type):
            return package_versions(self.code)
        return package_versions("sklearn", *(type(part).__module__ for part in (code, *code.get_params().values())))

    @property
    def section(self) -> str:
        """The part of the config that holds its shared settings."""
        return "averaging" if self.base else "training"

    def load(self) -> Any:
        try:
            return load_plugin(self.code)
        except ValueError as error:
            raise InputError(f"A method's code: {error}") from error


@dataclass(frozen=True)
class EstimatorEntry(MethodEntry):
    """A method without a network. `code` is the import path of a subclass of `Estimator`."""

    family: Family = "estimator"
    settings: type[BaseModel] = Section


def _entry_at(path: str) -> MethodEntry:
    """A scikit-learn classifier needs no entry of its own."""
    found = load_plugin(path)
    if isinstance(found, MethodEntry):
        return found
    if isinstance(found, type) or not (hasattr(found, "get_params") and hasattr(found, "predict_proba")):
        raise ValueError(
            f"{path} is not a whosaid.MethodEntry, or a scikit-learn classifier object with predict_proba. "
            "See docs/extending.md."
        )
    return EstimatorEntry(path)


class MethodRegistry(Mapping[str, MethodEntry]):
    """Iterating gives whosaid's methods and the installed ones. A method from an import path is found only by name."""

    def __init__(self, own: dict[str, MethodEntry]) -> None:
        self._own = own
        self._added: dict[str, MethodEntry] = {}

    def __getitem__(self, name: str) -> MethodEntry:
        if entry := self._own.get(name) or self._added.get(name):
            return entry
        self.add(name, _entry_at(advertised(_ENTRY_POINTS)[name]))
        return self._added[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.in_order({*self._own, *advertised(_ENTRY_POINTS)}))

    def __len__(self) -> int:
        return len({*self._own, *advertised(_ENTRY_POINTS)})

    def loaded(self) -> list[MethodEntry]:
        """Without importing the installed packages that no config has asked for."""
        return [*self._own.values(), *self._added.values()]

    def own_modules(self) -> set[str]:
        return {entry.code.partition(":")[0] for entry in self._own.values() if entry.code}

    def in_order(self, names: Iterable[str]) -> list[str]:
        places = {name: place for place, name in enumerate(self._own)}
        return sorted(names, key=lambda name: (places.get(name, len(places)), name))

    def add(self, name: str, entry: MethodEntry) -> None:
        if name in self._own or name == ALL:
            raise ValueError(f"whosaid has a method {name!r} already. Give yours another name.")
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):  # it names folders and config keys
            raise ValueError(f"{name!r} cannot name a method. Use small letters, digits, '-' and '_'.")
        kind, kind_name = (BaseModel, "pydantic.BaseModel") if entry.is_estimator else (Optimisation, "MethodSettings")
        if not (isinstance(entry.settings, type) and issubclass(entry.settings, kind)):
            raise ValueError(f"the settings of {name} must be a subclass of {kind_name}.")
        self._added[name] = entry

    def find(self, word: str) -> str:
        """The name of the method that a config's word means. `package.module:MY_METHOD` is named `my-method`."""
        if not is_import_path(word):
            return word if word in self else require_known(word, self, "a method")
        name = re.split("[:.]", word)[-1].lower().replace("_", "-")
        self.add(name, _entry_at(word))
        return name


def _own(family: Family, code: str, **options: Any) -> MethodEntry:
    return MethodEntry(f"whosaid.training.methods.{code}", family, **options)


def _averaging(code: str) -> MethodEntry:
    return _own("averaging", f"averaging:{code}", settings=Averaging, base="dn")


def _privileged(code: str, **options: Any) -> MethodEntry:
    return _own("privileged", code, needs_privileged=True, **options)


def _taught(family: Family, code: str, **options: Any) -> MethodEntry:
    return _own(family, code, needs_frozen=True, from_consensus=True, **options)


_CONDITIONAL = "full-marginalization"  # q(y|x, a)
_OWN = {
    "bn": _own("baseline", "baselines:BaselineNet"),
    "bn-binary": _own("baseline", "baselines:BinaryNet", binary=True),
    "bn-welinder": _own("em_baseline", "baselines:WelinderNet"),
    "dn": _own("doctor_net", "doctor_nets:DoctorNet"),
    "dn-mnih": _own("doctor_net", "doctor_nets:MnihDoctorNet"),
    "wdn": _averaging("WeightedDoctorNet"),
    "iwdn": _averaging("ImageWeightedDoctorNet"),
    "biwdn": _averaging("BottleneckedDoctorNet"),
    "no-pi": _own("privileged", "per_grade:NoPrivileged"),
    "zero-imputation": _privileged("tram:ZeroImputation", trained_as=_CONDITIONAL),
    "mean-imputation": _privileged("tram:MeanImputation", trained_as=_CONDITIONAL),
    "het-dropout": _privileged("per_grade:HeteroscedasticDropout"),
    "full-marginalization": _privileged("tram:FullMarginalization"),
    "miml-fcn": _privileged("per_grade:MimlFcn"),
    "tram": _privileged("tram:Tram"),
    "het-tram": _privileged("tram:HeteroscedasticTram"),
    "distillation": _own("privileged", "per_grade:Student", teacher="no-pi"),
    "distillation-pi": _privileged("per_grade:Student", teacher=_CONDITIONAL),
    "distilled-tram": _privileged("tram:DistilledTram", teacher=_CONDITIONAL),
    "majority": _own("baseline", "baselines:MajorityNet"),
    "bn-dawid-skene": _own("em_baseline", "baselines:DawidSkeneNet"),
    "crowd-layer": _own("doctor_net", "confusions:CrowdLayer"),
    "annot-mix": _own("doctor_net", "confusions:AnnotMix"),
    "geocrowdnet": _own("doctor_net", "confusions:GeoCrowdNet"),
    "coinnet": _own("doctor_net", "confusions:CoinNet"),
    "tram-plus": _privileged("tram:TramPlus"),
    "pi-dual": _privileged("per_grade:PiDual"),
    "embedding-em": _taught("em_baseline", "baselines:TaughtNet", linear=True),
    "dn-em": _taught("doctor_net", "doctor_nets:TaughtDoctorNet"),
    "tram-em": _taught("privileged", "tram:TaughtTram", needs_privileged=True),
    VOTE_REGRESSION: EstimatorEntry("whosaid.training.methods.estimators:VoteRegression"),
    KERNEL_EM: EstimatorEntry("whosaid.training.methods.estimators:KernelEm", estimates_shares=True),
    ENSEMBLE: MethodEntry("", "ensemble", needs_frozen=True),
}
METHODS = MethodRegistry(_OWN)
TABLE_1 = ("bn", "bn-welinder", "dn", "dn-mnih", "wdn", "iwdn", "biwdn")
