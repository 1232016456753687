import pytest
from mlflow import MlflowClient
from project import CLASSES

from whosaid.cli.main import main
from whosaid.config import load_config
from whosaid.core.errors import InputError
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.stages import tune as stage
from whosaid.stages.tuning_space import plan_searches
from whosaid.training.features import fill_cache
from whosaid.training.loop import Trainer


def test_the_default_space_is_appendix_h_with_a_search_for_each_method(project):
    searches = {search.name: search.space for search in plan_searches(project.config())}
    assert len(searches) == 7
    assert len(searches["bn"]) == len(searches["dn"]) == 7
    assert searches["biwdn"]["per_method.biwdn.bottleneck"] == (2, 3, 4, 5, 6, 7)
    assert "per_method.wdn.bottleneck" not in searches["wdn"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tune.space.training.widht=[1, 2]", "Did you mean 'training.width'"),
        ("tune.space.data.reference=[a, b]", "cannot be searched"),
        ("tune.space.training.head_dropout={low: 0, high: 2}", "less than 1"),
        ("tune.space.training.width=[]", "has no values"),
    ],
)
def test_a_bad_space_is_refused_before_any_training(project, override, message):
    with pytest.raises(InputError, match=message):
        plan_searches(project.config(override))


def test_a_search_resumes_shares_its_preprocessing_and_writes_the_best_config(project, monkeypatch, capsys):
    calls = []

    def counted(owner, name, stop_at=None):
        function = getattr(owner, name)

        def call(*arguments, **options):
            calls.append(name)
            if calls.count(name) == stop_at:
                raise KeyboardInterrupt
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, call)

    counted(fill_cache, "fill_cache")
    counted(Trainer, "fit", stop_at=5)
    project.settings |= {"methods": ["wdn"], "per_method": {"dn": {"learning_rate": 1e-7}}}
    space = {
        "heads.min_images": {"low": 10, "high": 30},
        "training.learning_rate": {"low": 0.01, "high": 0.03},
        "averaging.epochs": [1, 2],
    }
    project.settings["tune"] = {"trials": 2, "replicates": 1, "space": space}
    output = project.folder / "out"
    command = ["tune", str(project.write()), f"--output={output}"]
    assert main(command) == 1
    for row in project.reference[160:]:
        row["grade"] = CLASSES[0]  # the search takes no notice of test labels, so it is still the same one
    project.write()
    assert main(command) == 0
    assert calls.count("fill_cache") == 1

    client = MlflowClient(sqlite_uri(output))
    runs = client.search_runs([client.get_experiment_by_name("small").experiment_id])
    trials = {run.info.run_name: run for run in runs if "mlflow.parentRunId" in run.data.tags}
    assert len(runs) == 7
    assert set(trials) == {f"{name} trial {number}" for name in ("shared", "dn", "wdn") for number in range(2)}
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert not any(metric.startswith("test") for run in runs for metric in run.data.metrics)
    winner = trials["dn trial 1"]
    assert winner.data.metrics["val_error"] < trials["dn trial 0"].data.metrics["val_error"]
    best = load_config(output / "best.yaml")
    assert best.settings_for("dn").learning_rate == float(winner.data.params["per_method.dn.learning_rate"])
    assert (best.replicates, *best.data.grades) == (2, str(project.folder / "grades.csv"))
    assert "best.yaml" in capsys.readouterr().out


def test_trials_of_a_student_share_its_teacher(project, monkeypatch):
    trained, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda self, *given: trained.append(self._name) or fit(self, *given))
    trials = stage.Workspace(project.folder / "trials", str(project.folder / "cache"))
    for share in (0.2, 0.8):
        config = project.config(
            "methods=[distillation]", "replicates=1", f"per_method.distillation.distillation_weight={share}"
        )
        assert list(trials.validate(config, ["distillation"])) == ["distillation"]
    assert trained == ["no-pi", "distillation", "distillation"]


def test_appendix_h_grids_hold_every_value_of_the_papers_table_4(project):
    config = project.config("preset=paper", "tune.sampler=grid", "training=", "averaging=")
    searches = {search.name: search for search in plan_searches(config)}
    for method, own in config.per_method.items():
        for key, value in own.items():
            assert value in searches[method].space[f"per_method.{method}.{key}"], (method, key)
    assert searches["bn"].grid_size == 12 * 11 * 11 * 14 * 10 * 9 * 8


def test_a_grid_search_tries_each_point_once_and_stops(project, monkeypatch):
    tried = []

    def validate(self, config, methods):
        tried.append((config.training_for("bn").width, config.training_for("bn").epochs))
        return {"bn": [{"error": abs(tried[-1][0] - 5) + tried[-1][1], "nll": 1}]}

    monkeypatch.setattr(stage.Workspace, "validate", validate)
    space = {"training.width": [4, 5, 7], "training.epochs": [1, 2]}
    project.settings |= {"methods": ["bn"], "tune": {"sampler": "grid", "space": space}}
    for trials in (4, 50):  # the second goes on from the first
        assert main(["tune", str(project.write()), f"--output={project.folder}/out", f"--trials={trials}"]) == 0
    assert (tried[0], sorted(tried[1:])) == ((16, 6), [(width, epochs) for width in (4, 5, 7) for epochs in (1, 2)])
    assert load_config(project.folder / "out" / "best.yaml").per_method == {"bn": {"width": "5", "epochs": "1"}}
    with pytest.raises(InputError, match="a grid search needs values"):
        plan_searches(project.config("tune.space.training.width={low: 1, high: 9}"))
