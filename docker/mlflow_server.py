"""Start MLflow on PostgreSQL and a bucket. Credentials stay in the environment, out of arguments and logs.

PGHOST, PGUSER, PGPASSWORD, PGDATABASE   the database, as libpq reads them
ARTIFACTS                                s3://bucket/path or gs://bucket/path
CREATE_BUCKET                            set it for an object store that starts empty
EXPIRE_AFTER_DAYS                        with CREATE_BUCKET: when runs' artifacts and cached fits below pipeline/ go

Arguments go to `mlflow server`. The database's schema is first upgraded to this MLflow's.
"""

import os
import subprocess
import sys
from contextlib import suppress

# Models lie with MLflow. Prepared items and the encoder stay, because a running run reads them whatever their age.
EXPIRING = (
    "whosaid-",
    "cache/kept-",
    "cache/test-scores-",
    "cache/checkpoints-",
    "cache/task-records/",
    "cache/in-transit/",
)
_FEWEST_DAYS = 14
_DATABASE = "postgresql+psycopg2://"


def create_bucket(name: str, expiry_days: str) -> None:
    import boto3
    from botocore.config import Config

    client = boto3.client("s3", config=Config(retries={"mode": "standard", "total_max_attempts": 10}))
    with suppress(client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou):
        client.create_bucket(Bucket=name)
    if not expiry_days:
        return
    if not expiry_days.isdecimal() or int(expiry_days) < _FEWEST_DAYS:
        sys.exit(f"EXPIRE_AFTER_DAYS must be {_FEWEST_DAYS} or more, so that a running run keeps its artifacts.")
    expiry = {"Status": "Enabled", "Expiration": {"Days": int(expiry_days)}}
    prefixes = [f"pipeline/{prefix}" for prefix in EXPIRING]
    # SeaweedFS applies a rule to the objects that it already has only where the prefix is a whole folder.
    for start in [prefix for prefix in prefixes if not prefix.endswith("/")]:
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=name, Prefix=start, Delimiter="/")
        prefixes += [folder["Prefix"] for page in pages for folder in page.get("CommonPrefixes", ())]
    rules = [{"ID": prefix, "Filter": {"Prefix": prefix}, **expiry} for prefix in prefixes]
    client.put_bucket_lifecycle_configuration(Bucket=name, LifecycleConfiguration={"Rules": rules})


def main() -> None:
    artifacts = os.environ["ARTIFACTS"]
    if os.environ.get("CREATE_BUCKET"):
        create_bucket(artifacts.split("/")[2], os.environ.get("EXPIRE_AFTER_DAYS", ""))
    # MLflow's job runner serves only its generative features, and would start a dozen processes.
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    mlflow = [sys.executable, "-m", "mlflow"]
    subprocess.run([*mlflow, "db", "upgrade", _DATABASE], check=True)  # the server refuses an older schema
    stores = ["--backend-store-uri", _DATABASE, "--artifacts-destination", artifacts]
    os.execv(sys.executable, [*mlflow, "server", *stores, *sys.argv[1:]])


if __name__ == "__main__":
    main()
