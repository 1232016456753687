"""Grades from a real PostgreSQL, from SQLite, and through a query on a file."""

import json
import secrets
import sqlite3
import uuid

import pandas as pd
import pytest
import sqlalchemy
from project import grade_rows
from servers import free_ports, postgres

from whosaid import InputError, read_grades
from whosaid.cli.main import main
from whosaid.registry.tracking.client import connect

ROWS = [("007", "ana", "cat"), ("007", "ben", "dog"), ("b", "ana", "dog")]
FRAME = pd.DataFrame(ROWS, columns=["image", "rater", "label"])
PASSWORD = f"{secrets.token_hex(8)}@/"


@pytest.fixture(scope="module")
def server():
    """Its owner's engine, and the address of a user who may only read."""
    with postgres() as variables:
        place = "{PGHOST}:{PGPORT}/{PGDATABASE}".format(**variables)
        owner = sqlalchemy.create_engine("postgresql+psycopg2://{PGUSER}:{PGPASSWORD}@".format(**variables) + place)
        with owner.begin() as connection:
            connection.exec_driver_sql(f"create role reader login password '{PASSWORD}' in role pg_read_all_data")
        FRAME.to_sql("small", owner, index=False)
        yield owner, f"postgresql://reader@{place}"
        owner.dispose()


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("WHOSAID_DATABASE_PASSWORD", PASSWORD)


def test_new_rows_retrain_and_the_password_is_nowhere(server, project, tmp_path, capfd, caplog):
    owner, address = server
    grades, uri = pd.DataFrame(project.grades), f"sqlite:///{tmp_path}/mlflow.db"
    grades[:-30].to_sql("grades", owner, index=False)
    pd.DataFrame(project.reference).to_sql("reference", owner, index=False)
    project.settings |= {"name": "eyes", "tracking_uri": uri, "methods": ["dn"], "replicates": 1}
    project.settings["data"] |= {
        "grades": {"database": address, "query": "select * from grades order by random()"},
        "reference": {"database": address, "query": "select * from reference"},
        "graders": {"database": address, "query": "select distinct grader_id, 1 as years from grades"},
    }

    def scheduled_run():
        news = project.news(key := uuid.uuid4().hex, "training.epochs=1")
        if news["train"]:
            project.run("training.epochs=1")
            project.register(key, "training.epochs=1")
        return news

    assert [scheduled_run()["train"] for _ in range(2)] == [True, False]
    grades[-30:].to_sql("grades", owner, index=False, if_exists="append")
    assert scheduled_run()["changes"]["grades_added"] == 30
    project.settings["data"]["grades"]["query"] = "select * from grades where false"
    with pytest.raises(InputError, match="the query gives no rows"):
        scheduled_run()
    assert len(connect(uri).search_model_versions("name = 'eyes'")) == 2
    project.settings["tracking_uri"] = "https://mlflow.example.org"
    project.settings["cluster"] = {"pipeline_root": "gs://b/root", "image_repository": "registry.example.org/team"}
    assert main(["compile", str(project.write()), f"--output={tmp_path / 'pipeline.yaml'}"]) == 0
    assert address in (tmp_path / "pipeline.yaml").read_text()
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(
        PASSWORD[:16].encode() in text for text in [*written, str([capfd.readouterr(), caplog.text]).encode()]
    )


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("select * from lost", '"lost" does not exist'),
        ("select * from small where label like 'x%'", "the query gives no rows"),
        ("delete from small", "one SELECT statement"),
        ("select * from small; commit", "one SELECT statement"),
    ],
)
def test_a_bad_query_is_named(server, query, cause):
    with pytest.raises(InputError, match=cause):
        read_grades({"database": server[1], "query": query})


def test_not_even_the_owner_can_write(server, monkeypatch):
    owner, _ = server
    with owner.begin() as connection:
        connection.exec_driver_sql("create function wipe() returns int language sql as 'delete from small; select 1'")
    monkeypatch.setenv("OWNER", owner.url.password)
    source = {"database": str(owner.url).replace(":***", ""), "password_variable": "OWNER"}
    with pytest.raises(InputError, match="read-only transaction"):
        read_grades(source | {"query": "select *, wipe() from small"})
    assert grade_rows(read_grades(source | {"query": "select * from small; -- all"})) == ROWS


def test_no_connection_is_told_without_the_password(server, monkeypatch):
    monkeypatch.setenv("WHOSAID_DATABASE_PASSWORD", "mistyped")
    down = f"postgresql://reader@127.0.0.1:{free_ports(1)[0]}/labels"
    for address, cause in ((server[1], "authentication failed"), (down, "Connection refused")):
        with pytest.raises(InputError, match=cause) as refusal:
            read_grades({"database": address, "query": "select 1"})
        assert "mistyped" not in str(refusal.value)


@pytest.mark.parametrize(
    "grades",
    [
        {"database": "postgresql://reader:hunter2@host/labels", "query": "select 1"},
        {"database": "postgresql://host/labels?password=hunter2", "query": "select 1"},
        {"database": "postgresql://host/labels", "query": "select 1", "password": "hunter2"},
        "postgresql://reader:hunter2@host/labels",
    ],
    ids=range(4),
)
def test_a_config_with_a_password_is_refused_without_showing_it(tmp_path, capsys, grades):
    (tmp_path / "c.yaml").write_text(json.dumps({"data": {"grades": grades, "items": "pictures"}}))
    assert main(["check", str(tmp_path / "c.yaml")]) == 2
    said = str(capsys.readouterr())
    assert "data.grades" in said and "hunter2" not in said


def test_a_sqlite_file_offers_its_tables_and_a_config_finds_it_beside_itself(tmp_path, capsys):
    with sqlite3.connect(tmp_path / "labels.db") as connection:
        FRAME.to_sql("votes", connection, index=False)
        FRAME[["rater"]].to_sql("users", connection, index=False)
    assert main(["check", str(tmp_path / "labels.db"), "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["suggestions"] == ["""--query 'select * from "votes"'"""]
    grades = {"database": "sqlite:///labels.db", "query": "select * from votes"}
    (tmp_path / "c.yaml").write_text(json.dumps({"data": {"grades": grades, "items": "pictures"}}))
    assert main(["consensus", str(tmp_path / "c.yaml"), f"--output={tmp_path / 'out.csv'}"]) == 0


def test_a_query_reshapes_partitioned_parquet_and_sees_no_other_file(tmp_path):
    FRAME.rename(columns={"label": "said"}).to_parquet(tmp_path / "set", partition_cols=["rater"])
    assert grade_rows(read_grades(tmp_path / "set", query="select *, said as grade from file")) == ROWS
    FRAME.to_csv(tmp_path / "other.csv")
    for query in (f"select * from '{tmp_path}/other.csv'", f"copy file to '{tmp_path}/other.csv'", "select lost"):
        with pytest.raises(InputError, match=r"the query fails .* whose columns are image, said, rater"):
            read_grades(tmp_path / "set", query=query)
