"""Start MLflow on PostgreSQL and a bucket. Credentials stay in the environment, out of arguments and logs.

PGHOST, PGUSER, PGPASSWORD, PGDATABASE   the database, as libpq reads them
ARTIFACTS                                s3://bucket/path or gs://bucket/path
CREATE_BUCKET                            set it for an object store that starts empty

Arguments go to `mlflow server`.
"""

import os
import sys
from contextlib import suppress


def create_bucket(name: str) -> None:
    import boto3
    from botocore.config import Config

    client = boto3.client("s3", config=Config(retries={"mode": "standard", "total_max_attempts": 10}))
    with suppress(client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou):
        client.create_bucket(Bucket=name)


def main() -> None:
    artifacts = os.environ["ARTIFACTS"]
    if os.environ.get("CREATE_BUCKET"):
        create_bucket(artifacts.split("/")[2])
    # MLflow's job runner serves only its generative features, and would start a dozen processes.
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    stores = ["--backend-store-uri", "postgresql+psycopg2://", "--artifacts-destination", artifacts]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *stores, *sys.argv[1:]])


if __name__ == "__main__":
    main()
