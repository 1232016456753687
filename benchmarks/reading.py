"""How the time of reading grades grows with the number of files, columns and rows, and how it compares with pandas.

Give the address of a PostgreSQL database to measure that too. Nothing is written to it.
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from whosaid import read_grades


def files_with_regrades(folder: Path, count: int) -> Path:
    """Each file is one sitting, in which five graders grade the same twenty images again."""
    chance = random.Random(0)
    for number in range(count):
        rows = [f"im{image},g{grader},{chance.randrange(3)}\n" for image in range(20) for grader in range(5)]
        (folder / f"{number}.csv").write_text("".join(["image_id,grader_id,grade\n", *rows]))
    return folder


def wide_table(folder: Path, count: int) -> Path:
    chance = random.Random(0)
    rows = [["image", *(f"g{grader}" for grader in range(count))]]
    rows += [[f"im{image}", *(str(chance.randrange(3)) for _ in range(count))] for image in range(50)]
    (folder / "wide.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    return folder


def long_table(folder: Path, count: int) -> Path:
    rows = (f"im{row // 5},g{row % 97},{row * row % 3}\n" for row in range(count))
    (folder / "long.csv").write_text("".join(["image_id,grader_id,grade\n", *rows]))
    return folder


def with_pandas(folder: Path) -> pd.DataFrame:
    """Parsing and reshaping alone, with no checks."""
    table = pd.concat(pd.read_csv(path, dtype=str) for path in folder.iterdir())
    return table if "grade" in table else table.melt("image")


def cpu_seconds(read: Callable[[Any], object], source: object) -> float:
    started = time.process_time()
    read(source)
    return time.process_time() - started


def main() -> None:
    for address in sys.argv[1:]:
        query = "select n / 5 as image_id, n % 97 as grader_id, n * n % 3 as grade from generate_series(1::int8, {}) n"
        sources = ({"database": address, "query": query.format(rows)} for rows in (10, 100_000, 1_000_000))
        _, small, large = (cpu_seconds(read_grades, source) for source in sources)
        print(f"100,000 rows of a database: {small:.2f} s; ten times as many: {large / small:.1f} times as long")
    sizes = (("files", files_with_regrades, 500), ("columns", wide_table, 2000), ("rows", long_table, 100_000))
    for what, write, count in sizes:
        with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
            folders = [write(Path(few), count), write(Path(many), 10 * count)]
            read_grades(folders[0])  # loads what is imported late
            small, large = (cpu_seconds(read_grades, folder) for folder in folders)
            print(
                f"{count:,} {what}: {small:.2f} s; ten times as many: {large:.2f} s, or {large / small:.1f} times "
                f"as long, and {large / cpu_seconds(with_pandas, folders[1]):.1f} times what pandas takes"
            )


if __name__ == "__main__":
    main()
