import numpy as np
import pytest
from project import read_rows

from whosaid.consensus.votes import Votes
from whosaid.consensus.welinder import PRIOR_RIGHT, PRIOR_WRONG, welinder_perona
from whosaid.simulation.graders import Crowd, simulate_grades


def plain_em(votes, iterations):
    """The same model in products of probabilities, a grade at a time."""
    k = votes.n_classes
    grades = list(zip(votes.image, votes.grader, votes.label, votes.weight, strict=True))
    posterior = votes.mean_opinions()
    for _ in range(iterations):
        right, seen = np.zeros((2, votes.n_graders, k))
        for image, grader, label, weight in grades:
            right[grader, label] += weight * posterior[image, label]
            seen[grader] += weight * posterior[image]
        if k > 2:
            right, seen = (np.repeat(x.sum(axis=1, keepdims=True), k, axis=1) for x in (right, seen))
        accuracy = (right + PRIOR_RIGHT) / (seen + PRIOR_RIGHT + PRIOR_WRONG)
        joint = np.tile(posterior.sum(axis=0) + 1, (votes.n_images, 1))
        for image, grader, label, weight in grades:
            joint[image] *= (
                np.where(np.arange(k) == label, accuracy[grader], (1 - accuracy[grader]) / (k - 1)) ** weight
            )
        posterior = joint / joint.sum(axis=1, keepdims=True)
    return posterior


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_em_agrees_with_a_plain_version(classes):
    labels = np.random.default_rng(classes).integers(classes, size=40)
    grades = simulate_grades(labels, classes, Crowd(graders=6, repeat_share=0.3), seed=classes)
    votes = Votes.collapsed(grades.image, grades.grader, grades.label, 40, classes)
    found = welinder_perona(votes, max_iterations=8, tolerance=0).posterior
    np.testing.assert_allclose(found, plain_em(votes, 8), atol=1e-10)


def test_one_graders_repeats_lose_to_two_other_graders():
    votes = Votes.collapsed([0] * 5, [0, 0, 0, 1, 2], [0, 0, 0, 1, 1], 1, 3)
    np.testing.assert_allclose(votes.mean_opinions(), [[1 / 3, 2 / 3, 0]])
    assert welinder_perona(votes).posterior.argmax() == 1


def test_two_classes_do_not_collapse_on_bluebirds(real_data):
    grades, gold = (read_rows(real_data / "label_only" / "bluebirds" / name) for name in ("grades.csv", "gold.csv"))
    (images, image), (_, grader), (classes, label) = (
        np.unique([row[name] for row in grades], return_inverse=True) for name in ("image_id", "grader_id", "grade")
    )
    posterior = welinder_perona(Votes.collapsed(image, grader, label, len(images), 2)).posterior
    found = dict(zip(images, classes[posterior.argmax(axis=1)], strict=True))
    assert np.mean([found[row["image_id"]] == row["grade"] for row in gold]) > 0.87
