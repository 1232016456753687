"""All stages in this process, for every method in the table."""

import json
import shutil

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from project import CLASSES, FINETUNE, Project, read_rows
from sklearn.metrics import log_loss, roc_auc_score, zero_one_loss
from slow import RUNS_SLOW

from whosaid.cli.main import main
from whosaid.config.method_registry import METHODS
from whosaid.core.errors import RunError
from whosaid.data.prepared import load_rows
from whosaid.data.simulation import Crowd
from whosaid.data.snapshot import Snapshot
from whosaid.data.stored_consensus import RunConsensus
from whosaid.evaluation.results import Evaluated, format_table
from whosaid.evaluation.stored_fits import StoredPredictions
from whosaid.inference.classifier import Classifier
from whosaid.registry.locate import CLASSIFIER_IN_MODEL
from whosaid.stages.evaluate import candidates_of

SETTINGS = ("methods=all", "evaluation.flips=true", "privileged=[grader_id, seconds, experience]")
# One for each way in which a method depends on the trunk, the grades or another fit.
SAMPLE = ("bn-welinder", "dn", "iwdn", "mean-imputation", "distilled-tram", "het-dropout", "coinnet", "kernel-em")
FINETUNED = [name for name, entry in METHODS.items() if not entry.needs_frozen] if RUNS_SLOW else SAMPLE
EVERY_FIT = [("trained", name) for name in METHODS] + [("finetuned", name) for name in FINETUNED]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trained"))
    return project, project.run(*SETTINGS)


