"""Put the challenger to the gate, and make it the champion if it passes."""

from whosaid.core import messages
from whosaid.evaluation.holdout import Holdout, ScoredModels
from whosaid.evaluation.promotion import judge, judge_together, with_other_questions
from whosaid.evaluation.results import Verdict
from whosaid.registry.notices import Event, tell
from whosaid.registry.publish import carry_out
from whosaid.registry.tracking.client import connect, reaching_mlflow
from whosaid.registry.versions import Registry
from whosaid.stages.job import Job
from whosaid.stages.register import Registration


@reaching_mlflow()
def promote(job: Job) -> None:
    config, form, first = job.config, job.form, job.about(job.form.names[0])
    registration, verdicts = Registration.load(first["registration"]), job.each(_judge)
    verdict = judge_together(verdicts) if form.several else verdicts[first.question]
    if other := ScoredModels.load(first["champion"]).other_questions:
        verdict = with_other_questions(verdict, *other, form.names)
    if not registration.is_own:
        note = f"Version {registration.version} has the same data, config and code, and was judged in this run's place."
        verdict = verdict.model_copy(update={"reason": f"{note} {verdict.reason}"})
    registry, version = Registry(connect(config.tracking_uri), config.name), registration.version
    with registry.locked(job.run_key):
        verdict = carry_out(registry, version, verdict, config.promotion.automatic, job.run_key)
        for name, own in verdicts.items():
            if (found := own.comparison) and verdict.champion and verdict.final and not verdict.promoted:
                difference = found.challenger - found.champion
                registry.note_refusal(verdict.champion, version, form.prefix(name), found.metric, difference)
    outcome = verdict.model_dump(include={"version", "promoted", "current_champion", "final"})
    for name, own in verdicts.items():
        own.model_copy(update=outcome).save(form.part(job["verdict"], name))
    verdict.save(job["verdict"])
    if not verdict.promoted:
        event: Event = "awaiting_approval" if verdict.passed and verdict.final else "refused"
        text = f"{config.name} version {verdict.version} was not promoted. {verdict.reason}"
        tell(registry.client, config.name, verdict.version, event, text)
    messages.progress(f"{config.name} version {verdict.version} was {'' if verdict.promoted else 'not '}promoted")


def holdout_of(job: Job) -> Holdout:
    return Holdout.load(job.snapshot, job["test_labels"], job["evaluation"], job["champion"])


def _judge(job: Job) -> Verdict:
    holdout = holdout_of(job)
    models = holdout.challenger, holdout.champion, holdout.anchor
    verdict = judge(job.config.promotion, job.config.referral, holdout.truth, *models, len(job.form.names))
    if not holdout.champion and (other := ScoredModels.load(job["champion"]).other_questions):
        return with_other_questions(verdict, other[0], [], [job.question])
    return verdict
