from kfp.dsl import Artifact, Dataset, Input, Output

from whosaid.components.stage import component


@component
def score_champion(
    config: str, cache_uri: str, snapshot: Input[Dataset], registration: Input[Artifact], champion: Output[Artifact]
) -> None:
    """Predict today's test pictures with the current champion, unless the cache has its answers."""
    from whosaid.components.entry import folders, task
    from whosaid.stages.score_champion import score_champion

    with task("score_champion", config) as settings:
        score_champion(settings, cache_uri, *folders(snapshot, registration, champion))
