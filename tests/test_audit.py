import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from whosaid import InputError, audit, read_grades, read_questions
from whosaid.cli.main import main
from whosaid.consensus.jackknife import standard_error
from whosaid.core.formats import read_json
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.evaluation.audit.presentation import page

# Krippendorff's example of a table with gaps. The figures are those of krippendorff 0.9.0 and irrCAC 0.4.4.
GAPS = {"a": "123321412   ", "b": "1233224125 3", "c": " 3332342251 ", "d": "12332441251 "}
ALPHAS = {"nominal": 0.743421053, "ordinal": 0.815387504, "interval": 0.849107143}


def crowd(seed=0, items=60, people=4, slips=0.3, model_slips=0.3, group=1):
    """Simulated graders on a scale from 0 to 3. The items of a group get the same grades."""
    random = np.random.default_rng(seed)
    truth = random.integers(4, size=items)
    slipped = random.random((items, people + 1)) < [*[slips] * people, model_slips]
    given = np.where(slipped, random.integers(4, size=slipped.shape), truth[:, None]).repeat(group, axis=0)
    table = pd.DataFrame(given, columns=[*(f"p{own}" for own in range(people)), "llm"]).rename_axis("image_id")
    table = table.reset_index().melt("image_id", var_name="grader_id", value_name="grade")
    table["grader_kind"], table["case"] = np.where(table.grader_id == "llm", "model", ""), table.image_id // group
    return table, given, dict(enumerate(truth.repeat(group)))


@pytest.mark.parametrize("level", ALPHAS)
def test_coefficients_equal_other_libraries_on_a_table_with_gaps(level):
    rows = [(item, name, grade) for name, own in GAPS.items() for item, grade in enumerate(own) if grade != " "]
    grades = read_grades(rows, answer_type="rating" if level == "interval" else "class")
    grades = replace(grades, question=replace(grades.question, ordinal=level != "nominal"))
    expected = {"fleiss_kappa": 0.761169275, "gwet_ac1": 0.775444068, "krippendorff_alpha": ALPHAS[level]}
    expected |= {} if level == "nominal" else {"weighted_fleiss_kappa": 0.864935065}
    assert {name: own.value for name, own in audit(grades).agreement.items()} == pytest.approx(expected)
    assert grades.alpha == pytest.approx(ALPHAS[level])


