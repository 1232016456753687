"""Every stage: its module, what it runs on and what it imports. This module imports none of them.

A stage is a function here, a component of the same name, and a line in its DAG, which connects artifacts by their
names. The table is in the order in which stages run.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # every command reads this table, and the config takes a while to import
    from whosaid.config import Config

# What a task does. The first three name their image; `encoding` prepares or embeds items and `inference` predicts them.
Work = Literal["light", "beam", "training", "encoding", "inference"]


@dataclass(frozen=True)
class Stage:
    module: str
    work: Work = "light"
    cached: bool = False  # KFP's cache key ignores what lies behind an address, so a stage that uses one opts out
    prepares: bool = False  # training needs what it writes
    on_workers: bool = False  # it is light, but lends work to Dask or Dataflow where the config names them
    on_exit: bool = False  # it runs however the others have ended
    late_imports: tuple[str, ...] = ()  # slow ones that its module does not make at once
    network_imports: tuple[str, ...] = ()  # those that it makes only in a run that trains a network

    def work_for(self, config: "Config") -> Work:
        return "beam" if self.on_workers and config.beam.engine else self.work


_DATABASE = ("mlflow.store.tracking.sqlalchemy_store",)
_NETWORKS = (
    *("whosaid.training.features.dataset_files", "whosaid.training.fits"),
    *("whosaid.registry.tracking.runs", *_DATABASE),  # for the learning curves
)
_TRAINING = Stage("whosaid.stages.train", "training", cached=True, network_imports=_NETWORKS)

STAGES = {
    "configure": Stage("whosaid.components.run_form"),
    "ingest": Stage("whosaid.stages.ingest", prepares=True, on_workers=True, late_imports=("pandas",)),
    "check_news": Stage("whosaid.stages.check_news", late_imports=_DATABASE),
    "aggregate": Stage("whosaid.stages.prepare", "beam", cached=True, prepares=True),
    "preprocess": Stage(
        "whosaid.stages.prepare",
        "encoding",
        cached=True,
        prepares=True,
        network_imports=("whosaid.training.features.fill_cache", "whosaid.training.features.transforms", *_NETWORKS),
    ),
    "fit_consensus": Stage("whosaid.stages.prepare", "beam", cached=True, prepares=True),
    "train_baseline": _TRAINING,
    "train_doctor_net": _TRAINING,
    "fit_averaging": Stage("whosaid.stages.train", "beam", cached=True, network_imports=_NETWORKS),
    "train_em_baseline": _TRAINING,
    "train_privileged": _TRAINING,
    "train_estimators": Stage("whosaid.stages.train", "beam", cached=True),
    "evaluate": Stage("whosaid.stages.evaluate", cached=True, late_imports=("scipy.optimize",)),
    "fit_abstention": Stage("whosaid.stages.fit_abstention", "inference", cached=True),
    "register": Stage("whosaid.stages.register"),
    "score_champion": Stage("whosaid.stages.score_champion", "inference"),
    "promote": Stage("whosaid.stages.promote"),
    "report": Stage("whosaid.stages.report"),
    "close_run": Stage("whosaid.registry.tracking.runs", on_exit=True),
    "predict_batch": Stage("whosaid.stages.batch", "inference"),
    "monitor_batch": Stage("whosaid.stages.batch"),
    "close_batch": Stage("whosaid.registry.notices", on_exit=True),
}


def machine_for(work: Work) -> str:
    """Its name in `cluster.resources`, which is also that of its image."""
    return work if work in ("light", "training") else "beam"


def following(name: str) -> Stage | None:
    """The one that usually runs next."""
    stages = list(STAGES.values())[list(STAGES).index(name) + 1 :]
    return None if STAGES[name].on_exit else stages[0]
