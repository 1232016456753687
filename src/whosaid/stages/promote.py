"""Put the challenger to the gate, and make it the champion if it passes."""

from pathlib import Path

from whosaid.config import Config
from whosaid.core import messages
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.holdout import Holdout
from whosaid.evaluation.promotion import judge
from whosaid.registry.notices import Event, tell
from whosaid.registry.publish import carry_out
from whosaid.registry.tracking.client import connect, reaching_mlflow
from whosaid.registry.versions import Registry
from whosaid.stages.register import Registration


@reaching_mlflow()
def promote(
    config: Config,
    run_key: str,
    snapshot_dir: Path,
    test_labels_dir: Path,
    evaluation_dir: Path,
    registration_dir: Path,
    champion_dir: Path,
    verdict_dir: Path,
) -> None:
    registration = Registration.load(registration_dir)
    holdout = Holdout.load(Snapshot.load(snapshot_dir), test_labels_dir, evaluation_dir, champion_dir)
    verdict = judge(
        config.promotion, config.referral, holdout.truth, holdout.challenger, holdout.champion, holdout.anchor
    )
    if not registration.is_own:
        note = f"Version {registration.version} has the same data, config and code, and was judged in this run's place."
        verdict = verdict.model_copy(update={"reason": f"{note} {verdict.reason}"})
    registry = Registry(connect(config.tracking_uri), config.name)
    with registry.locked(run_key):
        verdict = carry_out(registry, registration.version, verdict, config.promotion.automatic, run_key)
    verdict.save(verdict_dir)
    if not verdict.promoted:
        event: Event = "awaiting_approval" if verdict.passed and verdict.final else "refused"
        text = f"{config.name} version {verdict.version} was not promoted. {verdict.reason}"
        tell(registry.client, config.name, verdict.version, event, text)
    messages.progress(f"{config.name} version {verdict.version} was {'' if verdict.promoted else 'not '}promoted")
