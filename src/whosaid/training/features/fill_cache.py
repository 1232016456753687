"""A snapshot's items through one encoder. A Beam pipeline decodes, prepares and embeds those that the cache lacks."""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np

from whosaid.config import Config
from whosaid.core import messages
from whosaid.data.items import ItemForm, Location
from whosaid.data.prepared import unpack_encoder
from whosaid.data.set_aside import BAD_ITEM, SetAside
from whosaid.data.snapshot import Snapshot, locations_of
from whosaid.inference.contents import NOUNS, ItemError
from whosaid.inference.decode import encode_png
from whosaid.inference.dicom import LACKS_DECODER
from whosaid.inference.encoder import Embedder, EncoderSpec
from whosaid.training.features.beam_runner import new_pipeline, picture_options, spread
from whosaid.training.features.cache import FAILED, ItemCache
from whosaid.training.features.encoders import Encoded, Plan, read_unchanged
from whosaid.training.features.picture_shards import save_shard_list, store_picture_shards

_ITEMS_PER_TASK = 1024
_BATCHES_AT_ONCE = 2
_SECONDS_BETWEEN_REPORTS = 20


class Work(NamedTuple):
    """Items by address. Their bytes never enter a PCollection, so the runner's memory does not follow them."""

    hashes: Mapping[Location, str]
    views: int | None  # how many to embed; None stores the prepared picture instead


def entry_kind(views: int | None) -> str:
    return f"views{views}" if views else "png"


def _parts(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + _ITEMS_PER_TASK] for start in range(0, len(items), _ITEMS_PER_TASK)]


class _FillCache(beam.DoFn):
    def __init__(self, cache: ItemCache, encoder: EncoderSpec, form: ItemForm, total: int) -> None:
        super().__init__()
        self._cache, self._spec, self._form, self._total = cache, encoder, form, total

    def setup(self) -> None:
        self._embed: Embedder | None = None
        self._done = 0
        self._started = self._reported_at = time.monotonic()

    def process(self, work: Work) -> None:
        if work.views and self._embed is None:
            self._files = tempfile.TemporaryDirectory()  # lasts as long as the encoder, which may read them at any time
            unpack_encoder(self._cache.backbone_archive, Path(self._files.name))
            self._embed = Embedder(self._spec, Path(self._files.name))
        prepared = self._prepared(work)
        # Two batches are embedded while the next is decoded, which fills the gaps that one leaves on the cores.
        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
            running: deque[Future[int]] = deque()
            while batch := dict(islice(prepared, self._spec.batch_size)):
                running.append(pool.submit(self._store, batch, work.views))
                if len(running) > _BATCHES_AT_ONCE:
                    self._report(running.popleft().result())
            for future in running:
                self._report(future.result())

    def _store(self, batch: Mapping[str, Any], views: int | None) -> int:
        if views and self._embed:
            contents = [embedding.astype("<f4").tobytes() for embedding in self._embed(list(batch.values()), views)]
        else:  # lossless, so training sees what serving will
            contents = [encode_png(picture) for picture in batch.values()]
        self._cache.put_all(zip(batch, contents, strict=True), entry_kind(views))
        return len(batch)

    def _prepared(self, work: Work) -> Iterator[tuple[str, Any]]:
        for location, content in read_unchanged(work.hashes, self._form):
            sha256 = work.hashes[location]
            try:
                yield sha256, self._spec.prepare(content)
            except ItemError as error:
                self._cache.put(sha256, FAILED, str(error).encode())

    def _report(self, done: int) -> None:
        self._done += done
        if time.monotonic() - self._reported_at > _SECONDS_BETWEEN_REPORTS:
            self._reported_at = time.monotonic()
            left = messages.duration((self._reported_at - self._started) * (self._total / self._done - 1))
            messages.progress(f"{self._done:,} of {self._total:,} {NOUNS[self._spec.kind]}; at most about {left} left")


def fill_cache(
    cache: ItemCache, encoder: EncoderSpec, form: ItemForm, work: list[Work], options: Sequence[str]
) -> None:
    tasks = [Work(dict(part), views) for hashes, views in work for part in _parts(sorted(hashes.items()))]
    total = sum(len(task.hashes) for task in tasks)
    with new_pipeline(options) as pipeline:
        _ = pipeline | beam.Create(tasks) | beam.ParDo(_FillCache(cache, encoder, form, total))


