"""Which item an image id means, and which id an item gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from whosaid.core.errors import InputError, bullet_list
from whosaid.data.items import WHOLE_FILE, Item
from whosaid.inference.suffixes import PLAIN_SUFFIXES, SUFFIXES, TEXT_SUFFIXES


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES + TEXT_SUFFIXES) else name


def _is_file(item: Item) -> bool:
    return item.location.position == WHOLE_FILE


def _is_plain_picture(item: Item) -> bool:
    return _is_file(item) and item.name.lower().endswith(PLAIN_SUFFIXES)


def _aliases(item: Item) -> set[str]:
    """A file answers to its name and to any tail of its path, with or without the suffix."""
    if not _is_file(item):
        return {item.name, _without_suffix(item.name)}
    parts = item.location.source.split("/")
    tails = {"/".join(parts[start:]) for start in range(len(parts))}
    return tails | {_without_suffix(tail) for tail in tails}


def _shortenings(image_id: str) -> list[str]:
    """An id may hold another machine's path, a URL, or the suffix from before a conversion."""
    parts = image_id.replace("\\", "/").removeprefix("./").split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return [name for tail in tails for name in (tail, _without_suffix(tail))]


def match_items(image_ids: Iterable[str], items: Sequence[Item]) -> dict[str, Item]:
    """Each id's item. Ids without one are left out; an id with two is an error."""
    exact = _index(items, lambda item: {item.name, _without_suffix(item.name)} if _is_file(item) else {item.name})
    options = {image_id: exact.get(image_id) for image_id in image_ids}
    ambiguous = []
    if loose := [image_id for image_id, found in options.items() if not found]:
        wanted = {name for image_id in loose for name in _shortenings(image_id)}
        by_alias = _index(items, lambda item: _aliases(item) & wanted)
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
            "Some image ids match more than one item, or share one. Remove the extra items, or use each file's "
            f"path as its id:{bullet_list(sorted(ambiguous))}"
        )
    return {image_id: found[0] for image_id, found in options.items() if found}


def _index(items: Sequence[Item], names_of: Callable[[Item], set[str]]) -> dict[str, tuple[Item, ...]]:
    index: dict[str, tuple[Item, ...]] = {}
    for item in sorted(items, key=_is_plain_picture, reverse=True):
        for name in names_of(item):
            if name in index and _is_plain_picture(index[name][0]) and not _is_plain_picture(item):
                continue  # the DICOM file or the table that it was converted from
            index[name] = (*index.get(name, ())[:1], item)  # two are enough to tell an ambiguity
    return index


def _rival_ids(options: Mapping[str, tuple[Item, ...] | None], loose: Sequence[str]) -> list[str]:
    """`left/1.jpg` and `right/1.jpg` cannot both be the file `1.jpg`; `1` and `1.jpg` can."""
    claims: dict[Item, list[str]] = {found[0]: [] for image_id in loose if (found := options[image_id])}
    for image_id, found in options.items():
        if found and found[0] in claims:
            claims[found[0]].append(image_id)
    rivals = []
    for item, ids in claims.items():
        paths = sorted(("/" + _shortenings(image_id)[1].lstrip("/") for image_id in ids), key=len)
        if not all(paths[-1].endswith(path) for path in paths):
            rivals.append(f"{' and '.join(map(repr, ids[:3]))}: {item.location}")
    return rivals


def _stem(name: str) -> str:
    """The last number of a DICOM file's dotted name is no suffix."""
    path = PurePosixPath(name)
    return path.name if path.suffix[1:].isdigit() else path.stem


def shortest_ids(items: Sequence[Item]) -> list[str]:
    """Ids for items that no table names: file stems, or as much of the path as tells the files apart."""
    files = list(filter(_is_file, items))
    in_tables = {item.name for item in items if not _is_file(item)}
    ids: list[str] = []
    for ids in (
        [_stem(file.name) for file in files],
        [file.name for file in files],
        [file.location.source for file in files],
    ):
        if len(set(ids)) == len(ids) and in_tables.isdisjoint(ids):
            break
    by_file = dict(zip(files, ids, strict=True))
    return [by_file.get(item, item.name) for item in items]
