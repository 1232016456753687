"""Embedding a few items outside a pipeline, as a run would."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np

from whosaid.config import Config
from whosaid.config.backbone import Backbone
from whosaid.core.errors import InputError
from whosaid.data.items import Location, read_items
from whosaid.data.screening import ItemTraits
from whosaid.inference.contents import ItemError
from whosaid.inference.encoder import Embedder, EncoderSpec
from whosaid.training.features.encoders import plan_encoder


@contextmanager
def loaded_encoder(backbone: Backbone, normalize: str, traits: ItemTraits) -> Iterator[tuple[EncoderSpec, Embedder]]:
    """A backbone that would be fine-tuned is loaded frozen."""
    with tempfile.TemporaryDirectory() as scratch:
        plan = plan_encoder(backbone.model_copy(update={"mode": "frozen"}), normalize, traits)
        plan.write(Path(scratch))
        yield plan.spec, Embedder(plan.spec, Path(scratch))


def embed_items(config: Config, traits: ItemTraits, locations: Sequence[Location]) -> np.ndarray:
    """A row for each of `locations`. `screen_items` finds both those and the traits."""
    vectors: dict[Location, np.ndarray] = {}
    with loaded_encoder(config.backbone, config.normalize, traits) as (spec, embed):
        contents = read_items(locations, traits.form)
        while batch := dict(islice(contents, spec.batch_size)):
            try:
                prepared = [spec.prepare(content) for content in batch.values()]
            except ItemError as error:
                raise InputError(f"{config.data.images}: an item cannot be used: {error}.") from None
            vectors.update(zip(batch, embed(prepared)[:, 0], strict=True))
    return np.stack([vectors[location] for location in locations])


def try_encoder(config: Config, traits: ItemTraits) -> str:
    """Raises what a run would, for a missing or unfit backbone. Returns a line that describes the encoder."""
    with loaded_encoder(config.backbone, config.normalize, traits) as (spec, embed):
        sample: str | np.ndarray
        if spec.preparation:
            size = spec.image_size
            sample = np.random.default_rng(0).integers(256, size=(size, size, 3), dtype=np.uint8)
        else:
            sample = "A short text." if spec.kind == "text" else np.ones(spec.width or 1, np.float32)
        return f"{spec}; {embed([sample, sample]).shape[2]:,} numbers an item"
