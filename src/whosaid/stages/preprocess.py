"""Turn the items into the networks' inputs, unless the cache has those."""

from pathlib import Path

from whosaid.config import Config
from whosaid.core import messages, storage
from whosaid.core.formats import read_json
from whosaid.data.prepared import SHARD_LIST, Features
from whosaid.data.snapshot import Snapshot, SnapshotManifest
from whosaid.evaluation.report.thumbnails import store_thumbnails
from whosaid.stages.reuse import StageCache


def preprocess(config: Config, cache_uri: str, snapshot_dir: Path, records_dir: Path, features_dir: Path) -> None:
    earlier = StageCache("preprocess", config, cache_uri, snapshot_dir, config.data.max_bad_picture_share)
    if earlier.restore(features_dir) and _cache_has_the_rest(features_dir):
        Features.load(features_dir).model_copy(update={"pictures_decoded": 0}).save(features_dir)
        messages.progress("reused from the cache: the networks' inputs")
    else:
        from whosaid.training.features.network_inputs import write_network_inputs  # TensorFlow takes seconds to import

        write_network_inputs(config, cache_uri, snapshot_dir, records_dir, features_dir)
        earlier.keep(features_dir)
    for warning in Features.load(features_dir).warnings:
        messages.warning(warning)
    if config.report.thumbnails and SnapshotManifest.load(snapshot_dir).items.dicom:
        snapshot = Snapshot.load(snapshot_dir)  # the report's own task has no DICOM decoder
        store_thumbnails(snapshot.images.take(snapshot.rows("test")), snapshot.manifest.items.form, cache_uri)


def _cache_has_the_rest(features_dir: Path) -> bool:
    """The artifact only names the encoder and the pictures' shards."""
    if archive := Features.load(features_dir).encoder_archive:
        return storage.is_file(archive)
    shards = [shard["address"] for own in read_json(features_dir / SHARD_LIST).values() for shard in own]
    return all(storage.each(storage.is_file, shards, near=shards[0]))
