"""Simulated graders for images whose true classes are known.

Each grader has a confusion matrix, made of a skill and a lean toward some classes. A reading is hurried (fast, and
the grader's habitual answer), or repeats the opinion that the grader formed of this image, or is a fresh draw from
the matrix. The level of noise and the share of repeated opinions are solved for, so that the expected figures are the
ones asked for on these very images.

Or the graders are classifiers of unequal strength, as in Collier et al.'s ImageNet experiment. Their mistakes depend on
the item, and they share many of them, as people do.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pydantic import Field
from scipy.optimize import brentq
from scipy.special import ndtri, softmax
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from whosaid.config.section import Section
from whosaid.core.errors import InputError

_MOST_COMPONENTS = 128


class Crowd(Section):
    graders: int = Field(20, ge=1, description="how many graders there are")
    grades_per_image: float = Field(3, ge=1, description="graders an item, on average")
    accuracy: float = Field(0.7, gt=0, lt=1, description="the share of unhurried grades that are right")
    agreement: float | None = Field(None, gt=0, lt=1, description="between two graders; replaces accuracy")
    self_agreement: float | None = Field(None, gt=0, le=1, description="between one grader's two readings")
    skill_spread: float = Field(0.4, ge=0, description="how much graders differ in skill")
    class_bias: float = Field(0.5, ge=0, description="how strongly each grader leans toward some classes")
    workload_spread: float = Field(1.0, ge=0, le=5, description="how unequal the workloads are")
    repeat_share: float = Field(0.05, ge=0, le=1, description="the share of opinions that are read twice")
    hurried_share: float = Field(0.0, ge=0, lt=1, description="the share of grades given fast and without looking")
    seconds: float = Field(20, gt=0, description="the usual time for a grade")
    ordinal: bool = Field(False, description="mistakes fall on neighbouring classes")


PROFILES = {
    "default": Crowd(),
    # Guan et al.: 54 doctors, of whom 30 graded 1,000 or more of 126,522 items, agree 55.4% and 70.7% of the time.
    "paper": Crowd(
        graders=54,
        grades_per_image=4.5,
        agreement=0.554,
        self_agreement=0.707,
        skill_spread=0.25,
        workload_spread=2.0,
        repeat_share=0.1,
        ordinal=True,
    ),
}


@dataclass(frozen=True)
class SimulatedGrades:
    image: np.ndarray
    grader: np.ndarray
    label: np.ndarray
    seconds: np.ndarray | None = None
    confidence: np.ndarray | None = None


def simulate_grades(labels: np.ndarray, n_classes: int, crowd: Crowd, seed: int) -> SimulatedGrades:
    random = np.random.default_rng(seed)
    image, grader = assign_graders(len(labels), crowd, random)
    truth, rows = labels[image], np.arange(len(image))
    confusion_at = _confusions(n_classes, crowd, random)
    habit = random.integers(n_classes, size=crowd.graders)

    def answers(careful: np.ndarray) -> np.ndarray:
        return (1 - crowd.hurried_share) * careful + crowd.hurried_share * np.eye(n_classes)[habit[grader]]

    if crowd.agreement is None:
        level = _solve(lambda x: confusion_at(x)[grader, truth, truth].mean(), crowd.accuracy, "accuracy")
    else:
        level = _solve(
            lambda x: _agreement(image, answers(confusion_at(x)[grader, truth])), crowd.agreement, "agreement"
        )
    careful = confusion_at(level)[grader, truth]
    steadiness = _steadiness(careful, answers(careful), crowd)

    opinion = draw(careful, random)
    readings = np.sort(np.concatenate([rows, rows[random.random(len(rows)) < crowd.repeat_share]]))
    label = np.where(random.random(len(readings)) < steadiness, opinion[readings], draw(careful[readings], random))
    hurried = random.random(len(readings)) < crowd.hurried_share
    pace = crowd.seconds * random.lognormal(0, 0.3, crowd.graders)
    seconds = pace[grader[readings]] * random.lognormal(0, 0.4, len(readings)) * np.where(hurried, 0.1, 1)
    label = np.where(hurried, habit[grader[readings]], label)
    return SimulatedGrades(image[readings], grader[readings], label, seconds.round(2))


def assign_graders(n_items: int, crowd: Crowd, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Distinct graders for each item, drawn in proportion to log-normal workloads."""
    if crowd.grades_per_image > crowd.graders:
        raise InputError(
            f"{crowd.graders} graders cannot give {crowd.grades_per_image:g} opinions an item. Add graders."
        )
    log_workload = crowd.workload_spread * ndtri((np.arange(crowd.graders, 0, -1) - 0.5) / crowd.graders)
    counts = np.floor(crowd.grades_per_image + random.random(n_items)).astype(int)
    chosen = [np.argsort(-(log_workload + random.gumbel(size=crowd.graders)))[:count].copy() for count in counts]
    return np.repeat(np.arange(n_items), counts), np.concatenate(chosen)


