"""The deployment files, judged by the programs that will read them. Nothing is deployed."""

import json
import os
import runpy
import secrets
import shutil
import subprocess
import uuid
from pathlib import Path

import boto3
import pytest
import requests
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from environments import image_packages
from servers import ROOT, answers, free_ports, running, tool


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@pytest.fixture
def infra(tmp_path):
    return shutil.copytree(ROOT / "infra", tmp_path / "infra", ignore=shutil.ignore_patterns("*.env", ".terraform*"))


def test_compose_needs_its_secrets_and_listens_on_loopback(infra):
    config = (tool("docker-compose"), "--file", infra / "compose" / "compose.yaml", "config")
    assert "new-secrets" in run(*config).stderr
    (infra / "compose" / ".env").write_text(run(infra / "new-secrets").stdout)
    services = yaml.safe_load(run(*config, check=True).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert len(services["mlflow"]["environment"]["PGPASSWORD"]) == 40


def test_terraform_validates(infra, tmp_path):
    tofu = Path(tool("tofu"))
    if not (provider := next(tofu.parents[1].glob("plugins/**/terraform-provider-google*"), None)):
        pytest.skip("Google's provider is not installed; `make tools` installs it")
    (tmp_path / "tofurc").write_text(
        f'provider_installation {{\n dev_overrides {{\n "hashicorp/google" = "{provider.parent}"\n }}\n}}'
    )
    options = {"cwd": infra / "gcp", "env": os.environ | {"TF_CLI_CONFIG_FILE": str(tmp_path / "tofurc")}}
    for command in (("validate",), ("fmt", "-check", "-diff")):
        finished = run(tofu, *command, **options)
        assert finished.returncode == 0, finished.stdout + finished.stderr
    (infra / "gcp" / "fault.tf").write_text('resource "google_storage_bucket" "nameless" {}')
    assert run(tofu, "validate", **options).returncode == 1


@pytest.fixture
def kubectl(tmp_path):
    (client, peer, secure), token = free_ports(3), secrets.token_hex(16)
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    (tmp_path / "key").write_bytes(key)
    (tmp_path / "tokens").write_text(f"{token},admin,admin,system:masters")
    store, address = f"http://127.0.0.1:{client}", f"https://127.0.0.1:{secure}"
    etcd = [f"--{kind}-client-urls={store}" for kind in ("listen", "advertise")]
    server = [
        *(f"--etcd-servers={store}", "--bind-address=127.0.0.1", f"--secure-port={secure}", "--cert-dir=."),
        *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--token-auth-file=tokens"),
        *("--service-account-key-file=key", "--service-account-signing-key-file=key", "--service-account-issuer=test"),
    ]
    access = (f"--server={address}", f"--token={token}", f"--certificate-authority={tmp_path}/apiserver.crt")

    def call(*arguments, **options):
        return run(tool("kubectl"), *access, f"--cache-dir={tmp_path}", *arguments, **options)

    with (
        running(
            [tool("etcd"), *etcd, f"--listen-peer-urls=http://127.0.0.1:{peer}"],
            answers(f"{store}/health"),
            cwd=tmp_path,
        ),
        running([tool("kube-apiserver"), *server], lambda: not call("get", "--raw=/readyz").returncode, cwd=tmp_path),
    ):
        yield call


def built(infra, *names):
    (infra / "kubernetes" / "mlflow" / "secrets.env").write_text(run(infra / "new-secrets").stdout)
    (infra / "kubernetes" / "training" / "config.yaml").write_text("name: eyes")
    return "---\n".join(run(tool("kustomize"), "build", infra / "kubernetes" / n, check=True).stdout for n in names)


def selects(selector, labels):
    return selector.items() <= labels.items()


def reaches(objects, caller, service):
    """Beside a multi-user Kubeflow. Its mesh takes in every pod that does not opt out, and denies a caller from outside
    (common/istio/istio-install/base/deny_all_authorizationpolicy.yaml); KFP keeps its tasks out (v2_template.go).
    """
    specs = {(found["kind"], found["metadata"]["name"]): found.get("spec") for found in objects}
    pods = [spec["template"]["metadata"]["labels"] for spec in specs.values() if spec and "template" in spec]
    [pod] = [labels for labels in pods if selects(specs["Service", service]["selector"], labels)]
    if (pod.get("sidecar.istio.io/inject"), pod.get("istio.io/dataplane-mode")) != ("false", "none"):
        return False
    policies = [spec for (kind, _), spec in specs.items() if kind == "NetworkPolicy"]
    rules = [rule for spec in policies if selects(spec["podSelector"]["matchLabels"], pod) for rule in spec["ingress"]]
    return any(selects(peer["podSelector"]["matchLabels"], caller) for rule in rules for peer in rule["from"])


def test_who_reaches_what_in_a_profile(infra):
    objects = list(yaml.safe_load_all(built(infra, "profile")))
    assert {found["metadata"]["namespace"] for found in objects} == {"kubeflow-user-example-com"}
    objects += yaml.safe_load_all(built(infra, "dask"))

    def reached(caller):
        return [
            name for name in ("mlflow", "objects", "postgres", "dask") if reaches(objects, caller, f"whosaid-{name}")
        ]

    assert reached({"whosaid/mlflow-client": "true"}) == ["mlflow", "objects", "dask"]
    assert reached({"app": "whosaid-mlflow"}) == ["objects", "postgres"]
    assert reached({"app": "ml-pipeline-ui"}) == reached({"app": "ml-pipeline-ui-artifact"}) == ["objects"]
    assert reached({"app": "notebook"}) == []


def test_the_launcher_is_told_of_the_object_store(infra):
    """KFP's v2/config/s3.go needs default credentials beside an override, and reads the secret as the task."""
    named = {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(built(infra, "mlflow"))}
    s3 = yaml.safe_load(yaml.safe_load((infra / "kubernetes" / "kfp-launcher.yaml").read_text())["data"]["providers"])[
        "s3"
    ]
    [own] = s3["overrides"]
    host, port = own["endpoint"].split(":")
    assert s3["default"]["credentials"]
    assert named["Service", host]["spec"]["ports"][0]["port"] == int(port)
    secret, *keys = (own["credentials"]["secretRef"][name] for name in ("secretName", "accessKeyKey", "secretKeyKey"))
    assert set(keys) < named["Secret", secret]["data"].keys()
    assert any(secret in rule.get("resourceNames", ()) for rule in named["Role", "whosaid-tasks"]["rules"])


def test_a_real_api_server_accepts_the_manifests_under_the_restricted_pod_standard(infra, kubectl):
    assert run(tool("kustomize"), "build", infra / "kubernetes" / "mlflow").returncode == 1, "no default password"
    text = built(infra, "mlflow", "training", "dask")
    kubectl("create", "namespace", "kubeflow", check=True)
    kubectl("label", "namespace", "kubeflow", "pod-security.kubernetes.io/warn=restricted", check=True)
    apply = ("apply", "--dry-run=server", "--warnings-as-errors", "--filename=-")
    finished = kubectl(*apply, input=text)
    assert finished.returncode == 0, finished.stderr
    assert kubectl(*apply, input=text.replace("runAsNonRoot: true", "runAsNonRoot: false")).returncode == 1

    kubeflows_own = "{apiVersion: v1, kind: ConfigMap, metadata: {name: kfp-launcher}, data: {defaultPipelineRoot: r}}"
    kubectl("apply", "--namespace=kubeflow", "--filename=-", input="---\n" + kubeflows_own, check=True)
    patch = ("--type=merge", f"--patch-file={infra}/kubernetes/kfp-launcher.yaml")
    kubectl("patch", "--namespace=kubeflow", "configmap/kfp-launcher", *patch, check=True)
    merged = kubectl("get", "--namespace=kubeflow", "configmap/kfp-launcher", "--output=json", check=True)
    assert json.loads(merged.stdout)["data"].keys() == {"defaultPipelineRoot", "providers"}

    objects = list(yaml.safe_load_all(text))
    services = [found["spec"] for found in objects if found["kind"] == "Service"]
    guarded = [found["spec"]["podSelector"]["matchLabels"] for found in objects if found["kind"] == "NetworkPolicy"]
    assert all("type" not in service and any(selects(g, service["selector"]) for g in guarded) for service in services)
    [job] = [found["spec"] for found in objects if found["kind"] == "Job"]
    [tf_config] = [v["value"] for v in job["template"]["spec"]["containers"][0]["env"] if v["name"] == "TF_CONFIG"]
    assert len(json.loads(tf_config.replace("$(INDEX)", "1"))["cluster"]["worker"]) == job["completions"]


def test_knatives_activator_reaches_the_champion_in_a_profile(infra):
    """As kubeflow/manifests' tests/kserve_test.sh: the mesh denies all but what a policy allows."""
    specs = [(found["kind"], found.get("spec")) for found in yaml.safe_load_all(built(infra, "profile"))]
    [pod] = [spec["predictor"]["labels"] for kind, spec in specs if kind == "InferenceService"]

    def guarding(wanted, field):
        return [spec for kind, spec in specs if kind == wanted and selects(spec[field]["matchLabels"], pod)]

    [mesh], [network] = guarding("AuthorizationPolicy", "selector"), guarding("NetworkPolicy", "podSelector")
    assert (mesh["action"], mesh["rules"]) == ("ALLOW", [{}])
    peers = [peer["namespaceSelector"]["matchLabels"] for peer in network["ingress"][0]["from"][1:]]
    assert [labels["kubernetes.io/metadata.name"] for labels in peers] == ["knative-serving", "istio-system"]


def test_old_artifacts_expire_and_what_a_model_or_a_running_run_needs_does_not(buckets):
    """Days cannot be waited for, so each object's lifetime is read from the store itself."""
    create_bucket, name = runpy.run_path(str(ROOT / "docker" / "mlflow_server.py"))["create_bucket"], uuid.uuid4().hex
    expiring = ["pipeline/whosaid-eyes/1/model", "pipeline/cache/kept-v1/files/0", "pipeline/cache/task-records/1"]
    staying = ["mlflow/1/models/m-0/artifacts/MLmodel", "pipeline/cache/pictures-v1/0/encoder.zip", "grades.csv"]

    def put(*keys):
        for key in keys:
            boto3.client("s3").put_object(Bucket=name, Key=key, Body=b"1")

    def days(key):
        entry = requests.get(f"{buckets['SEAWEEDFS_FILER']}/buckets/{name}/{key}", {"metadata": "true"}).json()
        return entry["TtlSec"] / 86400

    with pytest.raises(SystemExit, match="14 or more"):
        create_bucket(name, "1")
    put(*expiring, *staying)
    create_bucket(name, "30")
    put(later := "pipeline/whosaid-skin/1/model")
    assert [days(key) for key in (*expiring, later, *staying)] == [30] * 4 + [0] * 3


@pytest.mark.parametrize("image", ["light", "beam", "training", "mlflow"])
def test_images_are_pinned_from_the_one_lock(image):
    own = {line for line in image_packages(image) if not line.startswith("nvidia-")}
    assert own <= set((ROOT / "requirements.txt").read_text().split())
    assert ("tensorflow" in {line.partition("==")[0] for line in own}) == (image in ("beam", "training"))


def test_beams_boot_program_has_the_locks_version():
    [pin] = [line for line in image_packages("beam") if line.startswith("apache-beam==")]
    assert f"_sdk:{pin.partition('==')[2]}\n" in (ROOT / "docker" / "Dockerfile").read_text()


def test_the_gpl_codec_is_in_no_lock():
    locks = [ROOT / "requirements.txt", *(ROOT / "docker").glob("*.txt")]
    assert not [lock.name for lock in locks if "pylibjpeg-libjpeg" in lock.read_text()]
