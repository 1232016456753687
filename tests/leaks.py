"""Searching a stored model for its training items."""

import numpy as np
import pyarrow as pa

from whosaid.core.kernel_model import Scaling
from whosaid.data.snapshot import cell_hashes


def ids_found_in(folder, ids):
    """The files with an id, as text or as its hash."""
    signs = [*map(str.encode, ids), *(own.tobytes() for own in cell_hashes(pa.chunked_array([ids])))]
    contents = {path.name: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}
    return [name for name, content in contents.items() if any(sign in content for sign in signs)]


def vectors_found_in(folder, vectors):
    """The files with a row or column that points the same way as an item: as it is, or in a stored scaling."""
    stored = {path: dict(np.load(path)) for path in sorted(folder.rglob("*.npz"))}
    arrays = [(path, name, array) for path, own in stored.items() for name, array in own.items()]
    forms = [vectors, (vectors - vectors.mean(axis=0)) / (vectors.std(axis=0) + 1e-9)]
    forms += [Scaling(*array)(vectors) for _, name, array in arrays if name.startswith("scaling")]

    def holds_one(array):
        sides = [side for side in (array, array.T) if side.ndim == 2 and side.shape[1] == vectors.shape[1]]
        return any(_likeness(side, form) > 0.98 for side in sides for form in forms)

    return sorted({path.name for path, _, array in arrays if array.dtype.kind == "f" and holds_one(array)})


def _likeness(rows, items):
    """The largest cosine, with every feature that varies on an equal footing."""
    varies = items.std(axis=0) > 0
    rows, items = (((own - items.mean(axis=0))[:, varies] / items.std(axis=0)[varies]) for own in (rows, items))
    rows, items = (own / (np.linalg.norm(own, axis=1, keepdims=True) + 1e-30) for own in (rows, items))
    return np.abs(rows @ items.T).max(initial=0)
