"""Ratings, tags and several questions, from grades alone and in the estimators. All crowds here are simulated."""

import json
import shlex
from dataclasses import replace
from itertools import product
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from simulated_answers import RATING_CROWDS, TAG_CROWDS, answers_in, rating_crowd, tag_crowd
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier

import whosaid
from whosaid.cli.main import main
from whosaid.consensus.answer_fit import answer_consensus
from whosaid.consensus.graders.answer_evidence import AnswerEvidence, load_evidence
from whosaid.consensus.graders.evidence import Names
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.ordered import shows_order
from whosaid.core.question import Question
from whosaid.data.labels import off_scale
from whosaid.evaluation.metrics import answer_metrics

RATING, TAGS = Question("", "rating", range=(0, 10)), Question("", "tags", tuple("abcdefgh"))


def not_behind(ours, theirs):
    """Each item's losses."""
    apart = ours - theirs
    return apart.mean() <= 2 * apart.std() / np.sqrt(len(apart)) + 1e-9


def holds(interval, values):
    return np.mean((interval[:, 0] <= values) & (values <= interval[:, 1]))


@pytest.mark.parametrize("kind", RATING_CROWDS)
def test_scores_are_never_behind_the_mean_rating_and_trusted_labels_do_no_harm(kind):
    truth, table = rating_crowd(kind, np.random.default_rng(10))
    answers, rest = answers_in(table, kind), np.arange(len(truth)) % 8 > 0
    plain = (np.nanmean(table, axis=1) - truth) ** 2
    for trusted in (None, np.where(rest, np.nan, truth)):
        ours = (answer_consensus(RATING, answers, trusted).predicted[:, 0] - truth) ** 2
        assert not_behind(ours[rest], plain[rest])
        if kind in ("varied", "spammers", "reversed", "copies", "near copies", "weak models"):
            assert ours[rest].mean() < 0.75 * plain[rest].mean()


@pytest.mark.parametrize("kind", TAG_CROWDS)
def test_tags_are_never_behind_the_vote(kind):
    truth, table = tag_crowd(kind, np.random.default_rng(10))
    ours = ((answer_consensus(TAGS, answers_in(table, kind)).predicted > 0.5) != truth).sum(axis=1)
    plain = ((np.nanmean(table, axis=1) > 0.5) != truth).sum(axis=1)
    assert not_behind(ours, plain)
    if kind in ("spammers", "copies"):
        assert ours.mean() < 0.8 * plain.mean()


@pytest.mark.parametrize("kind", ["varied", "skewed", "spammers"])
def test_intervals_hold_what_they_say(kind):
    random = np.random.default_rng(11)
    truth, table = rating_crowd(kind, random, 2000)
    answers = answers_in(table)
    hidden = random.permutation(len(answers.item)) < 600
    found = answer_consensus(RATING, answers.of_opinions(~hidden))
    assert found.interval_of == "another grader's rating"
    assert 0.85 < holds(found.predicted[answers.item[hidden], 1:], answers.value[hidden]) < 0.95
    found = answer_consensus(RATING, answers, np.where(np.arange(2000) < 200, truth, np.nan))
    assert found.interval_of == "the true score"
    assert 0.85 < holds(found.predicted[200:, 1:], truth[200:]) < 0.95


def evidence_of(question, table):
    answers = answers_in(table)
    names = Names(list(map(str, range(len(table)))), list(map(str, range(table.shape[1]))), [], [])
    return AnswerEvidence(question, answers, names, answers.no_trusted())


def test_harsh_raters_are_measured_and_only_careless_ones_excluded():
    random = np.random.default_rng(12)
    table = random.uniform(3, 7, (300, 1)) + np.array([-2, 2, 0, 0, 0]) + random.normal(0, 0.3, (300, 5))
    table[:, 4] = random.uniform(0, 10, 300)
    found = evidence_of(RATING, table).reliability
    assert (found.status == "exclude").tolist() == [False] * 4 + [True]
    assert found.lean.value[:4] == pytest.approx([-2, 2, 0, 0], abs=0.15)
    pair = evidence_of(RATING, table[:, :2]).reliability
    assert "exclude" not in pair.status and pair.accuracy.value.min() > 0.9


