"""Readings that are worth trying on a table that was refused."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice, permutations
from operator import itemgetter
from typing import Any

import numpy as np

from whosaid.config.reading import Reading
from whosaid.core.errors import InputError, Option
from whosaid.data.readers.answers import answer_in
from whosaid.data.readers.columns import COUNTS, GRADE_COLUMNS, side_columns, stem, usual_columns
from whosaid.data.readers.grid import Grid, kappa
from whosaid.data.readers.nested import parsed
from whosaid.data.readers.sql import queried, quoted
from whosaid.data.readers.table import OBJECTS, TextTable

_ROWS, _RECORDS, _COLUMNS, _BEST, _UNNESTINGS = 10_000, 100, 10, 4, 12  # the most that are looked at


def agreement(table: TextTable, item: str, grade: str, *alike_in: str) -> float:
    """Kappa between the rows of one item."""
    items, answers = table.row_codes([item, *alike_in]), table.row_codes([grade])
    order = np.argsort(items, kind="stable")
    alike = np.diff(items[order]) == 0
    return np.nan_to_num(kappa(answers[order[:-1]][alike], answers[order[1:]][alike])) if alike.any() else 0


def _free_columns(table: TextTable, known: dict[str, str]) -> list[str]:
    """Those without a role. The ones that are headed as remarks come last."""
    free = [key for key in table.keys if key not in (*known.values(), *COUNTS, "question", "round")]
    free.sort(key=side_columns(table, table.keys).__contains__)
    return [key for key in free[:_COLUMNS] if table.kinds(key) > 1 and not table.matching(key, OBJECTS)]


def ranked_roles(table: TextTable, known: dict[str, str], only_if_apt: bool = False) -> list[tuple[float, Option]]:
    """Columns for the roles that are not `known`: item and grader tell the rows apart, and an item's grades agree."""
    table = table.take(np.arange(min(len(table), _ROWS)))
    kinds, agree, rows, ranked = cache(table.kinds), cache(partial(agreement, table)), len(table), []
    missing, side = [role for role in GRADE_COLUMNS if role not in known], side_columns(table, table.keys)
    for chosen in permutations(_free_columns(table, known), len(missing)):
        roles = dict(zip(missing, chosen, strict=True))
        item, grader, grade = ((known | roles)[role] for role in GRADE_COLUMNS)
        apart = kinds(item, grader) / rows
        if max(kinds(grader), kinds(item)) > 0.8 * rows and (only_if_apt or kinds(grader) > 0.8 * rows > 4):
            continue
        if apart > (0.8 if only_if_apt else 0.1) and table.filled(grader).mean() > 0.5:
            merit = 2 * apart + 0.1 * (kinds(item) > kinds(grader)) - kinds(grade) / rows - len(side & set(chosen)) / 2
            merit += agree(item, grade) * (kinds(item, grade) > kinds(item))  # what never differs is the item's own
            ranked.append((merit, {"columns": {role: table.name(key) for role, key in roles.items()}}))
    return sorted(ranked, key=itemgetter(0), reverse=True)


def role_options(table: TextTable, known: dict[str, str], only_if_apt: bool = False) -> list[Option]:
    return [option for _, option in ranked_roles(table, known, only_if_apt)[:_BEST]]


def flat_options(table: TextTable, known: dict[str, str]) -> Iterator[Option]:
    """For a table that lacks a role: it may be wide, name its columns otherwise, or have a column a question."""
    table = table.take(np.arange(min(len(table), _ROWS)))
    side = side_columns(table, table.keys)
    free = [key for key in _free_columns(table, known) if key not in side]
    names = [key for key in table.keys if key not in (known.get("image_id"), *side)]
    for keys in ([key for key in names if key != known.get("grade")], names) if "grader_id" not in known else ():
        graders = [key for key in Grid.of(table, keys, Reading()).sharing_a_scale() if table.filled(key).any()]
        yield from [{"columns": {"graders": list(map(table.name, graders))}}] * (1 < len(graders) < 100)
    yield from role_options(table, known)
    if set(known) == {"image_id", "grader_id"}:
        kinds, item = table.kinds, known["image_id"]
        asked = [quoted(key) for key in free if kinds(item, key) > kinds(item) and 2 * kinds(key) < len(table)]
        yield from [{"query": f"select * from file unpivot (grade for question in ({', '.join(asked)}))"}] * (
            len(asked) > 1
        )
    numbers = [key for key in free if table.headings.get(key, key) and not table.matching(key, r"[^-\d.,]")]
    if set(known) <= {"image_id"} and len(numbers) > 1:
        yield {"columns": {"graders": list(map(table.name, numbers))}}
    if set(known) == {"image_id", "grade"}:
        yield {"grader_from_file_name": True}


def unpivoted(id_key: str, keys: list[str], pattern: str) -> Iterator[Option]:
    """For headings that name a grader and a question, in the two groups of `pattern`."""
    source = f"file unpivot (grade for h in ({', '.join(map(quoted, keys))}))"
    for grader, question in permutations(f"regexp_extract(h, '{pattern}', {group})" for group in (1, 2)):
        roles = f"{quoted(id_key)} as image_id, {grader} as grader_id, {question} as question"
        yield {"query": f"select {roles}, grade from {source}"}


