"""Copies, blocs, rules and stated probabilities. The graders are simulated, except in the test of real sets."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hostile_crowds import SORTS, copied, hostile, lead, leaning_models, opinions_of
from simulated_grades import answers
from sklearn.linear_model import LogisticRegressionCV

from whosaid import CrowdClassifier, InputError, find_consensus
from whosaid.cli.main import main
from whosaid.consensus.annotators import Annotators
from whosaid.consensus.em import UNKNOWN
from whosaid.consensus.graders.adjudication import adjudication_order
from whosaid.consensus.graders.evidence import Evidence, Names
from whosaid.consensus.graders.queue import plan
from whosaid.consensus.graders.reliability import reliability
from whosaid.consensus.opinions import MODEL, PERSON


def accuracy(posterior, truth):
    return np.mean(posterior.argmax(axis=1) == truth)


def is_behind(ours, theirs, truth):
    gain, error = lead(ours, theirs, truth)
    return gain < -0.01 - 2 * error


def trusting(truth, rows):
    return np.where(np.isin(range(len(truth)), rows), truth, UNKNOWN)


def evidence_of(votes, known=None):
    ids = [list(map(str, range(count))) for count in (votes.n_items, votes.n_graders, votes.n_classes)]
    return Evidence.of_grades(votes, Names(*ids, []), known)


def table_of(crowd):
    rows = [(f"{i:04d}", f"g{j}", str(k)) for j, own in enumerate(crowd) for i, k in enumerate(own) if k >= 0]
    return pd.DataFrame(rows, columns=["image_id", "grader_id", "grade"])


def people(seed, count=4, items=800, classes=3):
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=items)
    return random, truth, [answers(random, truth, own, classes) for own in np.linspace(0.65, 0.85, count)]


@pytest.mark.parametrize("sort", SORTS)
def test_the_consensus_is_not_behind_the_vote(sort):
    for seed in range(12):
        crowd, truth, classes = hostile(seed, sort)
        votes = opinions_of(crowd, classes)
        assert not is_behind(Annotators(votes).posterior, votes.mean_opinions(), truth), seed


def test_with_several_sorts_at_once_it_is_seldom_behind_and_far_ahead_on_average():
    """The vote can be lucky: copies of a good grader may outvote a bloc, whereas the consensus counts them once."""
    leads, behind = [], 0
    for crowd, truth, classes in map(hostile, range(80)):
        votes = opinions_of(crowd, classes)
        found = Annotators(votes).posterior, votes.mean_opinions(), truth
        leads.append(lead(*found)[0])
        behind += is_behind(*found)
    assert behind <= 4
    assert np.mean(leads) > 0.05


@pytest.mark.parametrize("sort", SORTS)
def test_the_model_is_not_behind_a_regression_on_the_vote(sort):
    crowd, truth, classes = hostile(0, sort)
    random, grades = np.random.default_rng(0), np.array(crowd).T
    new = random.choice(truth, 2000)
    features, unseen = (2 * np.eye(12)[own] + random.normal(size=(len(own), 12)) for own in (truth, new))
    vote = opinions_of(crowd, classes).mean_opinions().argmax(axis=1)
    peer = LogisticRegressionCV(Cs=4, cv=3, scoring="neg_log_loss").fit(features, vote)
    ours = CrowdClassifier().fit(features, np.where(grades < 0, np.nan, grades))
    assert not is_behind(ours.predict_proba(unseen), peer.predict_proba(unseen), new)


@pytest.mark.parametrize("exact", [1.0, 0.9])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_copies_count_once_and_get_nobody_excluded(exact, count):
    random, truth, crowd = people(count)
    script = random.integers(3, size=len(truth))
    alone = accuracy(Annotators(opinions_of([*crowd, script], 3)).posterior, truth)
    evidence = evidence_of(opinions_of([*crowd, script, *(copied(random, script, 3, exact) for _ in range(count))], 3))
    assert accuracy(evidence.posterior, truth) == pytest.approx(alone, abs=0.01)
    assert [(own.reason, own.graders.tolist()) for own in evidence.annotators.blocs] == [
        ("copies", list(range(4, 5 + count)))
    ]
    assert "exclude" not in reliability(evidence).status[:4]


@pytest.mark.parametrize("seed", range(5))
def test_independent_people_form_no_bloc(seed):
    assert not Annotators(opinions_of(people(seed, 3 + 2 * seed)[2], 3)).blocs


@pytest.mark.parametrize("given", ["kinds", "labels"])
@pytest.mark.parametrize("seed", range(3))
def test_people_rank_above_models_that_share_a_lean(given, seed):
    crowd, truth = leaning_models(seed)
    votes = opinions_of(crowd, 2, [MODEL] * 4 + [PERSON] * 3 if given == "kinds" else None)
    evidence = evidence_of(votes, trusting(truth, range(100)) if given == "labels" else None)
    found = reliability(evidence)
    assert found.accuracy.value[:4].max() < found.accuracy.value[4:].min()
    assert "expert" not in found.status[:4]
    assert accuracy(evidence.posterior[100:], truth[100:]) > 0.93


def test_two_camps_get_the_vote_an_open_queue_and_a_request_for_labels():
    crowd, truth = leaning_models(0)
    votes = opinions_of(crowd, 2)
    evidence = evidence_of(votes)
    assert (evidence.posterior.argmax(axis=1) == votes.mean_opinions().argmax(axis=1)).all()
    assert evidence.posterior.max(axis=1).mean() == pytest.approx(accuracy(evidence.posterior, truth), abs=0.06)
    wrong = evidence.posterior.argmax(axis=1) != truth
    assert np.mean(plan(evidence, reliability(evidence)).status[wrong] == "settled") < 0.05
    asked = adjudication_order(evidence.annotators, evidence.posterior)[:100]
    assert accuracy(Annotators(votes, trusting(truth, asked)).posterior, truth) > 0.95


@pytest.mark.parametrize("choice", ["mistakes", "one class", "disputed"])
@pytest.mark.parametrize("classes", [2, 4])
def test_correct_labels_do_no_harm_however_they_were_chosen(choice, classes):
    _, truth, crowd = people(0, 3, 1500, classes)
    votes = opinions_of(crowd, classes)
    blind = Annotators(votes).posterior
    chosen = {
        "mistakes": blind.argmax(axis=1) != truth,
        "one class": truth == 1,
        "disputed": votes.mean_opinions().max(axis=1) < 1,
    }[choice]
    known = trusting(truth, np.flatnonzero(chosen)[:120])
    rest = known == UNKNOWN
    assert accuracy(Annotators(votes, known).posterior[rest], truth[rest]) > accuracy(blind[rest], truth[rest]) - 0.01


def test_stated_probabilities_say_more_than_their_likeliest_class():
    random, truth, crowd = people(0, 2, 3000, 2)
    logit = 4 * (truth - 0.5) + 2 * random.normal(size=len(truth))
    stated = 1 / (1 + np.exp(-3 * logit))  # three times too sure
    model = table_of([np.zeros(len(truth), int)]).assign(grader_id="model", grade=None, p_0=1 - stated, p_1=stated)
    found = find_consensus(pd.concat([table_of(crowd), model]).reset_index(drop=True))
    hard = accuracy(Annotators(opinions_of([*crowd, (logit > 0).astype(int)], 2)).posterior, truth)
    assert accuracy(found.posterior, truth) > hard + 0.005
    assert found.confidence.mean() == pytest.approx(accuracy(found.posterior, truth), abs=0.04)


def test_a_family_counts_for_less_than_its_members():
    random, truth, crowd = people(0, 2)
    view = answers(random, truth, 0.6, 3)
    votes = opinions_of([*crowd, *(answers(random, view, 0.85, 3) for _ in range(5))], 3)
    declared = Annotators(replace(votes, family=np.where(votes.grader < 2, -1, 0)))
    assert accuracy(declared.posterior, truth) > accuracy(votes.mean_opinions(), truth) + 0.05


def test_check_names_the_blocs(tmp_path, capsys):
    crowd = people(0)[2]
    table_of([*crowd, crowd[0]]).to_csv(tmp_path / "grades.csv", index=False)
    assert main(["check", f"{tmp_path}/grades.csv", "--json"]) == 0
    assert [own["graders"] for own in json.loads(capsys.readouterr().out)["blocs"]] == [["g0", "g4"]]
    assert main(["check", f"{tmp_path}/grades.csv"]) == 0
    assert "g0, g4 give all but the same grades" in capsys.readouterr().out


def judged():
    """Three people, and four models that share a lean."""
    random, truth, _ = people(0)
    view = np.where(random.random(len(truth)) < 0.25, (truth + 1) % 3, truth)
    table = table_of([answers(random, *own, 3) for own in [(truth, 0.9)] * 3 + [(view, 0.95)] * 4])
    return table, table.grader_id > "g2"


@pytest.mark.parametrize(
    ("column", "plain", "models", "humans"),
    [
        ("grader_kind", "model", "LLM judge", "human"),
        ("grader_kind", "model", "language_model", "trainee"),
        ("grader_family", "gpt", "gpt", "N/A"),
        ("grader_family", "gpt", "gpt", "Human"),
    ],
)
def test_kinds_and_families_are_read_as_they_are_meant(column, plain, models, humans):
    table, is_model = judged()
    found, expected = (
        find_consensus(table.assign(**{column: np.where(is_model, *own)})) for own in ((models, humans), (plain, ""))
    )
    assert np.array_equal(found.posterior, expected.posterior)
    assert found.reliability["g0"] > found.reliability["g3"]


def test_the_larger_of_two_camps_is_not_called_more_reliable():
    assert set(find_consensus(judged()[0]).reliability.values()) == {None}


def test_check_takes_kinds_from_the_table_of_graders_and_counts_a_family_once(tmp_path, capsys):
    judged()[0].to_csv(tmp_path / "grades.csv", index=False)
    rows = ["grader_id,grader_kind,grader_family", "g0,model,", *(f"g{number},model,gpt" for number in range(3, 7))]
    (tmp_path / "graders.csv").write_text("\n".join(rows))
    (tmp_path / "items.csv").write_text("image_id,a,site\nx,1,2")
    (tmp_path / "c.yaml").write_text("data: {grades: grades.csv, graders: graders.csv, items: items.csv}")
    main(["check", f"{tmp_path}/c.yaml", "--json", "--set", "data.group_column=site"])
    summary = json.loads(capsys.readouterr().out)
    models, family = (float(own["description"].split()[-1]) for own in summary["blocs"])
    assert [own["reason"] for own in summary["blocs"]] == ["models", "family"]
    assert family <= models <= family + 1.1
    assert any("'site' names the groups, so it is no feature" in text for text in summary["problems"])


def test_one_class_s_probability_is_not_dropped():
    table = pd.DataFrame({"image_id": list("aabb"), "grader_id": ["ana", "net"] * 2, "grade": ["yes", "", "no", ""]})
    with pytest.raises(InputError, match="Add a p_ column for each other class"):
        find_consensus(table.assign(p_yes=[None, 0.9, None, 0.2]))


@pytest.mark.filterwarnings("error")
def test_a_lone_rule_keeps_its_class():
    table = pd.DataFrame({"image_id": list("abc"), "grader_id": "r", "grade": "spam", "grader_kind": "rule"})
    assert find_consensus(table).grades == ["spam"] * 3


@pytest.mark.parametrize("name", ["relevance", "label_only/youtube_rules", "label_only/trec_rules"])
def test_real_judges_and_rules(real_data, name):
    gold = pd.read_csv(real_data / name / "gold.csv", dtype=str).set_index("image_id")["grade"]
    auto, vote = (find_consensus(real_data / name / "grades.csv", method) for method in ("auto", "majority"))
    truth = pd.Index(auto.classes).get_indexer(gold[auto.image_ids])
    assert lead(auto.posterior, vote.posterior, truth)[0] > -0.01
