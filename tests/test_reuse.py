"""The fit key, and what a run takes from the cache."""

import shutil
import subprocess
import sys
from operator import attrgetter
from typing import Literal, get_args, get_origin

import dicom_files
import numpy as np
import pytest
from project import CLASSES, Project, digits

from whosaid.config.learning import Learning
from whosaid.config.loading import all_keys
from whosaid.config.method_registry import METHODS
from whosaid.core import code_version, storage
from whosaid.data.stored_consensus import RunConsensus
from whosaid.inference import dicom
from whosaid.inference.contents import ItemError
from whosaid.training import keys
from whosaid.training.keys import data_key, fit_key
from whosaid.training.loop import Trainer

LEAVES = [key for key in all_keys(Learning) if not any(o.startswith(f"{key}.") for o in all_keys(Learning))]
# Each of these is shown below to leave the weights alone, or counts in another way.
DECIDE_NO_FIT = {"preset", "methods", "replicates", "evaluation.calibrate", "devices.checkpoint_seconds"}
BY_CONTENT = {"backbone.weights"}


def changed(settings, key):
    """With another value at `key`. It need not be a valid one."""
    name, _, rest = key.partition(".")
    value, annotation = getattr(settings, name), type(settings).model_fields[name].annotation
    if rest:
        other = changed(value or get_args(annotation)[0].model_construct(), rest)
    elif get_origin(annotation) is Literal:
        other = next(option for option in get_args(annotation) if option != value)
    elif isinstance(value, bool):
        other = not value
    elif isinstance(value, int | float):
        other = value + 2 if isinstance(value, int) else value / 2 + 0.013
    else:
        other = {"dn": {"width": 3}} if name == "per_method" else ("other",) if isinstance(value, tuple) else "1"
    return settings.model_copy(update={name: other})


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize("key", sorted(set(LEAVES) - DECIDE_NO_FIT - BY_CONTENT))
def test_each_setting_that_training_can_see_changes_the_key(key):
    """Training is given nothing but `Learning`, so a new setting joins this test by itself."""
    finetuned = key.startswith(("augmentation.", "devices."))
    settings = Learning.model_validate({"backbone": {"mode": "finetune"}} if finetuned else {})
    method = {"averaging": "wdn"}.get(key.partition(".")[0], "dn")
    if key == "evaluation.learn_from_validation":
        method = "kernel-em"
    assert attrgetter(key.partition(".")[0])(changed(settings, key)) != attrgetter(key.partition(".")[0])(settings)
    assert fit_key(changed(settings, key), "data", method, 0) != fit_key(settings, "data", method, 0)


def test_a_methods_settings_reach_those_that_build_on_it_and_no_other():
    def touched(per_method):
        plain, other = Learning(), Learning.model_validate({"per_method": per_method})
        networks = [name for name in METHODS if METHODS[name].code]
        return {name for name in networks if fit_key(plain, "data", name, 0) != fit_key(other, "data", name, 0)}

    assert touched({"dn": {"width": 3}}) == {"dn", "wdn", "iwdn", "biwdn"}
    assert touched({"no-pi": {"width": 3}}) == {"no-pi", "distillation"}
    assert touched({"wdn": {"epochs": 3}}) == {"wdn"}
    assert len({fit_key(Learning(), data, name, n) for data in "ab" for name in ("bn", "dn") for n in (0, 1)}) == 8


def test_the_data_counts_by_content_and_without_the_test_split(project):
    def key():
        return data_key(project.config(), project.ingest().manifest)

    seen = [key()]
    del project.reference[200:]
    project.grades.reverse()
    assert key() == seen[0]
    for table, row in ((project.grades, 0), (project.reference, 130)):
        table[row]["grade"] = CLASSES[CLASSES.index(table[row]["grade"]) - 1]
        seen.append(key())
    project.picture("im000").write_bytes(project.picture("im001").read_bytes())
    assert len({*seen, key()}) == 4


def test_an_encoder_counts_by_its_weights_and_not_by_its_place(project):
    snapshot = project.ingest().manifest

    def key(name, **more):
        settings = Learning.model_validate({"backbone": {"name": str(name), **more}})
        return fit_key(settings, data_key(settings, snapshot), "bn", 0)

    folder, moved = (project.folder / place / "vit" for place in ("here", "there"))
    for own in (folder, moved):
        storage.write_bytes(str(own / "config.json"), b"{}")
    assert key(folder) == key(moved)
    for name in (folder, "owner/model", "dinov2-small"):
        assert key(name) != key(name, weights="random")


