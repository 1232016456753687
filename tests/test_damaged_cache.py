"""A damaged file in the cache is noticed and made again, and changes no result."""

import random
import shutil

import numpy as np
import pytest
from project import FINETUNE, Project, encoded

from whosaid.core.errors import RunError
from whosaid.training.features.cache import FAILED, ItemCache
from whosaid.training.features.records import read_shard
from whosaid.training.kept_fits import Checkpoint, Fit

DAMAGES = {
    "zeros": lambda content: bytes(len(content)),
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 8 * 4],
    "noise": lambda content: random.Random(0).randbytes(len(content)),
    "sector": lambda content: content[:512] + bytes(512) + content[1024:],
    "bit": lambda content: content[:100] + bytes([content[100] ^ 1]) + content[101:],
}
RANDOM = np.random.default_rng(0)
ENTRIES = {
    "views1": RANDOM.normal(size=512).astype("<f4").tobytes(),
    "views4": RANDOM.normal(size=2048).astype("<f4").tobytes(),
    "png": encoded(RANDOM.integers(256, size=(32, 32, 3), dtype=np.uint8)),
}


def damage(path, how):
    path.write_bytes(DAMAGES[how](path.read_bytes()))


@pytest.mark.parametrize("how", DAMAGES)
def test_damaged_entries_go_and_whole_ones_stay(tmp_path, how):
    cache, hashes = ItemCache(str(tmp_path)), [digit * 64 for digit in "012"]
    for sha256 in hashes:
        for kind, content in ENTRIES.items():
            cache.put(sha256, kind, content)
    cache.put(hashes[1], FAILED, b"not a picture")
    assert cache.remove_damaged() == 0
    for path in tmp_path.glob("entries/00/*"):
        damage(path, how)
    with pytest.raises(RunError, match="damaged"):
        cache.get(hashes[0], "png")
    assert cache.remove_damaged() == len(ENTRIES)
    assert {kind: cache.get(hashes[1], kind) for kind in ENTRIES} == ENTRIES


@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_checkpoint_starts_the_fit_anew(tmp_path, how):
    checkpoint = Checkpoint(str(tmp_path), "key", 0, may_write=True)
    checkpoint.save(Fit([RANDOM.normal(size=500)], last_epoch=3), [])
    assert checkpoint.load()[0].last_epoch == 3
    damage(next(tmp_path.glob("*/key.npz")), how)
    assert checkpoint.load() == (Fit(), [])


@pytest.mark.parametrize("settings", [(), FINETUNE], ids=["frozen", "finetuned"])
def test_the_networks_inputs_are_the_same_whatever_is_zero_filled(tmp_path, settings, caplog):
    project = Project(tmp_path)
    project.settings["methods"] = ["bn"]

    def inputs():
        shutil.rmtree(tmp_path / "work", ignore_errors=True)
        project.preprocess(*settings)
        files = [*tmp_path.glob("work/features/inputs/*"), *tmp_path.glob("cache/pictures-*/*/shards/*.tfrecord")]
        return {path.name: read_shard(str(path)).to_pydict() for path in files}

    whole = inputs()
    for pattern in ("pictures-*/**/*", "**/*"):  # behind a reused artifact, and then that too
        for path in filter(lambda path: path.is_file(), list((tmp_path / "cache").glob(pattern))):
            damage(path, "zeros")
        caplog.clear()
        assert inputs() == whole != {}
        assert "220 of the entries" in caplog.text
