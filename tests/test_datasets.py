"""Small archives in the published layouts, from a server on loopback."""

import hashlib
import io
import os
import pickle
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pyarrow.parquet as pq
import pytest
from project import encoded, ingested, read_rows

from whosaid.cli.main import main
from whosaid.config import load_config
from whosaid.data import public_sets
from whosaid.data.public_sets import CATALOGUE, Archive
from whosaid.inference.decode import decode

RANDOM = np.random.default_rng(0)
CIFAR_ROWS = RANDOM.integers(256, size=(6, 30, 3072), dtype=np.uint8)


def tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as packed:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            packed.addfile(member, io.BytesIO(data))
    return content.getvalue()


def labelme(**changes):
    pictures = ["train/coast/a", "train/forest/a", "train/street/b", "valid/coast/c", "test/highway/d"]
    files = {
        f"LabelMe/{name}.jpg": encoded(RANDOM.integers(256, size=(8, 8), dtype=np.uint8), "JPEG") for name in pictures
    }
    files |= {
        "LabelMe/answers.txt": b"4 -1 5\n-1 5 -1\n3 1 -1\n",
        "LabelMe/filenames_train.txt": b"a.jpg\na.jpg\nb.jpg\n",
        "LabelMe/labels_train.txt": b"4\n5\n3\n",
    }
    return tar(files | changes)


def cifar(**changes):
    names = ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]
    batches = [{b"data": rows, b"labels": [index % 10 for index in range(30)]} for rows in CIFAR_ROWS]
    return tar({f"cifar-10-batches-py/{n}": pickle.dumps(b, 4) for n, b in zip(names, batches, strict=True)} | changes)


def cifar10h():
    lines = [
        "annotator_id,trial_index,is_attn_check,chosen_label,cifar10_test_test_idx,reaction_time",
        "0,0,1,3,-99999,900",
    ]
    lines += [
        f"{grader},{(index + grader) % 30 + 1},0,{index % 10},{index},{700 * index + grader - 5}"
        for grader in (0, 1)
        for index in range(30)
    ]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as packed:
        packed.writestr("cifar10h-raw.csv", "\n".join(lines))
        packed.writestr("__MACOSX/._cifar10h-raw.csv", "junk")
    return content.getvalue()


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves the archives, and points the catalogue at itself."""
    files = {"deep_LabelMe.tar.gz": labelme(), "cifar-10-python.tar.gz": cifar(), "cifar10h-raw.zip": cifar10h()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests.append(self.path)
            if (content := files.get(self.path.rpartition("/")[2])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", len(content) + served.missing_bytes)
            self.end_headers()
            return self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.requests, served.missing_bytes = files, [], 0
        served.address = f"http://127.0.0.1:{served.server_port}"
        for name, public in CATALOGUE.items():
            local = [
                Archive(f"{served.address}/{a.name}", a.sha256 and hashlib.sha256(files[a.name]).hexdigest())
                for a in public.archives
            ]
            monkeypatch.setitem(CATALOGUE, name, replace(public, archives=tuple(local)))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def manifest_of(folder):
    return ingested(load_config(folder / "config.yaml"), folder).manifest


def test_labelme(server, tmp_path, capsys):
    assert main(["datasets", "labelme", f"--mirror={server.address}/mirror"]) == 0
    shown = capsys.readouterr()
    assert "Rodrigues and Pereira" in shown.out
    assert "Licence: none stated" in shown.out
    assert "100%" in shown.err
    assert [tuple(row.values()) for row in read_rows(tmp_path / "data/labelme/grades.csv")] == [
        ("train/forest/a", "w00", "forest"),
        ("train/forest/a", "w02", "coast"),
        ("train/coast/a", "w01", "coast"),
        ("train/street/b", "w00", "street"),
        ("train/street/b", "w01", "insidecity"),
    ]
    assert manifest_of(tmp_path / "data/labelme").images == {"train": 3, "val": 1, "test": 1}
    assert main(["datasets", "labelme"]) == 0
    assert server.requests == ["/mirror/deep_LabelMe.tar.gz"]


def test_cifar10h_trains_on_the_graded_batch_and_tests_on_the_others(server, tmp_path):
    (tmp_path / "mine (1).tgz").write_bytes(server.files["cifar-10-python.tar.gz"])
    assert main(["datasets", "cifar10h", "--archive", "mine (1).tgz", "--output=out"]) == 0
    assert server.requests == ["/cifar10h-raw.zip"]
    manifest = manifest_of(tmp_path / "out")
    assert (manifest.grades, manifest.images["test"]) == (60, 150)
    assert [column.kind for column in manifest.privileged] == ["category", "number", "number"]
    assert "impossible values of reaction_time count as missing (2)" in manifest.warnings[0]
    picture = pq.read_table(tmp_path / "out/images.parquet").to_pylist()[1]
    assert picture["image_id"] == "test_batch_00001"
    assert list(np.asarray(decode(picture["image"]))[2, 5]) == list(CIFAR_ROWS[0, 1, 2 * 32 + 5 :: 1024])


def test_a_wrong_checksum_is_refused(server, tmp_path, capsys):
    server.files["cifar-10-python.tar.gz"] = cifar(readme=b"changed")
    assert main(["datasets", "cifar10h"]) == 2
    assert "its SHA-256 is" in capsys.readouterr().err
    assert not (tmp_path / "data/cifar10h/grades.csv").exists()
    assert main(["datasets", "cifar10h", "--skip-checksums"]) == 0


@pytest.mark.parametrize("fault", [lambda s: s.files.clear(), lambda s: setattr(s, "missing_bytes", 9)])
def test_a_failed_download_leaves_nothing(server, tmp_path, capsys, fault):
    fault(server)
    assert main(["datasets", "labelme"]) == 1
    assert "give it as --archive" in capsys.readouterr().err
    assert list((tmp_path / "data/labelme/archives").iterdir()) == []


def test_nothing_is_unpacked_or_followed(server, tmp_path):
    (tmp_path / "private").write_text("not a picture")
    hostile = {"../../escaped.txt": b"x", "LabelMe/test/coast/link.jpg": str(tmp_path / "private")}
    server.files["deep_LabelMe.tar.gz"] = labelme(**hostile)
    assert main(["datasets", "labelme", "--output=a/b/c"]) == 0
    assert not list(tmp_path.rglob("escaped.txt"))
    assert len(read_rows(tmp_path / "a/b/c/reference.csv")) == 5


def test_a_pickle_cannot_run_code(server, tmp_path, capsys):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    server.files["cifar-10-python.tar.gz"] = cifar(**{"cifar-10-batches-py/test_batch": pickle.dumps(MakesFolder())})
    assert main(["datasets", "cifar10h", "--skip-checksums"]) == 2
    assert "not a CIFAR-10 batch" in capsys.readouterr().err
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>moved</html>", "not a whole tar or zip"),
        (labelme()[:300], "not a whole tar or zip"),
        (cifar(), "no filenames_train.txt"),
        (labelme(**{"LabelMe/answers.txt": b"4\n9\n3\n"}), "answers.txt, row 2: '9'"),
        (labelme(**{"LabelMe/answers.txt": bytes(200_000)}), "unpacks to far more"),
    ],
    ids=["page", "cut short", "another set", "bad answer", "too large"],
)
def test_bad_archives(server, monkeypatch, capsys, content, message):
    monkeypatch.setattr(public_sets, "MAX_UNPACKED_BYTES", 100_000)
    server.files["deep_LabelMe.tar.gz"] = content
    assert main(["datasets", "labelme"]) == 2
    assert message in capsys.readouterr().err
