"""The items that a command gives to a stored model."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from whosaid.config.reading import Reading
from whosaid.data.item_search import find_items
from whosaid.data.item_tables import Content, ItemForm
from whosaid.data.items import Location, try_items
from whosaid.data.screening import describe_doubts
from whosaid.inference.contents import ItemError
from whosaid.inference.decode import picture_warning
from whosaid.inference.encoder import EncoderSpec


def _encoding(name: str) -> str | None:
    return Reading(encoding=name).encoding


def add_item_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("items", nargs="+", metavar="ITEMS", help="pictures or texts, folders of them, or tables")
    parser.add_argument("--id-column", metavar="NAME", help="the tables' column of ids, if it has no usual name")
    parser.add_argument("--encoding", type=_encoding, help="of text files and tables, such as cp1251")


class ModelItems:
    """The model's encoder says which kind of item is looked for, and in which columns."""

    def __init__(self, arguments: argparse.Namespace, encoder: EncoderSpec) -> None:
        self._encoder = encoder
        self._doubts: list[str] = []
        form = ItemForm(
            kind=encoder.kind, columns=encoder.columns, id_column=arguments.id_column, encoding=arguments.encoding
        )
        self.found = find_items(arguments.items, form)

    def batches(self) -> Iterator[dict[Location, Content]]:
        contents = try_items((item.location for item in self.found.items), self.found.form, self._doubts)
        while batch := dict(islice(contents, self._encoder.batch_size)):
            for location, content in batch.items():
                self._note_doubt(location, content)
            yield batch

    def _note_doubt(self, location: Location, content: Content) -> None:
        if self._encoder.preparation and isinstance(content, bytes):
            with suppress(ItemError):  # the model will tell
                if doubt := picture_warning(content, self._encoder.preparation.depth):
                    self._doubts.append(f"{location}: {doubt}")

    @property
    def warnings(self) -> list[str]:
        """Complete once all batches are read."""
        return self.found.warnings + describe_doubts(self._doubts, self.found.noun)
