"""Failures that are reported as a message, without a traceback."""

from collections.abc import Sequence

SHOWN_ITEMS = 10


class InputError(Exception):
    """Bad data or configuration. The message names the place, the cause and the cure."""


class RunError(Exception):
    """A run that cannot go on although its input is well formed."""


def bullet_list(items: Sequence[str]) -> str:
    """The first few items, one an indented line, and how many more there are."""
    lines = [f"\n  {item}" for item in items[:SHOWN_ITEMS]]
    if len(items) > SHOWN_ITEMS:
        lines.append(f"\n  ... and {len(items) - SHOWN_ITEMS:,} more")
    return "".join(lines)
