"""Parse a dense ARFF file into text cells."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from truefold.core.errors import InputError
from truefold.io.cells import RawTable
from truefold.io.source import TextSource

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_FIELD = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,%]*)\s*(?:%.*)?")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def is_arff(lines: Iterable[str]) -> bool:
    """Return whether the first statement in `lines` is @relation."""
    _, first_line = next(_iterate_statements(lines), (0, ""))
    return bool(re.match(r"@relation\s", first_line, re.IGNORECASE))


def parse_arff_cells(source: TextSource) -> RawTable:
    """Parse the ARFF `source` into a table of text cells. An unquoted "?" is a missing value."""
    rows, line_numbers = [], []
    with source.open_text() as text:
        statements = _iterate_statements(text)
        names = _read_attribute_names(statements)
        for line_number, line in statements:
            if line.startswith("{"):
                raise InputError(
                    f"Line {line_number} is sparse ARFF, which is not supported; save it as CSV."
                )
            fields = [field.strip() for field in _FIELD.findall(line)]
            if len(fields) < len(names) or any(fields[len(names) :]):
                raise InputError(
                    f"Line {line_number} has {len(fields)} comma-separated fields where the ARFF header "
                    f"declares {len(names)} attributes."
                )
            rows.append(
                [None if field == "?" else _unquote_field(field) or None for field in fields[: len(names)]]
            )
            line_numbers.append(line_number)
    columns = [pa.chunked_array([column], pa.string()) for column in zip(*rows, strict=True)]
    if not columns:
        raise InputError("The ARFF file has no rows after @data.")
    return RawTable(names, columns, np.array(line_numbers), ",", source.notes, source.encoding, suffix=".csv")


def _iterate_statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that is neither empty nor a comment."""
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("%"):
            yield line_number, line


def _read_attribute_names(statements: Iterator[tuple[int, str]]) -> list[str]:
    """Return the attribute names, consuming `statements` up to and including @data."""
    names = []
    for line_number, line in statements:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.match(line):
            if attribute[2].lower().startswith("relational"):
                raise InputError(
                    f"Line {line_number} declares a relational ARFF attribute; flatten it first."
                )
            names.append(_unquote_field(attribute[1]))
    return names


def _unquote_field(field: str) -> str:
    if not re.fullmatch(_QUOTED, field):
        return field
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), field[1:-1])