class CachedItems:
    def __init__(self, config: Config, cache_uri: str, snapshot: Snapshot, plan: Plan) -> None:
        self._cache = ItemCache.for_settings(cache_uri, plan.cache_settings)
        self._options = picture_options(config, cache_uri, snapshot.images["source"][0].as_py())
        self._snapshot, self._spec, self._decoded = snapshot, plan.spec, 0

    def embedded(self, rows: Mapping[str, np.ndarray], views: Mapping[str, int]) -> Encoded:
        def work() -> Encoded:
            found = self._fill(rows, views)
            return found._replace(embeddings={name: self._read(own, views[name]) for name, own in found.rows.items()})

        return self._mending(work)

    def sharded(self, rows: Mapping[str, np.ndarray], features_dir: Path) -> Encoded:
        """For fine-tuning. The list of the prepared pictures' shards goes into `features_dir`."""

        def work() -> Encoded:
            found = self._fill(rows, dict.fromkeys(rows))
            hashes = {split: self.hashes(own) for split, own in found.rows.items()}
            shards = store_picture_shards(self._cache, entry_kind(None), hashes, self._spec.image_size, self._options)
            save_shard_list(features_dir, shards)
            return found

        return self._mending(work)

    def _mending(self, work: Callable[[], Encoded]) -> Encoded:
        """`work` is done again if it fails and the cache has damaged entries."""
        try:
            return work()
        except Exception:  # an entry is checked as it is read, perhaps on a worker whose error comes back in any form
            if not (damaged := self._cache.remove_damaged()):
                raise
        messages.warning(f"{damaged:,} of the entries in {self._cache.address} are damaged, so that work is done again")
        return work()

    def _fill(self, rows: Mapping[str, np.ndarray], views: Mapping[str, int | None]) -> Encoded:
        """Splits are batched apart: an embedding's last bits depend on its batch, which test items must not sway."""
        traits, entries = self._snapshot.manifest.items, self._cache.entries()
        if traits.dicom:  # a package that was installed since may have cured a failure
            entries = {
                own for own in entries if own[1] != FAILED or LACKS_DECODER not in self._cache.get(*own).decode()
            }
        work = [self._missing(rows[split], views[split], entries) for split in rows]
        new = sum(len(part.hashes) for part in work)
        messages.progress(f"{new:,} of {sum(map(len, rows.values())):,} {traits.noun} are new to the cache")
        if new:
            fill_cache(self._cache, self._spec, traits.form, work, self._options)
            self._decoded, entries = self._decoded + new, self._cache.entries()
        usable, failures = {}, []
        for split, own in rows.items():
            kind, hashes = entry_kind(views[split]), self.hashes(own)
            failed = np.array([(sha, FAILED) in entries and (sha, kind) not in entries for sha in hashes], bool)
            usable[split] = own[~failed]
            for item in self._snapshot.images.take(own[failed]).to_pylist():
                detail = (
                    f"{Location(item['source'], item['position'])}: {self._cache.get(item['sha256'], FAILED).decode()}"
                )
                failures.append(SetAside(item["image_id"], split, BAD_ITEM, detail))
        return Encoded({split: own for split, own in usable.items() if len(own)}, {}, failures, self._decoded)

    def _missing(self, rows: np.ndarray, views: int | None, entries: set[tuple[str, str]]) -> Work:
        locations = dict(zip(self.hashes(rows), locations_of(self._snapshot.images.take(rows)), strict=True))
        kinds = (entry_kind(views), FAILED)
        return Work(
            {place: sha for sha, place in locations.items() if entries.isdisjoint((sha, kind) for kind in kinds)}, views
        )

    def hashes(self, rows: np.ndarray) -> list[str]:
        return self._snapshot.images["sha256"].take(rows).to_pylist()

    def _read(self, rows: np.ndarray, views: int) -> np.ndarray:
        """[items, views, width], of rows that were filled."""
        read, content = partial(_joined, self._cache, entry_kind(views)), bytearray()
        for part in spread(read, _parts(self.hashes(rows)), self._options, self._cache.address):
            content += part
        return np.frombuffer(content, "<f4").reshape(len(rows), views, -1)


def _joined(cache: ItemCache, kind: str, hashes: Sequence[str]) -> bytes:
    return b"".join(cache.get_all(hashes, kind))
