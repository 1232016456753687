"""Several questions, tags and ratings through the stages, on real digits with simulated graders."""

import json
import re
import uuid

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from project import CLASSES, FINETUNE, Project, digits, read_rows, whole_run
from sklearn.metrics import f1_score

from whosaid import find_consensus, read_grades
from whosaid.cli.main import main
from whosaid.config.operations import Promotion, Referral
from whosaid.consensus.graders.evidence import Evidence
from whosaid.consensus.opinions import MODEL
from whosaid.core.errors import InputError
from whosaid.core.form import Form
from whosaid.core.question import Question
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.promotion import Incumbent, judge, judge_together
from whosaid.evaluation.referral import decision_of
from whosaid.evaluation.results import StoredEvaluation
from whosaid.inference.classifier import Classifier
from whosaid.registry.package import Chosen, package_model
from whosaid.registry.tracking.client import connect
from whosaid.stages.batch import monitor_batch, predict_batch

TAGS = ["none", "odd", "large", "odd|large"]
ANSWERS = {"digit": CLASSES, "kinds of it": TAGS, "size": [1, 3.5, 6, 8.5]}
QUESTIONS = {
    "digit": {"classes": CLASSES, "positive_classes": CLASSES[2:]},
    "kinds of it": {"answer_type": "tags", "positive_classes": ["large"], "referral": {"sensitivity": 99}},
    "size": {"answer_type": "rating", "refer_above": 5},
    "rare": {},
}


def form_project(folder):
    """A fifth of the training items have no tags, and one question has three grades."""
    project, random = Project(folder), np.random.default_rng(0)
    grades, project.grades = project.grades, []
    for row in grades:
        label = CLASSES.index(row["grade"])
        rating = round(ANSWERS["size"][digits()[1][int(row["image_id"][2:])]] + random.normal(), 1)
        project.grades += [row | {"question": "digit"}, row | {"question": "size", "grade": rating}]
        if int(row["image_id"][2:]) % 5:
            project.grades.append(row | {"question": "kinds of it", "grade": TAGS[label]})
    project.grades += [row | {"question": "rare"} for row in grades[:3]]
    project.reference = [
        row | {"question": name, "grade": answers[CLASSES.index(row["grade"])]}
        for row in project.reference
        for name, answers in ANSWERS.items()
    ]
    del project.settings["classes"], project.settings["positive_classes"]
    project.settings |= {"questions": QUESTIONS, "methods": ["bn", "kernel-em"], "replicates": 1}
    project.settings["tracking_uri"] = f"sqlite:///{folder}/mlflow.db"
    return project


def snapshots(project, *overrides):
    project.stages(*overrides).run_stage("ingest")
    form = Form.load(folder := project.at("snapshot")[0])
    return {name: Snapshot.load(form.part(folder, name)) for name in form.names}


def served_and_tested(project, results):
    """By question: what the registered model says of the test items, and what the run said of them."""
    ids = project.ids[160:]
    items = pd.DataFrame({"image": [project.picture(image_id).read_bytes() for image_id in ids]})
    served, form = mlflow.pyfunc.load_model(results["model_uri"]).predict(items), Form.load(*project.at("results"))
    for name in form.names:
        tested = pd.read_csv(form.part(*project.at("results"), name) / "test_predictions.csv")
        assert tested["image_id"].tolist() == ids
        yield served.filter(like=f"{name}.").rename(columns=lambda column: column.partition(".")[2]), tested


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = form_project(tmp_path_factory.mktemp("form"))
    return project, whole_run(project)


