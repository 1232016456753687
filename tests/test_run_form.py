"""The pipeline's parameters, and how its exit task learns the run's outcome."""

import json
from contextlib import suppress
from unittest.mock import Mock

import pytest
from test_clusters import CONFIG

from whosaid.components.register import close_run
from whosaid.components.run_form import RunForm
from whosaid.components.task import TaskRecords
from whosaid.config import load_config
from whosaid.config.loading import with_overrides
from whosaid.core.errors import InputError
from whosaid.pipelines.dag import build_pipeline
from whosaid.pipelines.platform import cluster_platform


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("form") / "c.yaml"
    path.write_text(CONFIG)
    return load_config(path)


@pytest.fixture(scope="module")
def parameters(config):
    return build_pipeline(config, cluster_platform(config, "kubeflow")).pipeline_spec.root.input_definitions.parameters


@pytest.fixture
def start(config, parameters):
    """The config of a run that is started from the form, with some fields changed."""

    def filled_in(force_retraining=False, **changed):
        fields = {name: parameter.default_value.string_value for name, parameter in parameters.items()} | changed
        form = RunForm.of(config, "gs://b/root/cache")
        addresses = {name: fields[name] for name in form.addresses}
        return form.filled_in(fields["config"], addresses, force_retraining, fields["overrides"], fields["cache_uri"])

    return filled_in


def test_every_parameter_is_described_and_an_untouched_form_changes_nothing(config, parameters, start):
    assert {"grades", "items", "reference", "trusted", "force_retraining"} < set(parameters)
    assert all(parameter.description for parameter in parameters.values())
    assert parameters["grades"].default_value.string_value == "gs://b/g.csv"
    assert start() == config


def test_the_fields_reach_the_config(start):
    changed = {
        "items": " gs://c/i ",
        "reference": "",
        "trusted": "gs://c/t.csv",
        "overrides": '{"promotion.margin": 2}',
    }
    found = start(True, grades='["gs://c/1.csv", "gs://c/2.csv"]', **changed)
    assert (found.data.grades, found.data.items) == (("gs://c/1.csv", "gs://c/2.csv"), "gs://c/i")
    assert (found.data.reference, found.data.trusted) == (None, "gs://c/t.csv")
    assert (found.retrain.force, found.promotion.margin) == (True, 2)


def test_an_untouched_field_does_not_undo_an_edit_of_the_whole_config(config, start):
    edited = config.model_dump(mode="json")
    edited["data"]["grades"] = ["gs://c/new.csv"]
    edited["methods"] = ["dn", "dn-mnih"]  # the same task trains both
    found = start(config=json.dumps(edited))
    assert (found.data.grades, found.methods) == (("gs://c/new.csv",), ("dn", "dn-mnih"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("methods", ["dn", "bn"]),
        ("replicates", 4),
        ("backbone.mode", "finetune"),
        ("cluster.gpus", 2),
        ("name", "b"),
        ("preset", "paper"),
        ("backbone.name", "inception-v3"),
        ("retention.runs", 3),
    ],
)
def test_an_edit_that_needs_other_tasks_is_refused(start, key, value):
    with pytest.raises(InputError, match=f"(?s)were compiled:.*{key.partition('.')[0]}.*whosaid submit"):
        start(overrides=json.dumps({key: value}))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"overrides": "seed=1"}, "overrides is not valid JSON"),
        ({"overrides": '{"sed": 1}'}, "Did you mean 'seed'"),
        ({"config": "[]"}, "must be a JSON object"),
        ({"grades": ""}, "data.grades: this key is required"),
        ({"cache_uri": "/tmp/cache"}, "share no disk"),
    ],
)
def test_a_slip_in_the_form_is_explained(start, changed, message):
    with pytest.raises(InputError, match=message):
        start(**changed)


def test_a_shared_setting_that_the_preset_would_hide_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG)
    config = load_config(tmp_path / "c.yaml", ["preset=paper"])
    form = RunForm.of(config, "gs://b/root/cache")

    def start(changes):
        return form.filled_in(config.model_dump_json(), form.addresses, False, json.dumps(changes), "gs://other/cache")

    with pytest.raises(InputError, match=r"per_method\.dn\.learning_rate"):
        start({"training.learning_rate": 0.5})
    found = start({"per_method.dn.learning_rate": 0.5, "training.epochs": 3}).settings_for("dn")
    assert (found.learning_rate, found.epochs) == (0.5, 3)


def test_a_database_has_an_empty_field_and_still_reaches_the_tasks(config):
    source = {"database": "postgresql://reader@host/labels", "query": "select 1"}
    config = with_overrides(config, {"data.grades": [source, "gs://b/g.csv"], "data.reference": source}, "test")
    form = RunForm.of(config, "gs://b/root/cache")
    assert (form.addresses["grades"], form.addresses["reference"]) == ("", "")
    assert form.filled_in(config.model_dump_json(), form.addresses, False, "{}", form.cache_uri) == config


def test_a_retried_exit_task_still_knows_that_the_run_finished(config, tmp_path, monkeypatch):
    run, tell = Mock(), Mock()
    monkeypatch.setattr("whosaid.registry.tracking.runs.PipelineRun", lambda *given: run)
    monkeypatch.setattr("whosaid.registry.notices.tell_of_failure", tell)
    monkeypatch.setattr("whosaid.registry.retention.expire", Mock(side_effect=[MemoryError, None]))
    settings = with_overrides(config, {"retention.runs": 3}, "test")
    TaskRecords(run_key="run", cache_uri=str(tmp_path)).complete()
    given = (settings.model_dump_json(), "run", str(tmp_path), "", Mock(state="RUNNING", error_message=None))
    with pytest.raises(MemoryError):
        close_run.python_func(*given)
    close_run.python_func(*given)
    assert [call.args[0] for call in run.close.call_args_list] == ["FINISHED", "FINISHED"]
    assert not tell.called and not list(tmp_path.glob("*/*"))


def test_the_outcome_follows_the_tasks_and_not_the_platforms_word(tmp_path):
    records, other = (TaskRecords(run_key=key, cache_uri=str(tmp_path)) for key in ("run", "run2"))
    other.complete()
    with records.attempt("ingest"):
        pass
    assert records.outcome("COMPLETE", None)[0] == "FAILED"
    assert [records.outcome(state, None)[0] for state in ("CANCELLED", "CANCELED")] == ["KILLED"] * 2
    with suppress(InputError), records.attempt("aggregate"):
        raise InputError("row 7 is bad")
    assert records.outcome("RUNNING", None) == ("FAILED", "aggregate failed: row 7 is bad")
    records.complete()  # after a retry
    assert records.outcome("RUNNING", None) == ("FINISHED", None)
    records.clear()
    assert (len(list(tmp_path.glob("*/*"))), other.outcome("RUNNING", None)[0]) == (1, "FINISHED")
