"""Writing pictures as a table of items."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from whosaid.core import storage


def write_pictures(path: Path, pictures: Mapping[str, bytes]) -> None:
    content = pa.BufferOutputStream()
    pq.write_table(
        pa.table({"image_id": list(pictures), "image": list(pictures.values())}), content, row_group_size=1024
    )
    storage.write_bytes(str(path), content.getvalue().to_pybytes())
