"""Every method, the stage that trains it and where its code is. This module imports none of them."""

import importlib
from dataclasses import dataclass
from typing import Any, Literal

Family = Literal["baseline", "doctor_net", "averaging", "em_baseline"]


@dataclass(frozen=True)
class MethodEntry:
    family: Family
    code: str  # module in this package, and class
    base: str | None = None  # the method whose frozen outputs this one combines
    binary: bool = False  # predicts only negative or positive

    @property
    def section(self) -> str:
        """The part of the config that holds its settings."""
        return "averaging" if self.base else "training"

    def load(self) -> Any:
        module, _, name = self.code.partition(":")
        return getattr(importlib.import_module(f"whosaid.methods.{module}"), name)


METHODS = {
    "bn": MethodEntry("baseline", "bn:BaselineNet"),
    "bn-binary": MethodEntry("baseline", "bn_binary:BinaryNet", binary=True),
    "bn-welinder": MethodEntry("em_baseline", "bn_welinder:WelinderNet"),
    "dn": MethodEntry("doctor_net", "dn:DoctorNet"),
    "dn-mnih": MethodEntry("doctor_net", "dn_mnih:MnihDoctorNet"),
    "wdn": MethodEntry("averaging", "wdn:WeightedDoctorNet", base="dn"),
    "iwdn": MethodEntry("averaging", "iwdn:ImageWeightedDoctorNet", base="dn"),
    "biwdn": MethodEntry("averaging", "biwdn:BottleneckedDoctorNet", base="dn"),
}
TABLE_1 = ("bn", "bn-welinder", "dn", "dn-mnih", "wdn", "iwdn", "biwdn")
