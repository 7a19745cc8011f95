"""Locate the header of a table, and drop the non-data rows and columns.

These are titles, a row of units, empty rows and columns, repeated headers, totals and footnotes.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_low

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truefold.core.errors import InputError
from truefold.core.formatting import format_count, quote_value
from truefold.io.cells import RawTable
from truefold.io.column_names import normalize_column_name
from truefold.io.text import INVISIBLE_CHARACTERS, clean_column_name, is_arrow_text, is_na_token, to_bool_mask

HEADER_SEARCH_ROWS = 100
_NUMBER = re.compile(r"[-+−(]?[$€£]?\.?\d[\d.,:/ \-]*([eE][-+]?\d+)?[%)]?")
TextRows = Sequence[Sequence[str]]
_TOTAL = re.compile(r"(grand |overall )?(totals?|totale|totaal|sum|summe|gesamt|average|mean)\s*:?", re.I)
_HEADER_PADDING = INVISIBLE_CHARACTERS + '"'  # After a space, a quote stays in its cell.
_FOOTNOTE = re.compile(
    r"```|#\s.*|\*.*|\(\d+ rows?.*\)|(sources?|notes?|exported|generated|printed)\b.+", re.I
)


@dataclass(frozen=True)
class HeaderLocation:
    row: int | None
    """None where the file has no header."""
    first_data_row: int
    notes: tuple[str, ...] = ()


def count_expected_names(row: Sequence[str], expected_names: Sequence[str]) -> int:
    """Return how many of `expected_names` occur in `row`, after normalization."""
    return (
        len(set(map(normalize_column_name, expected_names)) & set(map(normalize_column_name, row)))
        if expected_names
        else 0
    )


def find_header(
    top_rows: TextRows, expected_names: Sequence[str], header: bool | None = None
) -> HeaderLocation:
    """Locate the header in `top_rows`. `header` says whether there is one; None infers it."""
    width = max(map(len, top_rows), default=0)
    rows = [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in top_rows]
    if not any(map(any, rows)):
        raise InputError("The file is empty.")
    header_index = _find_header_row(rows, expected_names)
    if header is False or (header and not count_expected_names(rows[header_index], expected_names)):
        header_index = _find_first_row(top_rows)
    body_indices = [row_index for row_index in range(header_index + 1, len(rows)) if any(rows[row_index])]
    notes = []
    if title := next((cell for row in rows[:header_index] for cell in row if cell), None):
        notes.append(
            f"The table starts on line {header_index + 1}; "
            f"what is above it ({quote_value(title)}) was skipped."
        )
    body = [rows[row_index] for row_index in body_indices]
    if header is False:
        return HeaderLocation(None, header_index, tuple(notes))
    if header is None and body and _is_headerless(rows[header_index], body, expected_names):
        note = "The file has no header, so its columns are named by number; if it has one, use --header."
        return HeaderLocation(None, header_index, (*notes, note))
    if len(body_indices) > 3 and _is_units_row(body[0], body[1:]):
        note = f"Line {body_indices[0] + 1} was skipped: it holds units or descriptions in numeric columns."
        return HeaderLocation(header_index, body_indices[0] + 1, (*notes, note))
    return HeaderLocation(header_index, header_index + 1, tuple(notes))


def make_unique_names(header: Sequence[str], expected_names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return a unique name for each column, as pandas would, and notes on the renamed columns."""
    original_names = [clean_column_name(cell) or f"Unnamed: {index}" for index, cell in enumerate(header)]
    used_names, seen = set(original_names), set()
    names, notes = [], []
    for name in original_names:
        if name in seen:
            if count_expected_names([name], expected_names):
                raise InputError(f"Two columns are named {quote_value(name)}; rename one.")
            unique_name = next(
                f"{name}.{n}" for n in range(1, len(original_names) + 1) if f"{name}.{n}" not in used_names
            )
            notes.append(f"A second column named {quote_value(name)} was renamed {quote_value(unique_name)}.")
            name = unique_name
            used_names.add(name)
        seen.add(name)
        names.append(name)
    return names, notes


def _find_header_row(rows: TextRows, expected_names: Sequence[str]) -> int:
    """Return the index of the row that most resembles column names or contains `expected_names`."""
    filled_counts = [sum(map(bool, row)) for row in rows]
    max_filled = max(filled_counts)
    # A saved index has no name, so a header may lack its first cell.
    candidates = [
        index
        for index, row in enumerate(rows)
        if filled_counts[index] and 2 * (filled_counts[index] + (not row[0])) > max_filled
    ]
    best_index = candidates[0]
    for index in candidates[1:]:
        if _has_numbers(rows[index]):
            if max(filled_counts[index], filled_counts[best_index]) == max_filled and not _is_preamble(
                rows[index]
            ):
                break
            continue
        has_more_names = _count_distinct_names(rows[index]) > _count_distinct_names(rows[best_index])
        rows_above = [row for row in rows[:index] if any(row)]
        follows_preamble = all(map(_is_preamble, rows_above)) or (
            not any(rows[index - 1]) and max(filled_counts[:index]) <= 2
        )
        if (
            has_more_names or (follows_preamble and filled_counts[index] == max_filled)
        ) and _precedes_numeric_rows(rows, index):
            best_index = index
    match_count = count_expected_names(rows[best_index], expected_names)
    if match_count < len(set(map(normalize_column_name, expected_names))):
        for index in range(min(len(rows), best_index + 30)):
            if (
                filled_counts[index] > 1
                and count_expected_names(rows[index], expected_names) > match_count
                and _is_distinct_from_body(rows, index)
            ):
                return index
    return best_index