@pytest.mark.parametrize(
    ("file", "counts"),
    [
        ("evaluation/report/page.py", False),
        ("registry/versions.py", False),
        ("inference/serving.py", False),
        ("training/loop.py", True),
        ("training/methods/tram.py", True),
        ("consensus/kernel_em/fit.py", True),
        ("inference/decode.py", True),
        ("config/hyperparameters.py", True),
        ("evaluation/calibration.py", True),
    ],
)
def test_only_the_code_that_trains_counts(tmp_path, monkeypatch, file, counts):
    shutil.copytree(code_version.PACKAGE_DIR, tmp_path / "whosaid", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(code_version, "PACKAGE_DIR", tmp_path / "whosaid")
    before = keys.training_code.__wrapped__()
    with (tmp_path / "whosaid" / file).open("a") as source:
        source.write("\n")
    assert (keys.training_code.__wrapped__() != before) == counts


SETTINGS = ("methods=[bn, wdn]", "replicates=1")


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reuse"))
    return project, project.run(*SETTINGS)["results"], project.stored_arrays()


@pytest.fixture
def again(first_run, project, monkeypatch):
    """Runs on a copy of the first run's cache, and returns what it trained and its results."""
    shutil.copytree(first_run[0].folder / "cache", project.folder / "cache")
    trained, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda self, *given: trained.append(self._name) or fit(self, *given))

    def run(*overrides):
        trained.clear()
        shutil.rmtree(project.folder / "work", ignore_errors=True)
        results = project.run(*SETTINGS, *overrides)["results"]
        return list(trained), results

    return run


AFTER_TRAINING = (
    *("promotion.margin=3", "report.thumbnails=false", "referral.sensitivity=80", "name=other"),
    *("evaluation.calibrate=false", "devices.checkpoint_seconds=0", "augmentation.hue=0.3"),
)


def test_what_comes_after_training_trains_nothing_and_would_change_no_weight(first_run, project, again):
    trained, results = again(*AFTER_TRAINING)
    assert (trained, results["reused"], first_run[1]["reused"]) == ([], ["bn", "dn", "wdn"], [])
    np.testing.assert_equal(project.stored_arrays(), first_run[2])
    trained, results = again(*AFTER_TRAINING, "retrain.force=true")
    assert (trained, results["reused"]) == (["bn", "dn", "wdn"], [])
    np.testing.assert_equal(project.stored_arrays(), first_run[2])


def test_only_what_a_change_touches_is_trained(again):
    trained, results = again("methods=[bn, wdn, majority]")
    assert (trained, results["reused"]) == (["majority"], ["bn", "dn", "wdn"])
    assert again("per_method.dn.epochs=2")[0] == ["dn", "wdn"]
    trained, results = again("replicates=2")
    assert (trained, results["reused"]) == (["bn", "dn", "wdn"], [])


def test_other_test_images_are_scored_by_the_same_weights(first_run, project, again):
    del project.reference[200:]
    trained, results = again()
    assert (trained, results["reused"], results["data"]["images"]["test"]) == ([], ["bn", "dn", "wdn"], 40)
    key = "averaging/predictions/wdn/0.npz:test"
    np.testing.assert_allclose(
        project.stored_arrays()[key], first_run[2][key][:40], atol=1e-5
    )  # float32, in other batches


def test_pictures_that_lacked_a_decoder_are_learned_from_once_it_is_installed(project, monkeypatch):
    pixels = digits()[0]
    for number in (3, 200):
        project.picture(f"im{number:03d}").unlink()
        project.picture(f"im{number:03d}").with_suffix(".dcm").write_bytes(dicom_files.dicom(pixels[number]))
    settings = ("methods=[kernel-em]", "report.thumbnails=false")

    def refuse(_):
        raise ItemError(f"a DICOM file in JPEG 2000, {dicom.LACKS_DECODER}")

    with monkeypatch.context() as patched:
        patched.setattr(dicom, "_stored_values", refuse)
        patched.setattr(dicom, "LIBRARIES", ("pydicom",))
        assert project.run(*settings)["results"]["data"]["images"] == {"train": 119, "val": 40, "test": 59}
    results = project.run(*settings)["results"]
    assert (results["reused"], results["data"]["images"]) == ([], {"train": 120, "val": 40, "test": 60})


def test_the_consensus_follows_the_embeddings_when_a_hubs_model_has_moved(project, monkeypatch):
    features, fitted, fit = project.preprocess(), [], RunConsensus.of_embeddings
    monkeypatch.setattr(RunConsensus, "of_embeddings", lambda *given: fitted.append(1) or fit(*given))
    for identity, fits in ((features.identity, 0), ("another commit", 1)):
        features.model_copy(update={"identity": identity}).save(*project.at("features"))
        project.stages().run_stage("fit_consensus")
        assert len(fitted) == fits


def test_a_damaged_cache_is_noticed_and_mended(first_run, project, again, caplog):
    for folder in ("files", "keys"):
        for name in storage.list_files(str(kept := project.folder / "cache" / "kept-v1" / folder)):
            (kept / name).write_bytes(bytes((kept / name).stat().st_size))
        assert again()[0] == ["bn", "dn", "wdn"]
        np.testing.assert_equal(project.stored_arrays(), first_run[2])
    assert "is damaged" in caplog.text
    assert again()[0] == []


def test_a_run_that_reuses_everything_imports_no_tensorflow(first_run):
    project = first_run[0]
    check = f"""
import sys
from pathlib import Path
from whosaid.config import load_config
from whosaid.stages.in_process import InProcess
folder = Path({str(project.folder)!r})
InProcess(load_config(folder / "config.yaml", {SETTINGS!r}), folder / "other", str(folder / "cache"), "later").run()
assert not {{"tensorflow", "apache_beam"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", check], check=True)
