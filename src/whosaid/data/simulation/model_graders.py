"""Classifiers of unequal strength as simulated graders, as in Collier et al.'s ImageNet experiment.

Their mistakes depend on the item, and they share many of them, as people do.
"""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from whosaid.data.simulation.crowd import Crowd, SimulatedGrades, assign_graders, draw

_MOST_COMPONENTS = 128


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