def test_check_measures_a_scale_as_one(tmp_path, capsys):
    pd.DataFrame([(i, g, i % 9 + d) for i in range(90) for g, d in (("a", 0), ("b", 1))]).to_csv(
        tmp_path / "g.csv", header=["image_id", "grader_id", "grade"], index=False
    )
    assert main(["check", str(tmp_path / "g.csv"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["agreement_between"], found["level"]) == (0, "ordinal") and found["krippendorff_alpha"] > 0.9


def test_pairs_and_the_ground_truth():
    table, given, truth = crowd()
    found, right = audit(table, truth), given == np.array([*truth.values()])[:, None]
    pair = next(own for own in found.pairs if (own.first, own.second) == ("llm", "p0"))
    assert pair.cohen_kappa.value == pytest.approx(cohen_kappa_score(given[:, 4], given[:, 0], weights="quadratic"))
    assert pair.difference["accuracy"].value == pytest.approx(right[:, 4].mean() - right[:, 0].mean())
    accuracy = found.graders["p1"].against_truth["accuracy"]
    wilson = stats.binomtest(right[:, 1].sum(), 60).proportion_ci(method="wilson")
    assert (accuracy.low, accuracy.high) == pytest.approx(wilson, abs=1e-3)
    mae = audit(read_grades(table, answer_type="rating"), truth).graders["p1"].against_truth["mae"]
    assert mae.value == pytest.approx(np.abs(given[:, 1] - [*truth.values()]).mean())


def test_an_interval_is_that_of_leaving_out_each_group():
    table = crowd(items=12, group=2)[0].sample(frac=0.7, random_state=0)
    whole = audit(table, group_column="case").agreement
    for name in ("fleiss_kappa", "gwet_ac1", "weighted_fleiss_kappa"):
        values = [audit(table[table.case != case]).agreement[name].value for case in range(-1, 12)]
        reach = stats.t.ppf(0.975, 11) * standard_error(np.array(values))
        assert reach < whole[name].value - whole[name].low < np.hypot(reach, 0.3)


def test_intervals_cover_where_groups_are_copies():
    true = audit(crowd(items=20_000)[0]).agreement["fleiss_kappa"].value
    found = [audit(crowd(seed, 30, group=4)[0], group_column="case").agreement["fleiss_kappa"] for seed in range(40)]
    assert sum(own.low <= true <= own.high for own in found) >= 36


@pytest.mark.parametrize("answer_type", ["class", "rating"])
def test_the_alternative_annotator_test_against_its_definition(answer_type):
    table, given, _ = crowd(2, items=150, people=6)
    p_values, advantages = [], []
    for person in range(6):
        rest = np.delete(given[:, :6], person, axis=1)
        apart = [rest - given[:, [own]] for own in (person, 6)]
        theirs, its = ((own != 0 if answer_type == "class" else own**2).sum(axis=1) for own in apart)
        p_values.append(stats.ttest_1samp(1 * (theirs <= its) - (its <= theirs), 0.1, alternative="less").pvalue)
        advantages.append(np.mean(its <= theirs))
    rate = np.mean(stats.false_discovery_control(p_values, method="by") <= 0.05)
    found = audit(read_grades(table, answer_type=answer_type)).replacement["llm"]
    assert 0 < rate < 1
    assert (found.winning_rate, found.advantage_probability) == pytest.approx((rate, np.mean(advantages)))


def test_copies_of_items_in_a_group_prove_nothing_more():
    table = crowd(items=40, group=20)[0]
    assert audit(table).replacement["llm"].can_replace
    assert audit(table, group_column="case").replacement["llm"].can_replace is False
    found = audit(table.assign(case=table.case % 2), group_column="case").replacement["llm"]
    assert found.can_replace is None and "30 groups of items" in found.verdict


def test_one_group_is_worth_one_item():
    table, _, truth = crowd()
    graders = audit(table.assign(case="all"), truth, group_column="case").graders.values()
    assert max(own.against_truth["accuracy"].low for own in graders) < 0.2


def test_a_pass_that_a_constant_answer_would_get_says_so():
    table = crowd(items=300)[0]
    rare = table.assign(grade=np.where(table.image_id % 50 + table.grader_id.eq("llm"), "healthy", "ill"))
    usual, blind = (audit(own).replacement["llm"] for own in (table, rare))
    assert usual.can_replace and "would pass too" not in usual.verdict
    assert blind.can_replace and "would pass too" in blind.verdict


def test_a_reference_measures_its_own_question_and_its_unused_rows_are_named(caplog):
    table, given, truth = crowd()
    both = pd.concat([table.assign(question="a"), crowd(1)[0].assign(question="b")])
    with pytest.raises(InputError, match="several questions"):
        audit(both, truth)
    reference = pd.DataFrame({"image_id": [*truth], "grade": [*truth.values()], "question": ["a", "B?"] * 30})
    first, second = (own.graders["p0"] for own in audit(both, reference).questions.values())
    assert first.against_truth["accuracy"].value == pytest.approx((given[:, 0] == reference.grade)[::2].mean())
    assert second.adjudicated_items == 0 and "30 of the reference's 60 rows" in caplog.text
    assert audit(table, pd.Series(truth)).graders == audit(table, truth).graders


def test_the_published_rates(real_data):
    files = [pd.read_csv(real_data / "restaurant_aspects" / name) for name in ("grades.csv", "grades_test.csv")]
    table = pd.concat(files).query("in_alt_test == 1")
    aspects = audit(read_questions(table[table.question != "stars"])).replacement["gemini_pro"]
    stars = audit(read_grades(table, question="stars", answer_type="rating")).replacement["gpt-4o"]
    rates = [(own.winning_rate, round(own.advantage_probability, 2), own.can_replace) for own in (aspects, stars)]
    assert rates == [(0.9, 0.94, True), (0.9, 0.9, True)]


@pytest.mark.parametrize(("items", "people"), [(29, 4), (60, 2), (60, 1), (60, 0)])
def test_too_few_people_or_items_give_no_verdict(items, people):
    found = audit(crowd(items=items, people=people)[0]).replacement["llm"]
    assert found.can_replace is None and "3 people who each share 30 items" in found.verdict


def test_repeats_count_as_one_opinion_and_tags_tick_by_tick():
    table = crowd()[0]
    twice = audit(pd.concat([table, table[table.grader_id == "p0"]]))
    assert twice.replacement == audit(table).replacement
    assert twice.agreement["krippendorff_alpha"].value == pytest.approx(read_grades(table).alpha)
    ticks = table.assign(grade=np.where(table.grade > 1, "a|b", "none"))
    as_classes = audit(table.assign(grade=np.where(table.grade > 1, "yes", "no"))).agreement
    for name, own in audit(read_grades(ticks, answer_type="tags")).agreement.items():
        assert own.value == pytest.approx(as_classes[name].value)


def test_perfect_agreement_on_few_items_is_not_certain_and_one_answer_is_undefined():
    found = audit([(item, grader, "ab"[item % 2]) for item in range(20) for grader in "xy"]).agreement["fleiss_kappa"]
    assert found.value == pytest.approx(1) and found.low < 0.85
    assert set(audit([(item, grader, "a") for item in range(20) for grader in "xy"]).agreement.values()) == {None}
    with pytest.raises(InputError, match="epsilon"):
        audit(crowd()[0], epsilon=10)


def test_the_command_writes_figures_and_a_page_with_the_blocs(tmp_path, capsys):
    table, _, truth = crowd(items=200, model_slips=1)
    table = pd.concat([table, table[table.grader_id == "p0"].assign(grader_id="<script>")])
    table.to_csv(grades := tmp_path / "grades.csv", index=False)
    pd.DataFrame({"image_id": [*truth], "grade": [*truth.values()], "split": "test"}).to_csv(tmp_path / "truth.csv")
    command = ["audit", str(grades), "--reference", str(tmp_path / "truth.csv"), "--output"]
    assert main([*command, str(tmp_path / "audit.json"), "--page", str(tmp_path / "audit.html")]) == 0
    found, html = json.loads((tmp_path / "audit.json").read_text()), (tmp_path / "audit.html").read_text()
    assert found["replacement"]["llm"]["can_replace"] is False and found["graders"]["p1"]["adjudicated_items"] == 200
    assert set(found["agreement"]["gwet_ac1"]) == {"value", "low", "high"} and found["blocs"] == [["<script>", "p0"]]
    assert "<script>" not in html and 'width="47" height="47"' in html and html == page(audit(table, truth))
    assert "llm is not shown to be able to replace a person" in capsys.readouterr().out
    assert main([*command, str(grades)]) == 2


def test_grades_on_test_items_reach_the_audit_and_nothing_else(project, caplog):
    project.settings |= {"methods": ["kernel-em"], "tracking_uri": sqlite_uri(project.folder)}
    before = project.ingest().manifest.fingerprints
    tested = project.reference[160:]
    project.grades += [
        {"image_id": row["image_id"], "grader_id": f"doctor{j}", "grade": row["grade"] if n % 6 > j else "zero"}
        for n, row in enumerate(tested)
        for j in range(3)
    ]
    project.grades.append({"image_id": "im170", "grader_id": "g0", "grade": "a class of its own"})
    project.grades = [{"seconds": ""} | row for row in project.grades]
    project.news("run")
    project.run()
    results, found = project.register("run"), read_json(*project.at("results/audit.json"))
    assert read_json(*project.at("snapshot/manifest.json"))["fingerprints"] == before
    assert "unknown answers on test items" in caplog.text
    served, doctor = found["graders"][found["served"]], found["graders"]["doctor2"]
    accuracy = 1 - results["registered"]["test"]["error"] / 100
    theirs = np.mean([n % 6 > 2 or row["grade"] == "zero" for n, row in enumerate(tested)])
    assert served["against_truth"]["accuracy"]["value"] == pytest.approx(accuracy)
    assert doctor["minus_served"]["accuracy"]["value"] == pytest.approx(theirs - accuracy)
    assert doctor["against_truth"]["specificity"]["value"] == 1 and found["replacement"][found["served"]]["people"] == 3
    assert "the served model is better than" in project.at("results/report.html")[0].read_text()
