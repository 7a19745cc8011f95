"""Parse a sheet of an Excel or OpenDocument workbook into cells.

Calamine omits formulas without results and empty strings, so those are found in the XML of an .xlsx file.
"""

import datetime
import fnmatch
import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from truefold.core.errors import InputError
from truefold.core.formatting import format_count, format_list, quote_value
from truefold.io.cells import RawTable, check_table_size, get_available_memory
from truefold.io.column_names import normalize_column_name
from truefold.io.header import HEADER_SEARCH_ROWS, count_expected_names, find_header

_FORMULA_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"([^>/]*)>\s*<f\b[^>]*?(?:/>|>[^<]*</f>)\s*(?:<v\b[^>/]*>([^<]*)</v>)?'
)
_EMPTY_TEXT_CELL = re.compile(rb'<c r="[A-Z]+(\d+)"[^>/]* t="inlineStr" ?/>')
_MAX_CELLS, _BYTES_PER_CELL = 100_000_000, 32  # Calamine's limit and cell size.
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')
_OVERSIZED_SHEET_HINT = "delete any stray cells far from the table, or save it as CSV"


def parse_column_number(letters: bytes) -> int:
    """Convert spreadsheet column `letters` to a 1-based number: 1 for A, 27 for AA."""
    return reduce(lambda number, letter: 26 * number + letter - 64, letters, 0)


def find_uncached_formulas(archive: zipfile.ZipFile, sheet_name: str) -> dict[int, list[int]]:
    """Return the row numbers of the formulas that have no stored result, by column index."""
    if (member := _find_sheet_member(archive, sheet_name)) is None:
        return {}
    if b"</f>" not in (sheet_xml := archive.read(member)):
        return {}
    results: dict[bytes, dict[int, bytes]] = defaultdict(dict)
    for letters, row_number, attributes, result in _FORMULA_CELL.findall(sheet_xml):
        is_empty_text = not result and b't="str"' in attributes
        results[letters][int(row_number)] = b" " if is_empty_text else result
    # XlsxWriter stores 0 as the result of every formula, and asks for a recalculation on opening.
    needs_recalculation = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    return {
        parse_column_number(letters) - 1: [
            row_number for row_number, result in column.items() if not result or has_placeholders
        ]
        for letters, column in results.items()
        for has_placeholders in [needs_recalculation and set(column.values()) == {b"0"}]
    }


def find_last_empty_text_row(archive: zipfile.ZipFile, sheet_name: str) -> int:
    """Return the last row number with an empty text, which is how pandas stores a missing value, or 0.

    A cell that only has a style is padding, and does not count.
    """
    member = _find_sheet_member(archive, sheet_name)
    return max(map(int, _EMPTY_TEXT_CELL.findall(archive.read(member))), default=0) if member else 0


def _find_sheet_member(archive: zipfile.ZipFile, sheet_name: str) -> str | None:
    """Return the archive member that holds `sheet_name`, or None for a workbook that is not .xlsx."""
    try:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    except (KeyError, ElementTree.ParseError):
        return None
    targets = {entry.get("Id"): entry.get("Target", "") for entry in relationships}
    members = (
        "xl/" + targets.get(value, "").removeprefix("/").removeprefix("xl/")
        for sheet in workbook.iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if sheet.get("name") == sheet_name and key.endswith("}id")
    )
    return next((member for member in members if member in archive.namelist()), None)


def read_workbook_cells(
    path: Path,
    expected_names: Sequence[str],
    sheet: str | None,
    has_header: bool | None,
    keep_blank_rows: bool,
) -> RawTable:
    """Return the cells of `sheet`, or by default of the sheet that best matches `expected_names`."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_sheet_memory(archive)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheets = [entry for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
            names = [entry.name for entry in sheets]
            visible_names = [entry.name for entry in sheets if entry.visible == SheetVisibleEnum.Visible]
            candidates = (visible_names or names) if sheet is None else [_find_sheet(names, sheet)]
            name, rows = _select_sheet(workbook, candidates, expected_names)
        uncached = {}
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                uncached = find_uncached_formulas(archive, name)
                if keep_blank_rows:
                    row_count = find_last_empty_text_row(archive, name)
                    check_table_size(row_count, 50 * row_count * len(rows[0]))
                    rows += [[None] * len(rows[0])] * (row_count - len(rows))
    except (CalamineError, zipfile.BadZipFile) as error:
        if "Cell limit" in str(error):
            raise InputError(
                f"A sheet spans more than the limit of {_MAX_CELLS:,} cells; {_OVERSIZED_SHEET_HINT}."
            ) from None
        raise InputError(f"The file is damaged, locked, or not a workbook ({error}).") from None

    header = find_header(_format_top_rows(rows), expected_names, has_header)
    body = rows[header.first_data_row :]
    width = len(rows[0])
    titles = (
        [f"column_{index + 1}" for index in range(width)]
        if header.row is None
        else _format_top_rows([rows[header.row]])[0]
    )
    row_numbers, notes, columns = np.arange(len(body)) + header.first_data_row + 1, [*header.notes], []
    for title, values in zip(titles, zip(*body, strict=True) if body else [()] * width, strict=True):
        if CellError in (types := set(map(type, values))):
            notes.append(_format_error_note(title, values, row_numbers))
        columns.append(_to_arrow_column(values, types))
    if sheet is None and len(names) > 1:
        notes.insert(
            0, f"Read the sheet {quote_value(name)} of {format_list(names, 9)}; choose another with --sheet."
        )
    formulas = {title: uncached[index] for index, title in enumerate(titles) if uncached.get(index)}
    return RawTable(
        titles,
        columns,
        row_numbers,
        notes=tuple(notes),
        sheet=(name, titles, rows),
        uncached_formulas=formulas,
    )


def _check_sheet_memory(archive: zipfile.ZipFile) -> None:
    """Raise InputError if a sheet's cell range exceeds memory, where Calamine would abort the process."""
    check_table_size(0, max((member.file_size for member in archive.infolist()), default=0))
    if (available_bytes := get_available_memory()) > _BYTES_PER_CELL * _MAX_CELLS:
        return
    for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
        letters, height = {b"A"}, 0
        for cell in _FILLED_CELL.finditer(archive.read(name)):
            letters.add(cell[1])
            height = int(cell[2])
        width = max(map(parse_column_number, letters))
        if _BYTES_PER_CELL * height * width > available_bytes:
            span = f"{height:,} rows and {width:,} columns"
            raise InputError(f"A sheet spans {span}, which do not fit in memory; {_OVERSIZED_SHEET_HINT}.")