def paired_series(table: TextTable) -> list[Option]:
    """For worker1, answer1, worker2, answer2 and so on."""
    series = defaultdict(list)
    for key in table.keys[:100]:
        series[stem(key)].append(quoted(key))
    start = f"select {quoted([*usual_columns(table, 'image_id'), *table.keys][0])} as image_id"
    return [
        {"query": f"{start}, unnest([{', '.join(who)}]) as grader_id, unnest([{', '.join(what)}]) as grade from file"}
        for who, what in permutations(series.values(), 2)
        if len(who) == len(what) > 1
    ][:2]


def nested_options(table: TextTable) -> list[Option]:
    """For grades in JSON or in joined lists: each way to unnest them, with the likeliest roles for what it gives."""
    table, ranked = table.take(np.arange(min(len(table), _RECORDS))), []
    for query, flat, values in islice(_unnestings(table), _UNNESTINGS):
        places = _places(flat, values, into_lists=True)
        cells = {".".join(path): [answer_in(cell) for cell in own] for path, own in places}
        leaves = {path: own for path, own in cells.items() if all(isinstance(cell, str) for cell in own)}
        others = {key: flat.cells[key] for key in flat.keys if key not in values}
        flat = flat.with_headed(leaves, drop=flat.keys).with_columns(others)
        usual = {role: [key for key in usual_columns(flat, role) if key != "id"] for role in GRADE_COLUMNS[:2]}
        found = ranked_roles(flat, {role: keys[0] for role, keys in usual.items() if keys})
        ranked += [(merit, own | {"query": query}) for merit, own in found if own["columns"]["grade"] in leaves][:2]
    # In a wide table, each grader's cells have the same fields.
    objects = {key: own for key in table.keys[:50] if isinstance(own := parsed(max(table.texts(key))), dict)}
    fields = [name for name, count in Counter(name for own in objects.values() for name in own).items() if count > 1]
    wide = [[f"{key}.{name}" for key, own in objects.items() if name in own] for name in fields[:_BEST]]
    options = [option for _, option in sorted(ranked, key=itemgetter(0), reverse=True)[: 2 * _BEST]]
    return [*({"columns": {"graders": graders}} for graders in wide), *options]


def _places(table: TextTable, keys: Sequence[str], into_lists: bool) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """The paths into some columns, short ones first, each with what the rows hold there."""
    waiting: list[tuple[tuple[str, ...], list[Any]]] = [((key,), list(map(parsed, table.texts(key)))) for key in keys]
    for path, cells in waiting:
        yield path, cells
        kind = list | dict if into_lists else dict
        rows = [
            (dict(enumerate(own)) if isinstance(own, list) else own) if isinstance(own, kind) else {} for own in cells
        ]
        if len(names := dict.fromkeys(name for own in rows for name in own)) <= _COLUMNS and len(path) < 3:
            waiting += [((*path, str(name)), [own.get(name) for own in rows]) for name in names]


def _unnestings(table: TextTable) -> Iterator[tuple[str, TextTable, list[str]]]:
    """Queries that give each element of a list or an object a row, with their results and the elements' columns."""
    waiting = [("file", table, table.keys[:50], 1)]
    for source, table, keys, level in waiting:
        plain = [key for key in table.keys[:50] if not table.matching(key, r"^[\[{]")]
        has_ids = level > 1 or table.kinds(*plain) == len(table)
        for names, lists in _collections(table, keys, joined=level == 1):
            values = {f"value{level}" + f"_{n}" * (len(lists) > 1): sql for n, sql in enumerate(lists, 1)}
            start = [own for own in map(quoted, plain) if own not in "".join(lists)]
            start += [] if has_ids else ["row_number() over () as record"]
            select = [*start, f"{names} as key{level}", *(f"unnest({sql}) as {key}" for key, sql in values.items())]
            with suppress(InputError):
                flat = queried(table, f"select {', '.join(select)} from file")
                yield (query := f"select {', '.join(select)} from {source}"), flat, list(values)
                waiting += [(f"({query})", flat.take(np.arange(min(len(flat), _ROWS))), list(values), level + 1)] * (
                    level < 3
                )


def _collections(table: TextTable, keys: Sequence[str], joined: bool) -> Iterator[tuple[str, list[str]]]:
    """In SQL, the keys or positions of each object or list, and its elements. Lists of one length go together."""
    lists = defaultdict(list)
    for path, cells in _places(table, keys, into_lists=False):
        place = ".".join([f"json({quoted(path[0])})", *map(quoted, path[1:])])
        longest = max((cell for cell in cells if isinstance(cell, list | dict)), key=len, default="")
        # Only a cell that is known to be of another kind is passed over.
        cast = "{}" if all(isinstance(cell, type(longest)) for cell in cells if cell) else "try({})"
        if isinstance(longest, dict) and len(longest) > 1:
            entries = cast.format(f"{place}::map(text, text)")
            yield f"unnest(map_keys({entries}))", [f"map_values({entries})"]
        elif isinstance(longest, list):
            sizes = tuple(len(cell) if isinstance(cell, list) else 0 for cell in cells)
            lists[sizes].append(cast.format(f"{place}::text[]"))
        for mark in ",;|" if joined and len(path) == 1 and not longest else "":
            sizes = tuple(text.count(mark) + bool(text) for text in table.texts(path[0]))
            if np.median(sizes) > 1:
                lists[sizes].append(f"string_split({quoted(path[0])}, $${mark}$$)")
    yield from ((f"generate_subscripts({own[0]}, 1)", own) for own in lists.values())
