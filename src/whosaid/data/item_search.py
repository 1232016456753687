"""Finding the items in files, folders, tables and globs, and accounting for every file that is none."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from whosaid.core import storage
from whosaid.core.errors import InputError, bullet_list
from whosaid.data.item_tables import TABLE_SUFFIXES, ItemForm, ItemTable, open_table
from whosaid.data.items import Item, Location
from whosaid.data.readers.parquet import PARQUET_SUFFIXES
from whosaid.inference.contents import NOUNS, Kind
from whosaid.inference.suffixes import SIGNATURE_LENGTH, SUFFIXES, TEXT_SUFFIXES, starts_like_picture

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