def test_the_queue_asks_for_the_items_that_are_wrong_and_survives_storage(tmp_path):
    for question, (truth, table) in (
        (RATING, rating_crowd("spammers", np.random.default_rng(13))),
        (TAGS, tag_crowd("varied", np.random.default_rng(13))),
    ):
        evidence_of(question, table).save(tmp_path / "evidence.npz")
        evidence = load_evidence(str(tmp_path / "evidence.npz"))
        assert evidence.question == question
        found = evidence.consensus.predicted
        wrong = np.abs(found[:, 0] - truth) > 1.25 if question is RATING else ((found > 0.5) != truth).any(axis=1)
        assert metrics.roc_auc_score(wrong, evidence.priorities()) > 0.7
    assert evidence_of(RATING, rating_crowd("lone", np.random.default_rng(13))[1]).priorities().min() > 0.05


def rows_of(table, question, text):
    seen = np.argwhere(~np.isnan(table.reshape(*table.shape[:2], -1)[:, :, 0]))
    return [(f"i{item:03}", f"g{grader:02}", text(table[item, grader]), question) for item, grader in seen]


@pytest.fixture(scope="module")
def form(tmp_path_factory):
    """Its config, the true scores and the true tags."""
    folder, random = tmp_path_factory.mktemp("form"), np.random.default_rng(14)
    (scores, ratings), (tags, ticks) = rating_crowd("varied", random, 120), tag_crowd("varied", random, 100, 3)
    rows = rows_of(ratings, "quality", str) + rows_of(ratings, "stage", lambda rating: int(rating // 3))
    rows += rows_of(ticks, "topics", lambda own: ";".join(np.array(list("abc"))[own > 0]) or "[]")
    pd.DataFrame(rows, columns=["image_id", "grader_id", "grade", "question"]).to_csv(folder / "g.csv", index=False)
    questions = {"quality": {"answer_type": "rating"}, "stage": {}, "topics": {"answer_type": "tags"}}
    (folder / "form.yaml").write_text(
        json.dumps({"data": {"grades": "g.csv", "items": "none"}, "questions": questions})
    )
    return folder / "form.yaml", scores, tags


def test_a_form_has_a_row_for_each_item_and_question(form, tmp_path):
    config, scores, tags = form
    known = tmp_path / "known.csv"
    known.write_text("image_id,question,grade\ni000,quality,9.25\ni000,topics,c;a\ni000,stage,0\ni001,topics,none\n")
    for more in ([], ["--known", str(known)]):
        assert not main(["consensus", str(config), "--output", str(tmp_path / "out.csv"), *more])
    found = dict(list(pd.read_csv(tmp_path / "out.csv", dtype={"grade": str}).groupby("question")))
    assert {name: len(own) for name, own in found.items()} == {"quality": 120, "stage": 120, "topics": 100}
    quality, stage, topics = found.values()
    assert (quality["score"].iloc[0], stage["score"].iloc[0], *topics["grade"][:2]) == (9.25, 0, "a|c", "none")
    assert min(np.corrcoef(own["score"][1:], scores[1:])[0, 1] for own in (quality, stage)) > 0.8
    assert quality["low"].le(quality["score"]).all() and quality["p_a"].isna().all()
    assert (topics["grade"].str.get_dummies()[list("abc")] == tags).mean(axis=None) > 0.9


def test_answers_that_are_no_classes_are_refused_with_the_cure(form, capsys):
    grades = form[0].with_name("g.csv")
    assert main(["check", str(grades)])
    assert "--answer-type rating" in capsys.readouterr().err
    with pytest.raises(whosaid.InputError, match="answer_type: tags"):
        whosaid.read_grades(grades, question="topics")
    with pytest.raises(whosaid.InputError, match="several questions"):
        whosaid.read_grades(grades, answer_type="class")
    assert not main(
        ["check", str(grades), "--question", "stage", "--question", "quality", "--answer-type=rating", "--json"]
    )
    parts = json.loads(capsys.readouterr().out)["questions"]
    assert (parts["quality"]["grades"], parts["stage"]["range"]) == (360, [0, 3])


def test_a_forms_queue_reads_back_once_it_is_filled_in(form, tmp_path):
    config = str(form[0])
    assert not main(
        ["regrade", config, "--output", str(tmp_path / "q.csv"), "--budget=30", f"--graders={tmp_path}/g.csv"]
    )
    sheet = pd.read_csv(tmp_path / "q.csv")
    assert sheet["question"].value_counts().tolist() == [10, 10, 10]
    assert {"slope", "sensitivity"} < set(pd.read_csv(tmp_path / "g.csv"))
    sheet.assign(grade=sheet["question"].map({"quality": 2.5, "stage": 1, "topics": "a|b"})).to_csv(
        tmp_path / "q.csv", index=False
    )
    both = [form[0].with_name("g.csv"), tmp_path / "q.csv"]
    assert len(whosaid.read_grades(both, question="topics", answer_type="tags")) == 310

    assert not main(["regrade", config, "--output", str(tmp_path / "tasks.json"), "--budget=30"])
    assert {task["data"]["image_id"] for task in json.loads((tmp_path / "tasks.json").read_text())} == {
        *sheet["image_id"]
    }
    controls = {own.get("name"): own for own in ElementTree.parse(tmp_path / "tasks.xml").getroot()}
    assert (controls["quality"].tag, controls["quality"].get("step")) == ("Number", "0.5")
    assert [own.get("value") for own in controls["topics"]] == ["a", "b", "c", "none"]
    assert (controls["topics"].get("choice"), controls["stage"].get("choice")) == ("multiple", None)

    assert not main(["regrade", config, "--output", str(tmp_path / "a.csv"), "--budget=10", "--adjudicate"])
    asked = pd.read_csv(tmp_path / "a.csv").groupby(["image_id", "split"]).size()
    assert asked.tolist() == [3] * 10


def test_first_grades_and_a_sheet_that_names_the_model_are_one_question(tmp_path):
    (tmp_path / "a.csv").write_text("image_id,grader_id,grade\nx,ann,cat\ny,ann,dog\n")
    (tmp_path / "b.csv").write_text("image_id,grader_id,grade,question\nx,bo,cat,pets\n")
    assert len(whosaid.read_grades(tmp_path)) == 3


def test_skill_on_other_questions_tells_whom_to_believe():
    random = np.random.default_rng(15)
    truth, noise = random.normal(size=(6, 150)), np.tile([0.3, 1.5], 75)
    rows = [
        (item, grader, own[item] + noise[grader] * random.normal(), f"q{question}")
        for question, own in enumerate(truth)
        for item in range(150)
        for grader in random.choice(150, 3, replace=False)
    ]
    table = pd.DataFrame(rows, columns=["image_id", "grader_id", "grade", "question"])
    errors = []
    for source in (table, table[table["question"] == "q0"]):
        found = whosaid.find_consensus(whosaid.read_grades(source, question="q0", answer_type="rating"))
        errors.append(np.mean((found.score - truth[0][np.array(found.image_ids, int)]) ** 2))
    assert errors[0] < 0.85 * errors[1]


def test_order_is_used_where_the_grades_show_it_and_nowhere_else():
    truth, table = rating_crowd("alike", np.random.default_rng(18), 1000)
    truth, table = (np.clip((own - 1.01) // 1.6, 0, 4) for own in (truth, table))

    def found(names):
        rows = [row[:3] for row in rows_of(table, "", lambda own: names[int(own)])]
        grades = whosaid.find_consensus(rows).grades
        return np.array([names.index(grade) for grade in grades])

    unordered = found("abcde")
    assert (found("01234") == truth).mean() > (unordered == truth).mean() + 0.02
    assert (found("20413") == unordered).mean() > 0.99
    # Two pairs of classes, each confused within itself, are no scale.
    pairs = np.array(
        [[0, 1], [1, 0], [2, 3], [3, 2], [0, 0], [1, 1], [2, 2], [3, 3]] * 20 + [*product(range(4), repeat=2)] * 2
    )
    item, grader = np.indices(pairs.shape).reshape(2, -1)
    assert not shows_order(replace(Opinions.collapsed(item, grader, pairs.ravel(), len(pairs), 4), ordered=True))


def test_skill_on_other_questions_helps_with_classes():
    random = np.random.default_rng(19)
    truth, careful = random.integers(4, size=(4, 1500)), np.tile([0.4, 0.9], 400)
    grader = random.integers(800, size=(4, 1500, 3))
    given = np.where(
        random.random(grader.shape) < careful[grader], truth[:, :, None], random.integers(4, size=grader.shape)
    )
    question, item, _ = np.indices(grader.shape).reshape(3, -1)
    table = pd.DataFrame({"image_id": item, "grader_id": grader.ravel(), "grade": given.ravel(), "question": question})
    right = []
    for source in (table, table[table["question"] == 0]):
        found = whosaid.find_consensus(whosaid.read_grades(source, question="0"))
        right.append(np.mean(np.array(found.grades, int) == truth[0][np.array(found.image_ids, int)]))
    assert right[0] > right[1] + 0.005


def test_the_regressor_is_not_behind_a_ridge_regression_on_the_mean():
    random = np.random.default_rng(16)
    truth, table = rating_crowd("spammers", random, 1000)
    X = np.column_stack([truth + random.normal(0, 0.7, 1000), random.normal(size=(1000, 10))])
    model, peer = (
        whosaid.CrowdRegressor().fit(X[:300], table[:300]),
        RidgeCV().fit(X[:300], np.nanmean(table[:300], axis=1)),
    )
    assert not_behind(*((own.predict(X[300:]) - truth[300:]) ** 2 for own in (model, peer)))
    hidden = answers_in(table[300:])
    assert 0.85 < holds(model.predict_interval(X[300:])[hidden.item], hidden.value) < 0.95
    assert model.score(X[300:], table[300:]) == pytest.approx(
        metrics.r2_score(np.nanmean(table[300:], axis=1), model.predict(X[300:]))
    )
    rows = [row[:3] for row in rows_of(table[:300], "", str)]
    same = whosaid.CrowdRegressor().fit(X[:300], whosaid.read_grades(rows, answer_type="rating"))
    assert same.predict(X) == pytest.approx(model.predict(X), abs=1e-3)
    with pytest.raises(ValueError, match="CrowdRegressor takes 'rating'"):
        whosaid.CrowdClassifier().fit(X[:300], whosaid.read_grades(rows, answer_type="rating"))


def test_tags_are_scikit_learns_multi_label():
    random = np.random.default_rng(17)
    truth, table = tag_crowd("varied", random, 700, 4)
    X = 2.5 * truth + random.normal(size=truth.shape)
    model = whosaid.CrowdClassifier().fit(X[:200], table[:200], trusted={0: [1, 3], 1: []})
    assert model.consensus_[:2].tolist() == [[0, 1, 0, 1], [0, 0, 0, 0]]
    peer = OneVsRestClassifier(LogisticRegression()).fit(X[:200], np.nanmean(table[:200], axis=1) > 0.5)
    assert not_behind(*((own.predict(X[200:]) != truth[200:]).sum(axis=1) for own in (model, peer)))
    assert model.score(X, truth) == pytest.approx(metrics.accuracy_score(truth, model.predict(X)))
    plain = whosaid.CrowdClassifier(answer_type="tags")
    assert cross_val_score(plain, X[:300], truth[:300].astype(int), cv=KFold(2), scoring="f1_micro").min() > 0.6
    ours = answer_metrics(TAGS, model.predict_proba(X), truth)
    assert ours["macro_f1"] == pytest.approx(100 * metrics.f1_score(truth, model.predict(X), average="macro"))
    assert ours["average_precision"] == pytest.approx(
        100 * metrics.average_precision_score(truth, model.predict_proba(X))
    )


@pytest.mark.parametrize("code", [999, 45, -1, -99])
def test_a_rating_off_the_scale_is_refused_and_each_cure_works(code, tmp_path, capsys):
    y = np.arange(40)[:, None] % 4 + [1, 1.25, 1.5]
    y[7, 1], X, file = code, np.arange(40.0)[:, None] % 4, tmp_path / "g.csv"
    pd.DataFrame([row[:3] for row in rows_of(y, "", str)], columns=["item", "rater", "grade"]).to_csv(file, index=False)
    check = ["check", str(file), "--answer-type=rating", "--json"]
    assert main(check)
    assert f"such as {code}, are outside 1 to 4.5" in capsys.readouterr().err
    for cure, ends in (([f"--missing={code}"], [1, 4.5]), (["--range", "-100", "1000"], [-100, 1000])):
        assert not main(check + cure)
        assert json.loads(capsys.readouterr().out)["range"] == ends
    assert whosaid.read_grades(file, answer_type="rating", range=(-100, 1000)).question.range == (-100, 1000)
    with pytest.raises(ValueError, match=f"missing={code} for a gap"):
        whosaid.CrowdRegressor().fit(X, y)
    assert whosaid.CrowdRegressor(missing=code).fit(X, y).predict([[1]]) == pytest.approx(2.25, abs=0.05)


def test_skewed_and_signed_scales_are_not_taken_for_codes():
    random = np.random.default_rng(18)
    skewed = [random.lognormal(size=300) for _ in range(100)]
    assert np.mean([off_scale(own).any() for own in skewed]) <= 0.01
    assert not any(off_scale(np.array(own)).any() for own in ([-1, 0, 1], [-1, 0, 1, 2], [0, 1, 10, 20, 50], [0, 100]))


def test_empty_cells_among_tags_are_asked_about():
    rows = [(f"i{n}", grader, ["a;b", "", "b"][n % 3]) for n in range(30) for grader in "xy"]
    with pytest.raises(whosaid.InputError, match="may mean that no tag applies"):
        whosaid.read_grades(rows, answer_type="tags")
    assert len(whosaid.read_grades(rows, answer_type="tags", missing=[""])) == 40
    found = whosaid.find_consensus(whosaid.read_grades(rows, answer_type="tags", class_aliases={"": "[]"}))
    assert found.grades[:2] == ["a|b", "none"]
    assert whosaid.read_grades(rows, answer_type="class", class_aliases={"": "[]"}).classes == ("a;b", "b")


def test_the_classifier_takes_joined_tags_for_classes_only_if_told():
    X, y = np.arange(30.0)[:, None] % 3, ["a;b", "a", "b"] * 10
    with pytest.raises(ValueError, match="'a;b' joins several answers"):
        whosaid.CrowdClassifier().fit(X, y)
    assert whosaid.CrowdClassifier(answer_type="class").fit(X, y).predict(X).tolist() == y


def test_a_row_a_tag_is_offered_the_query_that_joins_them(tmp_path, capsys):
    rows = [(f"i{n}", grader, tag) for n in range(12) for grader in "xyz" for tag in ["ab", "c", "bc"][n % 3]]
    pd.DataFrame(rows[1:], columns=["Task", "Worker", "Label"]).to_csv(file := tmp_path / "g.csv", index=False)
    assert main(["check", str(file), "--json"])
    flags = shlex.split(json.loads(capsys.readouterr().out)["suggestions"][0])
    assert not main(["consensus", str(file), *flags, "--output", str(tmp_path / "out.csv")])
    assert pd.read_csv(tmp_path / "out.csv")["grade"].value_counts().to_dict() == {"a|b": 4, "c": 4, "b|c": 4}