def _find_sheet(names: list[str], sheet: str) -> str:
    """Return the sheet name that `sheet` matches exactly, after normalization, or as a number from 1."""
    matches = [name for name in names if name == sheet] or [
        name for name in names if normalize_column_name(name) == normalize_column_name(sheet)
    ]
    if matches:
        return matches[0]
    if sheet.isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise InputError(f"There is no sheet {quote_value(sheet)}; --sheet takes one of {format_list(names, 9)}.")


def _select_sheet(
    workbook: CalamineWorkbook, names: list[str], expected_names: Sequence[str]
) -> tuple[str, list[list[Any]]]:
    """Return the name and rows of the first sheet that matches the most `expected_names`.

    A sheet with less than a tenth of the cells of the largest such sheet is skipped.
    """
    scored_sheets = []
    for name in names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        top_rows = (
            _format_top_rows(sheet.to_python(skip_empty_area=False, nrows=HEADER_SEARCH_ROWS))
            if sheet.height
            else []
        )
        if any(cell.strip() for row in top_rows for cell in row):
            header_index = find_header(top_rows, expected_names).row
            header = [] if header_index is None else top_rows[header_index]
            scored_sheets.append((count_expected_names(header, expected_names), sheet))
    if not scored_sheets:
        raise InputError(
            "The workbook is empty." if len(names) != 1 else f"The sheet {quote_value(names[0])} is empty."
        )
    max_match_count = max(match_count for match_count, _ in scored_sheets)
    sheets = [sheet for match_count, sheet in scored_sheets if match_count == max_match_count]
    max_cell_count = max(sheet.height * sheet.width for sheet in sheets)
    sheet = next(sheet for sheet in sheets if 10 * sheet.height * sheet.width >= max_cell_count)
    check_table_size(sheet.height, 50 * sheet.height * sheet.width)
    return sheet.name, sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)


def _format_top_rows(rows: list[list[Any]]) -> list[list[str]]:
    return [[_format_cell(value) for value in row] for row in rows[:HEADER_SEARCH_ROWS]]


def _format_cell(value: Any) -> str:
    if value is None or isinstance(value, CellError):
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _format_error_note(title: str, values: Sequence[Any], row_numbers: np.ndarray) -> str:
    first_index, *other_indices = (
        index for index, value in enumerate(values) if isinstance(value, CellError)
    )
    suffix = f" (and {format_count(len(other_indices), 'more cell')})" if other_indices else ""
    error = quote_value(values[first_index].value)
    location = f"row {row_numbers[first_index]}{suffix}"
    return f"Column {quote_value(title)} has {error} on {location}, taken as missing."


def _to_arrow_column(values: Sequence[Any], types: set[type]) -> pa.ChunkedArray:
    """Return a typed column if `values` share one type, or else a text column."""
    if types & {str, CellError}:  # A formula may give an empty text.
        values = [None if isinstance(value, CellError) or value == "" else value for value in values]
        types = set(map(type, values))
    types = types - {type(None)}
    if types and types <= {int, float}:
        return pa.chunked_array([np.array(values, float)])
    if types in ({bool}, {str}, {datetime.timedelta}):
        return pa.chunked_array([pa.array(values)])
    return pa.chunked_array(
        [[None if value is None else _format_unambiguous_cell(value) for value in values]], pa.string()
    )


def _format_unambiguous_cell(value: Any) -> str:
    """Format `value`, writing the float 1.234 as 1.2340 so that the point is not read as thousands."""
    text = _format_cell(value)
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
