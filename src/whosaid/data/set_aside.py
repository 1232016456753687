"""What a run leaves out, counted by reason and listed."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from whosaid.core.errors import InputError, bullet_list
from whosaid.core.formats import read_json, write_json
from whosaid.core.spreadsheet import write_csv

MISSING_PICTURE = "missing_picture"
BAD_PICTURE = "bad_picture"
DUPLICATE_PICTURE = "duplicate_picture"
_FILE = "set_aside.json"


class SetAside(NamedTuple):
    image_id: str
    split: str
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.image_id!r} ({self.split}): {self.detail}"


def count_reasons(items: Sequence[SetAside]) -> dict[str, int]:
    return dict(Counter(item.reason for item in items))


def unusable(items: Sequence[SetAside]) -> list[SetAside]:
    return [item for item in items if item.reason in (MISSING_PICTURE, BAD_PICTURE)]


def require_few_unusable(items: Sequence[SetAside], total: int, max_share: float, noun: str) -> None:
    bad = unusable(items)
    if len(bad) > max_share * total:
        raise InputError(
            f"{len(bad):,} of {total:,} {noun} are missing or unusable, more than data.max_bad_picture_share "
            f"({max_share:g}) allows. Mend the files or data.items, or raise that share:"
            + bullet_list([str(item) for item in bad])
        )


def describe_unusable(items: Sequence[SetAside], noun: str) -> list[str]:
    bad = [str(item) for item in unusable(items)]
    return [f"missing or unusable {noun} were set aside ({len(bad):,}):{bullet_list(bad)}"] if bad else []


def save_set_aside(folder: Path, items: Sequence[SetAside]) -> None:
    write_json(folder / _FILE, items)
    write_csv(folder / "set_aside.csv", SetAside._fields, items)


def load_set_aside(folder: Path) -> list[SetAside]:
    return [SetAside(*item) for item in read_json(folder / _FILE)]
