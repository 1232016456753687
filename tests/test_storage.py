import io
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import stand_in

from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.core.storage import backend, s3
from whosaid.core.storage.gcs import GoogleStorage
from whosaid.data.item_search import find_items
from whosaid.data.items import PICTURES


@pytest.fixture(params=["", "gs", "s3"])
def folder(request, tmp_path):
    if not request.param:
        return str(tmp_path)
    request.getfixturevalue("buckets")
    return f"{request.param}://whosaid/{uuid.uuid4().hex}"


def test_files_folders_and_globs_mean_the_same_everywhere(folder):
    for name in ("a.csv", "day [1]/b é.csv", "day [1]/deep/c.csv", ".hidden", "ab/d.txt"):
        storage.write_bytes(f"{folder}/{name}", name.encode())
    assert storage.list_files(folder) == ["a.csv", "ab/d.txt", "day [1]/b é.csv", "day [1]/deep/c.csv"]
    assert storage.read_bytes(f"{folder}/day [1]/b é.csv") == "day [1]/b é.csv".encode()
    assert [storage.is_folder(f"{folder}/{name}") for name in ("ab", "a", "a.csv")] == [True, False, False]
    for pattern, names in {
        "*.csv": ["a.csv"],
        "a*": ["a.csv", "ab"],
        "day [1]/*.csv": ["day [1]/b é.csv"],
        "**/c.csv": ["day [1]/deep/c.csv"],
        "nothing*": [],
    }.items():
        assert storage.expand(f"{folder}/{pattern}") == [f"{folder}/{name}" for name in names]
        assert storage.find(f"{folder}/{pattern}") == [storage.find(f"{folder}/{name}")[0] for name in names]


@pytest.mark.parametrize("glob", ["*/*.png", "*", "**/*.png"])
def test_a_glob_in_a_bucket_costs_no_request_a_picture(monkeypatch, glob):
    names, requests = [f"eyes/patient{n}/left.png" for n in range(200)], []

    def answer(method, path, query, *_):
        requests.append(path)
        if "prefix" not in query:
            return 404, {"error": {"message": "no such object"}}
        return 200, {"items": [{"name": name, "generation": "7"} for name in names if name.startswith(query["prefix"])]}

    with stand_in(answer) as address:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        backend = GoogleStorage()
        monkeypatch.setattr(storage, "_backend", lambda _: backend)
        pictures = find_items([f"gs://b/eyes/{glob}"], PICTURES).items
    assert sorted(picture.location.source for picture in pictures) == sorted(f"gs://b/{name}" for name in names)
    assert all(picture.version.startswith("7-") for picture in pictures)
    assert len(requests) < 10


def test_a_changed_file_has_another_version_and_a_removed_one_none(folder):
    address, versions = f"{folder}/a", []
    for content in (b"1", b"22"):
        storage.write_bytes(address, content)
        versions.append(storage.version(address))
    assert versions[0] != versions[1] == storage.list_entries(folder)[0].version
    storage.remove(address)
    storage.remove(address)
    assert storage.version(address) is None
    with pytest.raises(InputError, match="cannot be opened"):
        storage.read_bytes(address)


def test_parquet_is_read_in_ranges(folder, monkeypatch):
    monkeypatch.setattr(backend, "_READ_AHEAD", 4096)
    table, content = pa.table({"n": range(20_000)}), io.BytesIO()
    pq.write_table(table, content, row_group_size=5000)
    storage.write_bytes(f"{folder}/t.parquet", content.getvalue())
    with storage.open_file(f"{folder}/t.parquet") as file:
        assert pq.read_table(file) == table


def test_s3_lists_every_page_and_refuses_wrong_keys(buckets, monkeypatch):
    monkeypatch.setattr(s3, "_PAGE_SIZE", 2)
    for name in "abcde":
        storage.write_bytes(f"s3://whosaid/paged/{name}", b"x")
    assert storage.list_files("s3://whosaid/paged") == list("abcde")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(OSError, match="SignatureDoesNotMatch"):
        s3.S3().read("s3://whosaid/paged/a")


def test_gcs_lists_every_page_through_failures(monkeypatch):
    """The emulator neither pages nor fails."""
    failed = set()

    def answer(method, path, query, *_):
        start = int(query.get("pageToken", 0))
        if start == 1 and not failed:
            failed.add(start)
            return 503, {"error": {"message": "try again"}}
        items = [{"name": f"f/{start}", "generation": "1"}] * (start != 2)  # a page may be empty
        return 200, {"items": items} | ({"nextPageToken": str(start + 1)} if start < 3 else {})

    with stand_in(answer) as address:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        assert [entry.name for entry in GoogleStorage().walk("gs://b/f", False)] == ["0", "1", "3"]
    assert failed


def test_s3_reads_again_after_a_failure(monkeypatch):
    replies = [(503, b""), (200, b"content")]
    with stand_in(lambda *_: replies.pop(0)) as address:
        for name, value in {"ENDPOINT_URL": address, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        assert s3.S3().read("s3://bucket/key") == b"content"


def test_an_empty_first_page_does_not_hide_a_folder(monkeypatch):
    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>on</NextContinuationToken>"

    def answer(method, path, query, *_):
        page = "<Contents><Key>f/a</Key><ETag>1</ETag></Contents>" if "continuation-token" in query else more
        return 200, f"<ListBucketResult>{page}</ListBucketResult>".encode()

    with stand_in(answer) as address:
        for name, value in {"ENDPOINT_URL": address, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        assert s3.S3().is_folder("s3://bucket/f")


def test_links_that_go_round_add_no_file(tmp_path):
    storage.write_bytes(f"{tmp_path}/in/deep/a", b"1")
    storage.write_bytes(f"{tmp_path}/elsewhere/b", b"2")
    links = {"in/deep/up": "..", "in/self": "self", "in/linked": "../elsewhere", "elsewhere/back": "../in"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    entries = storage.list_entries(f"{tmp_path}/in")
    assert {entry.name: bool(entry.version) for entry in entries} == {"deep/a": True, "linked/b": True, "self": False}


def test_another_scheme_is_refused():
    with pytest.raises(InputError, match="ftp:// addresses cannot be used"):
        storage.read_bytes("ftp://example.org/a")
