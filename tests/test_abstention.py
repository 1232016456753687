"""Saying "I cannot tell": the fitted limits on arrays, and the served model in both backbone modes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from project import FINETUNE, Project, digits, encoded, read_rows, write_rows

from whosaid.cli.main import main
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.evaluation.abstention_fitting import Embedded, fit_abstention
from whosaid.inference.abstention import UNFAMILIAR, UNGRADABLE, Abstention
from whosaid.inference.text_encoders import HashedWords
from whosaid.training.features.records import read_embeddings

STRIPES = np.uint8(255 * (np.indices((8, 8)).sum(axis=0) % 2))


def items(count, seed, width=40):
    """Correlated, and in units of their own."""
    mixing = np.random.default_rng(0).normal(size=(10, width)) * np.geomspace(1e-3, 1e3, width)
    random = np.random.default_rng(seed)
    return (
        random.normal(size=(count, 10)) @ mixing + 0.3 * np.abs(mixing[0]) * random.normal(size=(count, width))
    ).astype(np.float32)


def fitted(train, ungradable=None, units=None):
    units = np.arange(len(train)) if units is None else units
    none = train[:0]
    return fit_abstention(Embedded(train, units, none, none if ungradable is None else ungradable, False, True), 2)


@pytest.mark.parametrize(("count", "width", "copies"), [(60, 40, 1), (60, 200, 1), (400, 40, 1), (100, 40, 3)])
def test_few_ordinary_items_are_called_unfamiliar(count, width, copies):
    """Also where the vectors are longer than the data, and where a patient's images are all alike."""
    units, new = np.repeat(np.arange(count), copies), items(2000, 99, width)
    shares = [
        (fitted(items(count, seed, width)[units], units=units).reasons(new) != "").mean() for seed in range(1, 21)
    ]
    assert 0.002 < np.mean(shares) <= 0.03


def test_texts_with_new_rare_words_are_not_unfamiliar():
    shares = []
    for random in map(np.random.default_rng, range(5)):
        vectors = HashedWords(4096).encode([" ".join(map(str, words)) for words in random.zipf(1.2, (300, 20))])
        embedded = Embedded(vectors[:100], np.arange(100), vectors[100:110], vectors[:0], False)
        shares.append((fit_abstention(embedded, 2).reasons(vectors[110:]) != "").mean())
    assert np.mean(shares) <= 0.03


def test_an_item_in_range_but_off_the_datas_plane_is_unfamiliar():
    shuffled = np.random.default_rng(0).permuted(items(200, 2), axis=0)
    assert (fitted(items(400, 1)).reasons(shuffled) == UNFAMILIAR).mean() > 0.9


@pytest.mark.parametrize(("count", "shift", "learned"), [(30, 1, True), (9, 1, False), (100, 0, False)])
def test_ungradable_is_learned_from_enough_answers_that_mean_something(count, shift, learned):
    damage = 2.5 * shift * items(1, 5)[0]
    abstention = fitted(items(400, 1), items(count, 2) + damage)
    assert abstention.ungradable_weights.any() == learned
    assert ((abstention.reasons(items(500, 3) + damage) == UNGRADABLE).mean() > 0.9) == learned
    assert (abstention.reasons(items(2000, 4)) == UNGRADABLE).mean() <= 0.02


@pytest.mark.parametrize("train", [np.ones((1, 3)), np.ones((30, 3)), np.eye(3)[np.arange(30) % 3]])
def test_items_that_repeat_are_familiar(train):
    abstention = fit_abstention(Embedded(train, np.arange(len(train)), train[:1], train[:0], False), 2)
    assert abstention.reasons(np.vstack([train[0], 9 + train[0]])).tolist() == ["", UNFAMILIAR]


def glaring(index):
    return encoded(np.maximum(digits()[0][index], 160))


@pytest.fixture(scope="module", params=[(), FINETUNE], ids=["frozen", "finetune"])
def served(request, tmp_path_factory):
    """Two eyes a patient, and 16 pictures in glare that graders passed on, all or most of them."""
    project = Project(tmp_path_factory.mktemp("served"))
    for index in range(16):
        project.picture(f"glare{index}").write_bytes(glaring(index))
        answers = ["?", "?", "zero" if index < 7 else "?"]
        project.grades += [
            {"image_id": f"glare{index}", "grader_id": f"g{n}", "grade": a} for n, a in enumerate(answers)
        ]
    project.grades = [row | {"patient": ""} for row in project.grades]
    for index, row in enumerate(project.reference):
        row |= {"patient": f"p{index // 2}", "site": "north" if index % 3 else "south"}
    project.settings |= {"methods": ["dn"], "replicates": 1, "tracking_uri": sqlite_uri(project.folder)}
    project.settings["data"] |= {"ungradable": ["?"], "group_column": "patient"}
    project.news("run", *request.param)
    project.run(*request.param)
    return project, project.register("run", *request.param)


def predict(project, *arguments):
    output = project.folder / "predicted.csv"
    assert main(["predict", str(*project.at("model")), *map(str, arguments), f"--output={output}"]) == 0
    return pd.read_csv(output).fillna({"abstained": ""})


def test_odd_pictures_get_a_reason_a_grade_and_a_referral(served, tmp_path, capsys):
    project, results = served
    assert (results["abstention"]["ungradable_examples"], results["abstention"]["ungradable_learned"]) == (16, True)
    for name, content in {"a": glaring(200), "b": encoded(STRIPES), "c": encoded(digits()[0][0])}.items():
        (tmp_path / f"{name}.png").write_bytes(content)
    found = predict(project, tmp_path)
    assert (found["abstained"][0], (found["abstained"] != "").tolist()) == (UNGRADABLE, [True, True, False])
    assert (found["refer"].tolist(), found["grade"].isna().any()) == ([True, True, False], False)
    assert set(found["model_version"]) == {1}
    assert "abstained on 2 of 3" in capsys.readouterr().err