def _confusions(n_classes: int, crowd: Crowd, random: np.random.Generator) -> Callable[[float], np.ndarray]:
    """From the log of the crowd's skill to its [graders, true class, answer] matrices."""
    skill = random.lognormal(0, crowd.skill_spread, (crowd.graders, 1, 1))
    steps = np.arange(n_classes) - np.arange(n_classes)[:, None]
    if crowd.ordinal:
        closeness = -np.abs(steps)
        lean = crowd.class_bias * random.normal(size=(crowd.graders, 1, 1)) * np.sign(steps)
    else:
        closeness = -np.abs(np.sign(steps))
        lean = 2 * crowd.class_bias * random.normal(size=(crowd.graders, 1, n_classes))
    return lambda level: softmax(np.exp(level) * skill * closeness + lean, axis=2)


def _agreement(image: np.ndarray, answers: np.ndarray) -> float:
    """Expected, over all pairs of graders who share an item."""
    counts = np.bincount(image)
    if counts.max() < 2:
        raise InputError("Graders can agree only with more than one grade an item. Raise grades_per_image.")
    totals = np.add.reduceat(answers, np.cumsum(counts) - counts)
    return ((totals**2).sum() - (answers**2).sum()) / (counts * (counts - 1)).sum()


def _solve(figure: Callable[[float], float], wanted: float, name: str) -> float:
    lowest, highest = figure(-8), figure(8)
    if not lowest < wanted < highest:
        raise InputError(f"These graders can reach an {name} from {lowest:.3f} to {highest:.3f}, not {wanted:g}.")
    return brentq(lambda level: figure(level) - wanted, -8, 8, xtol=1e-4)


def _steadiness(careful: np.ndarray, answers: np.ndarray, crowd: Crowd) -> float:
    """How often an unhurried reading repeats the grader's own opinion."""
    if crowd.self_agreement is None:
        return 0.7
    lowest = (answers**2).sum(axis=1).mean()
    room = (1 - crowd.hurried_share) ** 2 * (1 - (careful**2).sum(axis=1).mean())
    if not lowest <= crowd.self_agreement <= lowest + room + 1e-9:
        raise InputError(
            f"These graders can reach a self-agreement from {lowest:.3f} to {lowest + room:.3f}, "
            f"not {crowd.self_agreement:g}."
        )
    return float(np.sqrt((crowd.self_agreement - lowest) / room))


def draw(distributions: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return (distributions.cumsum(axis=1)[:, :-1] < random.random((len(distributions), 1))).sum(axis=1)


def grades_by_models(
    embeddings: np.ndarray, labels: np.ndarray, n_classes: int, crowd: Crowd, seed: int
) -> SimulatedGrades:
    """Each grader is a logistic regression. The weakest sees two principal components, and the strongest all.

    A grade is drawn from the prediction of a copy that was trained on the other half of the items. Its `confidence` is
    the probability that it was drawn with.
    """
    random = np.random.default_rng(seed)
    image, grader = assign_graders(len(labels), crowd, random)
    components = PCA(min(_MOST_COMPONENTS, *embeddings.shape), random_state=seed).fit_transform(embeddings)
    components /= components[:, 0].std() + 1e-12
    widths = random.permutation(np.geomspace(components.shape[1], 2, crowd.graders).round().astype(int))
    half = random.permutation(len(labels)) % 2
    predicted = np.zeros((len(image), n_classes))
    for model, width in enumerate(widths):
        for side in (0, 1):
            own, taught = (grader == model) & (half[image] == side), half != side
            if own.any():
                fitted = LogisticRegression(max_iter=300).fit(components[taught, :width], labels[taught])
                predicted[np.ix_(own, fitted.classes_)] = fitted.predict_proba(components[image[own], :width])
    label = draw(predicted, random)
    return SimulatedGrades(image, grader, label, confidence=predicted[np.arange(len(label)), label].round(3))
