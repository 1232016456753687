"""Which items' true classes would teach a model most (active learning)."""

import numpy as np

from whosaid.consensus.annotators import Annotators
from whosaid.consensus.em import UNKNOWN

_TO_WEIGH_GRADERS = 100  # labels


def adjudication_order(
    annotators: Annotators, posterior: np.ndarray, item_votes: np.ndarray | None = None
) -> np.ndarray:
    """Every item's number, the most informative first.

    Where the grades cannot say who is right, a random sample of those items comes first: its labels weigh the graders
    and set the confidence for all the others.

    `item_votes` are probabilities from the item alone, by a model fitted without it. The best labels lie where these
    leave two classes close: a picture that is plain, and that only the graders dispute, moves no boundary. Without
    them, the vote and the consensus stand in. Each image that is already asked for makes the next with the same two
    classes worth less, so that one confusion does not take the whole budget.
    """
    votes = annotators.opinions
    belief = (votes.mean_opinions() + posterior) / 2 if item_votes is None else item_votes
    if votes.n_classes < 2:
        return np.arange(votes.n_items)
    second, first = np.argsort(belief, axis=1, kind="stable")[:, -2:].T
    rows = np.arange(votes.n_items)
    doubt = 1 - belief[rows, first] + belief[rows, second]

    pair = first * votes.n_classes + second
    by_pair = np.lexsort((-doubt, pair))
    ahead = np.empty(votes.n_items)
    ahead[by_pair] = rows - np.searchsorted(pair[by_pair], pair[by_pair])
    worth, labelled = doubt / np.sqrt(1 + ahead), annotators.trusted != UNKNOWN
    wanted = max(_TO_WEIGH_GRADERS - (annotators.undecided & labelled).sum(), 0)
    worth[np.random.default_rng(0).permutation(np.flatnonzero(annotators.undecided & ~labelled))[:wanted]] = 2
    return np.argsort(-worth, kind="stable")
