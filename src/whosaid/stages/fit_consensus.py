"""Estimate the training images' classes, from their grades, trusted labels and any frozen embeddings."""

from pathlib import Path

import numpy as np

from whosaid.config import Config
from whosaid.data.prepared import Features, load_rows
from whosaid.data.snapshot import Snapshot
from whosaid.data.stored_consensus import RunConsensus
from whosaid.stages.questions import each_question_and_jointly
from whosaid.training.keys import StageCache


@each_question_and_jointly
def fit_consensus(config: Config, cache_uri: str, snapshot_dir: Path, features_dir: Path, consensus_dir: Path) -> None:
    features = Features.load(features_dir)
    earlier = StageCache("fit_consensus", config, cache_uri, snapshot_dir, features.identity)
    if earlier.restore(consensus_dir):
        return
    snapshot = Snapshot.load(snapshot_dir)
    rows = load_rows(features_dir)["train"]
    if features.mode == "frozen":
        from whosaid.training.features.records import read_embeddings  # its decoder imports Beam

        train, val = (read_embeddings(features_dir, split)[:, 0] for split in ("train", "val"))
        consensus = RunConsensus.of_embeddings(snapshot.labelled_items(rows, train), val, config.seed)
    else:
        items = snapshot.labelled_items(rows, np.zeros((len(rows), 0)))
        consensus = RunConsensus.of_grades(items.votes, items.known)
    consensus.save(consensus_dir)
    earlier.keep(consensus_dir)
