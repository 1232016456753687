"""Give a model its version and aliases, so that a retried, repeated or overlapping run adds no second one."""

from dataclasses import replace

from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion

from whosaid.config import Config
from whosaid.core.formats import digest
from whosaid.evaluation.promotion import Verdict
from whosaid.registry.versions import CHALLENGER, ROLLED_BACK, Registry


def publish(
    registry: Registry, config: Config, model: LoggedModel, tags: dict[str, str], verdict: Verdict
) -> tuple[int, Verdict]:
    """Returns the version, and the verdict as it was carried out. Call it under the registry's lock."""
    champion = registry.champion()
    if champion != verdict.champion:
        reason = "The champion changed while this run was scoring it. The next run compares again."
        verdict = replace(verdict, promoted=False, final=False, reason=reason)
    # The verdict is stored with the version in one request, so whoever finds the version can carry it out.
    judged = {
        "gate": digest([verdict.champion, config.promotion.model_dump()])[:16] if verdict.final else "none",
        "promoted": str(verdict.promoted).lower(),
        "verdict": verdict.reason[:5000],
    }
    version = _earlier_version(registry, config, tags | judged, champion) or registry.add(model, tags | judged)
    number = int(version.version)
    if number == champion:
        reason = f"Version {number}, from the same data, config and code, is the champion already."
        verdict = replace(verdict, promoted=True, final=True, reason=reason)
    elif version.tags.get(ROLLED_BACK) == "true":
        reason = f"Version {number}, from the same data, config and code, was rolled back."
        verdict = replace(verdict, promoted=False, final=True, reason=reason)
    elif version.tags["weights"] != tags["weights"]:
        reason = f"Version {number} has the same data, config and code. {version.tags['verdict']}"
        verdict = Verdict(version.tags["promoted"] == "true", reason, champion)
    else:
        for key, value in judged.items() - version.tags.items():
            registry.tag(number, key, value)
    registry.point(CHALLENGER, number)
    if verdict.promoted and number != champion:
        registry.promote(number, champion)
    return number, verdict


def _earlier_version(
    registry: Registry, config: Config, tags: dict[str, str], champion: int | None
) -> ModelVersion | None:
    """GPUs do not repeat a training bit for bit. Other weights stand for ours if they have faced today's gate."""
    versions = registry.versions_of(tags["inputs"])
    same = [version for version in versions if version.tags["weights"] == tags["weights"]]
    alike = [v for v in versions if int(v.version) == champion or v.tags["gate"] == tags["gate"] != "none"]
    return next(iter(same if config.retrain.force else same + alike), None)