def _has_numbers(row: Sequence[str]) -> bool:
    return any(map(_NUMBER.fullmatch, row))


def _is_preamble(row: Sequence[str]) -> bool:
    return row[0].startswith("#") or row[0].endswith(":")


def _precedes_numeric_rows(rows: TextRows, index: int) -> bool:
    return any(map(_has_numbers, rows[index + 1 : index + 4])) and _is_distinct_from_body(rows, index)


def _count_distinct_names(row: Sequence[str]) -> int:
    return len(set(row[1:]) - {"", row[0]})


def _is_distinct_from_body(rows: TextRows, index: int) -> bool:
    """Return whether the row at `index` differs from the rows below it, as a header does."""
    row, below = rows[index], [other for other in rows[index + 1 :] if any(other)]
    if not below or any(
        cell and cell == cell_below for other in below for cell, cell_below in zip(row, other, strict=True)
    ):
        return False
    return not _is_data_row(row, below[0])


def _is_data_row(row: Sequence[str], next_row: Sequence[str]) -> bool:
    """Return whether `row` is numeric in the numeric columns of `next_row`, and is not a sequence.

    An increasing sequence, such as years, can be a header.
    """
    compared_cells = [
        cell for cell, cell_below in zip(row, next_row, strict=True) if cell and _NUMBER.fullmatch(cell_below)
    ]
    if not compared_cells or not all(_NUMBER.fullmatch(cell) or is_na_token(cell) for cell in compared_cells):
        return False
    return 2 * len(compared_cells) >= sum(map(bool, row)) and not _is_increasing_sequence(compared_cells)


def _find_first_row(top_rows: TextRows) -> int:
    """Return the index of the first row that is not empty and has as many fields as most rows."""
    indices = [index for index, row in enumerate(top_rows) if "".join(row).strip()]
    median_width = median_low(len(top_rows[index]) for index in indices)
    return next(
        index for index in indices if len(top_rows[index]) >= min(median_width, max(2, median_width - 1))
    )


def _is_headerless(row: Sequence[str], below: TextRows, expected_names: Sequence[str]) -> bool:
    """Return whether `row` resembles the data rows `below` it rather than a header."""
    if count_expected_names(row, expected_names):
        return False
    if _is_data_row(row, below[0]):
        return True
    other_rows = [other for other in below if other != row] or below  # A header may be repeated.
    label_count = new_label_count = number_count = sentence_count = 0
    for cell, *column in zip(row, *other_rows, strict=True):
        values = [value for value in column if not is_na_token(value)]
        if is_na_token(cell) or not values:
            continue
        if 2 * sum(map(bool, map(_NUMBER.fullmatch, values))) > len(values):
            if not _NUMBER.fullmatch(cell) and cell not in values:
                return False
            number_count += 1
        elif cell in values:
            label_count += 1
        elif cell.count(" ") > 3:
            sentence_count += 1
        elif 2 * len(set(values)) <= len(values):
            new_label_count += 1
    match_count = label_count + number_count + sentence_count
    if any(re.fullmatch(r"column\d+", normalize_column_name(name)) for name in expected_names):
        return match_count > new_label_count
    return label_count > 0 and match_count >= max(2, 3 * new_label_count)


def _is_increasing_sequence(cells: Sequence[str]) -> bool:
    if len(cells) < 2 or not all(cell.replace(".", "", 1).isdecimal() for cell in cells):
        return False
    steps = {later - earlier for earlier, later in pairwise(map(float, cells))}
    return min(steps) > 0 and (steps == {1} or (len(steps) == 1 and len(cells) > 2) or len(cells) > 7)


def _is_units_row(row: Sequence[str], below: TextRows) -> bool:
    """Return whether `row` has text in the columns that are numeric in the rows `below` it."""
    if _has_numbers(row):
        return False
    numeric_count = word_count = 0
    for cell, *column in zip(row, *below[:20], strict=True):
        values = [value for value in column if not is_na_token(value)]
        if values and all(map(_NUMBER.fullmatch, values)):
            numeric_count += 1
            word_count += bool(
                cell.startswith("-") or not (is_na_token(cell) or re.search(r"(?<![a-zA-Z^])\d", cell))
            )
        elif cell and cell in column:
            return False
    return 0 < word_count == sum(map(bool, row)) or (word_count > 1 and 2 * word_count >= numeric_count)


