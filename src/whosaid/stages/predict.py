"""Classify items with a stored model, for the commands and for the prediction pipeline."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from whosaid.config.reading import Reading
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.spreadsheet import write_csv
from whosaid.data.item_search import find_items, match_items, shortest_ids
from whosaid.data.items import Content, Item, ItemForm, Location, try_items
from whosaid.data.readers.files import read_table
from whosaid.data.readers.table import column_key
from whosaid.data.screening import describe_doubts
from whosaid.data.splits import read_groups
from whosaid.evaluation.drift.profile import Profiler
from whosaid.inference.abstention import MANY_ABSTENTIONS
from whosaid.inference.classifier import Classifier, Row
from whosaid.inference.contents import ItemError
from whosaid.inference.decode import examine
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

    def contents(self) -> Iterator[tuple[Location, Content]]:
        for location, content in try_items((item.location for item in self.items), self.found.form, self._doubts):
            if self._encoder.preparation and isinstance(content, bytes):
                with suppress(ItemError):  # the model will tell
                    if doubt := examine(content, self._encoder.preparation.depth).warning:
                        self._doubts.append(f"{location}: {doubt}")
            yield location, content

    @property
    def warnings(self) -> list[str]:
        """Complete once all contents are read."""
        return self.found.warnings + describe_doubts(self._doubts, self.found.noun)


class Groups(NamedTuple):
    of_items: list[str]  # empty for an item that stands alone
    warnings: list[str]


def classify_items(classifier: Classifier, given: ModelItems, profiler: Profiler | None = None) -> list[Row]:
    """An answer for each of `given.items`, of which at least one is no error."""
    answers = dict(classifier.classify_each(given.contents(), profiler))
    rows = [answers[item.location] for item in given.items]
    if len(failures := _failures(classifier, given, rows)) == len(rows):
        noun = given.found.noun.removesuffix("s")
        raise InputError(f"No {noun} could be classified. Mend or replace the files:{bullet_list(failures)}")
    return rows


def _failures(classifier: Classifier, given: ModelItems, rows: Sequence[Row]) -> list[str]:
    error = classifier.form.column(classifier.form.names[0], "error")
    return [f"{item.location}: {row[error]}" for item, row in zip(given.items, rows, strict=True) if row[error]]


def _abstentions(classifier: Classifier, rows: Sequence[Row]) -> Counter[str]:
    """Items by the first reason that any question gives."""
    columns = [classifier.form.column(name, "abstained") for name in classifier.form.names]
    return Counter(filter(None, (next(filter(None, map(row.get, columns)), None) for row in rows)))


def write_predictions(
    output: str, classifier: Classifier, given: ModelItems, rows: Sequence[Row], groups: Groups | None
) -> None:
    columns = classifier.columns
    if groups:
        decisions = zip(rows, groups.of_items, classifier.decide_groups(rows, groups.of_items), strict=True)
        rows = [row | {"group": group} | decision for row, group, decision in decisions]
        columns = [*columns, "group", *classifier.group_columns]
    cells = ([given.id_of(item), *row.values()] for item, row in zip(given.items, rows, strict=True))
    write_csv(output, ["image_id", *columns], cells)


def answer_warnings(classifier: Classifier, given: ModelItems, rows: Sequence[Row]) -> list[str]:
    warnings, noun, failures = list(given.warnings), given.found.noun, _failures(classifier, given, rows)
    abstained = _abstentions(classifier, rows)
    if abstained.total() > max(MANY_ABSTENTIONS * (len(rows) - len(failures)), 1):  # one among a few is chance
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in abstained.items())
        warnings.append(
            f"the model abstained on {abstained.total():,} of {len(rows):,} {noun} ({reasons}). A new "
            "camera, source or population may cause this. Check them before you trust the others' grades."
        )
    if failures:
        warnings.append(f"these {noun} have an error and no grade:{bullet_list(failures)}")
    return warnings


def describe_predictions(output: str, classifier: Classifier, given: ModelItems, rows: Sequence[Row]) -> str:
    classified = len(rows) - len(_failures(classifier, given, rows))
    text = f"Classified {classified:,} of {len(rows):,} {given.found.noun}{given.found.skipped_note} into {output}"
    if abstained := _abstentions(classifier, rows).total():
        return f"{text}\nThe model abstained on {abstained:,} of them; the column `abstained` says why."
    return text


def find_groups(address: str, column: str | None, classifier: Classifier, given: ModelItems) -> Groups:
    if not classifier.group_columns:
        raise InputError("The model refers nothing, so groups have no use. Train it with positive_classes.")
    table = read_table(address, ("image_id",), "--groups", Reading())
    names = [name for name in ([column] if column else [classifier.manifest.group_column, "group"]) if name]
    if not (column := next((name for name in names if table.has(column_key(name))), None)):
        raise InputError(f"{address}: no column {names[0]!r}. Name the groups' column with --group-column.")
    by_id = read_groups(column, [table])
    by_location = {item.location: by_id[image_id] for image_id, item in match_items(by_id, given.found.items).items()}
    warnings = list(table.warnings)
    if alone := [str(item.location) for item in given.items if item.location not in by_location]:
        warnings.append(f"these have no {column} in {address}, so each stands alone:{bullet_list(alone)}")
    return Groups([by_location.get(item.location, "") for item in given.items], warnings)
