"""`compile`, `submit` and `schedule`, through the platforms' own clients."""

import json

import pytest
import yaml
from apache_beam.options.pipeline_options import PipelineOptions
from platforms import KubeflowApi, VertexApi, check_specification, containers_of, tasks_of
from servers import stand_in

from whosaid.cli.main import main
from whosaid.config import load_config
from whosaid.core.errors import InputError
from whosaid.pipelines.schedules import checked_cron
from whosaid.training.features.beam_runner import picture_options

CONFIG = """
name: Eye grades
data: {grades: gs://b/g.csv, items: gs://b/i, reference: gs://b/r.csv}
methods: [dn]
replicates: 3
tracking_uri: https://mlflow.example.org
cluster: {pipeline_root: gs://b/root, image_repository: registry.example.org/team, service_account: whosaid}
"""


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    monkeypatch.setenv("KF_PIPELINES_TOKEN", "token")
    (tmp_path / "c.yaml").write_text(CONFIG)
    return str(tmp_path / "c.yaml")


def compiled(config_file, *overrides):
    """The tasks and containers by name, and the platform's own part."""
    assert main(["compile", config_file, f"--output={config_file}.out", *(f"--set={o}" for o in overrides)]) == 0
    with open(f"{config_file}.out") as file:  # noqa: PTH123
        spec, *platform = yaml.safe_load_all(file)
    check_specification(spec, *platform)
    return tasks_of(spec), containers_of(spec), platform


def test_only_evaluation_and_promotion_get_test_labels_and_nothing_is_installed(config_file):
    tasks, containers, _ = compiled(config_file)
    with_labels = {name for name in containers if "test_labels" in json.dumps(tasks[name])}
    assert with_labels == {"evaluate", "register", "promote", "report"}
    uncached = {name for name in containers if not tasks[name].get("cachingOptions")}
    assert uncached == {
        "configure",
        "ingest",
        "check-news",
        "score-champion",
        "register",
        "promote",
        "report",
        "close-run",
    }
    for container in containers.values():
        assert container["image"].startswith("registry.example.org/team/whosaid-")
        assert "pip install" not in " ".join(container["command"])


@pytest.mark.parametrize(("mode", "groups", "gpus"), [("frozen", ["0,1,2"], None), ("finetune", ["0", "1", "2"], "1")])
def test_finetuned_replicates_fan_out_on_gpus(config_file, mode, groups, gpus):
    tasks, containers, _ = compiled(config_file, f"backbone.mode={mode}", "cluster.resources.training.memory=40G")
    [loop] = [task["parameterIterator"] for task in tasks.values() if "parameterIterator" in task]
    assert json.loads(loop["items"]["raw"]) == groups
    assert tasks["train-doctor-net"]["retryPolicy"]["maxRetryCount"] == 2
    resources = containers["train-doctor-net"]["resources"]
    assert (resources.get("accelerator", {}).get("resourceCount"), resources["resourceMemoryLimit"]) == (gpus, "40G")
    assert "accelerator" not in containers["preprocess"]["resources"]


@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_compile_replaces_its_own_output_but_no_grades(config_file, tmp_path, suffix):
    output = tmp_path / f"pipeline.{suffix}"
    for platform in ("kubeflow", "vertex", "kubeflow"):
        assert main(["compile", config_file, f"--output={output}", f"--platform={platform}"]) == 0
    (tmp_path / "g.csv").write_text("image_id,grader_id,grade\na,b,1\n")
    assert main(["compile", config_file, f"--output={tmp_path}/g.csv"]) == 2


