import gc
import os
from pathlib import Path
from unittest.mock import patch

import pytest
from environments import unpack_wheel
from project import Project
from servers import gcs_emulator, seaweedfs
from threadpoolctl import threadpool_limits

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
gc.set_threshold(100_000)  # the libraries hold millions of objects, and the default would walk them again and again
if "PYTEST_XDIST_WORKER" in os.environ:  # every core has a worker, and idle threads would spin on the other's
    os.environ.update(dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1"))
    threadpool_limits(1)

# The files of `make quick`: each takes seconds.
QUICK = {
    *("adjudication", "check", "config", "consensus", "datasets", "deep_pictures", "dicom", "exports", "graders"),
    *("ingest", "items", "methods", "metrics", "misreading", "peer_methods", "pictures", "promotion", "readers"),
    *("audit", "referral", "related_graders", "simulation", "tools", "unknowable_figures"),
}
# They start first, so that no worker is left with a long file while the other has finished.
LONGEST = {"stages", "in_pods", "deployment", "pipeline", "finetuning", "dask", "retraining", "upkeep"}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)
    for item in items:
        if item.path.stem.removeprefix("test_") in QUICK:
            item.add_marker(pytest.mark.quick)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """A project after preprocessing, with repeat grades and a composite head."""
    project = Project(tmp_path_factory.mktemp("prepared"))
    project.settings["privileged"] = ["grader_id", "seconds"]
    project.preprocess()
    return project


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def data(prepared):
    return prepared.dataset()


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A wheel of this checkout, unpacked elsewhere."""
    return unpack_wheel(tmp_path_factory.mktemp("installed"))


@pytest.fixture(scope="session")
def buckets():
    """gs://whosaid and s3://whosaid, on servers of their own. Yields the variables that lead there."""
    import boto3

    with seaweedfs() as s3, gcs_emulator() as gcs, patch.dict(os.environ, s3 | gcs):
        boto3.client("s3").create_bucket(Bucket="whosaid")
        yield s3 | gcs
