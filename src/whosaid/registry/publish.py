"""Give a model its version and aliases, so that a retried, repeated or overlapping run adds no second one.

Call these under the registry's lock.
"""

from mlflow.entities import LoggedModel

from whosaid.evaluation.results import Verdict
from whosaid.registry.versions import CHALLENGER, ROLLED_BACK, Act, Registry

_LONGEST_TAG = 5000


def add_challenger(registry: Registry, model: LoggedModel, tags: dict[str, str], force: bool) -> tuple[int, bool]:
    """Returns the version, and whether it holds these very weights.

    GPUs do not repeat a training bit for bit, so a version from the same data, config and code stands for ours.
    """
    versions = registry.search("inputs", tags["inputs"])
    earlier = [version for version in versions if version.tags["weights"] == tags["weights"]]
    if not force:
        earlier += [version for version in versions if version.tags["code_version"] == tags["code_version"]]
    version = earlier[0] if earlier else registry.add(model, tags)
    registry.point(CHALLENGER, int(version.version))
    return int(version.version), version.tags["weights"] == tags["weights"]


def carry_out(registry: Registry, number: int, verdict: Verdict, automatic: bool, run_key: str) -> Verdict:
    """Returns the verdict on version `number` as it was carried out."""
    champion = registry.champion()
    verdict = verdict.model_copy(update={"version": number, "current_champion": champion})

    def because(reason: str, **changes: bool) -> Verdict:
        return verdict.model_copy(update={"reason": reason, **changes})

    if number == champion:
        is_retry = number != verdict.champion and verdict.passed  # an earlier try of this task got so far
        already = f"Version {number}, from the same data, config and code, was the champion already."
        return because(verdict.reason if is_retry else already, promoted=True)
    if champion != verdict.champion:
        return because("The champion changed while this run was scoring it. The next run compares again.", final=False)
    if twin := _rolled_back_twin(registry, number):
        which = "from the same data, config and code" if twin == number else "which has the same weights"
        verdict = because(f"Version {twin}, {which}, was rolled back. {verdict.reason}", passed=False)
    elif verdict.passed and not automatic:
        verdict = because(f"It passed the gate, and promotion.automatic leaves the rest to a person. {verdict.reason}")
    promoted = verdict.passed and automatic
    registry.tag(number, "promoted", str(promoted).lower())
    registry.tag(number, "verdict", verdict.reason[:_LONGEST_TAG])
    if not promoted:
        return verdict
    registry.promote(number, Act.now(f"the gate, in run {run_key}", verdict.reason), verdict.anchor)
    return verdict.model_copy(update={"promoted": True, "current_champion": number})


def _rolled_back_twin(registry: Registry, number: int) -> int | None:
    """Another threshold, or newer code, gives the same networks a new version."""
    rolled_back = [int(version.version) for version in registry.search(ROLLED_BACK, "true")]
    if number in rolled_back:
        return number
    return next((other for other in rolled_back if registry.networks(other) == registry.networks(number)), None)
