"""Graders who are not independent, and what each of their grades adds.

Where graders err independently, they agree only through the true class. Then the covariance within a group, times that
within the others, is the square of the covariance across (Spearman's tetrad). What a group has beyond that is the
correlation r of its mistakes, and n of its grades are worth n / (1 + (n - 1) r) independent ones.

The tetrad cannot tell whether the group or the others share the mistakes. So a group is discounted only where something
else points at it. Otherwise it is a camp, and the grades alone do not say which side is right.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse

from whosaid.consensus.opinions import MODEL, NO_FAMILY, PERSON, Opinions
from whosaid.core.errors import bullet_list

_FEWEST_SHARED = 8  # items, for two graders to be compared
_MOST_PAIRS = 10_000_000  # of grades; beyond it, graders are compared only within cohorts
_COHORT = 64
_MOST_TESTS = 100
_MOST_TESTED_ITEMS = 5000
_NOTABLE = 0.3  # the least correlation that makes a bloc; people who find the same items hard stay below it
_SLIGHT = 0.15  # unless it is beyond doubt
STRANGERS = 20  # graders, who are too many to be one bloc
_SURE = 3.0  # standard errors
_ASSUMED, _ASSUMED_ERROR = 0.6, 0.25  # the correlation of declared relatives, before the grades have their say

Reason = Literal["copies", "family", "models", "mistakes", "camp"]
_REASONS: dict[Reason, str] = {
    "copies": "give all but the same grades",
    "family": "are one family",
    "models": "are models",
    "mistakes": "share mistakes",
    "camp": "side with each other against the rest",
}


@dataclass(frozen=True)
class Bloc:
    graders: np.ndarray
    reason: Reason
    correlation: float


@dataclass(frozen=True)
class Blocs:
    found: list[Bloc]  # the inner ones first
    opinions: Opinions  # copies are one grader, and a bloc's grades weigh what they add
    voice: np.ndarray  # for each grader: the first grader of their widest bloc, or they themselves


class _Pairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    shared: np.ndarray
    differing: np.ndarray

    def where(self, chosen: np.ndarray) -> "_Pairs":
        return _Pairs(*(own[chosen] for own in self))

    def usual_differing(self, n_graders: int) -> np.ndarray:
        """For each grader, the share of their comparisons in which the other differs."""
        ends = np.concatenate([self.first, self.second])
        differing, shared = (np.bincount(ends, np.tile(own, 2), n_graders) for own in (self.differing, self.shared))
        return differing / np.maximum(shared, 1)

    def most_differing(self) -> np.ndarray:
        """An upper bound on the share of items on which they differ."""
        spread = np.sqrt(self.differing * (1 - self.differing / self.shared) + 1)
        return (self.differing + 2 + 2 * spread) / (self.shared + 4)


class _Excess(NamedTuple):
    correlation: float
    error: float
    others: int  # the graders that the group was compared with

    @property
    def is_notable(self) -> bool:
        return self.correlation > max(_NOTABLE + self.error, _SURE * self.error)

    @property
    def is_beyond_doubt(self) -> bool:
        return self.correlation > max(_SLIGHT + self.error, 2 * _SURE * self.error)


def find_blocs(opinions: Opinions) -> Blocs:
    if not len(opinions.item):
        return Blocs([], opinions, np.zeros(0, int))
    search = _Search(opinions)
    search.merge_copies()
    kind, family = opinions.of_graders(opinions.kind, PERSON), opinions.of_graders(opinions.family, NO_FAMILY)
    while search.merge_near_copies():
        pass
    if (kind == MODEL).any():
        search.find_among(kind == MODEL, declared=True)
    for name in np.unique(family[family != NO_FAMILY]):
        search.declare(family == name, "family")
    search.declare(kind == MODEL, "models")
    search.find_among(kind != MODEL, declared=False)
    return Blocs(search.found, search.opinions, search.voice)


def describe_blocs(blocs: Sequence[Bloc], grader_ids: Sequence[str]) -> str:
    """As a list to follow a colon."""
    return bullet_list([bloc["description"] for bloc in named_blocs(blocs, grader_ids)])


def named_blocs(blocs: Sequence[Bloc], grader_ids: Sequence[str]) -> list[dict[str, Any]]:
    """For JSON, the largest first. Of `blocs`, the inner ones come first."""
    worth = np.ones(len(grader_ids))

    def named(bloc: Bloc) -> dict[str, Any]:
        names, size = [grader_ids[grader] for grader in bloc.graders], len(bloc.graders)
        text = ", ".join(names[:8]) + (f" and {size - 8:,} more " if size > 8 else " ") + _REASONS[bloc.reason]
        if bloc.reason != "camp":
            worth[bloc.graders] /= 1 + max(worth[bloc.graders].sum() - 1, 0) * bloc.correlation
            text += f"; together they count as {worth[bloc.graders].sum():.2g}"
        return {"graders": names, "reason": bloc.reason, "correlation": round(bloc.correlation, 3), "description": text}

    return sorted(map(named, blocs), key=lambda own: -len(own["graders"]))


class _Search:
    """Each bloc that is found becomes one voice, which a wider bloc may take in."""

    def __init__(self, opinions: Opinions) -> None:
        self.opinions, self.voice, self.found = opinions, np.arange(opinions.n_graders), list[Bloc]()
        self._pairs = _pairs(opinions)
        self._tested: dict[tuple[int, bytes], list[tuple[np.ndarray, _Excess]]] = {}

    def _voices(self) -> Opinions:
        if not self.found:
            return self.opinions
        grader = self.voice[self.opinions.grader]
        pair = np.unique(self.opinions.item * len(self.voice) + grader, return_inverse=True)[1]
        weight = self.opinions.weight / np.bincount(pair, self.opinions.weight)[pair]
        return replace(self.opinions, grader=grader, weight=weight)

    def merge_copies(self) -> None:
        """Two graders are copies where, by their disagreement with others, they should have differed often."""
        opinions, pairs, size = self.opinions, self._pairs, len(self.voice)
        alike = pairs.differing <= 0.02 * pairs.shared
        usual, work = pairs.usual_differing(size), np.bincount(opinions.grader, opinions.weight, size)
        # Two good specialists share most of their items, and a copy shares all.
        within = pairs.shared >= 0.98 * np.minimum(work[pairs.first], work[pairs.second])
        # People who agree on a few items by luck seldom have exactly the same ones to grade.
        same_items = pairs.shared >= 0.9 * np.maximum(work[pairs.first], work[pairs.second])
        expected = np.minimum(usual[pairs.first], usual[pairs.second]) * pairs.shared
        alike &= expected > np.where(same_items, 5, 25) + 10 * pairs.differing
        habits = opinions.habits()
        varied = habits.max(axis=1) < 1
        alike &= same_items | (varied[pairs.first] & varied[pairs.second])  # one rule may lie within another
        # A rule's copy gives itself away by the items that it picks.
        favourite, crowd = habits.argmax(axis=1), work @ habits / work.sum()
        rule = (habits.max(axis=1) > 0.75) & (work < 0.9 * opinions.n_items)
        rule &= work * habits.max(axis=1) * -np.log(crowd[favourite] + 1e-12) > 5 + 2 * work * (1 - habits.max(axis=1))
        rule &= 1 - habits.max(axis=1) < (1 - crowd[favourite]) / 2
        alike |= (
            same_items & rule[pairs.first] & rule[pairs.second] & (favourite[pairs.first] == favourite[pairs.second])
        )
        alike &= within
        if not alike.any():
            return
        for first, second in zip(pairs.first[alike], pairs.second[alike], strict=True):
            lower, higher = sorted(self.voice[[first, second]])
            self.voice[self.voice == higher] = lower
        merged = np.bincount(self.voice, minlength=size) > 1
        self.found += [Bloc(np.flatnonzero(self.voice == voice), "copies", 1.0) for voice in np.flatnonzero(merged)]
        self._as_one_grader(merged[self.voice[opinions.grader]])
        self._pairs = _pairs(self.opinions)

    def _as_one_grader(self, inside: np.ndarray) -> None:
        """Of these grades, each voice keeps its commonest answer to an item."""
        opinions = self.opinions
        grader = np.where(inside, self.voice[opinions.grader], opinions.grader)
        rows = np.flatnonzero(inside)
        pair = np.unique(opinions.item[rows] * len(self.voice) + grader[rows], return_inverse=True)[1]
        answer = np.unique(pair * opinions.n_classes + opinions.label[rows], return_inverse=True)[1]
        support, most = np.bincount(answer, opinions.weight[rows])[answer], np.zeros(len(rows))
        np.maximum.at(most, pair, support)
        weight, kept = opinions.weight.copy(), support > most[pair] - 1e-9
        weight[rows] = kept / np.bincount(pair, kept)[pair]
        self.opinions = replace(opinions, grader=grader, weight=weight).of_grades(weight > 0)

    def declare(self, graders: np.ndarray, reason: Reason) -> None:
        members = np.isin(np.arange(len(self.voice)), self.voice[graders])
        if members.sum() > 1:
            excess = _excess(self._voices(), members) or _Excess(_ASSUMED, _ASSUMED_ERROR, 0)
            belief = _ASSUMED_ERROR**2 / (_ASSUMED_ERROR**2 + excess.error**2)
            self._join(members, reason, _ASSUMED + belief * (max(excess.correlation, 0) - _ASSUMED))

    def _suspects(self, graders: np.ndarray) -> list[tuple[np.ndarray, _Excess]]:
        """Groups that surely share mistakes. Those that add least for their size come first."""
        free = graders & (np.bincount(self.voice, minlength=len(graders)) > 0)
        if (key := (len(self.found), free.tobytes())) not in self._tested:
            voices, suspects = self._voices(), []
            for members in _close_groups(self.opinions, self._pairs, free):
                excess = _excess(voices, members)
                if excess and (excess.is_notable or excess.is_beyond_doubt):
                    suspects.append((members, excess))
            self._tested[key] = sorted(suspects, key=lambda own: own[1].correlation * (1 - own[0].sum()))
        return self._tested[key]

    def merge_near_copies(self) -> bool:
        """Whether any were found. They go first, so that the search for blocs is as it would be without them."""
        free = np.ones(len(self.voice), bool)
        work, suspects = np.bincount(self.opinions.grader, self.opinions.weight, len(free)), self._suspects(free)
        closest = max((other.correlation for own, other in suspects if own.sum() > 2), default=0.4)
        for members, excess in suspects:
            pairs = self._pairs.where(members[self._pairs.first] & members[self._pairs.second])
            # Beside a bloc that is most of the others, any two good graders seem somewhat like twins.
            rivals = (work[own].sum() for own, _ in suspects if not own[members].any())
            alone = excess.others >= 6 and 2 * max(rivals, default=0) <= work[~members].sum()
            twins = members.sum() == 2 and pairs.differing.sum() < (0.17 if alone else 0.13) * pairs.shared.sum()
            twins &= alone or excess.correlation > closest + 0.08
            same_items = pairs.shared.min(initial=np.inf) >= 0.9 * work[members].max()
            if free[members].all() and excess.is_notable and same_items and (twins or _follow_one(pairs, members)):
                self._join(members, "copies", 1.0)
                free &= ~members
        if not free.all():
            self._pairs = _pairs(self.opinions)
        return not free.all()

    def find_among(self, graders: np.ndarray, declared: bool) -> None:
        """Declared models are a bloc anyway, and form no camp."""
        free = graders.copy()
        for members, excess in self._suspects(graders):
            if not free[members].all():
                continue
            if excess.others >= max(3 * members.sum(), STRANGERS):
                self._join(members, "mistakes", min(excess.correlation + excess.error, 1))
            elif declared or not excess.is_beyond_doubt:
                continue
            else:
                self.found.append(Bloc(np.flatnonzero(members[self.voice]), "camp", excess.correlation))
            free &= ~members

    def _join(self, members: np.ndarray, reason: Reason, correlation: float) -> None:
        opinions, graders = self.opinions, np.flatnonzero(members[self.voice])
        inside = members[self.voice[opinions.grader]]
        self.voice[graders] = graders[0]
        self.found.append(Bloc(graders, reason, correlation))
        if reason == "copies":
            return self._as_one_grader(inside)
        present = np.bincount(opinions.item, opinions.weight * inside, opinions.n_items)
        design_effect = 1 + np.maximum(present - 1, 0) * correlation
        self.opinions = replace(opinions, weight=opinions.weight / np.where(inside, design_effect[opinions.item], 1))


def _pairs(opinions: Opinions) -> _Pairs:
    """Of the graders who share items. The cost follows the grades, however many graders an item has."""
    item = opinions.item
    if (np.bincount(item).astype(float) ** 2).sum() > _MOST_PAIRS:
        item = item * opinions.n_graders + _cohorts(opinions)[opinions.grader]
        item = np.unique(item, return_inverse=True)[1]
    answer = item * opinions.n_classes + opinions.label
    if opinions.n_items * opinions.n_classes > 4 * len(answer):
        answer = np.unique(answer, return_inverse=True)[1]

    def products(rows: np.ndarray) -> scipy.sparse.csr_array:
        places = (opinions.grader.astype(np.int32), rows.astype(np.int32))
        table = scipy.sparse.csr_array((opinions.weight.astype(np.float32), places))
        return table @ table.T

    shared = products(item).tocoo()
    kept = (shared.row < shared.col) & (shared.data >= _FEWEST_SHARED)
    first, second, count = shared.row[kept], shared.col[kept], shared.data[kept].astype(float)
    agreeing = products(answer)[first, second] if kept.any() else count
    return _Pairs(first, second, count, np.maximum(count - agreeing, 0))


def _cohorts(opinions: Opinions) -> np.ndarray:
    """Graders who answer alike mostly share a cohort, since they are sorted by MinHashes of their answers."""
    answers = (opinions.item * opinions.n_classes + opinions.label + 1).astype(np.uint64)
    lowest = np.full((3, opinions.n_graders), np.iinfo(np.uint64).max)
    for own, multiplier in zip(lowest, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB), strict=True):
        np.minimum.at(own, opinions.grader, answers * np.uint64(multiplier))
    return np.argsort(np.lexsort(lowest)) // _COHORT


def _close_groups(opinions: Opinions, pairs: _Pairs, free: np.ndarray) -> Iterator[np.ndarray]:
    """Ever wider groups of graders who have most items in common, linked in the order of their kappa."""
    work, habits = np.bincount(opinions.grader, opinions.weight, len(free)), opinions.habits()
    together = pairs.shared >= 0.6 * np.maximum(work[pairs.first], work[pairs.second])
    pairs = pairs.where(together & free[pairs.first] & free[pairs.second])
    by_chance = 1 - np.einsum("ij,ij->i", habits[pairs.first], habits[pairs.second])
    kappa = 1 - pairs.most_differing() / np.maximum(by_chance, 1e-9)
    group, tests = np.arange(len(free)), 0
    for link in np.argsort(-kappa, kind="stable")[: (kappa > 0.2).sum()]:
        first, second = group[pairs.first[link]], group[pairs.second[link]]
        if first != second:
            group[group == second] = first
            yield group == first
            if (tests := tests + 1) == _MOST_TESTS:
                return


def _excess(voices: Opinions, members: np.ndarray) -> _Excess | None:
    """None where the others are too few, or agree too little, to be a yardstick."""
    inside = members[voices.grader]
    ours, everyone = (np.bincount(voices.item, own, voices.n_items) for own in (voices.weight * inside, voices.weight))
    usable = (ours > 1.5) & (everyone - ours > 0.5)
    usable &= np.arange(len(usable)) % (usable.sum() // _MOST_TESTED_ITEMS + 1) == 0
    voices = voices.of_items(usable)
    inside = members[voices.grader]
    paired = (everyone - ours)[usable] > 1.5
    if paired.sum() < _FEWEST_SHARED:
        return None

    def moments(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Each item's centred mean answer, its covariance between two of the graders, and one grade's variance."""
        totals = voices.class_totals(voices.weight * chosen)
        count = totals.sum(axis=1)
        shares = (totals / count[:, None]).mean(axis=0)
        centred = totals / count[:, None] - shares
        _, pair = np.unique(voices.item * len(members) + voices.grader, return_inverse=True)
        _, cell = np.unique(pair * voices.n_classes + voices.label, return_inverse=True)
        own = np.bincount(voices.item, chosen * voices.weight * np.bincount(cell, voices.weight)[cell], len(count))
        own += count * (shares @ shares) - 2 * totals @ shares
        between = (count**2 * (centred**2).sum(axis=1) - own) / np.maximum(count * (count - 1), 1e-9)
        return centred, between, 1 - shares @ shares

    (our_mean, within, variance), (their_mean, among, their_variance) = moments(inside), moments(~inside)
    across, yardstick = (our_mean * their_mean).sum(axis=1), among[paired].mean()
    if yardstick < max(0.05 * their_variance, 2 * among[paired].std() / np.sqrt(paired.sum()), 1e-9):
        return None
    slope = across.mean() / yardstick
    explained = slope * across.mean()
    influence = within - 2 * slope * across + slope**2 * (among - yardstick) * paired / paired.mean()
    unexplained = max(variance - explained, 0.05)
    correlation = (within.mean() - explained) / unexplained
    error = (influence.std() / unexplained + 1 / np.sqrt(len(within))) / np.sqrt(len(within))
    return _Excess(min(float(correlation), 1.0), float(error), len(np.unique(voices.grader[~inside])))


def _follow_one(pairs: _Pairs, members: np.ndarray) -> bool:
    """Whether the members differ from each other as they would by copying one of them, each with slips of their own."""
    slips = pairs.usual_differing(len(members))
    source = min(np.flatnonzero(members), key=slips.__getitem__)
    copies = pairs.where((pairs.first != source) & (pairs.second != source))
    if slips[members].max() > 0.25 or slips[source] > 0.15:  # good graders follow a very good one too, but less closely
        return False
    return bool(copies.differing.sum() > 1.75 * slips[source] * (1 - slips[source] / 2) * copies.shared.sum())