def test_secrets_and_shared_memory_on_kubeflow(config_file):
    _, _, [platform] = compiled(config_file, "cluster.secrets.MLFLOW_TRACKING_PASSWORD=mlflow/password")
    pod = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["exec-train-doctor-net"]
    assert pod["secretAsEnv"][0]["keyToEnv"] == [{"envVar": "MLFLOW_TRACKING_PASSWORD", "secretKey": "password"}]
    assert pod["emptyDirMounts"][0]["mountPath"] == "/dev/shm"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tracking_uri=https://a:hunter2@b", "holds a password"),
        ("tracking_uri=https://hunter2@b", "holds a password"),
        ("cluster.environment.AWS_SECRET_ACCESS_KEY=hunter2", "looks like a secret"),
        ("cluster={pipeline_root: /runs, volumes: [{claim: c, path: /runs}]}", "only in a bucket"),
        ("cluster.image_repository=null", "needs tracking_uri, cluster.pipeline_root"),
        ("beam.options=[--s3_secret_access_key=hunter2]", "looks like a secret"),
        ("cluster.secrets.PASSWORD=hunter2", "NAME/KEY, not its value"),
        ("tracking_uri=sqlite:///mlflow.db", "Name an MLflow server"),
        ("cluster.pipeline_root=minio://bucket", "Set cache_uri"),
        ("cluster.resources.light.memory=8", "such as 512M or 8G"),
        ("cluster.kubeflow_version=2.15", "It needs 2.16 or later"),
        ("cluster.network=projects/1/global/networks/n", "are Vertex AI's"),
        ("cluster={project: p, resources: {training: {node_selector: {a: b}}}}", "Vertex AI has no such setting"),
        ("cluster.tolerations=[{operator: Exists, value: x}]", "no value with operator Exists"),
    ],
)
def test_what_cannot_work_or_would_leak_is_refused(config_file, capsys, override, message):
    assert main(["compile", config_file, f"--output={config_file}.out", f"--set={override}"]) == 2
    printed = capsys.readouterr().err
    assert message in printed
    assert "hunter2" not in printed


SECRET_NAMES = "WHOSAID_PSEUDONYM_KEY WHOSAID_WEBHOOK_URL DB_PASS MYSQL_PWD PGPASSWORD db_pw GITHUB_PAT SENTRY_DSN"
SECRET_VALUES = (
    *("hunter22", "4f1c2b9e-77aa-4e0b-9d55-0c6f3f1e8a21", "sk-tRwQzpLxVbNm", "correct!horse", "host=db password=horse"),
    *("https://chat.example.org/services/T0AB/B0CD/x7Yq2LmN", "https://b.example.org/c?sig=abc", "https://horse@h"),
)


@pytest.mark.parametrize(
    ("name", "value"), [*((name, "horse") for name in SECRET_NAMES.split()), *(("ANY", text) for text in SECRET_VALUES)]
)
def test_a_secret_is_known_by_its_name_or_by_its_value(config_file, name, value):
    with pytest.raises(InputError, match=f"{name} looks like a secret") as refusal:
        load_config(config_file, [f"cluster.environment={json.dumps({name: value})}"])
    assert value not in str(refusal.value)


def test_plain_settings_reach_every_task(config_file):
    plain = {
        "AWS_ENDPOINT_URL": "https://0123abcd4567ef.storage.example.org:8333",
        "AWS_REGION": "eu-west-1",
        "GOOGLE_APPLICATION_CREDENTIALS": "/keys/account2024.json",
        "NO_PROXY": "localhost,10.0.0.0/8,*.svc",
        "TF_XLA_FLAGS": "--tf_xla_auto_jit=2",
        "TOKENIZERS_PARALLELISM": "false",
        "TZ": "Europe/Berlin",
    }
    key = "beam.options=[--dataflow_kms_key=projects/p/cryptoKeys/k]"  # its name, and not the key
    for container in compiled(config_file, f"cluster.environment={json.dumps(plain)}", key)[1].values():
        assert plain.items() <= {(own["name"], own["value"]) for own in container["env"]}


def test_beam_options_reach_beam(config_file):
    account = "cluster.service_account=w@p.iam.gserviceaccount.com"
    config = load_config(config_file, ["beam.options=[--runner=DataflowRunner, --max_num_workers=40]", account])
    options = PipelineOptions(picture_options(config, "gs://b/cache")).get_all_options()
    assert (options["max_num_workers"], options["sdk_container_image"]) == (40, config.cluster.image("dataflow"))
    assert options["service_account_email"] == "w@p.iam.gserviceaccount.com"
    for address in ("/cache", "s3://b/cache"):
        with pytest.raises(InputError, match="/cache: Dataflow's workers cannot reach this"):
            picture_options(config, "gs://b/pictures", address)


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        (
            "{network: projects/1/global/networks/n, reserved_ip_ranges: r}",
            {"network": "projects/1/global/networks/n", "reservedIpRanges": ["r"]},
        ),
        ("{network_attachment: a}", {"pscInterfaceConfig": {"networkAttachment": "a"}}),
    ],
)
def test_vertex_tasks_join_a_private_network_also_in_a_schedule_made_without(config_file, settings, sent):
    api = VertexApi()
    with stand_in(api) as address:
        target = [config_file, f"--set=cluster.endpoint={address}", "--set=cluster.project=p"]
        assert main(["schedule", *target, "--cron=0 3 * * *"]) == 0
        for command in ("submit", "schedule"):
            assert main([command, *target, f"--set=cluster={settings}"]) == 0
    for job in (*api.runs.values(), api.schedules[0]["createPipelineJobRequest"]["pipelineJob"]):
        assert {key: job[key] for key in sent} == sent


