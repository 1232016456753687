import os
from pathlib import Path

import pytest
from project import Project

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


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
