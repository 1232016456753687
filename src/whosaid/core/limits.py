"""The largest input that is read. Each limit is far above real use, and is checked before the memory is spent."""

from whosaid.core.errors import InputError

TABLE_BYTES = 2 << 30  # also once unpacked
JSON_BYTES = 512 << 20  # parsed, it takes about eight times as much
WORKBOOK_BYTES = 512 << 20  # unpacked
JSON_DEPTH = 100
CELLS = 250_000_000  # of a file, and of the images-by-classes posterior
COLUMNS = 100_000
CELL_LENGTH = 10_000_000
NAME_LENGTH = 4096  # of an id or a grade
CLASSES = 5000
QUESTIONS = 200


def require_at_most(amount: int, limit: int, place: str, what: str, cure: str = "Split it into several files") -> None:
    if amount > limit:
        raise InputError(f"{place}: more than the limit of {limit:,} {what}. {cure}.")
