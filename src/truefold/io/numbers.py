"""Decide whether a text column holds numbers, or labels and codes that resemble numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truefold.core.errors import InputError
from truefold.core.formatting import quote_value
from truefold.io import number_formats
from truefold.io.number_formats import find_main_unit, get_units, match_training_unit, require_fractions
from truefold.io.schema import ColumnSchema
from truefold.io.text import match_regex
from truefold.io.type_evidence import CENSORED_PATTERN, TextColumn, TypedColumn

MAX_NUMERIC_LABELS = 20  # A column with at most this many distinct numbers may hold labels.


def convert_numbers(column: TextColumn, strict: bool = False) -> TypedColumn | None:
    """Return `column` as numbers, or None if it is not numeric. `strict` allows no invalid value."""
    values = column.cells.short_values
    if (
        not column.reference
        and column.compute_fraction(column.present & match_regex(values, r"(?i)^\D{0,6}\d|^.?inf")) <= 0.5
    ):
        return None
    if column.censored.any():
        values = pc.replace_substring_regex(values, CENSORED_PATTERN, r"\1\2")
    parsed = number_formats.parse_numbers(values)
    units = get_units(parsed)
    unit = find_main_unit(column, units)
    if column.reference and column.reference.units:
        valid = parsed.valid & match_training_unit(column, units, column.reference.units)
    else:
        valid = parsed.valid & ((units == "") | (units == unit))
    invalid, censored = column.present & ~valid, column.censored & valid
    if column.reference:
        if not column.is_rare(invalid, 0.05):
            raise column.make_mismatch_error("numbers", invalid)
    elif (
        (strict and (invalid | censored).any())
        or (censored.any() and (valid & ~censored).sum() <= MAX_NUMERIC_LABELS)  # 0, 1, 2 and 3+ are labels.
        or _contains_codes(column, valid, invalid)
        or not _is_mostly_numeric(column, valid, invalid)
    ):
        return None

    decimal = _resolve_decimal_mark(column, parsed)
    per_value = np.where(valid, parsed.select_values(decimal), np.nan)
    if not unit:
        require_fractions(per_value, column.reference)
    column.report_na_tokens(invalid)
    if censored.any():
        column.add_note(f"has the censored value {column.format_example(censored)}, read as its bound.")
    if unit and not number_formats.is_unit_symbol(unit):
        column.add_note(f"was read as numbers, without the unit {quote_value(unit)}.")
    if unit == "%" and (is_unitless := valid & (units == "") & (per_value != 0)).any():
        column.add_note(
            "has percentages, read as fractions, "
            f"but also {column.format_example(is_unitless)}, read as written."
        )
    if (infinite := np.isinf(per_value)).any():
        column.add_note(f"has {column.format_example(infinite)}, which is infinite.")
    schema_column = ColumnSchema(
        column.name, "number", decimal, units=(unit, *sorted(set(units) - {unit, ""}))
    )
    return number_formats.downcast_integers(column.cells.expand_to_rows(per_value, np.nan)), schema_column


def _contains_codes(column: TextColumn, valid: np.ndarray, invalid: np.ndarray) -> bool:
    """Return whether the integers in `column` are codes rather than quantities.

    Evidence is a leading zero (007), a suffix (136A beside 136), a range (50-) or too many digits for a
    float.
    """
    values, counts = column.cells.values, column.cells.counts
    if match_regex(values.filter(valid), "[.,]").any():
        return False
    long_integers = values.filter(match_regex(values, r"^-?\d{16,}$")).cast(pa.float64()).to_numpy()
    is_alphanumeric = (
        invalid
        & match_regex(values, r"^(?:[A-Z]+|[a-z])?[-/]?\d[A-Z\d/-]*[a-z]?$")
        & match_regex(values, r"\pL")
    )
    return bool(
        match_regex(values, number_formats.ZERO_PADDED_PATTERN).any()
        or (np.abs(long_integers) >= number_formats.MAX_EXACT_INTEGER).any()
        or counts[is_alphanumeric].sum() > max(1, counts[invalid].sum() / 2)
        or (valid.sum() <= MAX_NUMERIC_LABELS and column.compute_fraction(match_regex(values, r"\d-$")) > 0.5)
    )


def _is_mostly_numeric(column: TextColumn, valid: np.ndarray, invalid: np.ndarray) -> bool:
    """Return whether the `invalid` values are rare enough to be entry errors rather than labels."""
    if column.compute_fraction(valid) <= 0.5:
        return False
    has_many_values = valid.sum() > MAX_NUMERIC_LABELS
    if column.is_rare(invalid, 0.05 if has_many_values else 0) or (has_many_values and invalid.sum() <= 3):
        return True
    if has_many_values or column.compute_fraction(invalid) < 0.05:
        column.add_note(f"was kept as text, since it has {column.format_example(invalid)} among its numbers.")
    return False


def _resolve_decimal_mark(column: TextColumn, parsed: number_formats.ParsedNumbers) -> str | None:
    """Return the decimal mark of `column`, or None if it is irrelevant. Raise InputError if ambiguous."""
    confirmed_marks = [mark for mark, votes in parsed.count_decimal_mark_matches().items() if votes]
    if "," in confirmed_marks and column.context.decimal == ".":
        column.add_note(
            f"has {column.format_example(parsed.valid & np.isnan(parsed.point))}, read with a decimal comma."
        )
    if len(confirmed_marks) == 1:
        return confirmed_marks[0]
    known_mark = column.context.decimal or (column.reference.decimal if column.reference else None)
    if known_mark or not (ambiguous := parsed.ambiguous).any():
        return known_mark
    row, value = column.cells.find_first_row(ambiguous)
    has_commas = (ambiguous & match_regex(column.cells.values, ",")).any()
    if not confirmed_marks and not has_commas and column.context.separator != ";":
        return "."
    if not confirmed_marks and column.context.separator == ",":
        column.add_note(
            f"has values like {quote_value(value)}, read as thousands; if not, use --decimal ','."
        )
        return "."
    raise InputError(
        f"In column {quote_value(column.name)}, {quote_value(value)} on "
        f"{column.context.format_location(row)} could have decimals or thousands; "
        "name the decimal mark with --decimal '.' or --decimal ','."
    )
