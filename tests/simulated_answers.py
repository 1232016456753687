"""Simulated crowds who rate or tag, with the truth behind their answers."""

from dataclasses import replace

import numpy as np

from whosaid.consensus.answers import Answers
from whosaid.consensus.opinions import MODEL, PERSON

RATING_CROWDS = (
    *("alike", "varied", "pair", "spammers", "reversed", "slips", "skewed", "specialists", "lone", "few items"),
    *("copies", "near copies", "weak models", "declared weak models", "strong models", "declared strong models"),
    *("a panel and weak models", "a panel and declared weak models", "a panel and strong models", "a panel and copies"),
)
TAG_CROWDS = ("alike", "varied", "spammers", "copies", "weak models", "a panel and weak models", "few items")
PEOPLE = 20


def answers_in(table: np.ndarray, kind: str = "") -> Answers:
    """From [items, graders, ...] with NaN for gaps."""
    item, grader = np.nonzero(~np.isnan(table.reshape(*table.shape[:2], -1)[:, :, 0]))
    answers = Answers.collapsed(item, grader, table[item, grader], len(table))
    return replace(answers, kind=np.where(answers.grader < PEOPLE, PERSON, MODEL)) if "declared" in kind else answers


def _some(table: np.ndarray, each: int, order: np.ndarray) -> np.ndarray:
    table[np.argsort(np.argsort(order, axis=1), axis=1) >= each] = np.nan
    return table


def rating_crowd(kind: str, random: np.random.Generator, items: int = 400) -> tuple[np.ndarray, np.ndarray]:
    """The true scores, and [items, graders] ratings in half steps from 0 to 10."""
    items, people = 25 if kind == "few items" else items, 2 if kind == "pair" else PEOPLE
    truth = random.exponential(1.5, items).clip(0, 10) if kind == "skewed" else random.uniform(1.5, 8.5, items)
    offset, slope = random.normal(0, [[0.8], [0.15]], (2, people)) * (kind not in ("alike", "specialists"))
    noise = np.exp(random.normal(0, 0.4 * (kind != "alike"), people))
    table = truth[:, None] + offset - offset.mean() + (slope - slope.mean()) * (truth[:, None] - truth.mean())
    table += noise * random.normal(size=table.shape)
    if kind == "spammers":
        table[:, :4] = random.uniform(0, 10, (items, 4))
    elif kind == "reversed":
        table[:, :2] = 10 - table[:, :2]
    elif kind == "slips":
        table = np.where(random.random(table.shape) < 0.05, random.uniform(0, 10, table.shape), table)
    order = random.random(table.shape)
    order[:, :3] -= "panel" in kind
    if kind == "specialists":
        order = 0.2 * order + np.abs(np.linspace(0, 1, people) - truth[:, None] / 10)
    table = _some(table, 1 if kind == "lone" else 3, order)
    if "copies" in kind:
        copies = np.repeat(random.uniform(0, 10, (items, 1)), 4, axis=1)
        slips = random.random(copies.shape) < 0.1 * ("near" in kind)
        table = np.hstack([table, np.where(slips, random.uniform(0, 10, copies.shape), copies)])
    elif "models" in kind:
        shared = random.normal(0, 1.6 if "weak" in kind else 0.3, (items, 1))
        table = np.hstack([table, truth[:, None] + shared + random.normal(0, 0.4, (items, 5))])
    return truth, np.rint(2 * table.clip(0, 10)) / 2


def tag_crowd(kind: str, random: np.random.Generator, items: int = 400, tags: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """The true tags, and [items, graders, tags] ticks."""
    items = 30 if kind == "few items" else items
    truth = random.random((items, tags)) < np.geomspace(0.3, 0.02, tags)

    def ticks(seen: np.ndarray, hit: np.ndarray | float, slip: np.ndarray | float, graders: int) -> np.ndarray:
        return (random.random((items, graders, tags)) < np.where(seen, hit, slip)).astype(float)

    hit, slip = random.uniform([0.55, 0.005], [0.98, 0.08], (PEOPLE, 2)).T[:, :, None]
    if kind == "alike":
        hit[:], slip[:] = 0.8, 0.04
    elif kind == "spammers":
        hit[:5] = slip[:5] = 0.3
    table = _some(
        ticks(truth[:, None], hit, slip, PEOPLE),
        3,
        random.random((items, PEOPLE)) - ("panel" in kind) * (np.arange(PEOPLE) < 3),
    )
    if kind == "copies":
        table = np.hstack([table, np.repeat(ticks(truth[:, None], 0.4, 0.2, 1), 4, axis=1)])
    elif "models" in kind:
        table = np.hstack([table, ticks(ticks(truth[:, None], 0.65, 0.08, 1) > 0, 0.95, 0.005, 4)])
    return truth, table