def test_a_picture_that_cannot_be_read_is_referred(served, tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(digits()[0][0])[:60])
    (tmp_path / "b.png").write_bytes(encoded(digits()[0][0]))
    found = predict(served[0], tmp_path)
    assert (found["error"].notna().tolist(), found["refer"].tolist()) == ([True, False], [True, False])


def test_the_usual_share_of_ungradable_pictures_is_no_drift(served, tmp_path):
    project, _ = served
    for index in range(40):
        (tmp_path / f"{index}.png").write_bytes(glaring(100 + index))
    for items, drifted in ((project.folder / "images", False), (tmp_path, True)):
        assert main(["monitor", str(*project.at("model")), str(items), f"--output={project.folder}/drift.json"]) == 0
        drift = json.loads((project.folder / "drift.json").read_text())
        assert drift["drifted"] is drifted, drift["checks"]


def test_the_reported_figures_are_those_of_the_served_decisions(served):
    project, results = served
    found = predict(project, *map(project.picture, project.ids[160:]), "--groups", project.folder / "reference.csv")
    found["ill"] = digits()[1][160:] >= 2
    patients = found.groupby("group").max(numeric_only=True)
    assert (found["abstained"] != "").sum() == results["abstention"]["test"]["abstained"]
    assert patients["group_referral_probability"].tolist() == patients["referral_probability"].tolist()
    metrics = mlflow.MlflowClient(sqlite_uri(project.folder)).get_run(results["mlflow"]["run_id"]).data.metrics
    page = project.at("results/report.html")[0].read_text()
    for table, column, point, prefix in (
        (found, "refer", results["referral"], "registered/"),
        (patients, "group_refer", results["referral"]["by_group"], "registered/by_group/"),
    ):
        sensitivity, specificity = table[column][table["ill"]].mean(), 1 - table[column][~table["ill"]].mean()
        assert point["test"] == pytest.approx({"sensitivity": 100 * sensitivity, "specificity": 100 * specificity})
        low, high = (metrics[f"{prefix}test_sensitivity_{end}"] for end in ("low", "high"))
        assert f"sensitivity {100 * sensitivity:.1f}% ({low:.1f} to {high:.1f})" in page
    assert "<th>site</th><th>Items</th>" in page.split("<th>Sensitivity %")[0]
    assert any("name no group" in warning and "glare0" in warning for warning in results["warnings"])


def test_an_unreadable_eye_refers_its_patient(served, tmp_path, capsys):
    project, _ = served
    for name, content in {"left": encoded(digits()[0][0]), "right": b"junk", "stray": encoded(digits()[0][0])}.items():
        (tmp_path / f"{name}.png").write_bytes(content)
    write_rows(project.folder / "visits.csv", [{"image_id": eye, "patient": "ann"} for eye in ("left", "right")])
    predict(project, tmp_path, "--groups", project.folder / "visits.csv")
    assert [row["group_refer"].lower() for row in read_rows(project.folder / "predicted.csv")] == [
        "true",
        "true",
        "false",
    ]
    assert "stands alone" in capsys.readouterr().err


SERVE = """
import json, sys, mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/small@challenger")
pictures = [open(name, "rb").read() for name in sys.argv[2:]]
alone = model.predict(pandas.DataFrame({"image": pictures}))
grouped = model.predict(pandas.DataFrame({"image": pictures, "group": "ann"}))
used = "whosaid" in sys.modules
import whosaid
print(json.dumps([used, whosaid.__file__, alone.to_dict("list"), grouped["group_refer"].tolist()], allow_nan=False))
"""


@pytest.mark.parametrize("served", [()], indirect=True, ids=["frozen"])
def test_a_model_runs_on_its_own_serving_code_and_leaves_whosaid_alone(served):
    project, _ = served
    [package] = project.at("model/code")[0].iterdir()
    assert {path.name for path in package.iterdir()} - {"__pycache__"} == {"__init__.py", "core", "inference"}
    assert not [path for path in package.rglob("*.py") if re.search(r"(from|import) whosaid\b", path.read_text())]
    command = [
        sys.executable,
        "-c",
        SERVE,
        sqlite_uri(project.folder),
        project.picture("im000"),
        project.picture("glare0"),
    ]
    used, imported, alone, grouped = json.loads(subprocess.check_output(command))
    assert (used, Path(imported).resolve()) == (False, Path(sys.modules["whosaid"].__file__).resolve())
    assert (alone["abstained"], alone["model_version"]) == ([None, UNGRADABLE], ["1", "1"])
    assert (alone["refer"], grouped) == ([False, True], [True, True])


def test_items_with_only_a_trusted_label_are_familiar(project):
    """They come from a second camera, which inverts the picture."""
    for index in range(120):
        project.picture(f"inverted{index}").write_bytes(encoded(255 - digits()[0][index]))
    trusted = [{"image_id": f"inverted{n}", "grade": project.reference[n]["grade"]} for n in range(120)]
    write_rows(project.folder / "trusted.csv", trusted)
    project.settings |= {"methods": ["bn"], "replicates": 1}
    project.settings["data"]["trusted"] = "trusted.csv"
    project.run()
    project.stages().run_stage("fit_abstention", "models")
    inverted = read_embeddings(*project.at("features"), "trusted")[:, 0]
    assert (Abstention.load(*project.at("abstention")).reasons(inverted) != "").mean() < 0.1
