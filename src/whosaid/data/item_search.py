"""Finding the items in files, folders, tables and globs, and which item an id means."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from whosaid.core import storage
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.items import TABLE_SUFFIXES, WHOLE_FILE, Item, ItemForm, ItemTable, Location, open_table
from whosaid.data.readers.parquet import PARQUET_SUFFIXES
from whosaid.inference.contents import (
    NOUNS,
    PLAIN_SUFFIXES,
    SIGNATURE_LENGTH,
    SUFFIXES,
    TEXT_SUFFIXES,
    Kind,
    starts_like_picture,
)

# Their content is not looked at, which would cost a request for each of a picture's companions.
_NEVER_PICTURES = (*TABLE_SUFFIXES, *TEXT_SUFFIXES, ".json", ".xml", ".yaml", ".html", ".pdf", ".npy", "dicomdir")
_OTHER_FILES: dict[Kind, str] = {
    "image": "not a picture in a known format",
    "text": f"not a table, and its name does not end in {' or '.join(TEXT_SUFFIXES)}",
    "features": "not a table",
}


class _File(NamedTuple):
    name: str
    address: str
    version: str
    named_outright: bool = False

    def ends_in(self, suffixes: tuple[str, ...]) -> bool:
        return self.name.lower().endswith(suffixes)

    def as_item(self) -> Item:
        return Item(self.name, Location(self.address), self.version)


@dataclass
class Found:
    form: ItemForm  # with the kind and the columns that were found
    items: list[Item] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # each other file, with the reason
    reading_warnings: list[str] = field(default_factory=list)

    @property
    def noun(self) -> str:
        return NOUNS[self.form.kind or "image"]

    @property
    def skipped_note(self) -> str:
        """For a command's last line."""
        return f" (other files skipped: {len(self.skipped):,})" if self.skipped else ""

    @property
    def warnings(self) -> list[str]:
        if not self.skipped:
            return self.reading_warnings
        skipped = f"files that hold no {self.noun} were skipped ({len(self.skipped):,}):{bullet_list(self.skipped)}"
        return [*self.reading_warnings, skipped]


def find_items(patterns: Sequence[str], form: ItemForm) -> Found:
    files = list({file.address: file for pattern in patterns for file in _files_at(pattern)}.values())
    pictures = _picture_files(files) if form.kind in (None, "image") else set()
    if not form.kind:
        kind, is_named = ("image", False) if pictures else _kind_without_picture_files(files, form)
        form = form.model_copy(update={"kind": kind, "columns": (kind,) if is_named else ()})
    found = Found(form)
    for file in files:
        if file.ends_in(PARQUET_SUFFIXES) or (form.kind != "image" and _is_table(file, form, alone=len(files) == 1)):
            _add_table(found, file)
        elif file in pictures or (form.kind == "text" and file.ends_in(TEXT_SUFFIXES)):
            found.items.append(file.as_item())
        elif file.named_outright and form.kind != "features":
            found.items.append(file.as_item())  # reading it will tell what is wrong with it
        else:
            reason = _OTHER_FILES[form.kind or "image"] if file.version else "a link that leads nowhere"
            found.skipped.append(f"{file.address}: {reason}")
    if found.form.columns == (form.kind,):
        found.form = found.form.model_copy(update={"columns": ()})
    if not found.items:
        raise InputError(
            f"{', '.join(patterns)}: no {found.noun} here. Pictures end in {', '.join(SUFFIXES)}, texts in "
            f"{' or '.join(TEXT_SUFFIXES)}, and a table has image_id and one of image, text and features."
            + bullet_list(found.skipped)
        )
    return found


def _files_at(pattern: str) -> Iterator[_File]:
    if not (matches := storage.find(pattern)):
        raise InputError(f"{pattern}: no such file or folder. Name files, a folder of them, or tables of items.")
    for address, version, entries in matches:
        if version is not None:
            yield _File(PurePosixPath(address).name, address, version, address == pattern)
        for entry in entries:
            yield _File(entry.name, storage.join(address, entry.name), entry.version)


def _picture_files(files: Sequence[_File]) -> set[_File]:
    named = {file for file in files if file.ends_in(SUFFIXES)}
    unknown = [file for file in files if file.version and file not in named and not file.ends_in(_NEVER_PICTURES)]
    verdicts = storage.each(_starts_like_picture, unknown, near=unknown[0].address) if unknown else []
    return named | {file for file, is_picture in zip(unknown, verdicts, strict=True) if is_picture}


def _starts_like_picture(file: _File) -> bool:
    with suppress(InputError), storage.open_file(file.address) as opened:
        return starts_like_picture(opened.read(SIGNATURE_LENGTH))
    return False


def _is_table(file: _File, form: ItemForm, alone: bool) -> bool:
    if file.ends_in(TABLE_SUFFIXES):
        return True
    return file.named_outright and (file.ends_in((".json",)) or (form.kind == "features" and alone))


def _kind_without_picture_files(files: Sequence[_File], form: ItemForm) -> tuple[Kind, bool]:
    """And whether a column is named after it. Columns of numbers count last: a table about the items has those too."""
    tables: list[ItemTable] = []
    faults = []
    for file in files:
        if _is_table(file, form, len(files) == 1):
            try:
                tables.append(open_table(file.address, form))
            except InputError as error:
                faults.append(error)
    named = {table.kind for table in tables if not table.own_columns}
    texts = sum(file.ends_in(TEXT_SUFFIXES) for file in files)
    if named == {"text", "features"}:
        raise InputError(f"{files[0].address}: there are both texts and feature vectors here. Set data.kind.")
    if named:
        return "image" if "image" in named else named.pop(), True
    if texts > len(tables) + len(faults):
        return "text", False
    if faults and not tables:
        raise faults[0]
    return "features" if tables else "image", False


def _add_table(found: Found, file: _File) -> None:
    try:
        table = open_table(file.address, found.form)
    except InputError as error:
        if file.named_outright:
            raise
        found.skipped.append(str(error))
        return
    if not found.items and not found.form.columns:  # further tables may order their columns otherwise
        found.form = found.form.model_copy(update={"columns": table.own_columns})
    rows = zip(table.ids, table.positions, strict=True)
    found.items += [Item(name, Location(file.address, position), file.version) for name, position in rows]
    found.reading_warnings += table.warnings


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
            "Some ids match more than one item, or share one. Remove the extra items, or use each file's "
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
