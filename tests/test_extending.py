"""The example of docs/extending.md, as a package of a user's own."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from slow import SLOW

import whosaid
from whosaid.config.method_registry import ENSEMBLE, METHODS
from whosaid.core.errors import InputError

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
FILES = dict(re.findall(r"(?s)```python\n# (my_methods/\S+)\n(.*?)```", PAGE))


def write_package(folder, name="my_methods", change=("", "")):
    for path, text in FILES.items():
        file = folder / path.replace("my_methods", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text.replace("my_methods", name).replace(*change))
    importlib.invalidate_caches()


@pytest.fixture
def site(tmp_path, monkeypatch):
    write_package(tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(METHODS, "_added", {})
    return tmp_path / "site"


def test_the_example_passes_the_checks(site):
    assert whosaid.check_method("my_methods:SMOOTHED", smoothing=0.2) is None


@pytest.mark.parametrize(
    ("number", "change", "fault"),
    [
        (0, ("tf.nn.softmax(", "("), "sum to 1"),
        (1, ('batch["target"]', 'tf.reverse(batch["target"], [1])'), "must learn"),
        (2, ("share = self.settings.smoothing", "share = 0.1 * tf.random.uniform([])"), "from the seed alone"),
        (
            3,
            (
                'softmax(self.head(batch["representation"]))}',
                'softmax(self.head(batch["representation"] - tf.reduce_mean(batch["representation"], 0)))}',
            ),
            "Served alone",
        ),
    ],
)
def test_the_checks_find_a_broken_method(site, number, change, fault):
    write_package(site, f"broken_{number}", change)
    with pytest.raises(AssertionError, match=fault):
        whosaid.check_method(f"broken_{number}:SMOOTHED")


@pytest.mark.parametrize(
    ("number", "change", "fault"),
    [
        (0, ("self.head.build((None, width))", ""), "its Dense layer has no weights yet"),
        (1, ("class SmoothedNet", "class Other"), "SmoothedNet cannot be imported"),
    ],
)
def test_a_slip_in_a_method_is_named(site, number, change, fault):
    write_package(site, f"slipped_{number}", change)
    with pytest.raises(InputError, match=fault):
        whosaid.check_method(f"slipped_{number}:SMOOTHED")


def test_entries_that_cannot_be_used_are_refused(site, project):
    write_package(site, "twin")
    with pytest.raises(InputError, match="both named smoothed"):
        project.config('methods=["my_methods:SMOOTHED", "twin:SMOOTHED"]')
    write_package(site, "untyped", ("settings=Settings", "settings=dict"))
    with pytest.raises(InputError, match="must be a subclass"):
        project.config('methods=["untyped:SMOOTHED"]')


def test_a_method_can_read_the_single_grades(site):
    write_package(
        site, "by_grade", ("    def __init__(self, data", "    per_grade = True\n\n    def __init__(self, data")
    )
    file = site / "by_grade" / "network.py"
    loss = """logits = tf.gather(self.head(batch["representation"]), batch["term_image"])
        return self.sum_terms(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["term_label"], logits), batch)\n"""
    file.write_text(re.sub(r"(?s)share = self.settings.*?\n\n", loss + "\n", file.read_text()))
    assert whosaid.check_method("by_grade:SMOOTHED") is None


@SLOW
@pytest.mark.parametrize("name", [name for name in METHODS if name != ENSEMBLE])
def test_our_own_methods_pass_the_checks(name):
    assert whosaid.check_method(name) is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["per_method.smoothed.smoothing=2"], "per_method.smoothed.smoothing: Input should be less than 1"),
        (["per_method.smoothed.smothing=0"], "Did you mean 'smoothing'"),
        (["per_method.bn.smoothing=0"], "not a key of per_method.bn"),
        (["methods=[my_methodz:SMOOTHED]"], "cannot be imported .*No module named 'my_methodz'"),
        (["methods=[my_methods:Settings]"], "is not a whosaid.MethodEntry"),
    ],
)
def test_its_settings_and_its_path_are_validated(site, project, overrides, message):
    with pytest.raises(InputError, match=message):
        project.config("methods=[bn, my_methods:SMOOTHED]", *overrides)


def test_it_joins_a_run_by_entry_point_and_is_served_without_its_package(site, project):
    record = site / "my_methods-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: my-methods\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[whosaid.methods]\nsmoothed = my_methods:SMOOTHED\n")
    project.settings |= {"methods": ["smoothed"], "replicates": 1, "per_method": {"smoothed": {"smoothing": 0.2}}}
    whosaid_command, output = [sys.executable, "-m", "whosaid"], project.folder / "out"
    run = [*whosaid_command, "run", project.write(), "--output", output]
    subprocess.run(run, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    results = json.loads((output / "results.json").read_text())
    assert (results["selected"], results["registered"]["test"]["error"] < 30) == ("smoothed", True)
    predict = ["predict", results["model_uri"], project.picture("im000"), "--output", output / "p.csv"]
    subprocess.run([*whosaid_command, *predict], check=True)
    assert "im000,zero," in (output / "p.csv").read_text()


MEANS = """
import numpy as np
import whosaid
from pydantic import BaseModel

class Settings(BaseModel):
    sharpness: float = 1.0

class Centres:
    def __init__(self, centres):
        self.centres = centres
    def probabilities(self, embeddings):
        distances = ((embeddings[:, None] - self.centres) ** 2).sum(axis=2)
        closeness = np.exp(distances.min(axis=1, keepdims=True) - distances) + 1e-9
        return closeness / closeness.sum(axis=1, keepdims=True)
    def save(self, file):
        np.savez(file, self.centres)
    @classmethod
    def load(cls, file):
        return cls(np.load(file)["arr_0"])

class NearestMean(whosaid.Estimator):
    def fit(self, items):
        shares = items.votes.mean_opinions() ** self.settings.sharpness
        return Centres(shares.T @ items.embeddings / shares.sum(axis=0)[:, None])

MEANS = whosaid.EstimatorEntry("my_means:NearestMean", settings=Settings)
"""


def test_methods_without_a_network_are_checked_cached_and_served(site, project):
    (site / "my_means.py").write_text(MEANS)
    assert whosaid.check_method("my_means:MEANS", sharpness=2) is None
    overrides = ('methods=["my_methods.others:FOREST", "my_means:MEANS"]', "per_method.means.sharpness=2")
    evaluation = project.run(*overrides)
    assert evaluation["training"]["means"]["fits"][0]["settings"]["sharpness"] == 2
    pictures = [project.picture(name).read_bytes() for name in project.ids[160:]]
    truth = [row["grade"] for row in project.reference[160:]]
    for method in ("forest", "means"):
        folder = project.package(evaluation, method)
        grades = mlflow.pyfunc.load_model(str(folder)).predict(pd.DataFrame({"image": pictures}))["grade"]
        error = 100 * np.mean(np.array(grades) != truth)
        assert error == pytest.approx(evaluation["results"]["methods"][method]["test"]["error"]["mean"]) and error < 40
        assert ("scikit-learn==" in (folder / "requirements.txt").read_text()) == (method == "forest")
    assert project.run(*overrides, "per_method.means.sharpness=3")["results"]["reused"] == ["forest"]
