"""Turn the items into the networks' inputs, unless the cache has those."""

from pathlib import Path

from whosaid.config import Config
from whosaid.core import messages, storage
from whosaid.data.prepared import Features
from whosaid.stages.reuse import StageCache


def preprocess(config: Config, cache_uri: str, snapshot_dir: Path, records_dir: Path, features_dir: Path) -> None:
    earlier = StageCache("preprocess", config, cache_uri, snapshot_dir, config.data.max_bad_picture_share)
    if earlier.restore(features_dir) and _has_encoder(features_dir):
        Features.load(features_dir).model_copy(update={"pictures_decoded": 0}).save(features_dir)
        messages.progress("reused from the cache: the networks' inputs")
    else:
        from whosaid.training.features.network_inputs import write_network_inputs  # TensorFlow takes seconds to import

        write_network_inputs(config, cache_uri, snapshot_dir, records_dir, features_dir)
        earlier.keep(features_dir)
    for warning in Features.load(features_dir).warnings:
        messages.warning(warning)


def _has_encoder(features_dir: Path) -> bool:
    archive = Features.load(features_dir).encoder_archive
    return archive is None or storage.is_file(archive)
