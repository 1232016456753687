"""Stand-ins for Kubeflow's and Vertex AI's APIs.

Every body is checked against the schema that the platform publishes in its client: OpenAPI models for Kubeflow,
protocol buffers for Vertex AI. Lists come two items a page. What differs between Kubeflow's releases follows the
source of each, at the places that are named here, below backend/src.
"""

import json
import re
import uuid

import kfp_server_api
import yaml
from google.cloud import aiplatform_v1
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2


def check_specification(specification, platform=None):
    json_format.ParseDict(specification, pipeline_spec_pb2.PipelineSpec())
    json_format.ParseDict(platform or {}, pipeline_spec_pb2.PlatformSpec())


def refuse_unknown_fields(release, specification, platform):
    """apiserver/template/v2_template.go and v2/compiler/argocompiler/container.go parse both parts strictly."""
    if release < (2, 18) and any("policy" in task.get("retryPolicy", {}) for task in tasks_of(specification).values()):
        raise ValueError('invalid v2 pipeline spec: unknown field "policy"')
    if release < (2, 16) and any("securityContext" in pod for pod in pods_of(platform).values()):
        raise ValueError('failed to unmarshal kubernetes config: unknown field "securityContext"')


def tasks_of(specification):
    dags = [specification["root"], *specification["components"].values()]
    return {name: task for dag in dags for name, task in dag.get("dag", {}).get("tasks", {}).items()}


def containers_of(specification):
    executors = specification["deploymentSpec"]["executors"]
    return {name.removeprefix("exec-"): executor["container"] for name, executor in executors.items()}


def pods_of(platform):
    executors = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    return {name.removeprefix("exec-"): pod for name, pod in executors.items()}


def argo_retries(release, policy, phase, first_hours, retry_hours):
    """Whether an attempt that ends as Failed or Error gets a retry that may finish.

    As Argo 4.0.5's processNodeRetries. KFP 2.17's workflow-controller-configmap makes OnError the default.
    """
    usual = "POLICY_ON_ERROR" if release >= (2, 17) else "POLICY_ON_FAILURE"
    phases = {"POLICY_ON_ERROR": ["Error"], "POLICY_ON_FAILURE": ["Failed"], "POLICY_ALWAYS": ["Error", "Failed"]}
    waited, longest = (int(policy[key].removesuffix("s")) for key in ("backoffDuration", "backoffMaxDuration"))
    in_time = 3600 * (first_hours + retry_hours) + waited < longest
    return in_time and phase in phases[policy.get("policy", usual)] and policy["maxRetryCount"] > 0


def check_model(name, body):
    model = getattr(kfp_server_api, name)
    fields = {key: model.openapi_types[attribute] for attribute, key in model.attribute_map.items()}
    for key, value in body.items():
        kind = getattr(kfp_server_api, fields[key], None)
        if hasattr(kind, "allowable_values"):
            assert value in kind.allowable_values
        elif kind:
            check_model(fields[key], value)


def page(items, token):
    start = int(token or 0)
    return items[start : start + 2], str(start + 2) if start + 2 < len(items) else ""