def drop_non_data_cells(cells: RawTable, keep_blank_rows: bool = False) -> RawTable:
    """Drop unnamed empty columns, repeated headers, footers and, unless `keep_blank_rows`, empty rows."""
    cells = _drop_unnamed_empty_columns(cells)
    if not cells.columns:
        return cells
    return _drop_footer(_drop_repeated_header(cells if keep_blank_rows else _drop_empty_rows(cells)))


def find_empty_rows(columns: Iterable[pa.ChunkedArray], row_count: int) -> np.ndarray:
    """Return the indices of the rows that are empty in all `columns`."""
    rows = np.arange(row_count)
    for column in columns:
        if not len(rows):
            break
        has_few_rows = len(rows) < row_count / 4
        rows = rows[_mask_empty_cells(column.take(rows)) if has_few_rows else _mask_empty_cells(column)[rows]]
    return rows


def _mask_empty_cells(column: pa.ChunkedArray) -> np.ndarray:
    if is_arrow_text(column):
        return to_bool_mask(pc.equal(pc.utf8_trim(column, INVISIBLE_CHARACTERS), ""), fill_value=True)
    return to_bool_mask(pc.is_null(column, nan_is_null=True))


def _drop_unnamed_empty_columns(cells: RawTable) -> RawTable:
    kept_indices = [
        index
        for index, name in enumerate(cells.header)
        if name.strip() or not _mask_empty_cells(cells.columns[index]).all()
    ]
    return replace(
        cells,
        header=[cells.header[index] for index in kept_indices],
        columns=[cells.columns[index] for index in kept_indices],
    )


def _drop_empty_rows(cells: RawTable) -> RawTable:
    if not len(rows := find_empty_rows(cells.columns, len(cells.line_numbers))):
        return cells
    is_empty = np.zeros(len(cells.line_numbers), bool)
    is_empty[rows] = True
    is_interior = is_empty & np.logical_or.accumulate(~is_empty[::-1])[::-1]
    if len(cells.columns) == 1:  # In one column, an empty row is a missing value.
        return cells.drop_rows(is_empty & ~is_interior) if cells.arrow is None else cells
    is_reported = is_interior if cells.separator else is_empty  # Text files often end in empty lines.
    if is_reported.any():
        first_location = cells.format_location(int(is_reported.argmax()))
        cells = cells.add_note(
            f"Skipped {format_count(is_reported.sum(), 'empty row')}, first on {first_location}."
        )
    return cells.drop_rows(is_empty)


def _drop_repeated_header(cells: RawTable) -> RawTable:
    if len(cells.columns) < 2 or not all(map(is_arrow_text, cells.columns)):
        return cells
    repeated = np.ones(len(cells.line_numbers), bool)
    for name, column in zip(cells.header, cells.columns, strict=True):
        title = name.strip(_HEADER_PADDING)
        repeated &= to_bool_mask(pc.equal(pc.utf8_trim(column, _HEADER_PADDING), title), fill_value=not title)
        if not repeated.any():
            return cells
    note = (
        f"Skipped the header where it is repeated, first on {cells.format_location(int(repeated.argmax()))}."
    )
    return cells.add_note(note).drop_rows(repeated)


def _drop_footer(cells: RawTable) -> RawTable:
    while len(cells.line_numbers) > 2 and len(cells.columns) > 1 and (label := _find_footer_label(cells)):
        is_last = np.arange(len(cells.line_numbers)) == len(cells.line_numbers) - 1
        note = (
            f"Skipped {cells.format_location(-1)} ({quote_value(label)}): a total or remark below the table."
        )
        cells = cells.add_note(note).drop_rows(is_last)
    return cells


def _find_footer_label(cells: RawTable) -> str | None:
    """Return the label of the last row if it is a total or a footnote, or else None."""
    filled_columns = (column for column in cells.columns if column[-1].is_valid and str(column[-1]).strip())
    column = next(filled_columns, None)
    if column is None or not is_arrow_text(column):
        return None
    label = column[-1].as_py().strip()
    if _TOTAL.fullmatch(label):
        # "Total" may be an ordinary label. A row of totals leaves the other text columns empty.
        text_columns = [
            other for other in filled_columns if is_arrow_text(other) and str(other[-1]).strip()[:1].isalpha()
        ]
        is_footer = not text_columns and ("total" in label.lower() or not str(column[0])[:1].isalpha())
    else:
        follows_empty_line = (
            cells.line_numbers[-1] > cells.line_numbers[-2] + 1
            and cells.line_numbers[1] == cells.line_numbers[0] + 1
        )
        is_footnote = bool(_FOOTNOTE.fullmatch(label)) or (follows_empty_line and label.count(" ") > 1)
        is_footer = is_footnote and next(filled_columns, None) is None
    return label if is_footer and pc.sum(pc.equal(column, column[-1])).as_py() == 1 else None
