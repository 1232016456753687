"""The report, in a browser with no network."""

import shutil

import numpy as np
import pytest
from mlflow import MlflowClient
from playwright.sync_api import sync_playwright
from project import CLASSES, Project, read_rows
from safety_draws import QUESTION

from whosaid.cli.main import main
from whosaid.consensus.graders.profiles import pseudonym
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.evaluation.answers import Answers, Truth
from whosaid.evaluation.holdout import Holdout
from whosaid.evaluation.promotion import Incumbent
from whosaid.evaluation.report.diagnosis import REGISTERED, Diagnosis, compare_models
from whosaid.evaluation.report.summary import headline
from whosaid.evaluation.results import parse_results
from whosaid.inference.decision import Decision

HOSTILE = {"g0": "<script>window.owned = 1</script>", "g1": "=1+1", "two": "</td><img src=x> *two*"}


def whole_run(project, key, *overrides):
    project.news(key, *overrides)
    project.run(*overrides)
    results = project.register(key, *overrides)
    return results, shutil.copytree(*project.at("results"), project.folder / key)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A first run, and a private one after new grades."""
    project = Project(tmp_path_factory.mktemp("report"))
    for row in project.grades + project.reference:
        row |= {key: HOSTILE.get(value, value) for key, value in row.items() if key in ("grader_id", "grade")}
    for index, row in enumerate(project.reference):
        row |= {"Site": "north" if index % 3 else "<b>south", "patient": index // 4}
    for row in project.reference[160:166]:
        row["grade"] = "zero" if row["grade"] != "zero" else "one"
    classes = [HOSTILE.get(name, name) for name in CLASSES]
    project.settings |= {"classes": classes, "positive_classes": classes[2:], "methods": ["bn", "wdn", "ensemble"]}
    project.settings |= {"tracking_uri": sqlite_uri(project.folder)}
    project.settings["data"] |= {"group_column": "patient", "class_aliases": {"1+ (mild?)": "one"}}
    first = whole_run(project, "first")
    assert main(["promote", str(project.write())]) == 0
    project.grades += [project.grades[0] | {"image_id": f"im{n:03d}", "grader_id": "=1+1"} for n in range(5)]
    project.grades += [row | {"grader_id": "copycat"} for row in project.grades if row["grader_id"] == HOSTILE["g0"]]
    return project, first, whole_run(project, "second", "report={thumbnails: false, pseudonyms: true}")


@pytest.fixture(scope="module")
def browse():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=chromium).new_page(offline=True), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))

        def browse(folder):
            page.goto((folder / "report.html").as_uri())
            assert faults == []
            return page

        yield browse


def test_the_report_says_what_the_results_say_and_names_stay_text(runs, browse):
    project, (results, folder), _ = runs
    page, error = browse(folder), results["registered"]["test"]["error"]
    heading, bad_news, *_ = page.inner_text("body").splitlines()
    assert heading.startswith(f"Version 1 (ensemble) was not promoted: it has {error:.2f}% error")
    assert bad_news.startswith("The target of 97% is not met")
    assert (
        page.locator("#methods tr", has_text="wdn").inner_text().split()[1]
        == f"{results['methods']['wdn']['test']['error']['mean']:.2f}"
    )
    assert page.locator("svg:not(.kappas)").count() == 4
    sizes = page.eval_on_selector_all("img", "found => found.map(image => image.naturalWidth)")
    assert sizes == [8] * round(error * 0.6)
    assert "<b>south\t20" in page.locator("table", has_text="north").inner_text()
    assert "whole groups of patient" in page.inner_text("body")
    assert page.evaluate("window.owned") is None
    page.fill("#grader-filter", "<script>")
    assert page.locator("#grader-table > tbody > tr:visible > td:first-child").inner_text().startswith(HOSTILE["g0"])
    with page.expect_download() as download:
        page.click("text=Download graders.csv")
    rows = {row["grader_id"]: row for row in read_rows(download.value.path())}
    assert int(rows["'=1+1"]["grades"]) == sum(row["grader_id"] == "=1+1" for row in project.grades) - 5
    assert float(rows["'=1+1"]["averaging_weight"]) > 0


def test_a_private_report_has_no_picture_and_no_name_but_shows_changes(runs, browse, tmp_path):
    _, _, (_, folder) = runs
    page = browse(folder)
    assert page.locator("img").count() == 0
    assert "Against version 1" in page.inner_text("#methods")
    for name in ("report.html", "graders.csv", "graders.json", "audit.json", "grader_confusion.csv", "MODEL_CARD.md"):
        assert not any(text in (folder / name).read_text() for text in ("=1+1", "window.owned"))
    assert main(["regrade", str(folder), f"--output={tmp_path}/q.csv", f"--graders={tmp_path}/g.csv"]) == 0
    hidden = {row["grader_id"]: row["pseudonym"] for row in read_rows(tmp_path / "g.csv")}
    rows = {row["grader_id"]: row for row in read_rows(folder / "graders.csv")}
    assert (rows[hidden["'=1+1"]]["new_grades"], rows[hidden["g2"]]["new_grades"]) == ("5", "0")
    assert hidden["copycat"] in page.inner_text("#blocs") and rows[hidden["copycat"]]["bloc"] in page.content()
    assert pseudonym("g2", "") not in rows  # or anyone could confirm a guess
    page.click("#grader-table th:text('New grades')")
    assert page.inner_text("#grader-table td").startswith(hidden["copycat"])


def test_the_heading_says_what_a_lucky_winner_will_have_on_new_items(runs):
    results = parse_results(runs[2][0])
    results.promotion.comparison.luck = 2.5
    assert f"on new items: {results.registered['test']['error'] + 2.5:.3g})" in headline(results, "was promoted")


def test_each_version_has_its_card(runs):
    project, (results, folder), _ = runs
    card = (folder / "MODEL_CARD.md").read_text()
    assert MlflowClient(sqlite_uri(project.folder)).get_model_version("small", "1").description == card
    assert (
        f"| error % | {results['registered']['val']['error']:.2f} | {results['registered']['test']['error']:.2f} |"
        in card
    )
    assert "&lt;/td>&lt;img src=x> \\*two\\*" in card
    assert project.at("model/MODEL_CARD.md")[0].is_file()


def test_regrade_takes_a_runs_folder(runs, tmp_path):
    project, (_, folder), _ = runs
    assert main(["regrade", str(folder), f"--output={tmp_path}/q.csv", f"--images={tmp_path}/i.csv"]) == 0
    consensus = {row["image_id"]: row["grade"] for row in read_rows(folder / "consensus.csv")}
    assert {row["image_id"]: row["consensus"] for row in read_rows(tmp_path / "i.csv")} == consensus
    assert list(consensus) == project.ids[:120]
    assert 0 < len(read_rows(tmp_path / "q.csv")) < 120


def test_a_lead_within_one_patient_is_a_tie():
    wrong, labels = np.arange(200) < 12, np.zeros(200, int)
    right = Answers(Decision(classes=["a", "b"]), np.eye(2)[labels], np.full(len(labels), ""))
    outcomes = []
    for groups in ([""] * 200, [str(n // 12) for n in range(200)]):
        found = compare_models(
            Holdout(labels, Truth(labels, QUESTION, groups), right, Incumbent(1, right, labels >= 0)),
            {"bn": 1.0 - wrong},
        )
        outcomes.append(found.against_baseline[REGISTERED].outcome)
        assert (found.against_baseline[REGISTERED].value, found.against_champion[REGISTERED].outcome) == (-6, "tie")
    assert outcomes == ["better", "tie"]


def test_a_named_column_of_numbers_is_cut_into_quartiles():
    labels = np.zeros(100, int)
    answers = Answers(Decision(classes=["a", "b"]), np.eye(2)[(np.arange(100) >= 75).astype(int)], np.full(100, ""))
    diagnosis, ages = (
        Diagnosis(Holdout(labels, Truth(labels, QUESTION, [""] * 100), answers, None)),
        list(map(str, range(100))),
    )
    assert diagnosis.by_columns({"age": ages}, []) == {}
    rows = diagnosis.by_columns({"age": ages}, ["Age"])["age"]
    assert [(row["images"], row["error"].value) for row in rows] == [(25, 0)] * 3 + [(25, 100)]
