"""The one model of the graders (annotators): what each item's opinions say about its class.

Blocs weigh what they add, and graders who choose what to answer are measured apart. The rest count as independent.
Where the grades cannot decide who is right, the consensus stays near the vote until trusted labels do.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse

from whosaid.consensus.blocs import Bloc, Blocs, find_blocs
from whosaid.consensus.choosers import choosers, evidence_of_choosers, evidence_of_silence
from whosaid.consensus.confusion import STRENGTHS, HeldOut
from whosaid.consensus.em import FEWEST_COMPARED, PRIOR_ACCURACY, UNKNOWN, Tally, anchored, normalised
from whosaid.consensus.model_choice import MOST_VOTE_ODDS, independent_consensus
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.trusted import Lesson, taught

_GRADES_A_LEVEL, _LEVELS = 50, 5
_OVERRULED = 0.05  # of the items: where trusted labels change more, the graders were not as EM took them
_MOST_PARTIES = 8


class Annotators:
    """`trusted` has each item's class, or UNKNOWN. A class that nobody named gets no probability."""

    def __init__(self, opinions: Opinions, trusted: np.ndarray | None = None) -> None:
        self.opinions = opinions
        self.trusted = np.full(opinions.n_items, UNKNOWN) if trusted is None else trusted
        self._named = opinions.named_classes() if len(opinions.item) else np.zeros(1, int)
        rank, found, self.blocs = _ranked_blocs(opinions, self._named)
        # Of each grader; a bloc's graders share one. Those who have no grade here rank last.
        self.voice = np.append(found.voice, np.arange(len(found.voice), len(rank)))[rank]
        self._weighed = weighed = found.opinions
        related = sorted((own for own in found.found if own.reason != "copies"), key=lambda own: -len(own.graders))
        self._parties = [np.isin(weighed.grader, bloc.graders) for bloc in related[:_MOST_PARTIES]]

        chosen = choosers(weighed)
        self._choosers, self._ordinary = weighed.of_grades(chosen), _by_confidence(weighed.of_grades(~chosen))
        self._ordinary_voice = found.voice[weighed.grader[~chosen]]
        self._voices = _count(weighed, found.voice[weighed.grader], ~chosen)
        # The items on which the grades cannot say who is right.
        self.undecided = (self._voices == 1) & (_count(weighed, weighed.grader, ~chosen) > 1)
        for camp in (bloc for bloc in related if bloc.reason == "camp"):
            self.undecided |= _count(weighed, weighed.grader, np.isin(weighed.grader, camp.graders)) > 1
        self._blind = self._without_labels() if len(self._named) > 1 else weighed.mean_opinions()

    def _without_labels(self) -> np.ndarray:
        ordinary, voices = self._ordinary, self._voices
        # Nothing can be learned about a grader who shares no item, and EM would let their rare classes die out.
        compared = (voices > 1) & ~self.undecided
        linked = np.bincount(ordinary.grader, compared[ordinary.item], ordinary.n_graders) > 0
        in_em = (np.bincount(ordinary.item, linked[ordinary.grader], ordinary.n_items) > 0) & ~self.undecided
        found = None
        if in_em.any():
            # The more graders are known to be related, the less EM is to be trusted with the rest.
            discounted = 1 - ordinary.weight.sum() / _count(ordinary, ordinary.grader, slice(None)).sum()
            found = independent_consensus(ordinary.of_items(in_em), min(np.exp(15 * discounted), MOST_VOTE_ODDS))
            self.undecided |= in_em & (found is None)

        posterior = ordinary.mean_opinions()
        posterior[self.undecided] = self._weighed.of_items(self.undecided).mean_opinions()
        alone = (voices == 1) | self.undecided
        doubt = (1 - PRIOR_ACCURACY) / np.sqrt(voices[alone, None])
        posterior[alone] += doubt * ((1 - posterior[alone]) / (ordinary.n_classes - 1) - posterior[alone])
        if found is not None:
            posterior[in_em] = found
        return self._with_choosers(posterior, in_em & ~self.undecided)

    def _with_choosers(self, others_say: np.ndarray, checked: np.ndarray) -> np.ndarray:
        """On the `checked` items, the others have been measured themselves."""
        self._choosers = own = self._choosers.of_grades(~self.undecided[self._choosers.item])
        if not len(own.item):
            return others_say
        tally, graders = Tally(own), np.bincount(own.item, own.weight, own.n_items)
        log_prior, posterior = np.log(others_say + 1e-9), others_say
        for _ in range(3):
            teacher = posterior * checked[:, None]
            evidence = evidence_of_choosers(tally, teacher) / np.sqrt(np.maximum(graders, 1))[:, None]
            posterior = normalised(log_prior + evidence + evidence_of_silence(tally, teacher) * checked[:, None])
        return np.where(((graders > 0) | checked)[:, None], posterior, others_say)

    @cached_property
    def _lesson(self) -> Lesson:
        graded, place = self._blind.sum(axis=1) > 0, np.full(self.opinions.n_classes + 1, UNKNOWN)
        place[self._named] = np.arange(len(self._named))
        if len(self._named) < 2 or (self.trusted == UNKNOWN).all():
            return Lesson(self._blind, False)
        own, everyone = self._weighed.of_items(graded), np.ones(len(self._weighed.item), bool)
        parties = [*self._parties, ~np.any([~everyone, *self._parties], axis=0)]
        settled = bool(np.mean((self.undecided | (self._voices == 0))[graded]) < 0.25)
        lesson = taught(self._blind[graded], place[self.trusted[graded]], own, parties, settled)
        posterior = self._blind.copy()
        posterior[graded] = lesson.posterior
        return replace(lesson, posterior=posterior)

    @property
    def labels_look_random(self) -> bool:
        return self._lesson.fair

    @property
    def labels_decide(self) -> bool:
        """Whether the trusted labels have weighed the graders."""
        return not np.array_equal(self._lesson.posterior, self._blind)

    @cached_property
    def doubtful(self) -> np.ndarray:
        """The items on which graders cannot be measured against each other."""
        changed = self._lesson.posterior.argmax(axis=1) != self._blind.argmax(axis=1)
        changed &= self._blind.max(axis=1) > PRIOR_ACCURACY  # a near tie turns on little
        return self.undecided | (changed[self._voices > 1].sum() > _OVERRULED * (self._voices > 1).sum())

    @cached_property
    def tally(self) -> Tally:
        """Of the opinions as they are weighed. Its graders are numbered anew."""
        weighed = self._weighed
        return Tally(replace(weighed, label=self._named[weighed.label], n_classes=self.opinions.n_classes, stated=None))

    @property
    def vote(self) -> np.ndarray:
        """[items, classes]: the mean opinion, in which a bloc weighs what it adds."""
        return self._widened(self._weighed.mean_opinions(), 0)

    @property
    def blind(self) -> np.ndarray:
        """[items, classes]: from the grades alone."""
        return self._widened(self._blind, 0)

    @cached_property
    def posterior(self) -> np.ndarray:
        """[items, classes]. An item with neither grades nor a label has zeros."""
        return anchored(self._widened(self._lesson.posterior, 0), self.trusted)

    @cached_property
    def _held_out(self) -> HeldOut:
        return HeldOut(Tally(self._ordinary))

    def _teaching(self, teacher: np.ndarray) -> np.ndarray:
        return teacher[:, self._named] * (~self.doubtful | (self.trusted != UNKNOWN))[:, None]

    def best_strength(self, teacher: np.ndarray, log_prior: np.ndarray) -> float:
        """Of the confusion matrices' prior, by the likelihood of the grades."""

        def likelihood(strength: float) -> float:
            return float(np.logaddexp.reduce(log_prior + self.evidence(teacher, strength), axis=1).sum())

        return max(STRENGTHS, key=likelihood)

    def evidence(self, teacher: np.ndarray | None = None, strength: float = STRENGTHS[1]) -> np.ndarray:
        """[items, classes]: the log-likelihood of each item's grades, by graders who were measured without that item.

        They are measured against `teacher`, a posterior that may know more than the grades, or against the consensus.
        Its rows of zeros teach nothing.
        """
        if teacher is None:
            # A lone grade mostly agrees with itself, so the others measure the graders if they can.
            compared = (self._voices > 1) | (self.trusted != UNKNOWN)
            teacher = self.posterior * (compared[:, None] if compared.sum() >= FEWEST_COMPARED else 1)
        evidence, teacher = np.zeros_like(self._blind), self._teaching(teacher)
        if len(self._named) > 1 and len(self._ordinary.item):
            evidence += self._held_out.by_item @ np.log(self._held_out.likelihoods(teacher, strength, shared=True))
        if len(self._named) > 1 and len(self._choosers.item):
            tally, heard = Tally(self._choosers), self._voices[:, None] > 0
            evidence += evidence_of_choosers(tally, teacher) + evidence_of_silence(tally, teacher * heard) * heard
        if (fixed := self.doubtful & self._blind.any(axis=1)).any():
            consensus = self._lesson.posterior[fixed] + 1e-4
            evidence[fixed] = np.log(consensus / consensus.mean(axis=0))
        return self._widened(evidence, evidence.min(axis=1, keepdims=True))

    def second_opinions(self, teacher: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each grade: the evidence of the item's other voices, and how many of them can judge it."""
        opinions, size = self.opinions, len(self.voice)
        evidence, voices = np.zeros((len(opinions.item), len(self._named))), self._voices[opinions.item]
        if len(self._named) > 1 and len(self._ordinary.item):
            cells = self._held_out
            each = cells.weight[:, None] * np.log(cells.likelihoods(self._teaching(teacher), STRENGTHS[1], shared=True))
            voice = np.zeros(self._ordinary.n_graders, int)
            voice[self._ordinary.grader] = self._ordinary_voice
            pairs, pair = np.unique(cells.item * np.int64(size) + voice[cells.grader], return_inverse=True)
            own = scipy.sparse.csr_array((np.ones(len(pair)), (pair, np.arange(len(pair))))) @ each
            wanted = opinions.item * size + self.voice[opinions.grader]
            place = np.searchsorted(pairs, wanted).clip(max=len(pairs) - 1)
            heard = pairs[place] == wanted
            evidence, voices = (cells.by_item @ (each / cells.weight[:, None]))[opinions.item], voices - heard
            evidence[heard] -= own[place[heard]]
        return self._widened(evidence, evidence.min(axis=1, keepdims=True)), voices * ~self.doubtful[opinions.item]

    def _widened(self, values: np.ndarray, elsewhere: float | np.ndarray) -> np.ndarray:
        wide = np.empty((len(values), self.opinions.n_classes))
        wide[:] = elsewhere
        wide[:, self._named] = values
        return wide


def blocs_of(opinions: Opinions) -> list[Bloc]:
    """Those of `Annotators`, without the cost of a consensus."""
    return _ranked_blocs(opinions, opinions.named_classes())[2]


def _ranked_blocs(opinions: Opinions, named: np.ndarray) -> tuple[np.ndarray, Blocs, list[Bloc]]:
    """Each grader's rank; the search's result, by rank; and its blocs, by the graders' own numbers.

    Graders are ranked by their work, so that renaming them changes not even the rounding.
    """
    rank = opinions.grader_ranks()
    found = find_blocs(replace(opinions.of_classes(named), grader=rank[opinions.grader]))
    return rank, found, [replace(bloc, graders=np.flatnonzero(np.isin(rank, bloc.graders))) for bloc in found.found]


def _count(opinions: Opinions, who: np.ndarray, counted: np.ndarray | slice) -> np.ndarray:
    """For each item, the distinct values of `who` among its counted grades."""
    size = who.max(initial=0) + 1
    pairs = np.sort((opinions.item * size + who)[counted], kind="stable")
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // size, minlength=opinions.n_items)


def _by_confidence(opinions: Opinions) -> Opinions:
    """A grader who states probabilities counts as several, from unsure to sure, each with an accuracy of their own."""
    if opinions.stated is None:
        return opinions
    grader, top = opinions.grader * _LEVELS, opinions.stated.max(axis=1)
    for own in np.unique(opinions.grader[top > 0]):
        rows = np.flatnonzero((opinions.grader == own) & (top > 0))
        levels = min(len(rows) // _GRADES_A_LEVEL + 1, _LEVELS)
        grader[rows] += np.searchsorted(np.quantile(top[rows], np.arange(1, levels) / levels), top[rows])
    return replace(opinions, grader=np.unique(grader, return_inverse=True)[1])
