"""Read a file into a typed table."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from truefold.core.errors import InputError
from truefold.core.formatting import format_list
from truefold.io.cells import RawTable, choose_thread_count
from truefold.io.column_names import find_column, find_column_and_part, find_columns, normalize_column_name
from truefold.io.csv import read_delimited_cells
from truefold.io.date_formats import to_strptime_format
from truefold.io.dtypes import cast_to_text, convert_column, to_categorical
from truefold.io.excel import read_workbook_cells
from truefold.io.header import drop_non_data_cells, make_unique_names
from truefold.io.number_formats import infer_decimal_mark
from truefold.io.parquet import read_parquet_cells
from truefold.io.roles import convert_groups, convert_target
from truefold.io.schema import ColumnSchema, Schema
from truefold.io.source import extract_table, is_archive
from truefold.io.text import INVISIBLE_CHARACTERS, to_pandas_text
from truefold.io.type_evidence import ParseContext
from truefold.io.write import unescape_formula

_MAX_NOTES = 12


@dataclass(frozen=True)
class TypedTable:
    frame: pd.DataFrame
    schema: Schema
    notes: tuple[str, ...]
    """Messages that must be shown to the user."""


def read_table(
    path: str | os.PathLike[str],
    *,
    expected_names: Sequence[str] = (),
    times: Sequence[str] = (),
    target: str | None = None,
    groups: str | None = None,
    task: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    training_schema: Schema | None = None,
) -> TypedTable:
    """Read a CSV, TSV, ARFF, Excel or Parquet file, or a ZIP archive of one.

    The columns in `expected_names` must exist, and those in `times` must hold times. No two values of
    `target` or `groups` (a name, or `name:part`) are merged; either may be absent unless it is in
    `expected_names`. `task` decides a target that could be numbers or classes, and `header` whether the
    first row holds the names. With `training_schema`, its columns come first, with its names and types;
    the other columns follow as unmodified text.
    """
    header_names = [*expected_names, *times, *(training_schema.names if training_schema else ())]
    cells = read_raw_table(path, expected_names=header_names, header=header, encoding=encoding, sheet=sheet)
    cells = replace(
        cells, arrow=None
    )  # The stored table would retain the columns that type conversion frees.
    return convert_table(
        path,
        cells,
        expected_names=expected_names,
        times=times,
        target=target,
        groups=groups,
        task=task,
        date_format=date_format,
        decimal=decimal,
        training_schema=training_schema,
    )


def convert_table(
    path: str | os.PathLike[str],
    cells: RawTable,
    *,
    expected_names: Sequence[str] = (),
    times: Sequence[str] = (),
    target: str | None = None,
    groups: str | None = None,
    task: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    training_schema: Schema | None = None,
) -> TypedTable:
    """Convert `cells` to a typed table, with the options of `read_table`. This empties `cells.columns`."""
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}.")
    date_format = to_strptime_format(date_format) if date_format else None
    with _wrap_read_errors(path):
        names, rename_notes = make_unique_names(cells.header, [*expected_names, *times])
        for name in expected_names:
            _require_column(names, name)
        time_names = {_require_column(names, name) for name in times}
        target_name, _ = find_column_and_part(names, target) if target else (None, "")
        group_name, group_part = find_column_and_part(names, groups) if groups else (None, "")
        training_columns = _match_training_columns(names, training_schema) if training_schema else {}
        context = ParseContext(
            cells.format_location, cells.separator, decimal or infer_decimal_mark(cells.columns), date_format
        )
        thread_count = (
            choose_thread_count(8 * len(cells.line_numbers) * len(names))
            if len(cells.line_numbers) > 20_000
            else 1
        )
        pending_columns = dict(zip(names, cells.columns, strict=True))
        titles = dict(zip(names, cells.header, strict=True))
        cells.columns.clear()  # Free each column's text as soon as it is converted.

        def convert_named_column(name: str) -> tuple[Any, ColumnSchema, list[str]]:
            reference, column_context = training_columns.get(name), replace(context, notes=[])
            if training_schema and not reference and name not in time_names:
                return to_pandas_text(cast_to_text(pending_columns.pop(name))), ColumnSchema(name, "text"), []
            cells.require_cached_values(titles[name])
            title = reference.name if reference else name
            if name == target_name:
                values, column = convert_target(
                    title, pending_columns.pop(name), column_context, reference, task
                )
            elif name == group_name and name not in time_names and not reference:
                values, column = convert_groups(
                    title, pending_columns.pop(name), column_context, bool(group_part)
                )
            else:
                values, column = convert_column(
                    title, pending_columns.pop(name), column_context, reference, name in time_names
                )
            categories = cells.categories.get(titles[name], ()) if column.kind == "text" else ()
            column = reference or replace(column, categories=categories)
            return to_categorical(values, column.categories), column, column_context.notes

        order = [*training_columns, *(name for name in names if name not in training_columns)]
        with ThreadPoolExecutor(thread_count) as pool:
            results = list(
                pool.map(convert_named_column, order)
                if thread_count > 1
                else map(convert_named_column, order)
            )
        pa.default_memory_pool().release_unused()
        frame = pd.DataFrame({column.name: values for values, column, _ in results})

    notes = [*cells.notes, *rename_notes, *(note for _, _, column_notes in results for note in column_notes)]
    if len(notes) > _MAX_NOTES + 1:
        notes[_MAX_NOTES:] = [f"There are {len(notes) - _MAX_NOTES:,} more notes on other columns."]
    return TypedTable(frame, Schema(tuple(column for _, column, _ in results)), tuple(notes))


def read_raw_table(
    path: str | os.PathLike[str],
    *,
    expected_names: Sequence[str] = (),
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    keep_blank_rows: bool = False,
) -> RawTable:
    """Return the header and the unconverted data rows of a file. The format is detected from content."""
    file = Path(os.path.expanduser(path))
    with _wrap_read_errors(path), ExitStack() as stack:
        if file.is_dir():
            raise InputError("This is a directory; name a CSV, Excel or Parquet file.")
        if not file.is_file():
            raise InputError("This is not a regular file." if file.exists() else "There is no such file.")
        suffix = None
        if is_archive(file):
            file = stack.enter_context(extract_table(file))
            suffix = "".join(file.suffixes) or ".csv"
        with file.open("rb") as stream:
            magic = stream.read(5)
        if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            cells = read_workbook_cells(file, expected_names, sheet, header, keep_blank_rows)
        elif sheet is not None:
            raise InputError("--sheet was given, but the file is not a workbook.")
        elif magic.startswith(b"PAR1") and not magic[4:].decode("latin-1").isprintable():
            cells = read_parquet_cells(file)
        else:
            cells = read_delimited_cells(file, expected_names, encoding, header, keep_blank_rows)
        cells = drop_non_data_cells(cells, keep_blank_rows)
        if not cells.columns or not len(cells.line_numbers):
            raise InputError("The file has a header but no rows of data.")
        return replace(cells, columns=list(cells.columns), suffix=cells.suffix or suffix)


def _require_column(names: list[str], name: str) -> Hashable:
    try:
        return find_column(names, name)
    except InputError as error:
        if re.fullmatch(r"column\d+", normalize_column_name(name)) and "column_1" not in names:
            raise InputError(f"{error} If the first row is data, use --no-header.") from None
        raise


@contextmanager
def _wrap_read_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Convert any read error to a one-line InputError that names `path`."""
    try:
        yield
    except (InputError, MemoryError, OSError, UnicodeError, pa.ArrowInvalid) as error:
        if isinstance(error, InputError):
            reason = str(error)
        elif isinstance(error, MemoryError):
            reason = "The table does not fit in memory; use fewer rows or columns."
        elif isinstance(error, UnicodeError):
            reason = f"The file is not {getattr(error, 'encoding', 'readable')} text; name its --encoding."
        else:
            reason = f"The file cannot be read ({getattr(error, 'strerror', None) or error})."
        raise InputError(" ".join(f"{os.fspath(path)}: {reason}".splitlines())) from None


