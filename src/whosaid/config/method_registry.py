"""Every method, the stage that trains it and where its code is. This module imports none of them."""

import importlib
from dataclasses import dataclass
from typing import Any, Literal

Family = Literal["baseline", "doctor_net", "averaging", "em_baseline", "privileged", "ensemble"]
ENSEMBLE = "ensemble"  # evaluation forms it; nothing trains it


@dataclass(frozen=True)
class MethodEntry:
    family: Family
    code: str  # module in this package, and class
    base: str | None = None  # the method whose frozen outputs this one combines
    trained_as: str | None = None  # the method whose trained network this one predicts from
    teacher: str | None = None
    needs_privileged: bool = False
    needs_frozen: bool = False
    from_consensus: bool = False  # learns from the posterior of embedding EM
    linear: bool = False  # has no shared layer, and starts from a solution that may be kept
    binary: bool = False  # predicts only negative or positive

    @property
    def section(self) -> str:
        """The part of the config that holds its settings."""
        return "averaging" if self.base else "training"

    def load(self) -> Any:
        module, _, name = self.code.partition(":")
        return getattr(importlib.import_module(f"whosaid.training.methods.{module}"), name)


def _privileged(code: str, **options: Any) -> MethodEntry:
    return MethodEntry("privileged", code, needs_privileged=True, **options)


def _taught(family: Family, code: str, **options: Any) -> MethodEntry:
    return MethodEntry(family, code, needs_frozen=True, from_consensus=True, **options)


_CONDITIONAL = "full-marginalization"  # q(y|x, a)
METHODS = {
    "bn": MethodEntry("baseline", "bn:BaselineNet"),
    "bn-binary": MethodEntry("baseline", "bn_binary:BinaryNet", binary=True),
    "bn-welinder": MethodEntry("em_baseline", "bn_em:WelinderNet"),
    "dn": MethodEntry("doctor_net", "dn:DoctorNet"),
    "dn-mnih": MethodEntry("doctor_net", "dn_mnih:MnihDoctorNet"),
    "wdn": MethodEntry("averaging", "wdn:WeightedDoctorNet", base="dn"),
    "iwdn": MethodEntry("averaging", "iwdn:ImageWeightedDoctorNet", base="dn"),
    "biwdn": MethodEntry("averaging", "biwdn:BottleneckedDoctorNet", base="dn"),
    "no-pi": MethodEntry("privileged", "no_pi:NoPrivileged"),
    "zero-imputation": _privileged("imputation:ZeroImputation", trained_as=_CONDITIONAL),
    "mean-imputation": _privileged("imputation:MeanImputation", trained_as=_CONDITIONAL),
    "het-dropout": _privileged("het_dropout:HeteroscedasticDropout"),
    "full-marginalization": _privileged("full_marginalization:FullMarginalization"),
    "miml-fcn": _privileged("miml_fcn:MimlFcn"),
    "tram": _privileged("tram:Tram"),
    "het-tram": _privileged("het_tram:HeteroscedasticTram"),
    "distillation": MethodEntry("privileged", "distillation:Student", teacher="no-pi"),
    "distillation-pi": _privileged("distillation:Student", teacher=_CONDITIONAL),
    "distilled-tram": _privileged("distilled_tram:DistilledTram", teacher=_CONDITIONAL),
    "majority": MethodEntry("baseline", "majority:MajorityNet"),
    "bn-dawid-skene": MethodEntry("em_baseline", "bn_em:DawidSkeneNet"),
    "crowd-layer": MethodEntry("doctor_net", "crowd_layer:CrowdLayer"),
    "annot-mix": MethodEntry("doctor_net", "annot_mix:AnnotMix"),
    "tram-plus": _privileged("tram_plus:TramPlus"),
    "pi-dual": _privileged("pi_dual:PiDual"),
    "embedding-em": _taught("em_baseline", "embedding_em:EmbeddingEmNet", linear=True),
    "dn-em": _taught("doctor_net", "dn_em:TaughtDoctorNet"),
    "tram-em": _taught("privileged", "tram_em:TaughtTram", needs_privileged=True),
    ENSEMBLE: MethodEntry("ensemble", "", needs_frozen=True),
}
TABLE_1 = ("bn", "bn-welinder", "dn", "dn-mnih", "wdn", "iwdn", "biwdn")
