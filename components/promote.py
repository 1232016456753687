from kfp.dsl import Artifact, Dataset, Input, Output

from whosaid.components.stage import component


@component
def promote(
    config: str,
    run_key: str,
    snapshot: Input[Dataset],
    test_labels: Input[Dataset],
    evaluation: Input[Artifact],
    registration: Input[Artifact],
    champion: Input[Artifact],
    verdict: Output[Artifact],
) -> None:
    """Compare the challenger with the champion, and promote it if it passes the gate."""
    from whosaid.components.entry import folders, task
    from whosaid.stages.promote import promote

    with task("promote", config) as settings:
        promote(settings, run_key, *folders(snapshot, test_labels, evaluation, registration, champion, verdict))
