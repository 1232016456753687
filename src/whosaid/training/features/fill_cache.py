"""The Beam pipeline that decodes, prepares and embeds the items that the cache lacks."""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import apache_beam as beam

from whosaid.core import messages
from whosaid.core.errors import InputError
from whosaid.data.items import ItemForm, Location, item_key, read_items
from whosaid.data.prepared import unpack_encoder
from whosaid.inference.contents import NOUNS, ItemError
from whosaid.inference.decode import encode_png
from whosaid.inference.encoder import Embedder, EncoderSpec
from whosaid.training.features.beam_runner import new_pipeline
from whosaid.training.features.cache import FAILED, PictureCache

_ITEMS_PER_TASK = 1024
_BATCHES_AT_ONCE = 2
_SECONDS_BETWEEN_REPORTS = 20

_Encoder = Callable[[Sequence[Any]], list[bytes]]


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
    def __init__(self, cache: PictureCache, encoder: EncoderSpec, form: ItemForm, total: int) -> None:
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
        for location, content in read_items(work.hashes, self._form):
            sha256 = work.hashes[location]
            if item_key(content, self._form) != sha256:
                noun = NOUNS[self._spec.kind].removesuffix("s")
                raise InputError(f"{location}: the {noun} changed while the run was reading it. Start the run again.")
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
    cache: PictureCache, encoder: EncoderSpec, form: ItemForm, work: list[Work], options: Sequence[str]
) -> None:
    tasks = [task for part in work for task in part.split_up()]
    total = sum(len(task.hashes) for task in tasks)
    with new_pipeline(options) as pipeline:
        _ = pipeline | beam.Create(tasks) | beam.ParDo(_FillCache(cache, encoder, form, total))
