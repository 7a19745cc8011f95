"""Write files atomically, and escape text that a spreadsheet would evaluate as a formula."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from truefold.core.errors import InputError

# A signed number and a lone sign are not formulas.
_FORMULA = re.compile(r"\s*(?![-+](?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?\s*\Z)[-+=@]\s*\S")
OUTPUT_TABLE_SUFFIXES = ".csv", ".tsv", ".txt", ".parquet"


def is_formula(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_FORMULA.match(cell))


def escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to a formula. Any other `cell` is returned unchanged."""
    return f"'{cell}" if is_formula(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and is_formula(cell[1:]) else cell


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block raises no exception."""
    path = path.resolve()  # follow a symbolic link instead of replacing it
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary_path
        sync_file(temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Flush `path` to disk. A disk-full error may be raised only at this point."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write `table` atomically as Parquet, TSV or CSV, by the suffix of `path`."""
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() == ".parquet":
            table.to_parquet(temporary_path, index=False)
            return
        escaped = {name: _escape_column(values) for name, values in table.items()}
        separator = "\t" if path.suffix.lower() == ".tsv" else ","
        pd.DataFrame(escaped).rename(columns=escape_formula).to_csv(
            temporary_path, sep=separator, index=False
        )


def _escape_column(values: pd.Series) -> pd.Series:
    if values.dtype.kind not in "OU":
        return values
    return values.astype(object).map(escape_formula) if any(map(is_formula, values.unique())) else values
