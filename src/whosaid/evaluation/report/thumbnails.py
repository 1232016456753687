"""Small pictures as data URIs, kept by hash so that a nightly run does not decode them again."""

import base64
import io
from contextlib import suppress

import pyarrow as pa

from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.formats import VERSIONS
from whosaid.data.items import Location, read_items
from whosaid.inference.decode import PictureError, decode

_SIDE = 160


def thumbnails(images: pa.Table, cache_uri: str) -> list[str | None]:
    """`images` are rows of a snapshot. A picture that has gone since ingestion gets None."""
    folder = storage.join(cache_uri, f"thumbnails-v{VERSIONS['thumbnails']}")
    rows = images.to_pylist()
    addresses = {Location(row["source"], row["position"]): storage.join(folder, f"{row['sha256']}.jpg") for row in rows}
    with suppress(InputError, PictureError):
        for location, content in read_items(place for place, at in addresses.items() if not storage.is_file(at)):
            picture, small = decode(content, at_least=_SIDE), io.BytesIO()
            picture.thumbnail((_SIDE, _SIDE))
            picture.info.clear()  # a comment in the file may name the patient
            picture.save(small, "JPEG", quality=80)
            storage.write_bytes(addresses[location], small.getvalue())
    return [
        data_uri("image/jpeg", storage.read_bytes(address)) if storage.is_file(address) else None
        for address in (addresses[Location(row["source"], row["position"])] for row in rows)
    ]


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
