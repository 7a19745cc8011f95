"""The cells of a file before type inference, and the limits on the size of a table."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

from truefold.core.errors import InputError
from truefold.core.formatting import quote_value

MAX_ROWS = 100_000_000
MAX_BLOCK_BYTES = 2**27  # Text is split in blocks of 4 MB, or more for a wide table. A row must fit in one.
LONG_ROW_MESSAGE = "A row is longer than the limit of 4 MB; truncate its longest text, or use Parquet."


@dataclass(frozen=True)
class RawTable:
    """The header and the unconverted cells of a file, with what is needed to write it again."""

    header: list[str]
    columns: list[pa.ChunkedArray]
    """Unmodified text, null where empty. Typed where the file format stores types."""
    line_numbers: np.ndarray
    """The line on which each row starts, counting from 1."""
    separator: str | None = None
    notes: tuple[str, ...] = ()
    encoding: str = "utf-8"
    compression: str | None = None
    sheet: tuple[str, list[Any], list[list[Any]]] | None = None
    """A workbook's sheet as it is stored: its name, its header and all its rows."""
    arrow: pa.Table | None = None
    """A Parquet file's table, in the types that it stores."""
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The ordered categories of each text column that the file stores as categorical."""
    suffix: str | None = None
    """The suffix for a delimited copy, where the file's own does not apply: ZIP and ARFF."""
    uncached_formulas: dict[str, list[int]] = field(default_factory=dict)
    """By column title, the row numbers of the formulas that a workbook stores without a result."""

    def format_location(self, row: int) -> str:
        return f"{'line' if self.separator else 'row'} {self.line_numbers[row]}"

    def require_cached_values(self, title: str) -> None:
        """Raise InputError if a data row of the column `title` has a formula without a stored result."""
        if title not in self.uncached_formulas:
            return
        if len(row_numbers := np.intersect1d(self.uncached_formulas[title], self.line_numbers)):
            raise InputError(
                f"Column {quote_value(title)} has formulas that were saved without their results, first on "
                f"row {row_numbers[0]}; recalculate the workbook in a spreadsheet program, and save it."
            )

    def add_note(self, note: str) -> "RawTable":
        return replace(self, notes=(*self.notes, note))

    def drop_rows(self, is_dropped: np.ndarray) -> "RawTable":
        """Return the table without the rows where `is_dropped` is true."""
        kept_indices = np.flatnonzero(~is_dropped)
        is_contiguous = len(kept_indices) and kept_indices[-1] - kept_indices[0] + 1 == len(kept_indices)
        if is_contiguous:  # A slice copies nothing.
            columns = [column.slice(kept_indices[0], len(kept_indices)) for column in self.columns]
        else:
            mask = pa.array(~is_dropped)
            columns = [column.filter(mask) for column in self.columns]
        return replace(self, columns=columns, line_numbers=self.line_numbers[kept_indices])


def get_available_memory() -> int:
    """Return the number of bytes that the system can allocate without swapping."""
    return int(psutil.virtual_memory().available)


def choose_thread_count(byte_count: int) -> int:
    """Return the thread count for parsing `byte_count` bytes, or 1 if available memory is low."""
    thread_count = min(pa.cpu_count(), byte_count // 2**23)
    if thread_count > 1 and get_available_memory() > 3 * byte_count + pa.cpu_count() * 2**28:
        return thread_count
    return 1


def check_table_size(row_count: float, required_bytes: float) -> None:
    """Raise InputError if `row_count` exceeds MAX_ROWS, or `required_bytes` the available memory."""
    if row_count > MAX_ROWS:
        raise InputError(f"The table has more than the limit of {MAX_ROWS:,} rows; use a sample of it.")
    if required_bytes > 2**24 and required_bytes > (available_bytes := get_available_memory()):
        raise InputError(
            f"The table needs at least {required_bytes / 1e9:,.2f} GB of memory and "
            f"{available_bytes / 1e9:,.2f} GB is free; use fewer rows or columns."
        )
