"""What a run says of its graders and its consensus, with simulated graders and embeddings."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import softmax
from simulated_grades import busy_swapper, independent

from whosaid import InputError
from whosaid.consensus.graders.reliability import reliability
from whosaid.consensus.kernel_em.labelled import LabelledItems
from whosaid.data.snapshot import NO_LABEL, Snapshot, SnapshotManifest
from whosaid.data.stored_consensus import RunConsensus
from whosaid.evaluation.calibration import fit_temperature
from whosaid.evaluation.run_evidence import run_evidence, validation_evidence, validation_is_measured

VALIDATION = 150


class Run:
    """The last images validate. The consensus is found without any adjudicated label."""

    def __init__(self, grades, truth, adjudicated=slice(0), inverted=False, served_inverted=False):
        classes, count = truth.max() + 1, len(truth)
        labels = np.full(count, NO_LABEL)
        labels[adjudicated] = truth[adjudicated]
        self.truth = truth
        self.rows = {"train": np.arange(count - VALIDATION), "val": np.arange(count - VALIDATION, count)}
        ids = [f"{row:05d}" for row in range(count)]
        splits = ["train"] * (count - VALIDATION) + ["val"] * VALIDATION
        images = {"image_id": ids, "split": splits, "group": [""] * count, "label": labels}
        images |= {"source": ids, "position": [-1] * count}
        image, grader, label = zip(*sorted(grades), strict=True)
        table = {"row": np.array(image, int), "grader_id": grader, "label": np.array(label, int)}
        manifest = SnapshotManifest.model_construct(
            classes=tuple(map(str, range(classes))),
            positive_labels=[],
            validation="reference" if labels[-1] != NO_LABEL else "grades",
            passed=[],
            pictures="",
        )
        self.snapshot = Snapshot(pa.table(images), pa.table(table), manifest)
        self.embeddings = 2 * np.eye(8)[truth] + np.random.default_rng(0).standard_normal((count, 8))
        votes = self.snapshot.votes[0].of_items(np.arange(count) < count - VALIDATION)
        items = LabelledItems.graded(self.embeddings[:-VALIDATION].astype(np.float32), votes)
        found = RunConsensus.of_embeddings(items, self.embeddings[-VALIDATION:], seed=0)
        order = [1, 0, *range(2, classes)] if inverted else slice(None)
        posterior, logits = found.posterior[:, order], found.picture_logits[:, order]
        self.consensus = RunConsensus(found.manifest, posterior, logits)
        served = softmax(logits if served_inverted else found.picture_logits, axis=1)
        self.evidence = run_evidence(self.snapshot, self.rows, self.consensus, served, False)

    def accuracy(self):
        return np.mean(self.evidence.posterior.argmax(axis=1) == self.truth[np.array(self.evidence.names.images, int)])


def one_grade_each(seed=0):
    return independent(seed, 1500, 1, graders=5, accuracy=(0.7, 0.7))


def test_the_pictures_alone_measure_no_grader():
    run = Run(*one_grade_each())
    found = reliability(run.evidence)
    assert (found.crowd, set(found.status)) == (None, {"not measurable"})
    assert np.isnan(found.accuracy.value).all()
    assert not validation_is_measured(run.snapshot)
    assert ["not measurable" in warning for warning in run.evidence.backlog.warnings] == [True, True]


@pytest.mark.parametrize("adjudicated", [slice(150), slice(-VALIDATION, None)], ids=["trusted", "validation"])
def test_adjudicated_labels_do(adjudicated):
    found = [reliability(Run(*one_grade_each(seed), adjudicated).evidence) for seed in range(6)]
    assert np.mean([own.crowd for own in found]) == pytest.approx(0.7, abs=0.03)
    assert np.mean([(own.accuracy.low < 0.7) & (own.accuracy.high > 0.7) for own in found]) >= 0.9


def test_trusted_labels_let_lone_grades_calibrate():
    run = Run(*one_grade_each(), slice(400))
    assert validation_is_measured(run.snapshot)
    evidence = validation_evidence(run.snapshot, run.rows, run.consensus.posterior)
    assert evidence.max(axis=1).mean() == pytest.approx(0.7, abs=0.05)
    calibrated = softmax(2 * run.embeddings[-VALIDATION:, :3], axis=1)
    assert fit_temperature(calibrated, evidence) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("graded_validation", [True, False])
@pytest.mark.parametrize("inverted", [False, True], ids=["outvoted", "had their way"])
def test_a_busy_grader_with_swapped_codes(classes, graded_validation, inverted):
    grades, truth = busy_swapper(0, 1000, classes, overlap=0.4)
    grades = [row for row in grades if graded_validation or int(row[0]) < 1000 - VALIDATION]
    run = Run(grades, truth, slice(-VALIDATION, None), inverted)
    assert any("learned the swap" in warning for warning in run.evidence.backlog.warnings) == inverted
    assert run.accuracy() > 0.9
    found = reliability(run.evidence)
    assert run.evidence.names.graders[0] == "busy"
    assert found.accuracy.high[0] < found.accuracy.value[1:].min() - 0.2
    assert "exclude" not in found.status[1:]


def test_a_model_that_has_learned_the_swap_is_refused():
    with pytest.raises(InputError, match=r"not kept.*swapped codes"):
        Run(*independent(0, classes=4), slice(-VALIDATION, None), inverted=True, served_inverted=True)


def test_a_sound_run_has_no_warning():
    assert not Run(*independent(0), slice(-VALIDATION, None)).evidence.backlog.warnings
