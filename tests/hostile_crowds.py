"""Seeded, simulated crowds whose graders are not independent. A crowd is [graders, items], with -1 for no grade."""

from dataclasses import replace

import numpy as np
from simulated_grades import answers

from whosaid.consensus.opinions import Opinions


def opinions_of(crowd, classes, kinds=None):
    grader, item = np.nonzero(np.asarray(crowd) >= 0)
    votes = Opinions.collapsed(item, grader, np.asarray(crowd)[grader, item], len(crowd[0]), classes)
    return votes if kinds is None else replace(votes, kind=np.array(kinds, np.int8)[grader])


def copied(random, source, classes, exact=1.0):
    return np.where(source < 0, -1, answers(random, source, exact, classes))


def leaning_models(seed, items=1000):
    """Four models that share a lean and are 78% right, and three people who are 93% right. Two classes."""
    random = np.random.default_rng(seed)
    truth = random.integers(2, size=items)
    view = np.where(random.random(items) < 0.4, 1, truth)
    models = [answers(random, view, 0.97, 2) for _ in range(4)]
    return [*models, *(answers(random, truth, 0.93, 2) for _ in range(3))], truth


SORTS = ("copies", "bloc", "rules", "spammers", "leaners", "specialists")


def hostile(seed, sort=None, items=600):
    """Some honest people, and one to three sorts of other graders. Returns the crowd, the truth and the classes."""
    random = np.random.default_rng(seed)
    classes = int(random.integers(2, 6))
    truth = random.choice(classes, items, p=random.dirichlet([8] * classes))

    def person(low=0.65, high=0.92):
        return answers(random, truth, random.uniform(low, high), classes)

    def sometimes(grades, share):
        return np.where(random.random(items) < share, grades, -1)

    def copies():
        source, exact = person(1 / classes, 0.8), random.choice([0.9, 1])
        return [source, *(copied(random, source, classes, exact) for _ in range(random.integers(1, 6)))]

    def bloc():
        view = person(0.6, 0.85)
        return [answers(random, view, random.uniform(0.75, 0.9), classes) for _ in range(random.integers(3, 8))]

    def rules():
        named = random.integers(classes, size=random.integers(3, 12))
        return [sometimes(own, np.where(truth == own, 1, 0.1 / classes) * random.uniform(0.1, 0.5)) for own in named]

    def spammers():
        return [
            np.where(random.random(items) < random.random(), 0, random.integers(classes, size=items))
            for _ in range(random.integers(1, 5))
        ]

    def leaners():
        return [
            np.where(random.random(items) < 0.35, random.integers(classes), person())
            for _ in range(random.integers(1, 5))
        ]

    def specialists():
        fields = (random.permutation(classes)[: max(classes // 2, 1)] for _ in range(random.integers(2, 5)))
        return [np.where(np.isin(own := person(0.85, 0.97), field), own, -1) for field in fields]

    crowd = [person(), *(sometimes(person(), random.uniform(0.5, 1)) for _ in range(random.integers(1, 5)))]
    sorts = (copies, bloc, rules, spammers, leaners, specialists)
    for own in [SORTS.index(sort)] if sort else random.permutation(len(sorts))[: random.integers(1, 4)]:
        crowd += sorts[own]()
    return crowd, truth, classes


def lead(ours, theirs, truth):
    """In accuracy, in which a tie counts in part; and its standard error."""
    tops = (own >= own.max(axis=1, keepdims=True) - 1e-9 for own in (ours, theirs))
    gain = np.subtract(*(top[np.arange(len(truth)), truth] / top.sum(axis=1) for top in tops))
    return gain.mean(), gain.std() / np.sqrt(len(gain))