def test_one_model_answers_every_question_as_it_was_scored(first):
    project, results = first
    assert list(results["questions"]) == list(ANSWERS)
    assert list(results["left_out"]) == ["rare"]
    assert results["promotion"]["promoted"], results["promotion"]["reason"]
    parts = list(served_and_tested(project, results))
    for served, tested in parts:
        numbers = [name for name in tested if name.startswith("p_") or name in ("score", "low", "high")]
        np.testing.assert_allclose(served[numbers].astype(float), tested[numbers], atol=1e-3)
        assert served["refer"].tolist() == tested["refer"].tolist()
    labels, (_, tags, size) = digits()[1][160:], (served for served, _ in parts)
    figures = {name: own["registered"]["test"] for name, own in results["questions"].items()}
    ticks = np.column_stack([labels % 2, labels // 2])
    assert figures["kinds of it"]["micro_f1"] == pytest.approx(
        100 * f1_score(ticks, tags[["p_odd", "p_large"]].astype(float) > 0.5, average="micro")
    )
    errors = np.abs(size["score"] - np.array(ANSWERS["size"])[labels])
    assert figures["size"]["mae"] == pytest.approx(errors.mean(), abs=1e-4)
    assert errors.mean() < 1.3  # a constant is 2.5 off
    assert size["score"][size["refer"] & size["abstained"].isna()].min() > size["score"][~size["refer"]].max()
    assert [own["referral"]["target"] for own in results["questions"].values()] == [97, 99, 97]


def test_a_network_learns_a_rating_and_tags_through_bins(first, tmp_path):
    project, results = first
    methods = {name: own["methods"]["bn"]["test"] for name, own in results["questions"].items()}
    assert methods["size"]["rank_correlation"]["mean"] > 0.6
    assert methods["kinds of it"]["micro_f1"]["mean"] > 70
    evaluation, features, models = project.at(
        *(f"{own}/question-size" for own in ("evaluation", "features", "baseline/models"))
    )
    stored = StoredEvaluation.load(evaluation)
    stored.results.selected = "bn"
    package_model(Form(), {"": Chosen(stored, features, [models], None)}, tmp_path / "model")
    served = Classifier(tmp_path / "model/data/classifier")
    rows = served.classify(project.picture(image_id).read_bytes() for image_id in project.ids[160:])
    errors = np.abs([row["score"] for row in rows] - np.array(ANSWERS["size"])[digits()[1][160:]])
    assert errors.mean() == pytest.approx(methods["size"]["mae"]["mean"], abs=1e-4)


def test_each_question_has_its_own_figures_in_mlflow_and_its_part_of_one_report(first):
    project, results = first
    client = connect(project.settings["tracking_uri"])
    metrics = client.get_run(results["mlflow"]["run_id"]).data.metrics
    assert metrics["size/registered/test_mae"] == results["questions"]["size"]["registered"]["test"]["mae"]
    assert client.get_run(results["mlflow"]["method_runs"]["digit/bn"]).data.metrics["test_error"] < 30
    page = project.at("results/report.html")[0].read_text()
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r' href="#([^"]+)"', page)) <= set(ids)
    assert page.count("Who grades well") == 3
    assert "as_class" not in page
    assert "The question rare is left out" in page
    assert len(read_rows(project.at("results/question-size/consensus.csv")[0])) == 120


def test_the_monitor_watches_every_question(first, tmp_path):
    project, results = first
    drifts = []
    for name, wanted in {"usual": (0, 1, 2, 3), "small": (0,)}.items():
        (tmp_path / name).mkdir()
        for image_id, label in list(zip(project.ids, digits()[1], strict=True))[120:]:
            if label in wanted:
                (tmp_path / name / f"{image_id}.png").write_bytes(project.picture(image_id).read_bytes())
        prediction = {
            "items": [str(tmp_path / name)],
            "output": f"{tmp_path}/{name}-out",
            "model": results["model_uri"],
        }
        config = project.config(f"prediction={json.dumps(prediction)}")
        predict_batch(config, name, tmp_path / f"{name}-batch")
        monitor_batch(config, name, tmp_path / f"{name}-batch")
        drifts.append(json.loads(next(tmp_path.glob(f"{name}-out/*/*/drift.json")).read_text()))
    assert not drifts[0]["drifted"]
    assert {"digit.predicted_classes", "size.predicted_classes", "size.referral_rate"} <= set(drifts[1]["reasons"])
    assert {"image_id", "size.score", "kinds of it.grade"} <= read_rows(next(tmp_path.glob("*/*/*/pred*.csv")))[
        0
    ].keys()