@pytest.fixture(params=[KubeflowApi, VertexApi])
def platform(request, config_file, capsys):
    api = request.param()
    with stand_in(api) as address:

        def whosaid(command, *arguments, status=0):
            project = ["--set=cluster.project=p"] * isinstance(api, VertexApi)
            found = main([command, config_file, f"--set=cluster.endpoint={address}", *project, *arguments])
            printed = capsys.readouterr()
            assert found == status, printed.err
            return printed.out + printed.err

        yield api, whosaid


def test_submitting_uploads_each_version_once(platform):
    api, whosaid = platform
    api.lose_next_reply = True
    versions = [whosaid("submit", *extra).split()[3] for extra in ([], [], ["--set=seed=1"])]
    assert versions[0] == versions[1] != versions[2]
    assert len(api.runs) == 3
    if isinstance(api, KubeflowApi):
        assert (len(api.stored["pipelines"]), len(api.stored["versions"])) == (1, 2)
        assert (api.runs[0]["service_account"], api.runs[0]["runtime_config"]["pipeline_root"]) == (
            "whosaid",
            "gs://b/root",
        )


def test_a_schedules_whole_life_leaves_no_duplicate(platform):
    api, whosaid = platform
    for _ in range(4):  # ours is then on the third page
        api.add_foreign_schedule()
    assert "Create it with --cron" in whosaid("schedule", "--pause", status=2)
    assert "Created" in whosaid("schedule", "--cron=0 3 * * *")
    assert "Unchanged" in whosaid("schedule", "--cron=0  3 * * *")
    assert "Updated" in whosaid("schedule", "--set=seed=1")
    [ours] = api.schedules[4:]
    if isinstance(api, KubeflowApi):
        assert (ours["trigger"]["cron_schedule"]["cron"], int(ours["max_concurrency"])) == ("0 0 3 * * *", 1)
        assert (ours["no_catchup"], ours["status"], api.most_enabled) == (True, "ENABLED", 1)
    else:
        assert (ours["cron"], ours["maxConcurrentActiveRunCount"]) == ("TZ=UTC 0 3 * * *", "1")
        assert not ours.get("allowQueueing")
    assert "paused" in whosaid("schedule", "--pause")
    assert "30 4 * * 1  paused" in whosaid("schedule", "--cron=30 4 * * 1")
    key = "name" if "name" in ours else "recurring_run_id"
    api.schedules.append(api.schedules[-1] | {key: api.schedules[-1][key] + "twin"})
    assert "active" in whosaid("schedule", "--resume")
    assert len(whosaid("schedule", "--list").splitlines()) == 2
    assert "No schedule" in whosaid("schedule", "--delete")
    assert len(api.schedules) == 4


def test_a_refusal_is_explained(config_file, monkeypatch, capsys):
    monkeypatch.setenv("KF_PIPELINES_TOKEN", "expired")
    with stand_in(KubeflowApi()) as address:
        assert main(["submit", config_file, f"--set=cluster.endpoint={address}", "--set=cluster.namespace=team"]) == 1
    assert "Kubeflow answered 401" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["0 3 * *", "0 0 3 * * *", "60 3 * * *", "0 3 * * 7", "0 5-2 * * *", "*/0 * * * *"])
def test_bad_cron(text):
    with pytest.raises(InputError, match="--cron"):
        checked_cron(text)


def test_good_cron():
    assert checked_cron(" */15 01-5,22 1 jan-Mar MON-FRI") == "*/15 01-5,22 1 jan-Mar MON-FRI"


def test_many_replicates_stay_within_vertex_ais_artifacts_a_task(config_file):
    settings = ("backbone.mode=finetune", "replicates=50", "methods=[bn, wdn]", "cluster.project=p")
    tasks, _, _ = compiled(config_file, *settings)
    [groups] = [
        json.loads(task["parameterIterator"]["items"]["raw"]) for task in tasks.values() if "parameterIterator" in task
    ]
    assert sorted(int(n) for group in groups for n in group.split(",")) == list(range(50))
    for task in (task for task in tasks.values() if "baseline" in task.get("inputs", {}).get("artifacts", {})):
        own = len(task["inputs"]["artifacts"]) - 3
        assert 70 < 3 * len(groups) + own + 5 <= 100  # none has more than five outputs
    assert [task["iteratorPolicy"] for task in tasks.values() if "parameterIterator" in task] == [
        {"parallelismLimit": 4}
    ]