def _match_training_columns(names: list[str], training_schema: Schema) -> dict[str, ColumnSchema]:
    """Map the file's column `names` to the training columns, in training order."""
    exact_names = set(names) & set(training_schema.names)
    unmatched_names = defaultdict(list)
    for name in names:
        if name not in exact_names:
            unmatched_names[normalize_column_name(name)].append(name)
    matches, missing = {}, []
    for column in training_schema.columns:
        if column.name in exact_names:
            matches[column.name] = column
        elif candidates := unmatched_names.pop(normalize_column_name(column.name), None):
            matches[str(find_column(candidates, column.name))] = column
        else:
            missing.append(column.name)
    if missing:
        raise InputError(
            f"The file lacks {format_list(missing)}, used in training. "
            f"Its columns are {format_list(names, 9)}."
        )
    return matches


def read_model_input(
    path: str | os.PathLike[str],
    training_schema: Schema | None,
    keep: Sequence[str],
    *,
    decimal: str | None = None,
    date_format: str | None = None,
    **layout_options: Any,
) -> tuple[TypedTable, pd.DataFrame]:
    """Return the typed table and its unconverted `keep` columns. Empty rows are kept, for alignment."""
    expected_names = [*keep, *(training_schema.names if training_schema else ())]
    cells = read_raw_table(path, expected_names=expected_names, keep_blank_rows=True, **layout_options)
    table = convert_table(
        path,
        _copy_cells(cells),
        expected_names=keep,
        decimal=decimal,
        date_format=date_format,
        training_schema=training_schema,
    )
    names, _ = make_unique_names(cells.header, ())
    kept_columns = {
        name: _get_stored_values(cells, names.index(str(name))) for name in find_columns(names, keep)
    }
    return table, pd.DataFrame(kept_columns, index=table.frame.index)


def read_predictions(path: str | os.PathLike[str], *, has_text_labels: bool) -> TypedTable:
    """Read a file with a `prediction` column. If the classes are text, that column stays as written."""
    cells = read_raw_table(path, expected_names=["prediction"])
    table = convert_table(path, _copy_cells(cells), expected_names=["prediction"])
    if has_text_labels:  # A class may be named 1.10, 007 or NA.
        (name,) = find_columns(table.schema.names, ["prediction"])
        labels = cast_to_text(cells.columns[table.schema.names.index(str(name))]).to_pylist()
        table.frame[name] = [
            unescape_formula((label or "").strip(INVISIBLE_CHARACTERS)) or None for label in labels
        ]
    return table


def _copy_cells(cells: RawTable) -> RawTable:
    """Return a shallow copy, because `convert_table` empties the list of columns."""
    return replace(cells, columns=list(cells.columns))


def _get_stored_values(cells: RawTable, index: int) -> Any:
    """Return the column at `index` in its stored Parquet type, or else as text."""
    title = cells.header[index]
    cells.require_cached_values(title)
    if cells.arrow is None or cells.arrow.column_names.count(title) > 1:
        return to_pandas_text(cast_to_text(cells.columns[index]))
    stored = cells.arrow[title]
    if pa.types.is_dictionary(stored.type):
        stored = stored.cast(stored.type.value_type)
    if pa.types.is_string_view(stored.type):  # It has no kernel for `take`.
        stored = stored.cast(pa.large_string())
    return pd.arrays.ArrowExtensionArray(stored.take(cells.line_numbers - 1))
