"""What only the embeddings show: near-copies that lie in two splits, and feature vectors with a wild value."""

from collections.abc import Mapping

import numpy as np

from whosaid.core.near_copies import near_copy_families
from whosaid.core.outliers import wild_rows
from whosaid.data.set_aside import NEAR_COPY, WILD_VALUE, SetAside
from whosaid.data.snapshot import NO_LABEL, Snapshot, locations_of
from whosaid.data.splits import outside_their_split


def screen_embeddings(
    snapshot: Snapshot, rows: Mapping[str, np.ndarray], embeddings: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], list[SetAside]]:
    """Each split's `rows` and `embeddings` [items, views, width] that stay, and the items that are set aside."""
    every = np.concatenate(list(rows.values()))
    vectors = np.concatenate([embeddings[split][:, 0] for split in rows])
    items, opinions = snapshot.images.take(every), snapshot.opinions()[every]
    ids, splits, hashes = (items[name].to_pylist() for name in ("image_id", "split", "sha256"))
    found = []
    if snapshot.manifest.items.kind == "features":  # a wild test row stays, since the served model will meet such rows
        learned, places = np.flatnonzero(np.array(splits) != "test"), locations_of(items)
        wild = {learned[row]: reason for row, reason in wild_rows(vectors[learned], opinions[learned]).items()}
        found = [SetAside(ids[row], splits[row], WILD_VALUE, f"{places[row]}: {why}") for row, why in wild.items()]

    # Where a hash drew the splits, any member's is as likely to win, so that most families still train.
    is_labelled = items["label"].to_numpy() != NO_LABEL
    is_tested = (np.array(splits) == "test") & (not snapshot.manifest.provisional)
    claims = 3 * is_tested + is_labelled * (1 + (np.array(splits) == "val"))
    priority = {image_id: (-claim, sha) for image_id, claim, sha in zip(ids, claims.tolist(), hashes, strict=True)}
    families = dict(zip(ids, near_copy_families(vectors, opinions).tolist(), strict=True))
    for item in found:
        del families[item.image_id]
    found += outside_their_split(
        families, dict(zip(ids, splits, strict=True)), NEAR_COPY, "nearly the same as", priority.get
    )

    gone = every[np.isin(ids, [item.image_id for item in found])]
    kept = {split: mask for split, own in rows.items() if (mask := ~np.isin(own, gone)).any()}
    return {s: rows[s][mask] for s, mask in kept.items()}, {s: embeddings[s][mask] for s, mask in kept.items()}, found
