"""Tables from SQL: a query on a database, or on a file that has been read."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whosaid.config.reading import Database
from whosaid.core import limits, storage
from whosaid.core.errors import InputError, Unclear
from whosaid.data.readers.nested import cell_text, parsed
from whosaid.data.readers.table import TEXT, TextTable

_BATCH = 20_000
_SECONDS_TO_CONNECT = 30
_READ_ONLY = dict.fromkeys(("postgresql", "redshift", "mysql", "mariadb", "oracle"), "SET TRANSACTION READ ONLY")
_READ_ONLY["sqlite"] = "PRAGMA query_only = ON"
# A query sees its one table, and no file, address or variable.
_SEALED = dict.fromkeys(("enable_external_access", "autoload_known_extensions", "python_enable_replacements"), False)


def quoted(name: str, quote: str = '"') -> str:
    return quote + name.replace(quote, 2 * quote) + quote


def repeating(columns: str, count: str) -> str:
    """The query that gives each row as often as a column says."""
    rows = f"select * exclude ({quoted(count)}), unnest(range({quoted(count)}::int)) as repeat from file"
    return f"select {columns} from ({rows})"


def read_database(source: Database) -> TextTable:
    """In batches, and in a transaction that cannot write."""
    import sqlalchemy
    import sqlparse

    statements = sqlparse.parse(sqlparse.format(source.query, strip_comments=True).rstrip("; \n"))
    if len(statements) != 1 or statements[0].get_type() not in ("SELECT", "UNKNOWN"):  # a second could commit
        raise InputError(f"{source}: the query must be one SELECT statement. Correct it.")
    password = os.environ.get(source.password_variable)
    try:
        url = sqlalchemy.make_url(source.database)
        if url.drivername in ("postgres", "postgresql"):
            query = {"connect_timeout": str(_SECONDS_TO_CONNECT), **url.query}
            url = url.set(drivername="postgresql+psycopg2", query=query)
        if url.get_backend_name() == "sqlite":
            if not Path(url.database or "").is_file():  # connecting would create it
                raise InputError(f"{source}: no such file. Correct the database's address.")
        elif password:
            url = url.set(password=password)
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            if read_only := _READ_ONLY.get(url.get_backend_name()):
                connection.exec_driver_sql(read_only)
            options = {"stream_results": True, "no_parameters": True}
            result = connection.exec_driver_sql(str(statements[0]), execution_options=options)
            return _table(str(source), list(result.keys()), result.partitions(_BATCH))
    except (sqlalchemy.exc.SQLAlchemyError, ImportError, ValueError) as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())
        raise InputError(
            f"{source}: the database cannot be read ({cause.replace(password, '***') if password else cause}). Check "
            f"the address and its driver, the query, and the password in {source.password_variable}."
        ) from None


def read_sqlite_file(address: str, query: str | None) -> TextTable:
    if storage.is_remote(address):
        raise InputError(f"{address}: a SQLite database must be a local file. Copy it here.")
    if query:
        return replace(read_database(Database(database=f"sqlite:///{address}", query=query)), sources=[address])
    names = read_sqlite_file(address, "select name from sqlite_master where type in ('table', 'view')").texts("name")
    raise Unclear(
        f"{address}: a SQLite database, with the tables {', '.join(names[:20])}. Give a query, with --query or as "
        "{database: sqlite:///PATH, query: SQL}.",
        [{"query": f"select * from {quoted(name)}"} for name in names],
    )


def queried(table: TextTable, query: str | None) -> TextTable:
    """DuckDB's answer, where the table is called `file`, empty cells are null, and JSON is in the standard spelling."""
    if not query:
        return table
    import duckdb

    for key in table.keys:
        table = table.translated(key, {text: cell_text(parsed(text)) for text in table.matching(key, r"^[\[{\s]+'")})
    cells = pa.table({key: pc.if_else(table.filled(key), table.cells[key], None) for key in table.keys})
    try:
        with duckdb.connect(config={**_SEALED, "threads": 1}) as connection:  # one thread keeps the rows' order
            if [statement.type for statement in connection.extract_statements(query)] != [duckdb.StatementType.SELECT]:
                raise duckdb.Error("it is not one SELECT statement")
            cursor = connection.register("file", cells).execute(query)
            names = [table.name(column[0]) for column in cursor.description]
            found = _table(table.sources[0], names, iter(lambda: cursor.fetchmany(_BATCH), []))
    except duckdb.Error as error:
        raise InputError(
            f"{table.sources[0]}: the query fails ({str(error).splitlines()[0]}). It must select from `file`, whose "
            f"columns are {', '.join(table.keys[:20])}."
        ) from None
    headed = table.headings or not all(name.startswith("#") for name in names)
    return replace(found, warnings=table.warnings, headings=found.headings if headed else {})


def _table(source: str, names: Sequence[str], batches: Iterable[Sequence[Sequence[Any]]]) -> TextTable:
    chunks, rows = [], 0
    for batch in batches:
        rows += len(batch)
        limits.require_at_most(rows * len(names), limits.CELLS, source, "cells", "Select fewer rows or columns")
        chunks.append([pa.array(list(map(_text, column)), TEXT) for column in zip(*batch, strict=True)])
    if not rows:
        raise InputError(f"{source}: the query gives no rows. Correct it, or check that the data is there.")
    columns = [pa.chunked_array(own) for own in zip(*chunks, strict=True)]
    return TextTable.of(source, names, columns, np.arange(1, rows + 1))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return "" if value != value else str(value).removesuffix(".0")
    if isinstance(value, bytes | memoryview):
        return bytes(value[: limits.NAME_LENGTH + 1]).hex()
    return cell_text(value) if value is None or isinstance(value, list | dict | bool) else str(value)