def test_check_describes_each_questions_run(first, capsys):
    main(["check", str(first[0].write()), "--json"])
    questions = json.loads(capsys.readouterr().out)["questions"]
    assert [questions[name]["run"]["images"]["train"] for name in ANSWERS] == [120, 96, 120]


def test_a_tie_is_not_promoted_and_a_person_decides_on_other_questions(first):
    project = first[0]
    assert not project.news(uuid.uuid4().hex)["train"]
    project.grades[1]["grade"] += 0.1  # in the same bin
    tie = whole_run(project, "methods=[kernel-em]")
    assert tie["news"]["changes"]["grades_added"] == 1
    assert not tie["promotion"]["promoted"]
    assert tie["questions"]["size"]["promotion"]["comparison"]["metric"] == "mae"
    project.settings["questions"] = {name: own for name, own in QUESTIONS.items() if name != "digit"}
    fewer = whole_run(project, "methods=[kernel-em]", "promotion.margin=100")["promotion"]
    assert (fewer["promoted"], fewer["comparable"]) == (False, False)
    assert "drops digit" in fewer["reason"]


def test_what_tests_one_question_teaches_none_and_one_without_labels_is_provisional(tmp_path):
    project = form_project(tmp_path)
    project.reference = [row for row in project.reference if row["question"] != "size"]
    project.grades.append(project.grades[1] | {"image_id": "im200"})
    found = snapshots(project)
    assert [own.manifest.provisional for own in found.values()] == [False, False, True]
    splits = [
        dict(zip(*own.images.select(["image_id", "split"]).to_pydict().values(), strict=True)) for own in found.values()
    ]
    tested = {image_id for own in splits for image_id, split in own.items() if split == "test"}
    assert len(tested) > 60
    assert all(own.get(image_id, "test") == "test" for own in splits for image_id in tested)


def test_trusted_labels_reach_their_own_question(tmp_path):
    project = form_project(tmp_path)
    rows = ["image_id,question,grade", "im001,size,2.25", "im001,kinds of it,large;odd", "im005,kinds of it,none"]
    (tmp_path / "trusted.csv").write_text("\n".join(rows))
    project.settings["data"]["trusted"] = "trusted.csv"
    found = snapshots(project)
    trusted = {name: found[name].answers(np.arange(found[name].rows("val")[0]))[1] for name in ("size", "kinds of it")}
    assert trusted["size"][np.isfinite(trusted["size"])].tolist() == [2.25]
    assert trusted["kinds of it"][np.isfinite(trusted["kinds of it"][:, 0])].tolist() == [[1, 1], [0, 0]]
    assert "trusted" not in found["digit"].splits


def test_what_is_declared_of_graders_reaches_the_run_and_its_keys(tmp_path):
    project = Project(tmp_path)
    plain = project.ingest().manifest.fingerprints["train"]
    stated = {f"p_{name}": share for name, share in zip(CLASSES, (0.4, 0.3, 0.2, 0.1), strict=True)}
    project.grades = [row | dict.fromkeys(stated, "") for row in project.grades]
    project.grades.append(project.grades[0] | {"grader_id": "llm", "grade": "zero"} | stated)
    project.settings["data"]["graders"], found = "graders.csv", []
    for kind, family in (("", ""), ("model", ""), ("model", "team")):
        rows = ["grader_id,grader_kind,grader_family", f"llm,{kind},{family}", f"g0,,{family}"]
        (tmp_path / "graders.csv").write_text("\n".join(rows))
        found.append(project.ingest())
    project.grades[-1] |= {"p_two": 0.1, "p_three": 0.2}
    assert len({plain, *(own.manifest.fingerprints["train"] for own in [*found, project.ingest()])}) == 5
    votes, graders = found[-1].votes
    assert np.array(graders)[votes.of_graders(votes.kind, 0) == MODEL].tolist() == ["llm"]
    assert np.array(graders)[votes.of_graders(votes.family, -1) >= 0].tolist() == ["g0", "llm"]
    np.testing.assert_allclose(votes.stated[votes.stated.any(axis=1)], [list(stated.values())])
    project.run("methods=[kernel-em]")
    assert (Evidence.load(str(*project.at("evaluation/evidence.npz"))).votes.kind == MODEL).sum() == 1


