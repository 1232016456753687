"""The consensus that weighs its own grader models, on simulated graders. test_consensus.py has the real sets."""

import numpy as np
import pytest
from simulated_grades import answers, busy_swapper, independent, rightness

from whosaid import find_consensus


def overconfidence(found, truth):
    return found.confidence.mean() - rightness(found, truth).mean()


@pytest.mark.parametrize("classes", [2, 8])
def test_with_few_grades_a_grader_it_keeps_up_with_the_vote(classes):
    draws = [independent(seed, 600, graders=300, classes=classes, accuracy=(0.6, 0.8)) for seed in range(10)]
    auto, vote = (np.mean([rightness(find_consensus(rows, m), t) for rows, t in draws]) for m in ("auto", "majority"))
    assert auto > vote - 0.005


def test_with_systematic_mistakes_it_keeps_up_with_dawid_skene():
    random = np.random.default_rng(0)
    truth, rows = random.integers(4, size=1500), []
    for grader, codes in enumerate(([0, 1, 2, 3], [0, 1, 1, 3], [0, 0, 2, 2], [1, 2, 3, 3], [0, 1, 2, 2])):
        rows += [(i, grader, codes[k]) for i, k in enumerate(answers(random, truth, 0.8, 4))]
    auto, matrix, vote = (rightness(find_consensus(rows, m), truth).mean() for m in ("auto", "dawid-skene", "majority"))
    assert auto > matrix - 0.005 > vote + 0.03


@pytest.mark.parametrize("per_image", [2, 3, 7])
def test_independent_graders_get_the_confidence_that_they_deserve(per_image):
    rows, truth = independent(per_image, 3000, per_image)
    assert abs(overconfidence(find_consensus(rows), truth)) < 0.025


def test_shared_mistakes_lower_the_confidence():
    rows, truth = independent(0, 1500, 9, accuracy=(0.7, 0.9), misleading=0.5)
    auto, matrix = (overconfidence(find_consensus(rows, method), truth) for method in ("auto", "dawid-skene"))
    assert matrix > 0.12
    assert abs(auto) < 0.7 * matrix


def test_mostly_lone_grades_do_not_vouch_for_themselves():
    rows, truth = independent(0, 4000, 2, graders=5, accuracy=(0.7, 0.7))
    rows = rows[::2] + rows[1:600:2]
    assert abs(overconfidence(find_consensus(rows), truth)) < 0.07


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("overlap", [0.3, 0.7, 1])
@pytest.mark.parametrize("known", [0, 10])
def test_one_busy_grader_with_swapped_codes_does_not_name_the_classes(classes, overlap, known):
    for seed in range(3):
        rows, truth = busy_swapper(seed, classes=classes, overlap=overlap)
        found = find_consensus(rows, known={f"{i:05d}": truth[i] for i in range(known)})
        assert rightness(found, truth).mean() > 0.85
        assert found.reliability["busy"] < 0.6 < min(found.reliability[f"good{j}"] for j in range(4))
        assert not found.warnings


def test_many_grades_are_held_out_in_one_small_fold():
    rows, truth = independent(0, 40_000)
    auto, matrix = (find_consensus(rows, method) for method in ("auto", "dawid-skene"))
    assert rightness(auto, truth).mean() > rightness(matrix, truth).mean() - 0.003
    assert abs(overconfidence(auto, truth)) < 0.015


def test_a_list_of_corrections_does_not_turn_the_consensus_round():
    rows, truth = independent(0, graders=4, classes=2, accuracy=(0.7, 0.8))
    wrong = np.flatnonzero(~rightness(find_consensus(rows), truth))[:40]
    assert rightness(find_consensus(rows, known={f"{i:05d}": truth[i] for i in wrong}), truth).mean() > 0.8
