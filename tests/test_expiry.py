"""The bucket's expiry, on a real object store. Days cannot be waited for, so the rules are read back."""

import runpy
import uuid

import boto3
import pytest
from servers import ROOT


def test_old_artifacts_expire_and_what_a_model_or_a_running_run_needs_does_not(buckets):
    create_bucket, name = runpy.run_path(str(ROOT / "docker" / "mlflow_server.py"))["create_bucket"], uuid.uuid4().hex
    with pytest.raises(SystemExit, match="14 or more"):
        create_bucket(name, "1")
    create_bucket(name, "30")
    rules = boto3.client("s3").get_bucket_lifecycle_configuration(Bucket=name)["Rules"]
    assert {rule["Expiration"]["Days"] for rule in rules} == {30}
    prefixes = tuple(rule.get("Filter", rule)["Prefix"] for rule in rules)
    for key in ("pipeline/whosaid-eyes/1/register/model/MLmodel", "pipeline/cache/kept-v1/files/0"):
        assert key.startswith(prefixes)
    for key in ("mlflow/1/models/m-0/artifacts/MLmodel", "pipeline/cache/pictures-v1/0/backbone.zip", "grades.csv"):
        assert not key.startswith(prefixes)
