"""All stages in this process, for every method in the table."""

import json

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from project import CLASSES, Project, read_rows
from sklearn.metrics import log_loss

from whosaid.cli.main import main
from whosaid.evaluation.table import format_table
from whosaid.methods.table import METHODS
from whosaid.simulation.graders import Crowd
from whosaid.stages.register import register
from whosaid.tracking.runs import PipelineRun

SETTINGS = ("methods=all", "evaluation.flips=true")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trained"))
    return project, project.run(*SETTINGS)


@pytest.mark.parametrize("method", METHODS)
def test_predict_on_raw_pictures_scores_what_evaluation_reported(trained, tmp_path, method):
    project, evaluation = trained
    pictures = [str(project.picture(image_id)) for image_id in project.ids[160:]]
    assert (
        main(["predict", str(project.package(evaluation, method, 1)), *pictures, "--output", f"{tmp_path}/p.csv"]) == 0
    )
    rows, truth = read_rows(tmp_path / "p.csv"), [row["grade"] for row in project.reference[160:]]
    assert [row["image_id"] for row in rows] == project.ids[160:]
    reported = evaluation["results"]["methods"][method]["test"]
    error = 100 * np.mean([row["grade"] != grade for row, grade in zip(rows, truth, strict=True)])
    nll = log_loss(truth, [[float(row[f"p_{name}"]) for name in sorted(CLASSES)] for row in rows])
    assert (error, nll) == pytest.approx(
        (reported["error"]["replicates"][1], reported["nll"]["replicates"][1]), abs=1e-5
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns(trained, method):
    for fit in trained[1]["training"][method]["fits"]:
        assert min(point["val_error"] for point in fit["curve"]) < 40  # chance is 75


def test_held_back_labels_change_nothing_that_is_learned_or_chosen(trained, project):
    """Also shows that a second run from nothing repeats the first bit for bit."""
    for row in project.reference:
        if row["split"] == "test":
            row["grade"] = CLASSES[CLASSES.index(row["grade"]) - 1]
        elif row["split"] == "train":
            row["grade"] = "nonsense"
    del project.reference[:30]
    first, second = trained[1], project.run(*SETTINGS)
    arrays = project.stored_arrays()
    assert len(arrays) > 8 * len(METHODS)
    np.testing.assert_equal(arrays, trained[0].stored_arrays())
    assert (second["training"], second["log_prior_shift"]) == (first["training"], first["log_prior_shift"])
    for key in ("selected", "selected_replicate"):
        assert second["results"][key] == first["results"][key]
    assert second["results"]["registered"]["test"] != first["results"]["registered"]["test"]


def test_the_mlflow_model_takes_bytes_and_one_bad_picture_fails_alone(trained):
    project, evaluation = trained
    model = mlflow.pyfunc.load_model(str(project.package(evaluation, "wdn")))
    assert model.metadata.metadata["classes"] == CLASSES
    found = model.predict(pd.DataFrame({"image": [project.picture("im160").read_bytes(), b"junk"]}))
    assert list(found.columns) == model.metadata.get_output_schema().input_names()
    good, bad = json.loads(json.dumps(found.to_dict("records"), allow_nan=False))
    assert good["confidence"] == good[f"p_{good['grade']}"] > 0.25
    assert (good["error"], bad["grade"]) == (None, None)
    assert "not a picture" in bad["error"]


def test_a_retried_registration_adds_nothing(trained, tmp_path):
    project, _ = trained
    config = project.config(*SETTINGS, f"tracking_uri=sqlite:///{tmp_path}/mlflow.db")
    run = PipelineRun(config, "key")
    parent = run.open(str(tmp_path / "artifacts"))
    models = project.at(*(f"{family}/models" for family in project.families))
    for _ in range(2):
        register(config, "key", models, "uri", *project.at("evaluation", "features"), tmp_path / "m", tmp_path / "r")
    assert len(run.client.search_model_versions()) == 1
    assert sorted(child.info.run_name for child in run.children(parent)) == sorted(METHODS)


def test_a_single_head_skips_averaging_and_undefined_metrics_say_so(project):
    project.reference = [row for row in project.reference if row["split"] != "test" or row["grade"] in CLASSES[:2]]
    results = project.run("methods=[wdn]", "replicates=1", "heads.min_images=500")["results"]
    assert list(results["methods"]) == ["dn"]
    assert results["methods"]["dn"]["test"]["binary_auc"] == {"mean": None, "std": None, "replicates": [None]}
    table = format_table(results)
    assert "wdn was skipped: there is a single head" in table
    assert "test_binary_auc is undefined" in table


def test_when_everyone_reads_everything_averaging_fits_on_validation(tmp_path):
    project = Project(tmp_path, Crowd(graders=3, grades_per_image=3))
    project.reference = project.reference[160:]  # so that validation has only opinions, too
    evaluation = project.run("methods=[wdn]", "replicates=1", "data.validation_share=0.3")
    assert "fitted on the validation split" in evaluation["results"]["warnings"][0]
    curve = evaluation["training"]["wdn"]["fits"][0]["curve"]
    assert curve[-1]["train_loss"] < curve[1]["train_loss"]