@pytest.fixture(scope="module")
def finetuned(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finetuned"))
    return project, project.run(*SETTINGS, *FINETUNE, "replicates=1", f"methods=[{', '.join(FINETUNED)}]")


@pytest.mark.parametrize(("mode", "method"), EVERY_FIT)
def test_predict_on_raw_pictures_scores_what_evaluation_reported(request, tmp_path, mode, method):
    project, evaluation = request.getfixturevalue(mode)
    reported = {name: v["replicates"][-1] for name, v in evaluation["results"]["methods"][method]["test"].items()}
    model = project.package(evaluation, method, evaluation["recipes"][method][-1]["members"][0]["replicates"][0])
    pictures = [str(project.picture(image_id)) for image_id in project.ids[160:]]
    assert main(["predict", str(model), *pictures, "--output", f"{tmp_path}/p.csv"]) == 0
    rows, truth = read_rows(tmp_path / "p.csv"), [row["grade"] for row in project.reference[160:]]
    assert [row["image_id"] for row in rows] == project.ids[160:]
    grades = [row["grade"] for row in rows]
    if METHODS[method].binary:
        truth = ["positive" if grade in CLASSES[2:] else "negative" for grade in truth]
        assert 100 * zero_one_loss(truth, grades) == pytest.approx(reported["binary_error"])
        assert 100 * roc_auc_score(truth, [float(row["p_positive"]) for row in rows]) == pytest.approx(
            reported["binary_auc"]
        )
    else:
        nll = log_loss(truth, [[float(row[f"p_{name}"]) for name in sorted(CLASSES)] for row in rows])
        assert (100 * zero_one_loss(truth, grades), nll) == pytest.approx(
            (reported["error"], reported["nll"]), abs=1e-5
        )


@pytest.mark.parametrize(("mode", "method"), EVERY_FIT)
def test_every_method_learns(request, mode, method):
    evaluation = request.getfixturevalue(mode)[1]
    figures = evaluation["results"]["methods"][method]["val"]
    curves = [[{f"val_{name}": own["mean"] for name, own in figures.items()}]]  # of a method without epochs
    if METHODS[method].family not in ("estimator", "ensemble"):
        curves = [fit["curve"] for fit in evaluation["training"][method]["fits"]]
    for curve in curves:
        assert max(point["val_binary_auc"] for point in curve) > 85
        assert min(point.get("val_error", 0) for point in curve) < 40  # chance is 75


def test_the_binary_baseline_gives_table_5_and_stops_on_auc(trained):
    results = trained[1]["results"]
    assert list(results["methods"]["bn-binary"]["test"]) == ["binary_error", "binary_auc", "spec_at_97_sens"]
    assert "binary loss" in format_table(Evaluated(**results))
    for fit in trained[1]["training"]["bn-binary"]["fits"]:
        aucs = [point["val_binary_auc"] for point in fit["curve"]]
        assert aucs[fit["best_epoch"] - 1] == pytest.approx(max(aucs))


def test_all_says_what_it_skipped(trained):
    project, evaluation = trained
    assert evaluation["results"]["skipped"] == {}
    skipped = project.config(*SETTINGS, *FINETUNE).inapplicable_methods()
    table = format_table(Evaluated(**evaluation["results"] | {"skipped": skipped}))
    assert "Skipped embedding-em, dn-em, tram-em, ensemble: it needs backbone.mode: frozen" in table


def test_the_ensemble_has_one_figure_and_is_calibrated_on_validation(trained):
    results = trained[1]["results"]
    assert len(results["methods"]["ensemble"]["test"]["qwk"]["replicates"]) == 1
    assert (results["selected"], sum(results["ensemble"].values())) == ("kernel-em", pytest.approx(1))
    project = trained[0]
    config, snapshot = (
        project.config("methods=[bn]", "evaluation.calibrate=false"),
        Snapshot.load(*project.at("snapshot")),
    )
    rows, consensus = load_rows(*project.at("features")), RunConsensus.load(*project.at("consensus"))
    fits = StoredPredictions.load(project.at("baseline/predictions")).fits
    plain = candidates_of(config, snapshot, rows, consensus, fits).validation["bn"]
    for before, after in zip(plain, results["methods"]["bn"]["val"]["nll"]["replicates"], strict=True):
        assert after < before["nll"]


def test_a_finished_stage_leaves_no_checkpoint(finetuned):
    assert list(finetuned[0].folder.glob("cache/checkpoints-v1/*")) == []


def test_a_loss_that_turns_nan_leaves_nothing_to_register(project):
    with pytest.raises(RunError, match="bn, replicate 0: the loss became NaN"):
        project.run(*FINETUNE, "methods=[bn]", "training.learning_rate=1e30")
    assert not project.at("baseline/models")[0].exists()


def test_held_back_labels_change_nothing_that_is_learned_or_chosen(trained, project):
    """Also shows that a second run from nothing repeats the first bit for bit."""
    for row in project.reference:
        if row["split"] == "test":
            row["grade"] = CLASSES[CLASSES.index(row["grade"]) - 1]
        elif row["split"] == "train":
            row["grade"] = "nonsense"
    del project.reference[:30]
    project.run(*SETTINGS, f"methods=[{', '.join(SAMPLE)}, dn-em]")
    arrays, expected = project.stored_arrays(), trained[0].stored_arrays()
    assert len(arrays) > 8 * len(SAMPLE)
    np.testing.assert_equal(arrays, {name: expected[name] for name in arrays})
    shutil.copytree(trained[0].folder / "cache", project.folder / "cache", dirs_exist_ok=True)  # the other fits
    first, second = trained[1], project.run(*SETTINGS)
    assert (second["training"], second["recipes"]) == (first["training"], first["recipes"])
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


@pytest.mark.parametrize("method", ["het-tram", "het-dropout", "full-marginalization"])
def test_exported_predictions_repeat(trained, method):
    project, evaluation = trained
    folder, pictures = (
        project.package(evaluation, method) / CLASSIFIER_IN_MODEL,
        [project.picture("im160").read_bytes()],
    )
    first, second = Classifier(folder), Classifier(folder)
    assert first.classify(pictures) == first.classify(pictures) == second.classify(pictures)


def test_a_single_head_skips_averaging_and_undefined_metrics_say_so(project):
    project.reference = [row for row in project.reference if row["split"] != "test" or row["grade"] in CLASSES[:2]]
    results = project.run("methods=[wdn]", "replicates=1", "heads.min_images=500")["results"]
    assert list(results["methods"]) == ["dn"]
    assert results["methods"]["dn"]["test"]["binary_auc"] == {"mean": None, "std": None, "replicates": [None]}
    table = format_table(Evaluated(**results))
    assert "Skipped wdn: there is a single head" in table
    assert "test_binary_auc is undefined" in table


def test_when_everyone_reads_everything_averaging_fits_on_validation(tmp_path):
    project = Project(tmp_path, Crowd(graders=3, grades_per_image=3))
    project.reference = project.reference[160:]  # so that validation has only opinions, too
    evaluation = project.run("methods=[wdn]", "replicates=1", "data.validation_share=0.3")
    assert "fitted on the validation split" in evaluation["results"]["warnings"][0]
    curve = evaluation["training"]["wdn"]["fits"][0]["curve"]
    assert curve[-1]["train_loss"] < curve[1]["train_loss"]


def test_two_classes_and_columns_that_say_nothing(project):
    for index, row in enumerate(project.grades):
        row |= {"ticket": f"t{index}", "blank": "", "constant": 5}
    for row in project.grades + project.reference:
        row["grade"] = int(row["grade"] in CLASSES[2:])
    project.settings |= {"classes": None, "positive_classes": [1], "privileged": ["ticket", "blank", "constant"]}
    results = project.run("methods=[het-tram]", "replicates=1")["results"]
    assert results["data"]["classes"] == ["0", "1"]
    assert results["registered"]["test"]["binary_auc"] > 80  # chance is 50
    assert sum("the same for every grade" in warning for warning in results["warnings"]) == 2
