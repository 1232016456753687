"""Stand-ins for Kubeflow's and Vertex AI's APIs.

Every body is checked against the schema that the platform publishes in its client: OpenAPI models for Kubeflow,
protocol buffers for Vertex AI. Lists come two items a page.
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

    def __init__(self):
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
            return {"multi_user": False}
        if path.startswith("pipelines/upload"):
            check_specification(*yaml.safe_load_all(body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]))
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
        if method == "PATCH":
            schedule |= {field: item.get(field) for field in query["updateMask"].split(",")}
            return 200, schedule
        assert not item.get("catchUp")
        schedule["state"] = {"pause": 2, "resume": 1}[action]
        return 200, {}
