"""Which picture an image id means, and which id a picture gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from whosaid.core.errors import InputError, bullet_list
from whosaid.data.pictures import WHOLE_FILE, Picture
from whosaid.inference.suffixes import SUFFIXES


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


def _is_file(picture: Picture) -> bool:
    return picture.location.position == WHOLE_FILE


def _aliases(picture: Picture) -> set[str]:
    """A file answers to its name and to any tail of its path, with or without the suffix."""
    if not _is_file(picture):
        return {picture.name, _without_suffix(picture.name)}
    parts = picture.location.source.split("/")
    tails = {"/".join(parts[start:]) for start in range(len(parts))}
    return tails | {_without_suffix(tail) for tail in tails}


def _shortenings(image_id: str) -> list[str]:
    """An id may hold another machine's path, a URL, or the suffix from before a conversion."""
    parts = image_id.replace("\\", "/").removeprefix("./").split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return [name for tail in tails for name in (tail, _without_suffix(tail))]


def match_pictures(image_ids: Iterable[str], pictures: Sequence[Picture]) -> dict[str, Picture]:
    """Each id's picture. Ids without one are left out; an id with two is an error."""
    exact = _index(
        pictures, lambda picture: {picture.name, _without_suffix(picture.name)} if _is_file(picture) else {picture.name}
    )
    options = {image_id: exact.get(image_id) for image_id in image_ids}
    ambiguous = []
    if loose := [image_id for image_id, found in options.items() if not found]:
        wanted = {name for image_id in loose for name in _shortenings(image_id)}
        by_alias = _index(pictures, lambda picture: _aliases(picture) & wanted)
        for image_id in loose:
            names = _shortenings(image_id)
            options[image_id] = next(
                (found for name in names if (found := exact.get(name) or by_alias.get(name))), None
            )
        ambiguous = _rival_ids(options, loose)
    ambiguous += [
        f"{image_id!r}: {found[0].location} and {found[1].location}"
        for image_id, found in options.items()
        if found and len(found) > 1
    ]
    if ambiguous:
        raise InputError(
            "Some image ids match more than one picture, or share one. Remove the extra pictures, or use each file's "
            f"path as its id:{bullet_list(sorted(ambiguous))}"
        )
    return {image_id: found[0] for image_id, found in options.items() if found}


def _index(pictures: Sequence[Picture], names_of: Callable[[Picture], set[str]]) -> dict[str, tuple[Picture, ...]]:
    index: dict[str, tuple[Picture, ...]] = {}
    for picture in pictures:
        for name in names_of(picture):
            index[name] = (*index.get(name, ())[:1], picture)  # two are enough to tell an ambiguity
    return index


def _rival_ids(options: Mapping[str, tuple[Picture, ...] | None], loose: Sequence[str]) -> list[str]:
    """`left/1.jpg` and `right/1.jpg` cannot both be the file `1.jpg`; `1` and `1.jpg` can."""
    claims: dict[Picture, list[str]] = {found[0]: [] for image_id in loose if (found := options[image_id])}
    for image_id, found in options.items():
        if found and found[0] in claims:
            claims[found[0]].append(image_id)
    rivals = []
    for picture, ids in claims.items():
        paths = sorted(("/" + _shortenings(image_id)[1].lstrip("/") for image_id in ids), key=len)
        if not all(paths[-1].endswith(path) for path in paths):
            rivals.append(f"{' and '.join(map(repr, ids[:3]))}: {picture.location}")
    return rivals


def shortest_ids(pictures: Sequence[Picture]) -> list[str]:
    """Ids for pictures that no table names: file stems, or as much of the path as tells the files apart."""
    files = list(filter(_is_file, pictures))
    ids: list[str] = []
    for ids in (
        [PurePosixPath(file.name).stem for file in files],
        [file.name for file in files],
        [file.location.source for file in files],
    ):
        if len(set(ids)) == len(ids):
            break
    by_file = dict(zip(files, ids, strict=True))
    return [by_file.get(picture, picture.name) for picture in pictures]
