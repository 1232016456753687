"""The search that each network gets in a run."""

from dataclasses import replace

import numpy as np
import pytest

from whosaid.config import Config
from whosaid.config.learning import Learning
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.consensus.opinions import Opinions
from whosaid.data.simulation import Crowd, simulate_grades
from whosaid.data.stored_consensus import RunConsensus
from whosaid.training.cross_validation import Search
from whosaid.training.dataset import Dataset
from whosaid.training.devices import Devices
from whosaid.training.fits import MethodFits

FILES = {"data": {"grades": "g", "items": "i", "reference": "r"}}


@pytest.mark.parametrize(
    ("settings", "searched"),
    [
        ({}, ["bn", "dn"]),
        ({"training": {"epochs": 5}}, ["bn", "dn"]),
        ({"training": {"learning_rate": 0.001}}, []),  # the default's own value
        ({"per_method": {"dn": {"shared_l2": 0.5}}}, ["bn"]),
        ({"training": {"search": False}}, []),
        ({"preset": "paper", "backbone": {"mode": "frozen"}}, []),
    ],
)
def test_a_set_key_ends_the_search_also_after_the_journey_to_a_task(settings, searched):
    config = Config.model_validate_json(Config.model_validate(FILES | settings).model_dump_json())
    assert [name for name in ("bn", "dn") if config.training_for(name).is_searched] == searched


def test_the_search_frees_a_network_that_the_defaults_hold_back():
    """The class is the quadrant's parity, which cannot be told with one of the two features dropped."""
    points = np.random.default_rng(0).normal(size=(900, 2))
    labels = (points.prod(axis=1) > 0).astype(int)
    grades = simulate_grades(labels[:400], 2, Crowd(graders=6, accuracy=0.8, class_bias=0), seed=0)
    votes = Opinions.collapsed(grades.image, grades.grader, grades.label, 400, 2)
    splits = {"train": points[:400], "val": points[400:410], "test": points[410:]}
    found = {}
    for search in (False, True):
        config = Learning.model_validate({"training": {"search": search, "epochs": 20, "width": 32}})
        # Ten validation items with wrong grades must not end the training early.
        data = replace(Dataset.of_arrays(config, splits, votes, 1 - labels[400:410]), adjudicated_validation=False)
        fitted = MethodFits(config, data, Devices.single()).fitted("bn", 0)
        right = (fitted.probabilities("test").argmax(axis=1) == labels[410:]).mean()
        found[search] = right, fitted.details.settings["backbone_dropout"]
    assert found[True][0] > max(0.88, found[False][0] + 0.05)
    assert (found[False][1], found[True][1]) == (0.5, 0.0)


def test_the_search_does_not_reward_recognising_a_patient():
    """Each patient has four nearly equal pictures and a random class, so training longer helps only to recall them."""
    random = np.random.default_rng(0)
    patient = np.repeat(np.arange(150), 4)
    labels = random.integers(2, size=150)[patient]
    points = random.normal(size=(150, 128))[patient] + 0.05 * random.normal(size=(600, 128))
    grades = simulate_grades(labels, 2, Crowd(graders=6, accuracy=0.9, class_bias=0), seed=0)
    votes = Opinions.collapsed(grades.image, grades.grader, grades.label, 600, 2)
    config = Learning.model_validate({"training": {"epochs": 20, "width": 32}})
    data = Dataset.of_arrays(config, {"train": points, "val": points[:10]}, votes, labels[:10])
    losses = {}
    for name, groups in (("by picture", np.arange(600)), ("by patient", patient)):
        items = replace(LabelledItems.graded(points, votes), groups=groups)
        consensus = RunConsensus.of_embeddings(items, points[:10], config.seed)
        trials = []

        def remember(_, trial, trials=trials):
            trials.append(trial())
            return trials[-1]

        Search(config, replace(data, consensus=consensus, adjudicated_validation=False)).choose("bn", remember)
        losses[name] = min(sum(map(min, curves)) for curves in trials) / 600
    assert losses["by picture"] < np.log(2) / 2
    assert losses["by patient"] == pytest.approx(np.log(2), abs=0.08)
