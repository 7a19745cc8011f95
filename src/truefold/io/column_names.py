"""Look up columns by name, ignoring case and spacing."""

import difflib
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

from truefold.core.errors import InputError
from truefold.core.formatting import format_list, quote_value


def normalize_column_name(name: Hashable) -> str:
    """Return `name` case-folded and without spaces, underscores and hyphens."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", text) or text.strip()


def find_columns(columns: Iterable[Hashable], names: Iterable[Hashable]) -> list[Hashable]:
    """Return `find_column` of each of `names`, with a constant-time lookup for exact matches."""
    columns_by_name = {column: column for column in columns}
    return [
        columns_by_name[name] if name in columns_by_name else find_column(list(columns_by_name), name)
        for name in names
    ]


def find_column_and_part(columns: Sequence[Hashable], spec: str) -> tuple[Hashable | None, str]:
    """Split `spec`, such as `code:2`, into a column and a part. Return (None, "") if no column matches.

    A column whose name is the entire `spec` takes precedence.
    """
    for end in [len(spec), *(index for index, character in enumerate(spec) if character == ":")]:
        with suppress(InputError):
            return find_column(columns, spec[:end]), spec[end + 1 :]
    return None, ""


def find_column(columns: Sequence[Hashable], name: Hashable) -> Hashable:
    """Return the column that equals `name`, or else the only one with the same normalized name."""
    columns = list(columns)
    if name in columns:
        return columns[columns.index(name)]
    key = normalize_column_name(name)
    matches = [column for column in columns if normalize_column_name(column) == key]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"{quote_value(name)} could be any of the columns {format_list(matches)}; give the exact name."
        )
    by_key = {normalize_column_name(column): column for column in columns}
    suggestions = [quote_value(by_key[similar_key]) for similar_key in difflib.get_close_matches(key, by_key)]
    hint = f" Did you mean {' or '.join(suggestions)}?" if suggestions else ""
    raise InputError(
        f"There is no column {quote_value(name)}.{hint} The columns are {format_list(columns, 9)}."
    )
