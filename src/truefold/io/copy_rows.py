"""Write a subset of a table's rows in the format of the input file, with the cells unchanged."""

import codecs
import csv
import datetime
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from python_calamine import CellError

from truefold.io import RawTable
from truefold.io.dtypes import cast_to_text

_CHUNK_CELLS, _CHUNK_BYTES = 2**21, 2**24
_DATE_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss", datetime.date: "yyyy-mm-dd", datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}  # fmt: skip


class _FullPrecisionFloat(float):
    """A float that is formatted with up to 17 digits, where XlsxWriter would round to 16."""

    def __format__(self, format_spec: str) -> str:
        return repr(self).removesuffix(".0").upper()


class RowCopier(ABC):
    """Writes rows of a RawTable in one file format."""

    file_format: str
    suffix: str

    def __init__(self, cells: RawTable) -> None:
        self._cells = cells

    @abstractmethod
    def write(self, path: Path, rows: np.ndarray, excluded_column: int | None = None) -> None:
        """Write the ascending `rows` to `path`, without `excluded_column`, an index into the header."""

    def get_cell_texts(self, column_index: int, rows: np.ndarray) -> list[str | None]:
        """Return the cells of one column at `rows` as text, with None for a missing value."""
        return list(cast_to_text(self._get_column(column_index).take(rows)).to_pylist())

    def _get_column(self, column_index: int) -> pa.ChunkedArray:
        return self._cells.columns[column_index]

    def _find_kept_columns(self, titles: list[str], excluded_column: int | None) -> list[int]:
        """Return the indices of the `titles` to write, which include columns that reading dropped."""
        excluded_title = None if excluded_column is None else self._cells.header[excluded_column]
        return [index for index, title in enumerate(titles) if title != excluded_title]


def make_row_copier(cells: RawTable, source_path: str | os.PathLike[str]) -> RowCopier:
    """Return the copier for the format of the file that `cells` were read from."""
    if cells.arrow is not None:
        return _ParquetCopier(cells, cells.arrow)
    return _WorkbookCopier(cells) if cells.sheet else _DelimitedCopier(cells, Path(source_path))


class _DelimitedCopier(RowCopier):
    file_format = "delimited"

    def __init__(self, cells: RawTable, source: Path) -> None:
        super().__init__(cells)
        self.suffix = cells.suffix or "".join(source.suffixes[-2 if cells.compression else -1 :]) or ".csv"

    def write(self, path: Path, rows: np.ndarray, excluded_column: int | None = None) -> None:
        cells = self._cells
        kept_indices = [index for index in range(len(cells.header)) if index != excluded_column]
        table = pa.table([cells.columns[index] for index in kept_indices], names=list(map(str, kept_indices)))
        separator = cells.separator or ","
        header = [cells.header[index] for index in kept_indices]
        encoder = codecs.getincrementalencoder(cells.encoding)()
        with pa.output_stream(pa.OSFile(bytes(path), "wb"), compression=cells.compression) as file:
            file.write(encoder.encode(_format_rows([header], separator, len(header))))
            for chunk in _iter_chunks(table, rows):
                file.write(encoder.encode(_format_table(chunk, separator)))


