"""What the report shows of an item: a small picture, kept by hash so that it is decoded once, or a text's start."""

import base64
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.formats import VERSIONS
from whosaid.core.store import unsealed, write_sealed
from whosaid.data.items import ItemForm, Location, try_items
from whosaid.data.snapshot import locations_of
from whosaid.inference.contents import Depth, ItemError, is_dicom
from whosaid.inference.decode import decode
from whosaid.inference.dicom import may_show_patient

_SIDE = 160


class Preview(NamedTuple):
    picture: str | None = None  # a data URI
    text: str | None = None


def previews(images: pa.Table, form: ItemForm, cache_uri: str) -> list[Preview]:
    """`images` are rows of a snapshot. A feature vector, or an item that has gone since ingestion, shows nothing."""
    if form.kind == "text":
        texts = dict(_readable(locations_of(images), form))
        return [Preview(text=texts.get(location, b"").decode()) for location in locations_of(images)]
    if form.kind != "image":
        return [Preview()] * len(images)
    pictures = map(_stored, _store_thumbnails(images, form, cache_uri))
    return [Preview(data_uri("image/jpeg", picture) if picture else None) for picture in pictures]


def _stored(address: str) -> bytes | None:
    """A damaged one, or the first release's without a checksum, is made again."""
    return unsealed(storage.read_bytes(address)) if storage.is_file(address) else None


def _store_thumbnails(images: pa.Table, form: ItemForm, cache_uri: str) -> list[str]:
    """Returns each picture's address, where there is no file if it cannot or must not be shown."""
    folder = storage.join(cache_uri, f"thumbnails-v{VERSIONS['thumbnails']}")
    addresses = [storage.join(folder, f"{sha256}.jpg") for sha256 in images["sha256"].to_pylist()]
    missing = {place: at for place, at in zip(locations_of(images), addresses, strict=True) if not _stored(at)}
    for location, content in _readable(list(missing), form):
        with suppress(ItemError):
            if is_dicom(content) and may_show_patient(content):
                continue
            picture, small = decode(content, _SIDE, Depth(form.bit_depth)), io.BytesIO()
            picture.thumbnail((_SIDE, _SIDE))
            picture.info.clear()  # a comment in the file may name the patient
            picture.save(small, "JPEG", quality=80)
            write_sealed(missing[location], small.getvalue())
    return addresses


def _readable(locations: list[Location], form: ItemForm) -> Iterator[tuple[Location, bytes]]:
    with suppress(InputError):
        yield from ((place, content) for place, content in try_items(locations, form) if isinstance(content, bytes))


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
