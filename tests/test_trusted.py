"""Kernel EM in a run: trusted labels, validation labels, and the model that is served."""

import numpy as np
import pytest
from project import CLASSES, FINETUNE, Project, read_rows, write_rows

from whosaid.config.learning import Learning
from whosaid.config.method_registry import TABLE_1
from whosaid.core.errors import InputError
from whosaid.data.snapshot import NO_LABEL
from whosaid.evaluation.scoring import Targets
from whosaid.evaluation.selection import Candidates
from whosaid.evaluation.stored_fits import FitDetails, Fitted
from whosaid.inference.classifier import Classifier
from whosaid.registry.locate import CLASSIFIER_IN_MODEL

METHODS = ("methods=[bn, kernel-em]", "replicates=1")


def trusting(project, rows):
    write_rows(project.folder / "trusted.csv", rows)
    return f"data.trusted={project.folder / 'trusted.csv'}"


def with_trusted_labels(folder):
    """Images 0 to 19 have a trusted label and no grade, and 20 to 39 both."""
    project = Project(folder)
    project.grades = [row for row in project.grades if row["image_id"] >= "im020"]
    return project, trusting(project, project.reference[:40])


def served_equals_evaluated(project, evaluation):
    classifier = Classifier(project.package(evaluation, "kernel-em") / CLASSIFIER_IN_MODEL)
    rows = classifier.classify([project.picture(image_id).read_bytes() for image_id in project.ids[160:]])
    served = np.array([[row[f"p_{name}"] for name in CLASSES] for row in rows])
    truth = [CLASSES.index(row["grade"]) for row in project.reference[160:]]
    scores = evaluation["results"]["methods"]["kernel-em"]["test"]
    assert -np.log(served[np.arange(60), truth]).mean() == pytest.approx(scores["nll"]["mean"], abs=1e-4)


def test_the_default_is_table_1_and_kernel_em_and_the_preset_is_the_papers():
    assert Learning().method_names() == [*TABLE_1, "vote-regression", "kernel-em"]
    paper = Learning(preset="paper")
    assert "kernel-em" not in paper.method_names() and not paper.evaluation.learn_from_validation


def test_trusted_labels_teach_kernel_em_alone_and_test_labels_nothing(tmp_path):
    project, trusted = with_trusted_labels(tmp_path)
    project.run(*METHODS)
    without = project.stored_arrays()
    evaluation = project.run(*METHODS, trusted)
    learned = project.stored_arrays()
    assert evaluation["results"]["selected"] == "kernel-em"
    assert evaluation["results"]["data"]["images"] == {"train": 100, "trusted": 20, "val": 40, "test": 60}
    changed = {name.split("/")[0] for name in without if not np.array_equal(without[name], learned.get(name))}
    assert changed == {"estimator"}
    consensus = {row["image_id"]: row["grade"] for row in read_rows(*project.at("evaluation/consensus.csv"))}
    assert all(consensus[row["image_id"]] == row["grade"] for row in project.reference[20:40])
    served_equals_evaluated(project, evaluation)

    for row, grade in zip(project.reference[160:], np.random.default_rng(0).choice(CLASSES, 60), strict=True):
        row["grade"] = grade
    trusted = trusting(project, project.reference[:40] + [row | {"split": "train"} for row in project.reference[160:]])
    scrambled = project.run(*METHODS, trusted, "retrain.force=true")
    assert scrambled["results"]["reused"] == [] and scrambled["recipes"] == evaluation["recipes"]
    assert scrambled["results"]["selected"] == "kernel-em"
    assert all(np.array_equal(array, learned[name]) for name, array in project.stored_arrays().items())
    assert any("are test items" in warning for warning in scrambled["results"]["warnings"])

    del project.reference[-5:]
    again = project.run(*METHODS, trusting(project, project.reference[:40]))["results"]
    assert again["reused"] == ["bn", "vote-regression", "kernel-em"]
    assert again["adjudicated_labels"] == {"bn": 0, "vote-regression": 80, "kernel-em": 80}
    assert len(project.stored_arrays()["estimator/predictions/kernel-em/0.npz:test"]) == 55


@pytest.mark.parametrize("learns", [True, False])
def test_validation_labels_are_learned_unless_the_config_says_no(project, learns):
    overrides = ("methods=[kernel-em]", f"evaluation.learn_from_validation={learns}")
    project.run(*overrides)
    before = project.stored_arrays()["estimator/predictions/kernel-em/0.npz:test"]
    for row, grade in zip(project.reference[120:160], np.random.default_rng(0).choice(CLASSES, 40), strict=True):
        row["grade"] = grade
    results = project.run(*overrides)["results"]
    assert np.array_equal(project.stored_arrays()["estimator/predictions/kernel-em/0.npz:test"], before) != learns
    assert results["registered"]["val"]["error"] > 55  # no fit is scored on a label that it saw


def test_a_fine_tuned_run_fits_it_on_the_networks_embeddings(tmp_path):
    project, trusted = with_trusted_labels(tmp_path)
    evaluation = project.run(*METHODS, *FINETUNE, trusted, "evaluation.flips=true", "training.epochs=2")
    assert evaluation["results"]["methods"]["kernel-em"]["test"]["error"]["mean"] < 20
    served_equals_evaluated(project, evaluation)
    with pytest.raises(InputError, match="needs a fine-tuned network"):
        project.config(*FINETUNE, "methods=[kernel-em]")


def test_one_sheet_serves_as_reference_and_trusted_labels(project):
    snapshot = project.ingest(trusting(project, project.reference))
    assert (snapshot.images["label"].to_numpy() != NO_LABEL).tolist() == [True] * 160 + [False] * 60
    assert not any("trusted" in warning for warning in snapshot.manifest.warnings)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("im000", "zero"), ("im000", "one")], "two different adjudicated labels"),
        ([("im120", "no such class")], "two different adjudicated labels"),
        ([("im000", "no such class")], "no such class"),
    ],
)
def test_bad_trusted_labels_are_refused(project, rows, message):
    with pytest.raises(InputError, match=message):
        project.ingest(trusting(project, [{"image_id": image_id, "grade": grade} for image_id, grade in rows]))


@pytest.mark.parametrize(("right", "selected"), [(0.78, "kernel-em"), (0.55, "majority")])
def test_a_method_that_is_clearly_better_through_the_graders_is_served(right, selected):
    random = np.random.default_rng(0)
    truth = random.integers(2, size=500)

    def answers(accuracy):
        return 0.1 + 0.8 * np.eye(2)[np.where(random.random(500) < accuracy, truth, 1 - truth)]

    def fitted(name, probabilities):
        details = FitDetails(method=name, replicate=0, settings={}, best_epoch=0, curve=[])
        return [Fitted(details, lambda split: probabilities)]

    fits = {"majority": fitted("majority", answers(0.8)), "kernel-em": fitted("kernel-em", answers(right))}
    graded = answers(0.9)
    targets = Targets(["a", "b"], [], False, graded, graded.round(), graded)
    assert Candidates(Learning(methods=list(fits)), fits, targets, graded).choose() == (selected, 0)
