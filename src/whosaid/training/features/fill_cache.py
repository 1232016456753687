"""A snapshot's items through one encoder. A Beam pipeline decodes, prepares and embeds those that the cache lacks."""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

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
from whosaid.training.features.encoders import Plan, read_unchanged

_ITEMS_PER_TASK = 1024
_ITEMS_PER_READ = 4096
_BATCHES_AT_ONCE = 2
_SECONDS_BETWEEN_REPORTS = 20

_Encoder = Callable[[Sequence[Any]], list[bytes]]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Work:
    """Items by address. Their bytes never enter a PCollection, so the runner's memory does not follow them."""

    hashes: Mapping[Location, str]
    views: int | None  # how many to embed; None stores the prepared picture instead

    @property
    def kind(self) -> str:
        return entry_kind(self.views)

    def split_up(self) -> Iterator["Work"]:
        items = iter(sorted(self.hashes.items()))
        while part := dict(islice(items, _ITEMS_PER_TASK)):
            yield Work(part, self.views)


def entry_kind(views: int | None) -> str:
    return f"views{views}" if views else "png"


class _FillCache(beam.DoFn):
    def __init__(self, cache: ItemCache, encoder: EncoderSpec, form: ItemForm, total: int) -> None:
        super().__init__()
        self._cache = cache
        self._spec = encoder
        self._form = form
        self._total = total

    def setup(self) -> None:
        self._embed: Embedder | None = None
        self._done = 0
        self._started = self._reported_at = time.monotonic()

    def process(self, work: Work) -> None:
        prepared = self._prepared(work)
        encode = self._encoder(work.views)
        # Two batches are embedded while the next is decoded, which fills the gaps that one leaves on the cores.
        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
            running: deque[Future[int]] = deque()
            while batch := list(islice(prepared, self._spec.batch_size)):
                running.append(pool.submit(self._store, batch, encode, work.kind))
                if len(running) > _BATCHES_AT_ONCE:
                    self._report(running.popleft().result())
            for future in running:
                self._report(future.result())

    def _encoder(self, views: int | None) -> _Encoder:
        if not views:  # lossless, so training sees what serving will
            return lambda pictures: [encode_png(picture) for picture in pictures]
        if self._embed is None:
            self._files = tempfile.TemporaryDirectory()  # lasts as long as the encoder, which may read them at any time
            unpack_encoder(self._cache.backbone_archive, Path(self._files.name))
            self._embed = Embedder(self._spec, Path(self._files.name))
        embed = self._embed
        return lambda items: [embedding.astype("<f4").tobytes() for embedding in embed(items, views)]

    def _store(self, batch: Sequence[tuple[str, Any]], encode: _Encoder, kind: str) -> int:
        hashes, items = zip(*batch, strict=True)
        self._cache.put_all(zip(hashes, encode(items), strict=True), kind)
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
    tasks = [task for part in work for task in part.split_up()]
    total = sum(len(task.hashes) for task in tasks)
    with new_pipeline(options) as pipeline:
        _ = pipeline | beam.Create(tasks) | beam.ParDo(_FillCache(cache, encoder, form, total))


class CachedItems:
    def __init__(self, config: Config, cache_uri: str, snapshot: Snapshot, plan: Plan) -> None:
        self.cache = ItemCache.for_settings(cache_uri, plan.cache_settings)
        self.options = picture_options(config, cache_uri, snapshot.images["source"][0].as_py())
        self.decoded = 0  # how many items were new to the cache
        self._snapshot, self._plan = snapshot, plan

    def mending(self, work: Callable[[], Result]) -> Result:
        """`work` is done again if it fails and the cache has damaged entries."""
        try:
            return work()
        except Exception:  # an entry is checked as it is read, perhaps on a worker whose error comes back in any form
            if not (damaged := self.cache.remove_damaged()):
                raise
        messages.warning(f"{damaged:,} of the entries in {self.cache.address} are damaged, so that work is done again")
        return work()

    def fill(
        self, rows: Mapping[str, np.ndarray], views: Mapping[str, int | None]
    ) -> tuple[dict[str, np.ndarray], list[SetAside]]:
        """Returns the usable ones of each split's rows, and why the others are not.

        Splits are batched apart: an embedding's last bits depend on its batch, which test items must not sway.
        """
        traits, entries = self._snapshot.manifest.items, self.cache.entries()
        if traits.dicom:  # a package that was installed since may have cured a failure
            entries = {own for own in entries if own[1] != FAILED or LACKS_DECODER not in self.cache.get(*own).decode()}
        work = [self._missing(rows[split], views[split], entries) for split in rows]
        new = sum(len(part.hashes) for part in work)
        messages.progress(f"{new:,} of {sum(map(len, rows.values())):,} {traits.noun} are new to the cache")
        if new:
            fill_cache(self.cache, self._plan.spec, traits.form, work, self.options)
            self.decoded, entries = self.decoded + new, self.cache.entries()
        usable, failures = {}, []
        for split, own in rows.items():
            kind, hashes = entry_kind(views[split]), self.hashes(own)
            failed = np.array([(sha, FAILED) in entries and (sha, kind) not in entries for sha in hashes], bool)
            usable[split] = own[~failed]
            for item in self._snapshot.images.take(own[failed]).to_pylist():
                detail = (
                    f"{Location(item['source'], item['position'])}: {self.cache.get(item['sha256'], FAILED).decode()}"
                )
                failures.append(SetAside(item["image_id"], split, BAD_ITEM, detail))
        return {split: own for split, own in usable.items() if len(own)}, failures

    def _missing(self, rows: np.ndarray, views: int | None, entries: set[tuple[str, str]]) -> Work:
        locations = dict(zip(self.hashes(rows), locations_of(self._snapshot.images.take(rows)), strict=True))
        kinds = (entry_kind(views), FAILED)
        return Work(
            {place: sha for sha, place in locations.items() if entries.isdisjoint((sha, kind) for kind in kinds)}, views
        )

    def hashes(self, rows: np.ndarray) -> list[str]:
        return self._snapshot.images["sha256"].take(rows).to_pylist()

    def embeddings(self, rows: np.ndarray, views: int) -> np.ndarray:
        """[items, views, width], of rows that were filled."""
        hashes = self.hashes(rows)
        parts = [hashes[start : start + _ITEMS_PER_READ] for start in range(0, len(hashes), _ITEMS_PER_READ)]
        content = bytearray()
        for part in spread(partial(_joined, self.cache, entry_kind(views)), parts, self.options, self.cache.address):
            content += part
        return np.frombuffer(content, "<f4").reshape(len(rows), views, -1)


def _joined(cache: ItemCache, kind: str, hashes: Sequence[str]) -> bytes:
    return b"".join(cache.get_all(hashes, kind))
