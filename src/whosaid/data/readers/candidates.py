"""Readings that are worth trying on a table that was refused."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import permutations
from typing import Any

import numpy as np

from whosaid.config.reading import Reading
from whosaid.core.errors import Option
from whosaid.data.readers.columns import GRADE_COLUMNS, side_columns, stem, usual_columns
from whosaid.data.readers.grid import Grid, kappa
from whosaid.data.readers.nested import parsed, spread, text_at
from whosaid.data.readers.sql import quoted
from whosaid.data.readers.table import OBJECTS, TextTable

_ROWS, _COLUMNS, _BEST = 3000, 10, 4


def agreement(table: TextTable, item: str, grade: str) -> float:
    """Kappa between the rows of one item."""
    items, answers = table.row_codes([item]), table.row_codes([grade])
    order = np.argsort(items, kind="stable")
    alike = np.diff(items[order]) == 0
    return np.nan_to_num(kappa(answers[order[:-1]][alike], answers[order[1:]][alike])) if alike.any() else 0


def role_options(table: TextTable, known: dict[str, str], only_if_apt: bool = False) -> list[Option]:
    """Columns for the roles that are not `known`: item and grader tell the rows apart, and an item's grades agree."""
    table = table.take(np.arange(min(len(table), _ROWS)))
    side = side_columns(table, table.keys) - {"verdict", "patient", "patient_id"}
    free = [key for key in table.keys if key not in (*known.values(), *side, "question", "round")]
    free = [key for key in free[:_COLUMNS] if table.kinds(key) > 1 and not table.matching(key, OBJECTS)]
    kinds, rows = cache(table.kinds), len(table)

    ranked = []
    missing = [role for role in GRADE_COLUMNS if role not in known]
    for chosen in permutations(free, len(missing)):
        roles = dict(zip(missing, chosen, strict=True))
        image, grader, grade = ((known | roles)[role] for role in GRADE_COLUMNS)
        apart = kinds(image, grader) / rows
        if max(kinds(grader), kinds(image)) > 0.8 * rows and (only_if_apt or kinds(grader) > 0.8 * rows > 4):
            continue
        if apart > (0.8 if only_if_apt else 0.1) and table.filled(grader).mean() > 0.5:
            agree = agreement(table, image, grade) * (kinds(image, grade) > kinds(image))  # or it is the item's own
            merit = 2 * apart + agree + 0.1 * (kinds(image) > kinds(grader)) - kinds(grade) / rows
            ranked.append((merit, {"columns": {role: table.name(key) for role, key in roles.items()}}))
    options: list[Option] = [option for _, option in sorted(ranked, key=lambda own: -own[0])[:_BEST]]
    if missing == ["grade"]:  # a column a question
        item = known["image_id"]
        asked = ", ".join(quoted(key) for key in free if kinds(item, key) > kinds(item) and 2 * kinds(key) < rows)
        options += [{"query": f"select * from file unpivot (grade for question in ({asked}))"}] * ("," in asked)
    if "grader_id" in missing and not only_if_apt:
        names = [key for key in table.keys if key not in (known.get("image_id"), *side)]
        for keys in (names, [key for key in names if key != known.get("grade")]):  # a wide table, with a `label` too
            graders = [key for key in Grid.of(table, keys, Reading()).sharing_a_scale() if table.filled(key).any()]
            options[:0] = [{"columns": {"graders": list(map(table.name, graders))}}] * (1 < len(graders) < 100)
        if len(numbers := [key for key in free if not table.matching(key, r"[^-\d.,]")]) > 1 and "grade" in missing:
            options.append({"columns": {"graders": list(map(table.name, numbers))}})
        options += [{"grader_from_file_name": True}] * (missing == ["grader_id"])
    return options