class KubeflowApi:
    MODELS = {"experiments": "Experiment", "runs": "Run", "recurringruns": "RecurringRun"}  # noqa: RUF012
    LISTS = {"recurringruns": "recurringRuns", "versions": "pipeline_versions"}  # noqa: RUF012

    def __init__(self, release=(2, 17), tag_name=None, behind_ui=False):
        self.tag_field = "apiServerTagName" if behind_ui else "tag_name"  # the UI's healthz.ts; apiserver/main.go
        self.release, self.tag_name = release, tag_name or "{}.{}.0".format(*release)
        self.specifications = []
        self.stored = {kind: [] for kind in (*self.MODELS, "pipelines", "versions")}
        self.schedules, self.runs, self.most_enabled = self.stored["recurringruns"], self.stored["runs"], 0

    def add(self, kind, id_name, item):
        if kind not in ("runs", "recurringruns"):
            assert item["display_name"] not in [other["display_name"] for other in self.stored[kind]]
        self.stored[kind].append(item | {id_name: uuid.uuid4().hex})
        return self.stored[kind][-1]

    def add_foreign_schedule(self):
        self.add("recurringruns", "recurring_run_id", {"display_name": "other", "status": "ENABLED"})

    def __call__(self, method, path, query, body, headers):
        if headers["authorization"] != "Bearer token":
            return 401, {"message": "who are you?"}
        reply = self.answer(method, path.removeprefix("/apis/v2beta1/"), query, body)
        enabled = [s for s in self.schedules if s["status"] == "ENABLED" and s["display_name"] != "other"]
        self.most_enabled = max(self.most_enabled, len(enabled))
        return 200, reply

    def answer(self, method, path, query, body):
        if path == "healthz":
            return {"multi_user": False, self.tag_field: self.tag_name}
        if path.startswith("pipelines/upload"):
            parts = list(yaml.safe_load_all(body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]))
            check_specification(*parts)
            refuse_unknown_fields(self.release, *parts)
            self.specifications.append(parts[0])
            named = {"display_name": query["name"]}
            if path.endswith("upload"):
                return self.add("pipelines", "pipeline_id", named)
            return self.add("versions", "pipeline_version_id", named | {"pipeline_id": query["pipelineid"]})
        if found := re.fullmatch(r"recurringruns/(\w+):?(\w*)", path):
            [schedule] = [s for s in self.schedules if s["recurring_run_id"] == found[1]]
            if method == "DELETE":
                self.schedules.remove(schedule)
            schedule["status"] = f"{found[2].upper()}D"
            return {}
        kind = path.rpartition("/")[2]
        if method == "GET":
            names = [test["stringValue"] for test in json.loads(query.get("filter", "{}")).get("predicates", ())]
            items = [item for item in self.stored[kind] if not names or item["display_name"] in names]
            items, token = page(items, query.get("page_token"))
            return {self.LISTS.get(kind, kind): items, "next_page_token": token} if items else {}
        item, model = json.loads(body), self.MODELS[kind]
        check_model(f"V2beta1{model}", item)
        if kind != "experiments":
            known = [version["pipeline_version_id"] for version in self.stored["versions"]]
            assert item["pipeline_version_reference"]["pipeline_version_id"] in known
        if kind == "recurringruns" and self.release < (2, 17):  # V2Spec.ScheduledWorkflow keeps the compiler's default
            item["service_account"] = "pipeline-runner"
        status = {"status": f"{item['mode']}D"} if "mode" in item else {}
        return self.add(kind, re.sub("(?<=.)(?=[A-Z])", "_", model).lower() + "_id", item | status)


class VertexApi:
    PARENT = "projects/p/locations/us-central1"

    def __init__(self):
        self.schedules, self.runs, self.lose_next_reply = [], {}, False

    def add_foreign_schedule(self):
        self.schedules.append({"name": f"{self.PARENT}/schedules/other", "displayName": "other", "state": 1})

    @staticmethod
    def check_job(job):
        aiplatform_v1.PipelineJob.from_json(json.dumps(job))
        check_specification(job["pipelineSpec"])
        assert all(re.fullmatch(r"[a-z0-9_-]{1,63}", text) for label in job["labels"].items() for text in label)

    def __call__(self, method, path, query, body, headers):
        path, item = path.removeprefix(f"/v1/{self.PARENT}/"), json.loads(body or "{}")
        if path == "pipelineJobs":
            self.check_job(item)
            assert re.fullmatch(r"[a-z][a-z0-9-]{0,127}", query["pipelineJobId"])
            if query["pipelineJobId"] in self.runs:
                return 409, {"error": {"code": 409, "status": "ALREADY_EXISTS", "message": "exists"}}
            self.runs[query["pipelineJobId"]] = item
            return (503, {"error": {"code": 503, "message": "lost"}}) if self.lose_next_reply else (200, item)
        if "cron" in item:
            aiplatform_v1.Schedule.from_json(body)
            self.check_job(item["createPipelineJobRequest"]["pipelineJob"])
        if (method, path) == ("GET", "schedules"):
            items, token = page(self.schedules, query.get("pageToken"))
            return 200, {"schedules": items, "nextPageToken": token}
        if path == "schedules":
            self.schedules.append(item | {"name": f"{self.PARENT}/schedules/{uuid.uuid4().hex}", "state": 1})
            return 200, self.schedules[-1]
        name, _, action = path.partition(":")
        [schedule] = [found for found in self.schedules if found["name"].endswith(name)]
        if method == "DELETE":
            self.schedules.remove(schedule)
            return 200, {"done": True, "response": {"@type": "type.googleapis.com/google.protobuf.Empty"}}
        assert method == "POST", "Google's own SDK updates only a schedule's timing"
        assert not item.get("catchUp")
        schedule["state"] = {"pause": 2, "resume": 1}[action]
        return 200, {}
