"""The items that a command gives to a stored model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

from whosaid.data.item_ids import shortest_ids
from whosaid.data.item_search import find_items
from whosaid.data.item_tables import Content, ItemForm
from whosaid.data.items import Item, Location, try_items
from whosaid.data.screening import describe_doubts
from whosaid.inference.contents import ItemError
from whosaid.inference.decode import picture_warning
from whosaid.inference.encoder import EncoderSpec


class ModelItems:
    """The model's encoder says which kind of item is looked for, and in which columns."""

    def __init__(
        self, patterns: Sequence[str], encoder: EncoderSpec, id_column: str | None, encoding: str | None
    ) -> None:
        self._encoder = encoder
        self._doubts: list[str] = []
        form = ItemForm(kind=encoder.kind, columns=encoder.columns, id_column=id_column, encoding=encoding)
        self.found = find_items(patterns, form)
        self.items = self.found.items  # those to read; a caller may narrow them

    @cached_property
    def _ids(self) -> dict[Item, str]:
        return dict(zip(self.found.items, shortest_ids(self.found.items), strict=True))

    def id_of(self, item: Item) -> str:
        return self._ids[item]

    def batches(self) -> Iterator[dict[Location, Content]]:
        contents = try_items((item.location for item in self.items), self.found.form, self._doubts)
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
