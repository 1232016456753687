"""Pictures are stored in shards once, and a trainer fetches each shard once."""

import hashlib
import uuid

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from project import encoded

from whosaid.core import storage
from whosaid.core.storage import scratch
from whosaid.training import feed
from whosaid.training.dataset import PictureStream
from whosaid.training.features import picture_shards
from whosaid.training.features.cache import ItemCache
from whosaid.training.features.picture_shards import load_shard_list, store_picture_shards
from whosaid.training.features.records import list_column, write_shard

PNGS = [encoded(np.full((4, 4, 3), shade, np.uint8)) for shade in range(120)]
HASHES = [hashlib.sha256(png).hexdigest() for png in PNGS]


@pytest.fixture(autouse=True)
def ten_a_shard(monkeypatch):
    monkeypatch.setattr(picture_shards, "_PIXELS_PER_SHARD", 160)


def filled_cache(address):
    cache = ItemCache(str(address))
    cache.put_all(zip(HASHES, PNGS, strict=True), "png")
    return cache


def stored(cache, shades):
    return tuple(store_picture_shards(cache, "png", {"train": [HASHES[shade] for shade in shades]}, 4, [])["train"])


def streamed(shards, seed=None):
    """Each record's position and its picture's shade."""
    pictures = PictureStream(shards, 4)
    records = feed.picture_records(pictures, seed and tf.constant([seed, 0], tf.int64))
    batch = feed.decoded(next(iter(records.batch(1000))), pictures)
    return list(zip(batch["position"].numpy().tolist(), batch["pixels"].numpy()[:, 0, 0, 0].tolist(), strict=True))


def test_whatever_earlier_nights_stored_each_image_gets_its_own_picture_once(tmp_path):
    cache, random = filled_cache(tmp_path), np.random.default_rng(0)
    for count in (60, 90, 20, 120, 75):
        shades = random.choice(120, count).tolist()  # some images have the same bytes
        shards = stored(cache, shades)
        assert sorted(streamed(shards, seed=count)) == list(enumerate(shades))
        assert stored(cache, shades) == shards, "workers that prepare side by side must agree"


def test_a_night_stores_only_its_new_pictures_and_mends_a_lost_shard(tmp_path):
    cache = filled_cache(tmp_path)

    def records_in_cache():
        return sum(1 for _ in tf.data.TFRecordDataset(list(map(str, tmp_path.glob("shards/*.tfrecord")))))

    stored(cache, range(100))
    shards = stored(cache, range(107, 2, -1))
    assert records_in_cache() == 108
    storage.remove(shards[0].address)
    assert sorted(streamed(stored(cache, range(108)))) == list(enumerate(range(108)))


@pytest.mark.parametrize("writable", [True, False])
def test_a_bucket_streams_as_a_disk_does_and_is_read_once(buckets, tmp_path, monkeypatch, caplog, writable):
    shards = stored(filled_cache(f"s3://whosaid/{uuid.uuid4().hex}"), range(35))
    fetched, read = [], storage.read_bytes
    monkeypatch.setattr(storage, "read_bytes", lambda address: (fetched.append(address), read(address))[1])
    monkeypatch.setenv(scratch.SCRATCH_VARIABLE, str(tmp_path if writable else tmp_path / "missing"))
    monkeypatch.setattr(scratch, "_SHARE_LEFT_FREE", 0)
    monkeypatch.setattr(feed, "_COPIES", scratch.ScratchCopies())
    epochs = [streamed(shards, seed) for seed in (1, 2)]
    assert sum(map(storage.is_bucket, fetched)) == (4 if writable else 8)
    assert ("The disk takes no more pictures" in caplog.text) != writable
    on_disk = stored(filled_cache(tmp_path / "cache"), range(35))
    assert epochs == [streamed(on_disk, seed) for seed in (1, 2)]


def test_the_first_releases_artifact_held_its_shards(tmp_path):

    features = {"position": list_column(np.array([1, 0])), "picture": list_column(pa.array(PNGS[5:7]))}
    write_shard(str(tmp_path / "inputs" / "val-00000.tfrecord"), features)
    assert streamed(load_shard_list(tmp_path, "val")) == [(1, 5), (0, 6)]
