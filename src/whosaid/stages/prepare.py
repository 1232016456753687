"""The stages between the snapshot and training. Each asks the cache first."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from whosaid.core import messages, storage
from whosaid.core.code_version import installed_versions
from whosaid.core.formats import read_json
from whosaid.core.store import matches_checksum, read_sealed
from whosaid.data.prepared import SHARD_LIST, EncoderChoice, Features, Records
from whosaid.data.snapshot import SnapshotManifest
from whosaid.data.stored_consensus import RunConsensus
from whosaid.inference import dicom
from whosaid.stages.job import Job
from whosaid.training.features.choice import choose_encoder
from whosaid.training.features.grade_records import write_grade_records
from whosaid.training.features.network_inputs import write_network_inputs
from whosaid.training.features.records import read_embeddings
from whosaid.training.keys import StageCache


def aggregate(job: Job) -> None:
    """Give graders their heads, and write the grades as TFRecords."""
    _for_each_network(job, _aggregate)
    job.each(_describe_heads)
    job.form.save(job["records"])  # the training tasks have no snapshot


def preprocess(job: Job) -> None:
    """Turn the items into the networks' inputs."""
    choice = choose_encoder(job.config, job.cache_uri, job.each(lambda own: own["snapshot"]))
    if choice:
        messages.progress(f"the encoder {choice}")
    _for_each_network(job, lambda own: _preprocess(own, choice))


def fit_consensus(job: Job) -> None:
    """Estimate the training items' classes, from their grades, trusted labels and any frozen embeddings."""
    _for_each_network(job, _fit_consensus)


def _for_each_network(job: Job, work: Callable[[Job], None]) -> None:
    if job.form.heads:
        work(job.jointly)
    job.each(work)


def _aggregate(job: Job) -> None:
    earlier = StageCache("aggregate", job.config, job.cache_uri, job["snapshot"])
    if not earlier.restore(job["records"]):
        write_grade_records(job.config, job.snapshot, job["records"])
        earlier.keep(job["records"])


def _describe_heads(job: Job) -> None:
    records = Records.load(job["records"])
    sharing = sum(grader.head == records.own_heads for grader in records.graders)
    messages.progress(
        f"{records.own_heads:,} graders have their own head ({records.min_images:,} items or more), "
        f"{sharing:,} share one; {records.repeat_grades:,} repeat grades collapsed"
    )


def _preprocess(job: Job, choice: EncoderChoice | None) -> None:
    config, folder = job.config, job["features"]
    has_dicom = SnapshotManifest.load(job["snapshot"]).items.dicom
    more = (
        config.data.max_bad_picture_share,
        installed_versions(*dicom.LIBRARIES) if has_dicom else {},
        bool(config.trained_methods()),
        choice and (choice.chosen, list(choice.skipped)),
    )
    earlier = StageCache("preprocess", config, job.cache_uri, job["snapshot"], *more)
    if earlier.restore(folder) and _cache_has_the_rest(folder, job.cache_uri):
        Features.load(folder).model_copy(update={"pictures_decoded": 0, "choice": choice}).save(folder)
        messages.progress("reused from the cache: the networks' inputs")
    else:
        write_network_inputs(config, job.cache_uri, choice, job["snapshot"], job["records"], folder)
        earlier.keep(folder)
    for warning in job.features.warnings:
        messages.warning(warning)


def _cache_has_the_rest(features_dir: Path, cache_uri: str) -> bool:
    """The artifact only names the encoder and the pictures' shards. In a copied cache it names the original's."""
    own = storage.join(cache_uri, "")
    if archive := Features.load(features_dir).encoder_archive:
        return archive.startswith(own) and read_sealed(archive) is not None
    shards = [shard["address"] for own in read_json(features_dir / SHARD_LIST).values() for shard in own]
    return shards[0].startswith(own) and all(storage.each(matches_checksum, shards, near=shards[0]))


def _fit_consensus(job: Job) -> None:
    earlier = StageCache("fit_consensus", job.config, job.cache_uri, job["snapshot"], job.features.identity)
    if earlier.restore(job["consensus"]):
        return
    rows = job.rows["train"]
    if job.features.mode == "frozen":
        train, val = (read_embeddings(job["features"], split)[:, 0] for split in ("train", "val"))
        consensus = RunConsensus.of_embeddings(job.snapshot.labelled_items(rows, train), val, job.config.seed)
    else:
        items = job.snapshot.labelled_items(rows, np.zeros((len(rows), 0)))
        consensus = RunConsensus.of_grades(items.votes, items.known)
    consensus.save(job["consensus"])
    earlier.keep(job["consensus"])
