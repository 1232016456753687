"""What the monitor says of a batch. `whosaid monitor --output` holds it."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel

from whosaid.evaluation.drift.checks import Finding, compare
from whosaid.evaluation.drift.profile import Profile
from whosaid.inference.classifier import ClassifierManifest

_FEW = 30


class MonitoredModel(BaseModel):
    uri: str
    name: str | None = None
    version: int | None = None


class Drift(BaseModel):
    drifted: bool
    reasons: list[str]  # the checks that found it
    items: int
    reference_items: dict[str, int]
    model: MonitoredModel
    checks: dict[str, Finding]
    warnings: list[str]

    @classmethod
    def of(
        cls,
        new: Profile,
        reference: Mapping[str, Profile],
        manifests: Mapping[str, ClassifierManifest],
        model: MonitoredModel,
    ) -> Self:
        checks = compare(new, reference, manifests)
        reasons = [name for name, finding in checks.items() if finding.drifted]
        sizes = {name: len(part.embeddings) for name, part in reference.items()}
        fewest = min(new.answered, sum(sizes.values()))
        return cls(
            drifted=bool(reasons),
            reasons=reasons,
            items=new.answered + new.unreadable,
            reference_items=sizes,
            model=model,
            checks=checks,
            warnings=[f"with only {fewest} items on one side, drift can go unnoticed"] if fewest < _FEW else [],
        )

    def headline(self) -> str:
        version = f" version {self.model.version}" if self.model.version else ""
        model = f"{self.model.name}{version}" if self.model.name else self.model.uri
        if not self.drifted:
            return f"No drift was found in {self.items:,} new items for {model}."
        causes = "; ".join(f"{name.replace('_', ' ')}: {self.checks[name].summary}" for name in self.reasons)
        return f"{self.items:,} new items for {model} have drifted ({causes})."

    def table(self) -> str:
        width = max(18, *map(len, self.checks))
        return "\n".join(
            f"{name.replace('_', ' '):<{width}} {'DRIFT' if own.drifted else 'ok':<6} "
            f"p = {own.p_value:.3f}  {own.summary}"
            for name, own in self.checks.items()
        )
