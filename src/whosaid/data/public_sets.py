"""The public data sets that can be fetched, prepared as projects, and whom they are owed to.

Archives are read into memory and never extracted, so that no member can choose a path.
"""

import csv
import io
import pickle
import tarfile
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import requests
import yaml
from tqdm import tqdm

from whosaid.core import storage
from whosaid.core.errors import InputError, RunError
from whosaid.core.mlflow_address import without_password
from whosaid.core.spreadsheet import write_csv
from whosaid.data.items import write_pictures
from whosaid.inference.decode import encode_png

MAX_DOWNLOAD_BYTES = 4 << 30
MAX_UNPACKED_BYTES = 1 << 30
LABELME_CLASSES = ("highway", "insidecity", "tallbuilding", "street", "forest", "coast", "mountain", "opencountry")
_SPLITS = {"train": "train", "valid": "val", "test": "test"}
_LISTS = ("answers.txt", "filenames_train.txt", "labels_train.txt")
_ANSWERS = {f"{label}{ending}": label for label in range(-1, len(LABELME_CLASSES)) for ending in ("", ".0")}
CIFAR_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_GRADED_BATCH = "test_batch"
_BATCHES = (_GRADED_BATCH, *(f"data_batch_{number}" for number in range(1, 6)))
_GRADES = "cifar10h-raw.csv"


@dataclass(frozen=True)
class Archive:
    url: str
    sha256: str | None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def verify(path: Path, sha256: str | None) -> None:
    found = storage.sha256(str(path))
    if sha256 is None:
        print(f"{path.name}: not checked against a published SHA-256; its own is {found}")
    elif found != sha256:
        raise InputError(
            f"{path}: its SHA-256 is {found}, not {sha256}. Delete it and fetch it again, or, if you trust this copy, "
            "add --skip-checksums."
        )


