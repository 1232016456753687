"""TFRecord shards, written and read without TensorFlow and through the storage layer."""

import math
import struct
from pathlib import Path

import google_crc32c
import numpy as np
import pyarrow as pa
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder, RecordBatchToExamples

from whosaid.core import storage
from whosaid.core.errors import RunError
from whosaid.data.prepared import Features, load_rows

_EMBEDDINGS_PER_SHARD = 4096


def shard_address(folder: str, split: str, index: int) -> str:
    return storage.join(folder, f"{split}-{index:05d}.tfrecord")


def shard_files(folder: Path, split: str) -> list[str]:
    return sorted(str(path) for path in folder.glob(f"{split}-*.tfrecord"))


def list_column(values: np.ndarray | pa.Array, lengths: np.ndarray | None = None) -> pa.Array:
    """A feature of each example: one row of `values`, or the next `lengths[i]` of its entries."""
    if lengths is None:
        lengths = np.full(len(values), values.shape[1] if isinstance(values, np.ndarray) and values.ndim == 2 else 1)
    if isinstance(values, np.ndarray):
        values = pa.array(values.ravel().astype(np.float32 if values.dtype.kind == "f" else np.int64))
    else:
        values = values.cast(pa.large_binary())
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), values)


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def shard_content(features: dict[str, pa.Array]) -> bytes:
    parts = []
    for example in RecordBatchToExamples(pa.RecordBatch.from_pydict(features)):
        length = struct.pack("<Q", len(example))
        parts += [length, _checksum(length), example, _checksum(example)]
    return b"".join(parts)


def write_shard(address: str, features: dict[str, pa.Array]) -> None:
    """Beam's own sink deals records to shards in no fixed order, and a repeatable run needs one."""
    storage.write_bytes(address, shard_content(features))


def records_in(content: bytes, address: str) -> list[bytes]:
    examples, start = [], 0
    while start < len(content):
        end = start + 12 + struct.unpack_from("<Q", content, start)[0]
        examples.append(content[start + 12 : end])
        if content[end : end + 4] != _checksum(examples[-1]):
            raise RunError(f"{address}: the file is damaged. Remove it, and start the run again.")
        start = end + 4
    return examples


def read_shard(address: str) -> pa.RecordBatch:
    return ExamplesToRecordBatchDecoder().DecodeBatch(records_in(storage.read_bytes(address), address))


def write_embeddings(features_dir: Path, split: str, embeddings: np.ndarray) -> None:
    """`embeddings` is [items, views, width]. The records are shuffled."""
    order = np.random.default_rng(0).permutation(len(embeddings))
    for index, positions in enumerate(np.array_split(order, math.ceil(len(order) / _EMBEDDINGS_PER_SHARD))):
        features = {"position": positions, "embedding": embeddings[positions].reshape(len(positions), -1)}
        address = shard_address(str(features_dir / "inputs"), split, index)
        write_shard(address, {name: list_column(values) for name, values in features.items()})


def read_embeddings(features_dir: Path, split: str) -> np.ndarray:
    """[items, views, width], in the order of the split's rows."""
    features, count = Features.load(features_dir), len(load_rows(features_dir)[split])
    embeddings = np.empty((count, features.views[split], features.width), np.float32)
    for shard in map(read_shard, shard_files(features_dir / "inputs", split)):
        values = shard["embedding"].flatten().to_numpy()
        embeddings[shard["position"].flatten().to_numpy()] = values.reshape(-1, *embeddings.shape[1:])
    return embeddings
