"""The search that each network gets in a run."""

from dataclasses import replace

import numpy as np
import pytest

from whosaid.config import Config
from whosaid.config.learning import Learning
from whosaid.consensus.votes import Votes
from whosaid.data.simulation.crowd import Crowd, simulate_grades
from whosaid.training.dataset import Dataset
from whosaid.training.devices import Devices
from whosaid.training.fits import MethodFits

FILES = {"data": {"grades": "g", "images": "i", "reference": "r"}}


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
    votes = Votes.collapsed(grades.image, grades.grader, grades.label, 400, 2)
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
