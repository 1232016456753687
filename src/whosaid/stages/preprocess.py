"""Turn the items into the networks' inputs, unless the cache has those."""

from pathlib import Path

from whosaid.config import Config
from whosaid.core import messages, storage
from whosaid.core.code_version import installed_versions
from whosaid.core.form import Form
from whosaid.core.formats import read_json
from whosaid.core.store import matches_checksum, read_sealed
from whosaid.data.prepared import SHARD_LIST, EncoderChoice, Features
from whosaid.data.snapshot import SnapshotManifest
from whosaid.inference import dicom
from whosaid.stages.questions import each_question_and_jointly
from whosaid.training.features.choice import choose_encoder
from whosaid.training.features.network_inputs import write_network_inputs
from whosaid.training.keys import StageCache


def preprocess(config: Config, cache_uri: str, snapshot_dir: Path, records_dir: Path, features_dir: Path) -> None:
    form = Form.load(snapshot_dir)
    choice = choose_encoder(config, cache_uri, {name: form.part(snapshot_dir, name) for name in form.names})
    if choice:
        messages.progress(f"the encoder {choice}")
    _preprocess_question(config, cache_uri, choice, snapshot_dir, records_dir, features_dir)


@each_question_and_jointly
def _preprocess_question(
    config: Config,
    cache_uri: str,
    choice: EncoderChoice | None,
    snapshot_dir: Path,
    records_dir: Path,
    features_dir: Path,
) -> None:
    has_dicom = SnapshotManifest.load(snapshot_dir).items.dicom
    decoders = installed_versions(*dicom.LIBRARIES) if has_dicom else {}
    more = (
        config.data.max_bad_picture_share,
        decoders,
        bool(config.trained_methods()),
        choice and (choice.chosen, list(choice.skipped)),
    )
    earlier = StageCache("preprocess", config, cache_uri, snapshot_dir, *more)
    if earlier.restore(features_dir) and _cache_has_the_rest(features_dir, cache_uri):
        Features.load(features_dir).model_copy(update={"pictures_decoded": 0, "choice": choice}).save(features_dir)
        messages.progress("reused from the cache: the networks' inputs")
    else:
        write_network_inputs(config, cache_uri, choice, snapshot_dir, records_dir, features_dir)
        earlier.keep(features_dir)
    for warning in Features.load(features_dir).warnings:
        messages.warning(warning)


def _cache_has_the_rest(features_dir: Path, cache_uri: str) -> bool:
    """The artifact only names the encoder and the pictures' shards. In a copied cache it names the original's."""
    own = storage.join(cache_uri, "")
    if archive := Features.load(features_dir).encoder_archive:
        return archive.startswith(own) and read_sealed(archive) is not None
    shards = [shard["address"] for own in read_json(features_dir / SHARD_LIST).values() for shard in own]
    return shards[0].startswith(own) and all(storage.each(matches_checksum, shards, near=shards[0]))
