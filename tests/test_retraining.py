"""News, promotion and rollback, against a real MLflow database."""

import itertools
import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from project import CLASSES, Project, digits, encoded

from whosaid.cli.main import main
from whosaid.core.errors import RunError
from whosaid.core.formats import read_manifest
from whosaid.data import screening
from whosaid.evaluation.results import Verdict
from whosaid.registry import lock
from whosaid.registry.publish import add_challenger, carry_out
from whosaid.registry.tracking.client import connect
from whosaid.registry.tracking.runs import PipelineRun
from whosaid.registry.versions import Registry
from whosaid.stages.news import Ledger, compare

WORSE = ("training.epochs=1", "training.learning_rate=1e-6")


@pytest.fixture(scope="module")
def tracking_uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


def tracked(folder, tracking_uri):
    project = Project(folder)
    project.settings |= {"name": uuid.uuid4().hex, "tracking_uri": tracking_uri, "methods": ["dn"], "replicates": 1}
    project.registry = Registry(connect(tracking_uri), project.settings["name"])
    return project


def up_to_registration(project, *overrides):
    key = uuid.uuid4().hex
    assert project.news(key, *overrides)["train"]
    project.run(*overrides)
    return key


def whole_run(project, *overrides):
    return project.register(up_to_registration(project, *overrides), *overrides)


def state(project):
    client, name = project.registry.client, project.settings["name"]
    versions = sorted(int(version.version) for version in client.search_model_versions(f"name = '{name}'"))
    return versions, project.registry.champion()


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, tracking_uri):
    project = tracked(tmp_path_factory.mktemp("first"), tracking_uri)
    project.settings["privileged"] = ["seconds"]
    whole_run(project)
    return project


@pytest.fixture
def tomorrow(first_run, project):
    """The same data at another address."""
    project.settings = first_run.settings | {"data": dict(first_run.settings["data"])}
    return project


def test_another_address_order_or_cluster_is_no_news(tomorrow):
    random.Random(0).shuffle(tomorrow.grades)
    tomorrow.reference[0]["grade"] = "a training row is never read"
    news = tomorrow.news("same", "cluster={pipeline_root: gs://b, image_repository: r}", "beam.options=[--a=b]")
    assert (news["train"], news["summary"]) == (
        False,
        "no news, so nothing is trained: grades, config and code are unchanged",
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda p: p.grades.append(p.grades[0] | {"seconds": 1}), "new grades: 1, removed grades: 0"),
        (lambda p: p.grades.pop(), "new grades: 0, removed grades: 1"),
        (
            lambda p: p.grades[0].update(grader_id="new"),
            "new grades: 1, removed grades: 1, new items: 0, new graders: 1",
        ),
        (lambda p: p.grades[0].update(seconds=99), "privileged columns changed"),
        (lambda p: p.reference[200].update(grade=CLASSES[digits()[1][200] - 1]), "the reference changed"),
        (lambda p: p.reference[0].update(split="test"), "items changed split (1)"),
        (lambda p: p.picture("im003").write_bytes(encoded(255 - digits()[0][3])), "items were replaced (1)"),
        (lambda p: p.settings.update(seed=1), "the config changed (seed)"),
        (lambda p: p.settings.update(retrain={"force": True}), "retrain.force is set"),
    ],
)
def test_news(tomorrow, change, reason):
    change(tomorrow)
    news = tomorrow.news(uuid.uuid4().hex)
    assert news["train"]
    assert reason in news["summary"]


def test_ungradable_answers_and_changed_groups_are_news(project):
    def today():
        project.ingest("data.ungradable=[blurred]", "data.group_column=patient")
        return Ledger.load(*project.at("ledger"))

    for row in project.reference:
        row["patient"] = row["image_id"]
    first = today()
    project.reference[200]["patient"] = "im201"
    second = today()
    project.grades.append(project.grades[0] | {"grade": "blurred"})
    third = today()
    assert compare(first, second).reasons_to_train(1) == ["items changed group"]
    assert compare(second, third).grades_added == 1
    assert len({own.inputs_key for own in (first, second, third)}) == 3


def test_new_code_is_news(tomorrow, monkeypatch):
    monkeypatch.setattr("whosaid.stages.news.code_version", lambda: "9.9")
    assert "the code changed" in tomorrow.news("code")["summary"]


def test_grades_gather_until_the_threshold(tomorrow):
    for count, trains in ((1, False), (2, False), (3, True)):
        tomorrow.grades.append(tomorrow.grades[count] | {"grader_id": "new"})
        news = tomorrow.news(f"gather{count}", "retrain.min_new_grades=3")
        assert (news["train"], news["changes"]["grades_added"]) == (trains, count)


def test_ingestion_reads_only_pictures_that_changed(project, monkeypatch):
    project.ingest()
    project.picture("im003").write_bytes(b"junk")
    seen, read = [], screening.try_items
    monkeypatch.setattr(screening, "try_items", lambda places, *rest: read(seen.extend(places) or places, *rest))
    assert project.ingest().manifest.images["train"] == 119
    assert [place.source for place in seen] == [str(project.picture("im003"))]


