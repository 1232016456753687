"""What the report shows of an item: a small picture, or a text's start."""

import base64
import io
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from whosaid.core.errors import InputError
from whosaid.data.items import ItemForm, try_items
from whosaid.data.snapshot import locations_of
from whosaid.inference.contents import Depth, ItemError, is_dicom
from whosaid.inference.decode import decode
from whosaid.inference.dicom import may_show_patient

_SIDE = 160


class Preview(NamedTuple):
    picture: str | None = None  # a data URI
    text: str | None = None


def previews(images: pa.Table, form: ItemForm) -> list[Preview]:
    """`images` are rows of a snapshot. A feature vector, or an item that has gone since ingestion, shows nothing."""
    found = {}
    with suppress(InputError):
        for location, content in try_items(locations_of(images) if form.kind != "features" else [], form):
            if isinstance(content, bytes):
                found[location] = Preview(text=content.decode()) if form.kind == "text" else _thumbnail(content, form)
    return [found.get(location, Preview()) for location in locations_of(images)]


def _thumbnail(content: bytes, form: ItemForm) -> Preview:
    with suppress(ItemError):
        if not (is_dicom(content) and may_show_patient(content)):
            picture, small = decode(content, _SIDE, Depth(form.bit_depth)), io.BytesIO()
            picture.thumbnail((_SIDE, _SIDE))
            picture.info.clear()  # a comment in the file may name the patient
            picture.save(small, "JPEG", quality=80)
            return Preview(data_uri("image/jpeg", small.getvalue()))
    return Preview()


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
