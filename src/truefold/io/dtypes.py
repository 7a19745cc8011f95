"""Infer the type of a column from all of its cells, and convert them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from truefold.core.formatting import quote_value
from truefold.io import datetimes, label_variants, number_formats
from truefold.io.datetimes import resolve_numeric_times
from truefold.io.number_formats import NO_UNIT, require_fractions
from truefold.io.numbers import convert_numbers
from truefold.io.schema import ColumnSchema
from truefold.io.text import (
    SPREADSHEET_ERRORS,
    STANDARD_NA_TOKENS,
    FactorizedText,
    is_arrow_text,
    match_regex,
    to_pandas_text,
)
from truefold.io.type_evidence import ParseContext, TextColumn, TypedColumn
from truefold.io.write import is_formula, unescape_formula


def convert_column(
    name: str, cells: pa.ChunkedArray, context: ParseContext, reference: ColumnSchema | None, is_time: bool
) -> TypedColumn:
    """Return the values and schema of a column. `reference` is its schema in training, if any."""
    values, column = _convert_cells(name, cells, context, reference, is_time)
    if is_time and not reference and column.kind == "number":
        texts = FactorizedText.from_arrow(cells).values if is_arrow_text(cells) else None
        dates, date_format = resolve_numeric_times(values, name, texts)
        if date_format:
            return dates, ColumnSchema(name, "date", date_format=date_format)
    return values, column


def _convert_cells(
    name: str, cells: pa.ChunkedArray, context: ParseContext, reference: ColumnSchema | None, is_time: bool
) -> TypedColumn:
    column_type = reference.kind if reference else None
    if column_type == "empty":
        if (
            cells.null_count < len(cells)
            and convert_column(name, cells, context, None, False)[1].kind != "empty"
        ):
            context.notes.append(
                f"Column {quote_value(name)} was empty in training, so its values are not used."
            )
        return np.full(len(cells), np.nan), ColumnSchema(name, "empty")
    can_be_number = column_type in (None, "number") and not (is_time and context.date_format)
    if not is_arrow_text(cells):
        stored = _convert_stored_type(name, cells)
        if stored and column_type in (None, stored[1].kind) and (can_be_number or stored[1].kind != "number"):
            return stored
        cells = cast_to_text(cells)
    if can_be_number:
        known_decimal = context.decimal or (reference.decimal if reference else None)
        decimal = known_decimal or (None if context.separator == ";" else ".")
        if (values := number_formats.try_cast_numbers(cells, decimal)) is not None:
            confirmed_decimal = decimal if (values[:1000] % 1 > 0).any() else context.decimal
            require_fractions(values, reference)
            return values, ColumnSchema(name, "number", confirmed_decimal, units=NO_UNIT)
    return _convert_text(TextColumn(name, FactorizedText.from_arrow(cells), context, reference), is_time)


def cast_to_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(cells.type):  # Codes stored as floats have neither a point nor an exponent.
        is_integer = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        digits = pc.if_else(is_integer, cells, None).cast(pa.int64()).cast(pa.string())
        return pc.if_else(pc.is_nan(cells), None, pc.coalesce(digits, cells.cast(pa.string())))
    return cells if is_arrow_text(cells) else cells.cast(pa.string())


def to_categorical(values: Any, categories: tuple[str, ...]) -> Any:
    """Convert `values` to a categorical with the codes of `categories`, appending unseen categories."""
    if not categories:
        return values
    categorical = pd.Categorical(values)
    return categorical.set_categories(list(dict.fromkeys([*categories, *categorical.categories])))


def _convert_stored_type(name: str, cells: pa.ChunkedArray) -> TypedColumn | None:
    """Convert a column whose type the file stores, or return None if it must be parsed as text."""
    if pc.all(pc.is_null(cells, nan_is_null=True)).as_py():
        return None
    if pa.types.is_boolean(cells.type):
        return _to_booleans(cells.cast(pa.float64()).to_numpy()), ColumnSchema(name, "boolean")
    values = cells.to_numpy()
    if values.dtype.kind == "M":
        return values.astype("datetime64[us]"), ColumnSchema(name, "date")
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    if np.isinf(values).any() or (
        pa.types.is_integer(cells.type) and np.nanmax(np.abs(values)) >= number_formats.MAX_EXACT_INTEGER
    ):
        return None
    return number_formats.downcast_integers(values), ColumnSchema(name, "number", units=NO_UNIT)


def _to_booleans(values: np.ndarray) -> np.ndarray:
    missing = np.isnan(values)
    return np.where(missing, np.nan, (values == 1).astype(object)) if missing.any() else values == 1


def _convert_text(column: TextColumn, is_time: bool) -> TypedColumn:
    """Convert `column` to its training type, or else to the first type that parses its values."""
    if column.reference:
        converters = {
            "number": convert_numbers,
            "boolean": _convert_booleans,
            "date": _convert_times,
            "text": convert_labels,
        }
        return converters[column.reference.kind](column) or convert_labels(column)
    if is_time:
        return (not column.context.date_format and convert_numbers(column, strict=True)) or _convert_times(
            column
        )
    cells = column.cells
    if not column.present.any() and (
        len(cells.values) < 2 or cells.is_in(SPREADSHEET_ERRORS + STANDARD_NA_TOKENS).all()
    ):
        column.report_na_tokens()
        return np.full(len(cells.codes), np.nan), ColumnSchema(column.name, "empty")
    if not match_regex(cells.short_values, r"(?i)\pN|inf").any():  # no dates or numbers
        return _convert_booleans(column) or convert_labels(column)
    return (
        _convert_booleans(column)
        or _convert_dates(column)
        or convert_numbers(column)
        or convert_labels(column)
    )


def _convert_booleans(column: TextColumn) -> TypedColumn | None:
    is_true = column.cells.is_in(["true", "yes", "1", "1.0"] if column.reference else ["true"])
    is_false = column.cells.is_in(["false", "no", "0", "0.0"] if column.reference else ["false"])
    # In a column of true and false, a word such as "unknown" is a third category.
    missing = (
        ~column.present if column.reference else column.cells.is_in(SPREADSHEET_ERRORS + STANDARD_NA_TOKENS)
    )
    if (invalid := ~(is_true | is_false | missing)).any():
        if column.reference:
            raise column.make_mismatch_error("true or false", invalid)
        return None
    column.report_na_tokens()
    values = column.cells.expand_to_rows(np.where(missing, np.nan, is_true), np.nan)
    return _to_booleans(values), ColumnSchema(column.name, "boolean")


def _convert_times(column: TextColumn) -> TypedColumn:
    """Convert a column that must hold times, or raise InputError."""
    preferred_format = column.reference.date_format if column.reference else None
    if column.reference and (typed := _convert_dates(column)):
        return typed
    values, date_format = datetimes.parse_time_column(
        column.cells,
        column.name,
        column.context.format_location,
        column.context.date_format,
        preferred_format,
    )
    if column.reference and not date_format:
        if column.present.any():
            raise column.make_mismatch_error("dates", column.present)
        values = np.full(len(values), np.datetime64("NaT", "us"))
    column.report_na_tokens()
    return values, ColumnSchema(
        column.name, "date" if values.dtype.kind == "M" else "number", date_format=date_format
    )


def _convert_dates(column: TextColumn) -> TypedColumn | None:
    """Return `column` as dates, or None if they are ambiguous or too many values are invalid."""
    values = column.cells.values.filter(column.present)
    preferred_format = column.reference.date_format if column.reference else None
    parses = datetimes.find_date_parses(
        values, column.context.date_format, preferred_format, allow_partial=False
    )
    if not parses:
        return None
    invalid = column.present.copy()
    invalid[column.present] = parses[0].is_unparsed
    if not column.is_rare(invalid, 0.02):
        if column.compute_fraction(invalid) < 0.5 and not column.reference:
            column.add_note(
                f"was kept as text, since it has {column.format_example(invalid)} among its dates."
            )
        return None
    if len(parses) > 1:
        if not column.reference:
            ambiguity_message = datetimes.format_date_ambiguity(column.name, values, parses)
            column.context.notes.append(
                f"{ambiguity_message}, so they were kept as text; say which with --date-format."
            )
        return None
    column.report_na_tokens(invalid)
    dates = datetimes.expand_dates(column.cells, column.present, parses[0])
    return dates, ColumnSchema(column.name, "date", date_format=parses[0].formats[0])


def convert_labels(
    column: TextColumn,
    find_variants: Callable[[Mapping[str, int]], dict[str, str]] = label_variants.find_label_variants,
) -> TypedColumn:
    """Return `column` as text. `find_variants` maps each variant of a label to its canonical form."""
    errors = column.cells.is_in(SPREADSHEET_ERRORS)
    column.report_missing(errors)
    if not column.reference and (na_tokens := column.cells.is_in(STANDARD_NA_TOKENS)).any():
        column.add_note(
            f"has {column.format_example(na_tokens)}, kept as a label; only an empty cell is missing in text."
        )
    values, stored_labels = _unescape_values(column.cells.values), ()
    has_few_labels = len(values) <= label_variants.MAX_LABELS
    if column.reference.labels if column.reference else has_few_labels:
        labels = values.to_pylist()
        if column.reference:
            replacements = label_variants.match_known_labels(labels, column.reference.labels)
        else:
            replacements = find_variants(dict(zip(labels, column.cells.counts.tolist(), strict=True)))
        if replacements:
            variant, canonical = next(iter(replacements.items()))
            column.add_note(
                "has labels spelled in several ways; "
                f"{quote_value(variant)} was read as {quote_value(canonical)}."
            )
            values = pa.array([replacements.get(label, label) for label in labels], values.type)
        valid_labels = set(values.filter(~errors).to_pylist())
        stored_labels = tuple(
            sorted(label for label in valid_labels if len(label) <= label_variants.MAX_LABEL_LENGTH)
        )
    codes = column.cells.expand_to_rows(np.where(errors, -1, np.arange(len(values))), -1)
    return to_pandas_text(values).take(codes, allow_fill=True), ColumnSchema(
        column.name, "text", labels=stored_labels
    )


def _unescape_values(values: pa.Array) -> pa.Array:
    """Reverse `escape_formula` if every formula in `values` is escaped, so that no two values merge."""
    if not match_regex(values, r"^'\s*[-+=@]").any() or any(map(is_formula, texts := values.to_pylist())):
        return values
    return pa.array([unescape_formula(text) for text in texts], values.type)