def download(url: str, path: Path) -> None:
    """The file appears only once it is whole."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with requests.get(url, stream=True, timeout=60, headers={"Accept-Encoding": "identity"}) as reply:
            reply.raise_for_status()
            size = int(reply.headers.get("Content-Length", 0)) or None
            with (
                partial.open("wb") as file,
                tqdm(total=size, unit="B", unit_scale=True, desc=path.name, mininterval=1) as bar,
            ):
                for chunk in reply.iter_content(1 << 18):
                    bar.update(file.write(chunk))
                    if file.tell() > MAX_DOWNLOAD_BYTES:
                        raise OSError(f"it is larger than {MAX_DOWNLOAD_BYTES >> 30} GB")
        partial.replace(path)
    except OSError as error:  # requests' errors are among them
        raise RunError(
            without_password(
                f"{url} could not be fetched ({error}). Try again, or download it and give it as --archive."
            )
        ) from error
    finally:
        if partial.exists():
            partial.unlink()


def _read_members(path: Path, wanted: Callable[[PurePosixPath], bool]) -> dict[PurePosixPath, bytes]:
    """The wanted regular files. Links, devices and hidden files are passed over."""
    members, room = {}, MAX_UNPACKED_BYTES
    try:
        for name, file in _regular_files(path):
            if not name.name.startswith(".") and wanted(name):
                members[name] = file.read(room + 1)
                if (room := room - len(members[name])) < 0:
                    raise InputError(f"{path}: it unpacks to far more than this data set holds. Fetch it again.")
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise InputError(
            f"{path}: not a whole tar or zip archive ({str(error)[:80]}). Delete it and fetch it again."
        ) from error
    return members


def _regular_files(path: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as packed:
            for entry in packed.infolist():
                if not entry.is_dir():
                    yield PurePosixPath(entry.filename), packed.open(entry)
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield PurePosixPath(member.name), file


def _member_named(path: Path, members: dict[PurePosixPath, bytes], name: str) -> bytes:
    for member, content in members.items():
        if member.name == name:
            return content
    raise InputError(f"{path}: there is no {name} in it. Check that it is this data set's archive.")


@dataclass(frozen=True)
class Project:
    pictures: dict[str, bytes]
    reference: list[tuple[str, str, str]]  # image_id, grade, split
    grade_columns: Sequence[str]
    grades: list[tuple]

    def write(self, name: str, credit: str, folder: Path) -> None:
        """The config is the example of the same name, pointed at these files. One that is there already stays."""
        write_pictures(folder / "images.parquet", self.pictures)
        write_csv(folder / "reference.csv", ("image_id", "grade", "split"), self.reference)
        write_csv(folder / "grades.csv", self.grade_columns, self.grades)
        storage.write_bytes(str(folder / "CREDIT.txt"), f"{credit}\n".encode())
        if not (folder / "config.yaml").exists():
            config = yaml.safe_load(files("whosaid").joinpath("pipelines", f"{name}.yaml").read_text())
            config["data"] |= {"grades": "grades.csv", "items": "images.parquet", "reference": "reference.csv"}
            storage.write_bytes(str(folder / "config.yaml"), yaml.safe_dump(config, sort_keys=False).encode())


def _is_picture(name: PurePosixPath) -> bool:
    return name.suffix.lower() == ".jpg" and name.parent.name in LABELME_CLASSES and name.parent.parent.name in _SPLITS


def _image_id(name: PurePosixPath) -> str:
    return f"{name.parent.parent.name}/{name.parent.name}/{name.stem}"


def prepare_labelme(archives: list[Path]) -> Project:
    [path] = archives
    members = _read_members(path, lambda name: name.name in _LISTS or _is_picture(name))

    def lines(name: str) -> list[str]:
        return [
            line.strip() for line in _member_named(path, members, name).decode(errors="replace").strip().splitlines()
        ]

    pictures = sorted(filter(_is_picture, members))
    training = [name for name in pictures if name.parent.parent.name == "train"]
    names, answers = lines("filenames_train.txt"), lines("answers.txt")
    if len(names) != len(answers):
        raise InputError(
            f"{path}: {len(answers)} rows of answers for {len(names)} file names. Fetch the archive again."
        )
    grades = []
    for row, (name, cells) in enumerate(zip(names, answers, strict=True)):
        matches = [picture for picture in training if picture.match(name)]
        if len(matches) > 1:  # two classes have a file of this name
            label = _ANSWERS.get(lines("labels_train.txt")[row], -1)
            matches = [picture for picture in matches if LABELME_CLASSES.index(picture.parent.name) == label]
        if len(matches) != 1:
            raise InputError(f"{path}, filenames_train.txt, row {row + 1}: {name!r} names no single training picture.")
        for worker, cell in enumerate(cells.split()):
            if cell not in _ANSWERS:
                raise InputError(f"{path}, answers.txt, row {row + 1}: {cell!r} is not a class from 0 to 7, or -1.")
            if _ANSWERS[cell] >= 0:
                grades.append((_image_id(matches[0]), f"w{worker:02d}", LABELME_CLASSES[_ANSWERS[cell]]))
    return Project(
        pictures={_image_id(name): members[name] for name in pictures},
        reference=[(_image_id(name), name.parent.name, _SPLITS[name.parent.parent.name]) for name in pictures],
        grade_columns=("image_id", "grader_id", "grade"),
        grades=grades,
    )


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR-10 is published as pickles, and a pickle can run any code. This one can only make arrays."""

    def find_class(self, module: str, name: str) -> Any:
        makers = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}
        if module in ("numpy", "numpy.core.multiarray", "numpy._core.multiarray") and name in makers:
            return makers[name]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _read_batch(path: Path, name: str, content: bytes) -> list[tuple[bytes, str]]:
    try:
        batch = _ArrayUnpickler(io.BytesIO(content), encoding="bytes").load()
        pixels = batch[b"data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return [
            (encode_png(picture), CIFAR_CLASSES[label]) for picture, label in zip(pixels, batch[b"labels"], strict=True)
        ]
    except (pickle.UnpicklingError, EOFError, LookupError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: {name} is not a CIFAR-10 batch ({error}). Fetch the archive again.") from error


def prepare_cifar10h(archives: list[Path]) -> Project:
    pictures_path, grades_path = archives
    members = _read_members(pictures_path, lambda name: name.name in _BATCHES)
    pictures, reference = {}, []
    for batch in _BATCHES:
        for index, (picture, label) in enumerate(
            _read_batch(pictures_path, batch, _member_named(pictures_path, members, batch))
        ):
            pictures[f"{batch}_{index:05d}"] = picture
            reference.append((f"{batch}_{index:05d}", label, "train" if batch == _GRADED_BATCH else "test"))
    text = _member_named(grades_path, _read_members(grades_path, lambda name: name.name == _GRADES), _GRADES)
    grades = []
    for number, row in enumerate(csv.DictReader(io.StringIO(text.decode("utf-8-sig", errors="replace"))), 2):
        try:
            if (index := int(row["cifar10_test_test_idx"])) >= 0:  # attention checks show other pictures
                image_id, grade = f"{_GRADED_BATCH}_{index:05d}", CIFAR_CLASSES[int(row["chosen_label"])]
                grades.append((image_id, row["annotator_id"], grade, row["reaction_time"], row["trial_index"]))
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{grades_path}, {_GRADES}, row {number}: {error!r}. Fetch the archive again.") from error
    return Project(pictures, reference, ("image_id", "grader_id", "grade", "reaction_time", "trial_index"), grades)


@dataclass(frozen=True)
class PublicSet:
    summary: str
    credit: str
    licence: str
    archives: tuple[Archive, ...]
    prepare: Callable[[list[Path]], Project]  # from the archives' files, in that order


CATALOGUE = {
    "labelme": PublicSet(
        "8 scene classes; 1,000 training pictures with 2,547 grades by 59 crowd workers",
        "Rodrigues and Pereira, AAAI 2018; pictures by Oliva and Torralba, IJCV 2001",
        "none stated",
        (Archive("http://fprodrigues.com/deep_LabelMe.tar.gz", None),),
        prepare_labelme,
    ),
    "cifar10h": PublicSet(
        "CIFAR-10's 10,000 test pictures with 514,200 timed grades; its other 50,000 are the test set",
        "Peterson, Battleday, Griffiths and Russakovsky, ICCV 2019; pictures by Krizhevsky, 2009",
        "CC BY-NC-SA 4.0 (no commercial use)",
        (
            Archive(
                "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
                "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
            ),
            Archive(
                "https://github.com/jcpeterson/cifar-10h/raw/389f22d9d300ec71a4c44735d46f550c94b957ab/data/cifar10h-raw.zip",
                "4b0283f9b2ae72a616eeb4a2a38474cc2a238eb041bfb8df5ead3a8a47f35aa3",
            ),
        ),
        prepare_cifar10h,
    ),
}
