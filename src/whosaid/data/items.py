"""Where items lie, and reading their bytes a few at a time."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

from whosaid.core import limits, storage
from whosaid.core.errors import InputError
from whosaid.core.text import decode_text
from whosaid.data.item_tables import Content, ItemForm, read_rows
from whosaid.inference.contents import ItemError, text_bytes
from whosaid.inference.decode import Depth, depends_on_depth

WHOLE_FILE = -1
PICTURES = ItemForm(kind="image")


class Location(NamedTuple):
    source: str
    position: int = WHOLE_FILE  # the row of a table, from 0

    def __str__(self) -> str:
        return self.source if self.position == WHOLE_FILE else f"{self.source}, row {self.position + 1}"


class Item(NamedTuple):
    name: str  # the id in a table, or the path below the folder that was given
    location: Location
    version: str = ""  # of its file


def item_key(content: bytes, form: ItemForm) -> str:
    """The name under which caches keep work on an item: its bytes' hash, and for a deep picture its decoding too."""
    digest = hashlib.sha256(content)
    if form.kind == "image" and depends_on_depth(content):
        digest.update(f"rules {Depth.rules}, bits {form.bit_depth}".encode())
    return digest.hexdigest()


def try_items(
    locations: Iterable[Location], form: ItemForm, warnings: list[str] | None = None
) -> Iterator[tuple[Location, Content]]:
    """The bytes at each distinct location, or why there are none. Files come first, and each table is read once."""
    ordered = sorted(set(locations))
    if files := [location for location in ordered if location.position == WHOLE_FILE]:
        sources = [location.source for location in files]
        read = partial(_read_file, form, [] if warnings is None else warnings)
        yield from zip(files, storage.each(read, sources, near=sources[0]), strict=True)
    rows = (location for location in ordered if location.position != WHOLE_FILE)
    for source, group in groupby(rows, key=lambda location: location.source):
        for position, content in read_rows(source, {location.position for location in group}, form):
            yield Location(source, position), content


def read_items(locations: Iterable[Location], form: ItemForm = PICTURES) -> Iterator[tuple[Location, bytes]]:
    """For items that were readable when the run began."""
    for location, content in try_items(locations, form):
        if isinstance(content, ItemError):
            raise InputError(f"{location}: {content}. Mend it, and start the run again.")
        yield location, content


def _read_file(form: ItemForm, warnings: list[str], address: str) -> Content:
    try:
        if form.kind != "text":
            return storage.read_bytes(address)
        text, own = decode_text(address, storage.read_bytes(address, limits.CELL_LENGTH), form.encoding)
    except InputError as error:
        if storage.is_remote(address) and isinstance(error.__cause__, OSError):
            raise  # a bucket that fails is no fault of one item
        if isinstance(error.__cause__, FileNotFoundError):
            return ItemError("a link that leads nowhere, or a file that has gone")
        return ItemError(str(error).removeprefix(f"{address}: ").rstrip("."))
    if "\0" in text:
        return ItemError("not a text file")
    warnings += own
    return text_bytes(text)
