"""Put the challenger to the gate, and make it the champion if it passes."""

from pathlib import Path

from whosaid.config import Config
from whosaid.core import messages
from whosaid.core.form import Form
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.holdout import Holdout, ScoredModels
from whosaid.evaluation.promotion import judge, judge_together, with_other_questions
from whosaid.evaluation.results import Verdict
from whosaid.registry.notices import Event, tell
from whosaid.registry.publish import carry_out
from whosaid.registry.tracking.client import connect, reaching_mlflow
from whosaid.registry.versions import Registry
from whosaid.stages.questions import for_each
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
    form = Form.load(snapshot_dir)
    registration = Registration.load(form.part(registration_dir, form.names[0]))
    folders = (snapshot_dir, test_labels_dir, evaluation_dir, champion_dir)
    verdicts = for_each(form, _judge, config, len(form.names), *folders)
    verdict = judge_together(verdicts) if form.several else verdicts[form.names[0]]
    if other := ScoredModels.load(form.part(champion_dir, form.names[0])).other_questions:
        verdict = with_other_questions(verdict, *other, form.names)
    if not registration.is_own:
        note = f"Version {registration.version} has the same data, config and code, and was judged in this run's place."
        verdict = verdict.model_copy(update={"reason": f"{note} {verdict.reason}"})
    registry = Registry(connect(config.tracking_uri), config.name)
    with registry.locked(run_key):
        verdict = carry_out(registry, registration.version, verdict, config.promotion.automatic, run_key)
    outcome = verdict.model_dump(include={"version", "promoted", "current_champion", "final"})
    for name, own in verdicts.items():
        own.model_copy(update=outcome).save(form.part(verdict_dir, name))
    verdict.save(verdict_dir)
    if not verdict.promoted:
        event: Event = "awaiting_approval" if verdict.passed and verdict.final else "refused"
        text = f"{config.name} version {verdict.version} was not promoted. {verdict.reason}"
        tell(registry.client, config.name, verdict.version, event, text)
    messages.progress(f"{config.name} version {verdict.version} was {'' if verdict.promoted else 'not '}promoted")


def _judge(config: Config, questions: int, snapshot_dir: Path, *folders: Path) -> Verdict:
    holdout = Holdout.load(Snapshot.load(snapshot_dir), *folders)
    models = holdout.challenger, holdout.champion, holdout.anchor
    verdict = judge(config.promotion, config.referral, holdout.truth, *models, questions)
    if not holdout.champion and (other := ScoredModels.load(folders[-1]).other_questions):
        return with_other_questions(verdict, other[0], [], [holdout.truth.question.name])
    return verdict
