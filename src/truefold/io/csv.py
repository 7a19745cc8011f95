"""Parse delimited text, such as CSV and TSV, into cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from truefold.core.errors import InputError
from truefold.core.formatting import format_count
from truefold.io.arff import is_arff, parse_arff_cells
from truefold.io.cells import LONG_ROW_MESSAGE, MAX_BLOCK_BYTES, RawTable, choose_thread_count
from truefold.io.header import HEADER_SEARCH_ROWS, count_expected_names, find_empty_rows, find_header
from truefold.io.source import TextSource, open_source
from truefold.io.text import INVISIBLE_CHARACTERS, match_regex

_CELL = r'(?:"(?:[^"]|"")*" *|[^"\t][^\t]*|)'
_WELL_QUOTED = rf"^{_CELL}(?:\t{_CELL})*$"
_SEPARATORS = "\t;|,"  # In order of preference: commas also occur within numbers and sentences.
_ALIGNED_FIELD = re.compile(r'(?:"[^"]*")+|[^ \t\r\n]+')


def make_csv_reader(
    lines: Iterable[str], separator: str, *, has_quotes: bool = True, strict: bool = False
) -> Any:
    """Return a `csv.reader` of `lines` with no limit on the field size."""
    csv.field_size_limit(2**31 - 1)
    quoting: Any = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)


def has_literal_quotes(source: TextSource) -> bool:
    """Return whether the quotes in a tab-separated `source` are part of the cells.

    Most programs write TSV without quoting. Then every line has the same number of tabs, and some quote
    is unpaired.
    """
    tab_counts, has_unpaired_quote = set(), False
    with source.open_text() as text:
        while block := text.readlines(2**22):
            lines = pc.utf8_rtrim(pa.array(block), "\r\n")
            lines = lines.filter(pc.not_equal(lines, ""))
            tab_counts |= set(pc.count_substring(lines, "\t").unique().to_pylist())
            if len(tab_counts) > 1:
                return False
            has_unpaired_quote = has_unpaired_quote or not match_regex(lines, _WELL_QUOTED).all()
    return has_unpaired_quote


def find_row_start_lines(source: TextSource, skipped_count: int, separator: str) -> list[int]:
    """Return the first line number of each row, for a file whose rows may span lines.

    Raise InputError for an unclosed quote, which would otherwise absorb the following rows.
    """
    starts = []
    with source.open_text() as text:
        reader = make_csv_reader(
            islice(text, skipped_count, None), separator, has_quotes=source.has_quotes, strict=True
        )
        with suppress(StopIteration):
            while True:
                start = reader.line_num + 1
                try:
                    next(reader)
                except csv.Error:
                    if reader.line_num > start:
                        raise InputError(
                            f"A quote opens on line {skipped_count + start} and is not closed."
                        ) from None
                starts.append(skipped_count + start)
    return starts


def read_delimited_cells(
    path: Path,
    expected_names: Sequence[str],
    encoding: str | None,
    has_header: bool | None,
    keep_blank_rows: bool,
) -> RawTable:
    """Detect the separator and the header of a text file, and return its cells."""
    source = open_source(path, encoding)
    top_lines = _read_top_lines(source)
    if is_arff(top_lines):
        return parse_arff_cells(source)
    if re.match(r'\s*(\[\s*)?\{\s*"|\s*<(!doctype|html|table|\?xml)', "".join(top_lines[:3]), re.I):
        raise InputError("The file holds JSON, HTML or XML; save the table as CSV, Excel or Parquet.")

    hint = re.fullmatch(r'"?sep=(.)"?\s*', top_lines[0], re.I) if top_lines else None
    separator = hint[1] if hint else _find_separator(top_lines, expected_names, ".csv" in path.name.lower())
    if not hint and (separator == " " or (separator == "\t" and _is_space_aligned(top_lines))):
        separator, source = " ", _collapse_source_whitespace(source)
        top_lines = _read_top_lines(source)
    if separator == "\t" and source.has_quotes and has_literal_quotes(source):
        source = replace(source, has_quotes=False)
    reader = make_csv_reader(
        ["\n", *top_lines[1:]] if hint else top_lines, separator, has_quotes=source.has_quotes
    )
    top_rows, end_lines = [], [0]
    for row in islice(reader, HEADER_SEARCH_ROWS):
        top_rows.append(row)
        end_lines.append(reader.line_num)
    header = find_header(top_rows, expected_names, has_header)
    body = [row for row in top_rows[header.first_data_row :] if any(row)]
    names = _infer_column_names(None if header.row is None else top_rows[header.row], body)

    skipped_lines = top_lines[: end_lines[header.first_data_row]]
    width = max(len(names), _find_modal_width(body))
    cells = _parse_body(source, skipped_lines, separator, width, len(names))
    if keep_blank_rows:
        cells = _drop_empty_lines(cells, source)
    notes = (*source.notes, *header.notes, *cells.notes)
    if header.row is not None and len(names) > len(top_rows[header.row]):
        notes += ("Every row has one more field than the header, so the first was read as the row name.",)
    return replace(cells, header=names, notes=notes, encoding=source.encoding, compression=source.compression)


def _read_top_lines(source: TextSource) -> list[str]:
    with source.open_text() as text:
        return [*islice(text, 3), *text.readlines(2**16), *islice(text, 8)]


def _collapse_whitespace(line: str) -> str:
    """Return `line` with one space between fields."""
    return " ".join(_ALIGNED_FIELD.findall(line)) + "\n"


def _collapse_source_whitespace(source: TextSource) -> TextSource:
    """Return `source` with one space between fields, if it contains tabs."""
    with source.open_text() as text:
        content = text.read()
    if "\t" not in content:
        return source
    data = "".join(map(_collapse_whitespace, io.StringIO(content, newline=""))).encode()
    return replace(source, open=partial(pa.BufferReader, data), size=len(data))


def _is_space_aligned(lines: list[str]) -> bool:
    """Return whether `lines` have space-padded numbers and equal whitespace-separated field counts."""
    lines = [line for line in lines[:HEADER_SEARCH_ROWS] if line.strip()]
    aligned_count = sum(bool(re.search(r"\d\.? {2,}-?\.?\d", line)) for line in lines)
    return 2 * aligned_count > len(lines) and len({len(_ALIGNED_FIELD.findall(line)) for line in lines}) == 1


def _drop_empty_lines(cells: RawTable, source: TextSource) -> RawTable:
    """Drop the rows of `cells` that are empty lines in `source`. Keep rows of separators or `""`."""
    empty_indices = find_empty_rows(cells.columns, len(cells.line_numbers))
    if not len(empty_indices):
        return cells
    with source.open_text() as text:
        line_numbers = [
            line_number for line_number, line in enumerate(text, 1) if not line.strip(" \r\n\x00\x1a")
        ]
    is_empty = np.isin(cells.line_numbers, line_numbers)
    is_trailing = np.logical_and.accumulate(is_empty[::-1])[::-1]
    if len(cells.columns) == 1:  # In one column, an interior empty line is a missing value.
        return cells.drop_rows(is_trailing)
    if (is_inner := is_empty & ~is_trailing).any():
        first_line = cells.format_location(int(is_inner.argmax()))
        cells = cells.add_note(
            f"Skipped {format_count(is_inner.sum(), 'empty line')}, first on {first_line}."
        )
    return cells.drop_rows(is_empty)


def _find_modal_width(rows: Sequence[Sequence[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0] if rows else 0


def _find_separator(lines: list[str], expected_names: Sequence[str], has_csv_suffix: bool) -> str:
    """Return the separator that yields `expected_names` and the most rows with equal field counts."""

    def score_separator(separator: str) -> tuple[bool, float]:
        rows = [
            row
            for row in islice(make_csv_reader(lines, separator), HEADER_SEARCH_ROWS)
            if "".join(row).strip()
        ]
        split_rows = [row for row in rows if len(row) > 1]
        if not split_rows:
            return False, 0
        modal_width = _find_modal_width(split_rows)
        consistent_count = sum(len(row) == modal_width for row in split_rows)
        has_expected_name = any(count_expected_names(row, expected_names) for row in split_rows[:30])
        return has_expected_name, (len(split_rows) + consistent_count) / (2 * len(rows))

    scores = {separator: score_separator(separator) for separator in _SEPARATORS}
    best_separator = max(scores, key=scores.__getitem__)
    has_expected_name, consistency = scores[best_separator]
    if has_expected_name:
        return best_separator
    first_line = lines[0].strip('"\r\n') if lines else ""
    is_single_column = (
        lines and len(expected_names) == 1 and count_expected_names([first_line], expected_names)
    )
    if not is_single_column:
        if consistency >= 0.4:
            return best_separator
        if not has_csv_suffix and score_separator(" ")[1] > 0.9:
            return " "
    return "\x1f" if consistency else ","  # One column: no character of its text is a separator.


def _infer_column_names(header: list[str] | None, body: list[list[str]]) -> list[str]:
    """Return `header`, with an empty name added for row names, or numbered names if it is None."""
    width = _find_modal_width(body)
    if header is None:
        return [f"column_{index + 1}" for index in range(width)]
    # R writes no header cell for its row names.
    has_extra_field = len(body) > 2 and all(len(row) == len(header) + 1 for row in body)
    if (
        has_extra_field
        and any(row[-1].strip() for row in body)
        and len({row[0] for row in body}) == len(body)
    ):
        return ["", *header]
    return header


def _parse_body(
    source: TextSource, skipped_lines: list[str], separator: str, width: int, header_width: int
) -> RawTable:
    """Parse the rows after `skipped_lines`. Most have `width` fields, of which `header_width` are named."""
    try:
        table, ragged_rows = _read_arrow_table(source, len("".join(skipped_lines).encode()), separator, width)
    except pa.ArrowInvalid as error:
        # This raises a more specific error for an unclosed quote or a wrong encoding.
        find_row_start_lines(source, len(skipped_lines), separator)
        if "straddl" in str(error):
            raise InputError(LONG_ROW_MESSAGE) from None
        raise
    n_rows = table.num_rows + len(ragged_rows)
    line_numbers = np.arange(n_rows) + len(skipped_lines) + 1
    if len(skipped_lines) + n_rows < source.line_count:
        starts = find_row_start_lines(source, len(skipped_lines), separator)
        line_numbers = np.array(starts) if len(starts) == n_rows else line_numbers

    def make_width_error(row: int, field_count: int) -> InputError:
        return InputError(
            f"Line {line_numbers[row]} has {field_count} fields where the header has {header_width}; "
            f"put quotes around any value that contains {separator!r}."
        )

    rows: dict[int, list[str]] = {
        row_index: next(make_csv_reader([text], separator, has_quotes=source.has_quotes), [])
        for row_index, text in ragged_rows.items()
    }
    for row_index, row in rows.items():
        if "".join(row[header_width:]).strip():
            raise make_width_error(row_index, len(row))
    columns = _merge_ragged_rows(table, rows) if rows else table.columns
    for column in columns[header_width:]:
        if (
            column.null_count < n_rows
            and (has_extra_value := column.to_pandas().fillna("").str.strip() != "").any()
        ):
            raise make_width_error(int(has_extra_value.argmax()), width)

    notes = []
    if short_rows := [
        row_index
        for row_index, row in rows.items()
        if len(row) < header_width and "".join(row).strip(INVISIBLE_CHARACTERS)
    ]:
        notes.append(
            f"Found {format_count(len(short_rows), 'row')} with fewer fields than the header, first on line "
            f"{line_numbers[short_rows[0]]}; the last cells were taken as missing."
        )
    return RawTable([], columns[:header_width], line_numbers, separator, tuple(notes))


def _read_arrow_table(
    source: TextSource, offset: int, separator: str, width: int
) -> tuple[pa.Table, dict[int, str]]:
    """Return the rows that have `width` fields, and the text of the other rows by row index."""
    schema = pa.schema([(str(index), pa.string()) for index in range(width)])
    block_size = min(MAX_BLOCK_BYTES, max(2**22, width * 2**14))  # A block holds many rows at any width.
    ragged_rows: dict[int, str] = {}

    def record_ragged_row(row: Any) -> str:
        ragged_rows[row.number - 1] = row.text
        return "skip"

    def read_stream(use_threads: bool) -> pa.Table:
        stream = source.open()
        stream.read(offset)
        return pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(
                column_names=schema.names, use_threads=use_threads, block_size=block_size
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if source.has_quotes else False,
                newlines_in_values=source.has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=None if use_threads else record_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=schema,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=not source.is_ascii,
            ),
        )

    if offset >= source.size:
        return schema.empty_table(), ragged_rows
    if choose_thread_count(source.size) > 1:
        with suppress(pa.ArrowInvalid):  # Only single-threaded parsing reports the index of a ragged row.
            return read_stream(use_threads=True), ragged_rows
    return read_stream(use_threads=False), ragged_rows


def _merge_ragged_rows(table: pa.Table, rows: dict[int, list[str]]) -> list[pa.ChunkedArray]:
    """Return the columns of `table`, with the ragged `rows` padded and inserted at their indices."""
    width = table.num_columns
    padded = zip(*((row + [""] * width)[:width] for row in rows.values()), strict=True)
    padded_table = pa.table([[cell or None for cell in column] for column in padded], schema=table.schema)
    combined = pa.concat_tables([table, padded_table])
    if min(rows) == table.num_rows:
        return combined.columns
    row_indices = np.concatenate([np.delete(np.arange(combined.num_rows), list(rows)), list(rows)])
    return combined.take(row_indices.argsort()).columns