@pytest.mark.parametrize("answer_type", ["class", "rating"])
def test_provisional_test_labels_are_the_consensus_that_knows_the_families(tmp_path, answer_type):
    project, random, truth = Project(tmp_path), np.random.default_rng(0), digits()[1]

    def noisy(labels, right):
        return np.where(random.random(220) < right, labels, random.integers(4, size=220))

    shared = noisy(truth, 0.5)
    project.grades = [
        {"image_id": image_id, "grader_id": f"g{grader}", "grade": grade, "grader_family": "f" * (grader > 2)}
        for grader in range(10)
        for image_id, grade in zip(project.ids, noisy(truth if grader < 3 else shared, 0.6), strict=True)
    ]
    del project.settings["classes"], project.settings["positive_classes"], project.settings["data"]["reference"]
    snapshot = project.ingest(f"answer_type={answer_type}")
    labels = pd.read_parquet(*project.at("test_labels/labels.parquet"))
    found = find_consensus(read_grades(tmp_path / "grades.csv", answer_type=answer_type))
    places = labels["image_id"].str[2:].astype(int)
    if answer_type == "class":
        assert labels["label"].tolist() == found.posterior.argmax(axis=1)[places].tolist()
    else:
        np.testing.assert_allclose(labels["answer"].astype(float), found.score[places], atol=1e-6)
        assert snapshot.answers(snapshot.rows("train"))[0].family.max() == 0


def test_a_class_with_a_semicolon_is_the_same_in_the_reference(tmp_path):
    project = Project(tmp_path)
    for row in project.grades + project.reference:
        row["grade"] = row["grade"].replace("zero", "nought; nil")
    del project.settings["classes"]
    assert sorted(project.ingest().classes) == ["nought; nil", "one", "three", "two"]


def test_labels_must_say_which_question_they_answer(tmp_path):
    project = form_project(tmp_path)
    project.reference = [{"image_id": "im200", "grade": "one"}]
    with pytest.raises(InputError, match=r"some labels name none.*\n.*reference.csv, row 2"):
        snapshots(project)


def test_questions_share_one_fine_tuned_backbone(tmp_path):
    project = form_project(tmp_path)
    results = whole_run(project, *FINETUNE, "backbone.image_size=16", "methods=[bn, dn, wdn, kernel-em]")
    for own in results["questions"].values():
        assert (list(own["methods"]), list(own["skipped"])) == (["dn", "vote-regression", "kernel-em"], ["bn", "wdn"])
    assert len(list(project.at("model")[0].rglob("saved_model.pb"))) == 1
    for served, tested in served_and_tested(project, results):
        numbers = [name for name in tested if name.startswith("p_") or name == "score"]
        np.testing.assert_allclose(served[numbers].astype(float), tested[numbers], atol=1e-2)


def joint_verdict(random, gains):
    """Of a challenger that is right in `gains` more of each question's items."""
    question, verdicts = Question(classes=("a", "b")), {}
    for name, gain in enumerate(gains):
        labels = random.integers(2, size=200)
        said = [np.eye(2)[labels ^ (random.random(200) > 0.8 + own)] for own in (gain, 0)]
        ours, theirs = (Answers(decision_of(question, False), own, np.full(200, "")) for own in said)
        truth, champion = Truth(labels, question, [""] * 200), Incumbent(1, theirs, np.ones(200, bool))
        verdicts[str(name)] = judge(Promotion(), Referral(), truth, ours, champion, questions=len(gains))
    return judge_together(verdicts)


def test_the_joint_gate_needs_one_better_question_and_none_worse():
    random = np.random.default_rng(0)
    assert joint_verdict(random, [0.19, 0]).passed
    assert "1: It is significantly worse" in joint_verdict(random, [0.19, -0.2]).reason
    assert sum(joint_verdict(random, [0] * 5).passed for _ in range(60)) <= 4
