"""Who becomes the champion, over several runs and a person's commands, and what the output folder then says."""

import json
import shutil
import uuid

import pytest
from project import CLASSES, Project, whole_run

from whosaid.cli.main import main
from whosaid.core.formats import read_json
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.evaluation.learned import Learned
from whosaid.registry.tracking.client import connect
from whosaid.registry.versions import Registry

WEAK = ("training.epochs=1", "training.learning_rate=1e-6")


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("output")


@pytest.fixture
def project(tmp_path, output):
    project = Project(tmp_path)
    project.settings |= {
        "name": uuid.uuid4().hex,
        "tracking_uri": sqlite_uri(output),
        "methods": ["bn"],
        "replicates": 1,
    }
    project.registry = Registry(connect(sqlite_uri(output)), project.settings["name"])
    return project


def shown(output):
    results, verdict = read_json(output / "results.json")["promotion"], read_json(output / "verdict.json")
    assert results.items() <= verdict.items()
    return (
        results["promoted"],
        results["current_champion"],
        (output / "report.html").read_text().split("<h1>")[1].split(":")[0],
    )


def test_a_person_promotes_and_rolls_back_and_the_folder_follows(project, output, capsys):
    by_hand, config = "promotion.automatic=false", str(project.write())
    assert main(["promote", config]) == 2
    first = whole_run(project, *WEAK)
    assert (first["promotion"]["passed"], project.registry.champion()) == (False, None)
    page = project.at("results/report.html")[0].read_text()
    assert page.partition("</h1>")[2].lstrip().startswith(f'<ul id="problems"><li>{first["problems"][0]}')
    assert main(["promote", config]) == 0
    assert (whole_run(project, by_hand)["promotion"]["passed"], project.registry.champion()) == (True, 1)
    shutil.copytree(*project.at("results"), output, dirs_exist_ok=True)

    assert main(["promote", config, "--by=Ann", "--reason=audit <12> passed"]) == 0
    assert shown(output) == (True, 2, "Version 2 (bn) is the champion")
    assert "(audit &lt;12&gt; passed)" in (output / "report.html").read_text()
    tags = project.registry.version(2).tags
    assert (tags["promoted_by"], tags["promoted_because"], tags["promoted_at"][-1]) == ("Ann", "audit <12> passed", "Z")
    assert [main(["promote", config, *more]) for more in ([], ["--to=9"], ["--to=0"])] == [2, 2, 2]
    assert "is the champion already" in capsys.readouterr().err

    assert main(["rollback", project.settings["name"], f"--output={output}"]) == 2
    assert main(["rollback", project.settings["name"], f"--tracking-uri={output}"]) == 0
    assert shown(output) == (False, 1, "Version 2 (bn) is no longer the champion")
    model = project.registry.client.get_registered_model(project.settings["name"])
    events = sorted(
        (own["version"], own["event"])
        for own in (json.loads(text) for tag, text in model.tags.items() if "history" in tag)
    )
    assert events == [(1, "promoted"), (1, "restored"), (2, "promoted"), (2, "rolled_back")]

    again = whole_run(project, "referral.sensitivity=96")
    assert (again["mlflow"]["model_version"], again["reused"], project.registry.champion()) == (3, ["bn"], 1)
    assert again["promotion"]["reason"].startswith("Version 2, which has the same weights, was rolled back.")


def test_the_gate_judges_what_is_served(project):
    for number, row in enumerate(project.reference):
        row["patient"] = "p" if number == 50 else ""
    old = whole_run(project, "abstention.enabled=false")  # so that it misses the digits of a writer who is new to it
    assert (old["abstention"], old["promotion"]["promoted"]) == (None, False)
    assert old["promotion"]["reason"].startswith("The target of 97% is not met")
    assert main(["promote", str(project.write())]) == 0
    lowered = whole_run(project, "referral.sensitivity=30", "promotion.margin=50")["promotion"]
    assert (lowered["promoted"], lowered["comparison"]["guards"]["sensitivity"]["failed"]) == (False, True)
    other = whole_run(project, f"positive_classes=[{CLASSES[3]}]", "promotion.margin=50")["promotion"]
    assert (other["promoted"], other["comparable"]) == (False, False)

    assert list(project.registry.refused(1)["error"]) == ["2"]

    assert whole_run(project, "promotion.margin=50")["promotion"]["promoted"]
    assert project.registry.anchor(4) == 1

    for row in project.reference[:10] + project.reference[120:125]:  # adjudicated into the test set
        row["split"] = "test"
    moved = whole_run(project, "promotion.margin=50")["promotion"]
    assert (moved["comparison"]["images"], moved["comparison"]["images_left_out"]) == (60, 15)
    assert len(Learned.load(*project.at("champion/4-learned.npz")).groups) == 1  # the run's own record, no ledger
    assert (moved["promoted"], project.registry.anchor(5)) == (True, 1)