def _iter_chunks(table: pa.Table, rows: np.ndarray) -> Iterator[pa.Table]:
    """Yield the sorted `rows` of `table` in chunks, to avoid a full copy of the table."""
    chunk_size = max(
        1, min(_CHUNK_CELLS // table.num_columns, _CHUNK_BYTES * len(table) // (table.nbytes + 1))
    )
    for start in range(0, len(rows), chunk_size):
        chunk_rows = rows[start : start + chunk_size]
        table_slice = table.slice(chunk_rows[0], chunk_rows[-1] - chunk_rows[0] + 1)
        yield table_slice.take(chunk_rows - chunk_rows[0])


def _format_table(table: pa.Table, separator: str) -> str:
    """Return `table` as delimited text without a header.

    Arrow's writer is faster, but quotes either every text cell or none, so it is used only for the latter.
    """
    if table.num_columns > 1:
        with suppress(pa.ArrowInvalid):  # A cell needs quotes.
            options = pyarrow.csv.WriteOptions(
                include_header=False, delimiter=separator, quoting_style="none"
            )
            pyarrow.csv.write_csv(table, stream := pa.BufferOutputStream(), options)
            return str(stream.getvalue(), "utf-8")
    columns = (column.to_numpy().tolist() for column in table.columns)
    return _format_rows(zip(*columns, strict=True), separator, table.num_columns)


def _format_rows(rows: Iterable[Sequence[str | None]], separator: str, column_count: int) -> str:
    """Return `rows` as delimited text with LF line endings."""
    # In a single column, whitespace would be read as an empty line, and any delimiter as the separator.
    quoting: Any = csv.QUOTE_ALL if column_count == 1 else csv.QUOTE_MINIMAL
    lines: list[str] = []
    # Before Python 3.13, a cell with a CR may be left unquoted unless the line terminator is CRLF.
    csv.writer(SimpleNamespace(write=lines.append), delimiter=separator, quoting=quoting).writerows(rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


class _ParquetCopier(RowCopier):
    file_format, suffix = "parquet", ".parquet"

    def __init__(self, cells: RawTable, table: pa.Table) -> None:
        super().__init__(cells)
        self._table = table

    def write(self, path: Path, rows: np.ndarray, excluded_column: int | None = None) -> None:
        from pyarrow.parquet import write_table

        table = self._table.select(self._find_kept_columns(self._table.column_names, excluded_column))
        is_selected = np.zeros(len(table), bool)
        is_selected[self._cells.line_numbers[rows] - 1] = True
        mask = pa.array(is_selected)
        subset = pa.table([_filter_column(column, mask) for column in table.columns], schema=table.schema)
        with pa.OSFile(bytes(path), "wb") as stream:
            write_table(subset, stream)

    def _get_column(self, column_index: int) -> pa.ChunkedArray:
        stored = self._table[self._cells.header[column_index]]
        if pa.types.is_decimal(stored.type):  # `cells` holds decimals as floats, which have fewer digits
            return stored.take(self._cells.line_numbers - 1)
        return super()._get_column(column_index)


def _filter_column(column: pa.ChunkedArray, mask: pa.Array) -> pa.ChunkedArray:
    if pa.types.is_string_view(column.type) or pa.types.is_binary_view(column.type):  # no filter kernel
        return column.cast(pa.large_binary()).filter(mask).cast(column.type)
    return column.filter(mask)


class _WorkbookCopier(RowCopier):
    file_format, suffix = "workbook", ".xlsx"

    def write(self, path: Path, rows: np.ndarray, excluded_column: int | None = None) -> None:
        from xlsxwriter import Workbook
        from xlsxwriter.exceptions import FileCreateError

        assert self._cells.sheet is not None
        name, titles, stored_rows = self._cells.sheet
        kept_indices = self._find_kept_columns(titles, excluded_column)
        workbook = Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True})
        sheet = workbook.add_worksheet(re.sub(r"[][:*?/\\']", "_", name)[:31])
        default_format = workbook.add_format()
        styles = {
            value_type: workbook.add_format({"num_format": number_format})
            for value_type, number_format in _DATE_FORMATS.items()
        }
        records: list[list[Any]] = [
            titles,
            *(stored_rows[line - 1] for line in self._cells.line_numbers[rows]),
        ]
        for row, record in enumerate(records):
            for column, value in enumerate(record[index] for index in kept_indices):
                if value is None or isinstance(value, CellError):
                    continue
                if isinstance(value, float):
                    sheet.write_number(row, column, _FullPrecisionFloat(value))
                elif not isinstance(value, str):
                    sheet.write(row, column, value, styles.get(type(value)))
                elif value.startswith("<r>"):  # some XlsxWriter versions treat such a string as markup
                    sheet.write_rich_string(row, column, value[:1], default_format, value[1:])
                elif value:  # `write` would convert "=1+1" to a formula and a URL to a link
                    sheet.write_string(row, column, value)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None
