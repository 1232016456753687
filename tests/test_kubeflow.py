"""What the pipeline asks of Kubeflow, held against what each release does."""

import json
import subprocess

import pytest
from platforms import KubeflowApi, argo_retries, containers_of, pods_of, refuse_unknown_fields, tasks_of
from servers import stand_in
from test_clusters import compiled, config_file  # noqa: F401 - a fixture

from whosaid.cli.main import main

# ruff: noqa: F811


def ask(api, command, config_file, *arguments):
    with stand_in(api) as address:
        return main([command, config_file, f"--set=cluster.endpoint={address}", *arguments])


@pytest.mark.parametrize(("release", "behind_ui"), [((2, 14), False), ((2, 15), True)])
def test_a_release_that_would_refuse_the_pipeline_is_named_before_any_upload(config_file, capsys, release, behind_ui):
    _, _, [platform] = compiled(config_file)
    with pytest.raises(ValueError, match="securityContext"):
        refuse_unknown_fields(release, {"root": {}, "components": {}}, platform)
    api = KubeflowApi(release, behind_ui=behind_ui)
    assert ask(api, "submit", config_file) == ask(api, "schedule", config_file, "--cron=0 3 * * *") == 2
    assert capsys.readouterr().err.count("It needs 2.16 or later") == 2
    assert not any(api.stored.values())


def test_no_schedule_runs_under_another_account_than_the_configs(config_file, capsys):
    old, new = KubeflowApi((2, 16)), KubeflowApi((2, 17))
    assert (ask(old, "schedule", config_file, "--cron=0 3 * * *"), old.schedules) == (2, [])
    assert "ignores a schedule's service account" in capsys.readouterr().err
    assert ask(old, "schedule", config_file, "--cron=0 3 * * *", "--set=cluster.service_account=null") == 0
    assert ask(old, "submit", config_file) == ask(new, "schedule", config_file, "--cron=0 3 * * *") == 0
    assert new.schedules[0]["service_account"] == "whosaid"


def test_a_build_without_a_release_is_tried_with_a_warning(config_file, capsys):
    assert ask(KubeflowApi(tag_name="master"), "submit", config_file) == 0
    assert "Set cluster.kubeflow_version" in capsys.readouterr().err


def attempts_inside(container, folder):
    """How often the container's command starts a task that always fails."""
    task_starts = next(i for i, part in enumerate(container["command"]) if "executor_main" in part) - 2
    failing = ["sh", "-c", f"echo >> {folder}/attempts; exit 7"]
    assert subprocess.run([*container["command"][:task_starts], *failing]).returncode == 7
    return len((folder / "attempts").read_text())


@pytest.mark.parametrize("release", [(2, 16), (2, 17), (2, 18)])
def test_a_trainer_that_fails_after_a_day_is_tried_again_for_days(config_file, tmp_path, release):
    api = KubeflowApi(release)
    assert ask(api, "submit", config_file, "--set=backbone.mode=finetune", "--set=methods=[bn, bn-welinder, wdn]") == 0
    tasks, containers = tasks_of(api.specifications[0]), containers_of(api.specifications[0])
    assert all(tasks[name]["retryPolicy"] == tasks["train-doctor-net"]["retryPolicy"] for name in containers)
    retried = {
        phase: argo_retries(release, tasks["train-doctor-net"]["retryPolicy"], phase, first_hours=24, retry_hours=72)
        for phase in ("Failed", "Error")
    }
    assert retried == {"Failed": release != (2, 17), "Error": release != (2, 16)}
    assert attempts_inside(containers["train-doctor-net"], tmp_path) == (1 if retried["Failed"] else 3)


def gpus_of(containers):
    found = {name: own["resources"].get("accelerator", {}).get("resourceCount") for name, own in containers.items()}
    assert all("/whosaid-training:" in containers[name]["image"] for name in found if found[name])
    return {name: int(count) for name, count in found.items() if count}


def test_gpus_go_where_the_backbone_runs(config_file):
    def given(*overrides):
        return gpus_of(compiled(config_file, *overrides)[1])

    inference = {"fit-abstention": 1, "score-champion": 1}
    assert given() == {}
    assert given("cluster.gpus=8") == {"preprocess": 1} | inference
    assert given("cluster.gpus=8", "backbone.mode=finetune") == {"train-doctor-net": 8} | inference
    assert given("cluster.gpus=1", "beam.options=[--runner=DataflowRunner]") == inference
    assert given("cluster.resources.training.gpus=1") == {"train-doctor-net": 1}
    assert given("cluster.gpus=1", "backbone.name=gs://b/encoder.onnx") == {}


def test_the_trainers_volumes_are_bounded_by_the_parallelism(config_file):
    """An ephemeral volume goes with its pod, and Argo keeps every pod until the whole run has ended."""
    tasks, _, _ = compiled(config_file, "backbone.mode=finetune", "replicates=10", "cluster.parallelism=3")
    [loop] = [task["parameterIterator"] for task in tasks.values() if "parameterIterator" in task]
    assert json.loads(loop["items"]["raw"]) == ["0,3,6,9", "1,4,7", "2,5,8"]


def test_nodes_pull_secrets_volumes_and_the_trainers_disk(config_file, capsys):
    _, _, [platform] = compiled(
        config_file,
        *("backbone.mode=finetune", "data.items=/pictures/eyes", "cache_uri=/pictures/cache"),
        "cluster={node_selector: {site: a}, image_pull_secrets: key, volumes: [{claim: pacs, path: /pictures}]}",
        "cluster.resources.training={node_selector: {pool: gpu}, tolerations: [{key: gpu, operator: Exists}]}",
    )
    assert "warning" not in capsys.readouterr().err
    for name, pod in pods_of(platform).items():
        on_gpu = name in ("train-doctor-net", "fit-abstention", "score-champion")
        assert pod["nodeSelector"]["labels"] == ({"site": "a", "pool": "gpu"} if on_gpu else {"site": "a"})
        assert pod.get("tolerations") == ([{"key": "gpu", "operator": "Exists"}] if on_gpu else None)
        assert [secret["secretName"] for secret in pod["imagePullSecret"]] == ["key"]
        assert [(mount["constant"], mount["mountPath"]) for mount in pod["pvcMount"]] == [("pacs", "/pictures")]
        disks = [volume["size"] for volume in pod.get("genericEphemeralVolume", ())]
        assert disks == (["100Gi"] if name == "train-doctor-net" else [])
