"""Rodrigues and Pereira's LabelMe archive."""

from pathlib import Path, PurePosixPath

from whosaid.core.errors import InputError
from whosaid.data.datasets.archives import member_named, read_members
from whosaid.data.datasets.project import Project

CLASSES = ("highway", "insidecity", "tallbuilding", "street", "forest", "coast", "mountain", "opencountry")
_SPLITS = {"train": "train", "valid": "val", "test": "test"}
_LISTS = ("answers.txt", "filenames_train.txt", "labels_train.txt")
_ANSWERS = {f"{label}{ending}": label for label in range(-1, len(CLASSES)) for ending in ("", ".0")}


def _is_picture(name: PurePosixPath) -> bool:
    return name.suffix.lower() == ".jpg" and name.parent.name in CLASSES and name.parent.parent.name in _SPLITS


def _image_id(name: PurePosixPath) -> str:
    return f"{name.parent.parent.name}/{name.parent.name}/{name.stem}"


def prepare_labelme(archives: list[Path]) -> Project:
    [path] = archives
    members = read_members(path, lambda name: name.name in _LISTS or _is_picture(name))

    def lines(name: str) -> list[str]:
        return [
            line.strip() for line in member_named(path, members, name).decode(errors="replace").strip().splitlines()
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
            matches = [picture for picture in matches if CLASSES.index(picture.parent.name) == label]
        if len(matches) != 1:
            raise InputError(f"{path}, filenames_train.txt, row {row + 1}: {name!r} names no single training picture.")
        for worker, cell in enumerate(cells.split()):
            if cell not in _ANSWERS:
                raise InputError(f"{path}, answers.txt, row {row + 1}: {cell!r} is not a class from 0 to 7, or -1.")
            if _ANSWERS[cell] >= 0:
                grades.append((_image_id(matches[0]), f"w{worker:02d}", CLASSES[_ANSWERS[cell]]))
    return Project(
        pictures={_image_id(name): members[name] for name in pictures},
        reference=[(_image_id(name), name.parent.name, _SPLITS[name.parent.parent.name]) for name in pictures],
        grade_columns=("image_id", "grader_id", "grade"),
        grades=grades,
    )
