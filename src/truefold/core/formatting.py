"""Format values, counts and lists for messages."""

from collections.abc import Iterable
from typing import Any

from truefold.core.serialization import to_jsonable


def to_single_line(text: object) -> str:
    return " ".join(str(text).split())


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def quote_value(value: Any) -> str:
    """Return the `repr` of a user's name or value, on one line and truncated to 60 characters."""
    value = to_jsonable(value)
    return repr(value[:57] + "..." if isinstance(value, str) and len(value) > 60 else value)


def format_list(names: Iterable[Any], max_items: int = 5) -> str:
    """Return the quoted `names` as an English list, such as "'a', 'b' and 3 more"."""
    items = [quote_value(name) for name in names]
    if len(items) > max_items:
        items[max_items - 1 :] = [f"{len(items) - max_items + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