def _collections(cells: list[Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """Each path at which the rows hold a list or an object, with these."""
    longest = max((cell for cell in cells if isinstance(cell, list | dict)), key=len, default=None)
    if longest:
        yield path, [cell if isinstance(cell, type(longest)) else type(longest)() for cell in cells]
    for name in list(longest)[:3] if isinstance(longest, dict) and len(path) < 3 and len(longest) <= _COLUMNS else ():
        yield from _collections([cell.get(name) if isinstance(cell, dict) else None for cell in cells], (*path, name))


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


def other_shapes(table: TextTable) -> list[Option]:
    """For grades in JSON or in joined lists: in objects of their own, side by side, by position, or under keys."""
    table = table.take(np.arange(min(len(table), 100)))
    items, people = (usual_columns(table, role) for role in GRADE_COLUMNS[:2])
    if people and not items:
        return _shapes(table, people[0], "grader_id", "image_id")
    unique = [key for key in table.keys[:3] if table.kinds(key) == len(table) and not table.matching(key, r"^[\[{]")]
    key = next(iter(items or unique), None)
    by_grader = _shapes(table, key, "grader_id", "image_id") if key in ("id", "key", "name") else []
    return _shapes(table, key, "image_id", "grader_id") + by_grader


def _shapes(table: TextTable, owner_key: str | None, owner: str, other: str) -> list[Option]:
    """Each row belongs to one item or one grader, its `owner`."""
    start = f"select {quoted(owner_key) if owner_key else 'row_number() over ()'} as {owner}"
    lists: dict[str, list[Any]] = {}  # by their SQL
    options: list[Option] = []
    queries = []
    for key in table.keys[:50]:
        cells = list(map(parsed, table.texts(key)))
        for mark in ",;|":
            if 2 * sum(isinstance(cell, str) and mark in cell for cell in cells) > len(cells):
                lists[f"string_split({quoted(key)}, $${mark}$$)"] = [text.split(mark) for text in table.texts(key)]
        for path, own in _collections(cells, (key,)):
            place, longest = ".".join([f"json({quoted(key)})", *map(quoted, path[1:])]), max(own, key=len)
            inner = next(iter(longest.values() if isinstance(longest, dict) else longest))
            if isinstance(longest, list) and isinstance(inner, dict):
                options += _field_options(table, path, own, {owner: owner_key} if owner_key else {})
            elif isinstance(longest, list) and isinstance(inner, list):
                pair = f"unnest({place}::text[][])"
                queries += [f"{start}, {pair}[{n}] as {other}, {pair}[{3 - n}] as grade from file" for n in (1, 2)]
            elif isinstance(longest, list):
                lists[f"{place}::text[]"] = own
            elif isinstance(inner, dict) and len(longest) > 1 and owner == "image_id":
                rows = f"({start}, {_entries(place, 'question', 'value')} from file)"
                queries.append(f"select image_id, question, {_entries('value::json', other, 'grade')} from {rows}")
                queries.append(f"{start}, {_entries(place, other, 'grade')} from file")
            elif len(longest) > 1:
                queries.append(f"{start}, {_entries(place, other, 'grade')} from file")
    objects = {key: own for key in table.keys[:50] if isinstance(own := parsed(max(table.texts(key))), dict)}
    for name, count in Counter(name for own in objects.values() for name in own).most_common(_BEST):
        graders = [f"{key}.{name}" for key, own in objects.items() if name in own]
        options += [{"columns": {"graders": graders}}] * (count > 1)
    names = [sql for sql, own in lists.items() if all(len(set(map(str, cell))) == len(cell) for cell in own)]
    sizes = {sql: list(map(len, own)) for sql, own in lists.items()}
    pairs = [(f"unnest({who})", what) for who in names for what in lists if who != what and sizes[who] == sizes[what]]
    pairs = pairs or [(f"generate_subscripts({sql}, 1)", sql) for sql in lists if max(sizes[sql]) > 1]
    queries[:0] = [f"{start}, {who} as {other}, unnest({what}) as grade from file" for who, what in pairs[:_BEST]]
    return options + [{"query": query} for query in queries]


def _field_options(table: TextTable, path: tuple[str, ...], cells: list[Any], known: dict[str, str]) -> list[Option]:
    """For lists of objects, whose fields a path can name."""
    fields = {".".join([*path, name]).lower(): name for name in max(cells, key=len)[0]}
    lists = {at: [[text_at(one, name) for one in cell] for cell in cells] for at, name in fields.items()}
    flat = spread(table, lists).with_columns({}, drop=[key for key in table.keys if key not in known.values()])
    return [{"columns": known | one["columns"]} for one in role_options(flat, known) if "columns" in one]


def _entries(json: str, key: str, value: str) -> str:
    return f"unnest(json_keys({json})) as {key}, unnest(map_values({json}::map(text, text))) as {value}"