def test_promotion_refusal_and_rollback(tmp_path, tracking_uri, capsys):
    project = tracked(tmp_path, tracking_uri)
    late = [row for row in project.grades if row["image_id"] >= "im090"]
    project.grades, test_row = project.grades[: -len(late)], project.reference.pop()
    first = whole_run(project, *WORSE)
    assert first["problems"][0] in first["promotion"]["reason"] and "than chance" in first["problems"][0]
    assert state(project) == ([1], None)
    assert main(["promote", str(project.write())]) == 0

    project.grades += [row | {"grader_id": "newcomer"} for row in late]
    project.reference.append(test_row)
    better = whole_run(project)
    assert better["news"]["changes"]["new_graders"] == ["newcomer"]
    assert better["data"]["pictures_decoded"] == 31
    assert read_manifest(*project.at("champion"), "champion")["pictures_decoded"] == 1
    records = read_manifest(*project.at("records"), "records")
    assert [g["head"] < records["own_heads"] for g in records["graders"] if g["id"] == "newcomer"] == [True]
    assert better["promotion"]["comparison"]["champion"] == pytest.approx(first["registered"]["test"]["error"], abs=2)
    assert state(project) == ([1, 2], 2)

    worse = whole_run(project, *WORSE)
    assert worse["promotion"]["comparison"]["champion"] == pytest.approx(better["registered"]["test"]["error"])
    assert (worse["promotion"]["promoted"], state(project)) == (False, ([1, 2, 3], 2))
    assert not project.news("after", *WORSE)["train"]

    rollback = ["rollback", str(project.write())]
    assert (main(rollback), state(project)[1]) == (0, 1)
    assert main(rollback) == 2
    assert "replaced no champion" in capsys.readouterr().err
    assert "was rolled back" in whole_run(project)["promotion"]["reason"]
    assert (main([*rollback, "--to=2"]), state(project)) == (0, ([1, 2, 3], 2))


WRITES = (
    *("create_logged_model", "log_model_artifacts", "log_outputs", "create_registered_model", "create_model_version"),
    *("set_registered_model_alias", "set_model_version_tag", "delete_registered_model_tag", "log_artifacts"),
)


def test_an_outage_after_any_write_leaves_one_version(tmp_path, tracking_uri, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0)
    project = tracked(tmp_path, tracking_uri)
    project.run()
    for failing in WRITES:
        project.settings["name"] = project.registry.name = f"outage-{failing}"
        project.news("first")
        real = getattr(MlflowClient, failing)
        with monkeypatch.context() as outage:

            def last_answer(self, *arguments, real=real, outage=outage, **options):
                real(self, *arguments, **options)
                outage.setattr(MlflowClient, "get_registered_model", no_answer)
                no_answer()

            outage.setattr(MlflowClient, failing, last_answer)
            with pytest.raises(RunError, match=r"MLflow at .* cannot be used"):
                project.register("first")
        assert project.news("second")["train"], failing
        for _ in range(2):  # the second is a retried task
            project.register("second")
        assert state(project) == ([1], 1), failing
        assert not project.news("third")["train"]
    assert not [
        tag for model in project.registry.client.search_registered_models() for tag in model.tags if "lock" in tag
    ]


def no_answer(*_):
    raise MlflowException("connection refused")


@pytest.fixture
def publisher(tmp_path, tracking_uri):
    project, keys = tracked(tmp_path, tracking_uri), itertools.count()
    config, registry = project.config(), project.registry
    experiment = PipelineRun(config, "key").open(str(tmp_path)).info.experiment_id

    def run(inputs, weights, champion):
        """A run whose model passed the gate against `champion`."""
        run_id = registry.client.create_run(experiment).info.run_id
        model = registry.upload(run_id, tmp_path / "empty", {})
        key, tags = f"run{next(keys)}", {"inputs": inputs, "weights": weights, "code_version": "1"}
        with registry.locked(key):
            number, _ = add_challenger(registry, model, tags, force=False)
        with registry.locked(key):
            return number, carry_out(registry, number, Verdict(passed=True, reason="", champion=champion), True, key)

    (tmp_path / "empty").mkdir()
    return project, run


def test_overlapping_runs_whose_weights_differ_share_a_version(publisher):
    project, run = publisher
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda weights: run("same", weights, None), "abcd"))
    assert [number for number, _ in outcomes] == [1] * 4
    assert state(project) == ([1], 1)


def test_a_verdict_against_yesterdays_champion_is_not_carried_out(publisher):
    project, run = publisher
    run("monday", "a", None)
    number, verdict = run("tuesday", "b", None)
    assert (number, verdict.promoted, verdict.final, state(project)[1]) == (2, False, False, 1)
    run("tuesday", "b", 1)
    assert state(project) == ([1, 2], 2)


def test_a_request_that_arrives_twice_leaves_one_version(publisher, monkeypatch):
    (project, run), create = publisher, MlflowClient.create_model_version
    monkeypatch.setattr(MlflowClient, "create_model_version", lambda *a, **k: [create(*a, **k), create(*a, **k)][1])
    run("monday", "a", None)
    assert state(project) == ([1], 1)
