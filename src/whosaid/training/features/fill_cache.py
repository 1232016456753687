"""The Beam pipeline that decodes, prepares and embeds the pictures that the cache lacks."""

import hashlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import apache_beam as beam
import numpy as np

from whosaid.core import messages
from whosaid.core.errors import InputError
from whosaid.data.pictures import Location, read_pictures
from whosaid.inference.decode import PictureError, encode_png
from whosaid.inference.prepare import Preparation
from whosaid.training.features.beam_runner import new_pipeline
from whosaid.training.features.cache import FAILED, PictureCache
from whosaid.training.features.embedding import Embedder

_PICTURES_PER_TASK = 1024
_BATCHES_AT_ONCE = 2
_PIXELS_PER_BATCH = 16 * 112 * 112
_SECONDS_BETWEEN_REPORTS = 20

_Encoder = Callable[[Sequence[np.ndarray]], list[bytes]]


@dataclass(frozen=True)
class Work:
    """Pictures by address. Their bytes never enter a PCollection, so the runner's memory does not follow them."""

    hashes: Mapping[Location, str]
    views: int | None  # how many to embed; None stores the prepared picture instead

    @property
    def kind(self) -> str:
        return entry_kind(self.views)

    def split_up(self) -> Iterator["Work"]:
        items = iter(sorted(self.hashes.items()))
        while part := dict(islice(items, _PICTURES_PER_TASK)):
            yield Work(part, self.views)


def entry_kind(views: int | None) -> str:
    return f"views{views}" if views else "png"


class _FillCache(beam.DoFn):
    def __init__(self, cache: PictureCache, preparation: Preparation, total: int) -> None:
        super().__init__()
        self._cache, self._preparation, self._total = cache, preparation, total

    def setup(self) -> None:
        self._embed: Embedder | None = None
        self._done, self._reported_at = 0, time.monotonic()

    def process(self, work: Work) -> None:
        prepared = self._prepared(work)
        batch_size = int(np.clip(_PIXELS_PER_BATCH // self._preparation.image_size**2, 4, 128))
        encode = self._encoder(work.views)
        # Two batches are embedded while the next is decoded, which fills the gaps that one leaves on the cores.
        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
            running: deque[Future[int]] = deque()
            while batch := list(islice(prepared, batch_size)):
                running.append(pool.submit(self._store, batch, encode, work.kind))
                if len(running) > _BATCHES_AT_ONCE:
                    self._report(running.popleft().result())
            for future in running:
                self._report(future.result())

    def _encoder(self, views: int | None) -> _Encoder:
        if not views:  # lossless, so training sees what serving will
            return lambda pictures: [encode_png(picture) for picture in pictures]
        embed = self._embed = self._embed or Embedder(self._cache.backbone_archive)
        return lambda pictures: [embedding.astype("<f4").tobytes() for embedding in embed(pictures, views)]

    def _store(self, batch: Sequence[tuple[str, np.ndarray]], encode: _Encoder, kind: str) -> int:
        hashes, pictures = zip(*batch, strict=True)
        self._cache.put_all(zip(hashes, encode(pictures), strict=True), kind)
        return len(batch)

    def _prepared(self, work: Work) -> Iterator[tuple[str, np.ndarray]]:
        for location, content in read_pictures(work.hashes):
            sha256 = work.hashes[location]
            if hashlib.sha256(content).hexdigest() != sha256:
                raise InputError(f"{location}: the picture changed while the run was reading it. Start the run again.")
            try:
                yield sha256, self._preparation.apply(content)
            except PictureError as error:
                self._cache.put(sha256, FAILED, str(error).encode())

    def _report(self, done: int) -> None:
        self._done += done
        if time.monotonic() - self._reported_at > _SECONDS_BETWEEN_REPORTS:
            self._reported_at = time.monotonic()
            messages.progress(f"{self._done:,} of {self._total:,} pictures")


def fill_cache(cache: PictureCache, preparation: Preparation, work: list[Work], options: Sequence[str]) -> None:
    tasks = [task for part in work for task in part.split_up()]
    total = sum(len(task.hashes) for task in tasks)
    with new_pipeline(options) as pipeline:
        _ = pipeline | beam.Create(tasks) | beam.ParDo(_FillCache(cache, preparation, total))
