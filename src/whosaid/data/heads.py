"""Which graders get an output head of their own."""

from dataclasses import dataclass

import numpy as np

from whosaid.consensus.opinions import Opinions

PAPER_MIN_IMAGES = 1000


@dataclass(frozen=True)
class HeadAssignment:
    head_of_grader: np.ndarray  # -1 for a grader without training grades
    rank_of_grader: np.ndarray  # by workload; renaming graders does not change it
    images_of_grader: np.ndarray
    own_heads: int
    has_composite: bool  # the last head, where it exists


def default_min_images(n_items: int, n_classes: int) -> int:
    """Enough images to see each class a few times, rising with the data to the paper's threshold."""
    return min(PAPER_MIN_IMAGES, max(4 * n_classes, n_items // 100))


def assign_heads(votes: Opinions, in_training: np.ndarray, min_images: int) -> HeadAssignment:
    """`in_training` marks the grades of training images; only those count."""
    grader = votes.grader[in_training]
    images = np.rint(np.bincount(grader, votes.weight[in_training], votes.n_graders)).astype(int)
    rank = votes.grader_ranks(in_training)
    own_heads = int((images >= min_images).sum())
    head = np.where(images > 0, np.minimum(rank, own_heads), -1)
    return HeadAssignment(head, rank, images, own_heads, has_composite=bool((head == own_heads).any()))
