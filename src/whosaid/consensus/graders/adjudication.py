"""Which images' true classes would teach a model most (active learning)."""

import numpy as np

from whosaid.consensus.opinions import Opinions


def adjudication_order(votes: Opinions, posterior: np.ndarray, item_votes: np.ndarray | None = None) -> np.ndarray:
    """Every image's number, the most informative first.

    `item_votes` are probabilities from the item alone, by a model fitted without it. The best labels lie where these
    leave two classes close: a picture that is plain, and that only the graders dispute, moves no boundary. Without
    them, the vote and the consensus stand in. Each image that is already asked for makes the next with the same two
    classes worth less, so that one confusion does not take the whole budget.
    """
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
    return np.argsort(-doubt / np.sqrt(1 + ahead), kind="stable")
