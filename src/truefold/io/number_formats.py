"""Parse formatted numbers and their units: 1234.5, 1.234,5, $1,234.50, (12), 12%."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from truefold.core.errors import InputError
from truefold.core.formatting import quote_value
from truefold.io.schema import ColumnSchema
from truefold.io.text import STANDARD_NA_TOKENS, is_arrow_text, match_regex, to_bool_mask
from truefold.io.type_evidence import TextColumn

MAX_EXACT_INTEGER = 2**53
ZERO_PADDED_PATTERN = r"^0\d+$"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|INR|Rs\.?|kr\.?|zł)"
_NUMBER_PATTERN = (
    rf"^(?P<open>\(?)(?P<sign>[-+]?) ?(?P<before>{_CURRENCY}?) ?(?P<inner>[-(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<power>(?:[eE][-+]?\d+)?)"
    rf" ?(?P<after>(?:{_CURRENCY}|%|[\pL°][\pL/²³°]*)?)(?P<close>[-)]?)$"
)
_ONE = pa.scalar(1, pa.int32())
_SEPARATOR_SWAP_TABLE = bytes.maketrans(b".,", b",.")
_COMMON_NA_TOKENS = pa.array(["NaN", *STANDARD_NA_TOKENS, *map(str.upper, STANDARD_NA_TOKENS)])
NO_UNIT = ("",)
_MIN_DISTINCT_VALUES = 11  # Fewer values with a word (3 stars) are labels.
_MAGNITUDES = {"k", "m", "mn", "b", "bn", "million", "billion"}
_SYNONYMS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "JPY": "¥"}


def _build_digits_pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{thousands}' ]\d{{3}})+|(?:,\d\d)+[{thousands}]\d{{3}})"
    return rf"^(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)$"


_DIGITS_PATTERNS = {".": _build_digits_pattern(".", ","), ",": _build_digits_pattern(",", ".")}


@dataclass(frozen=True)
class ParsedNumbers:
    """Each value parsed with a decimal point and with a decimal comma; NaN where parsing fails."""

    point: np.ndarray
    comma: np.ndarray
    units: np.ndarray
    """The currency, percent sign or word beside each number, or an empty string."""

    @property
    def valid(self) -> np.ndarray:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def ambiguous(self) -> np.ndarray:
        return ~np.isnan(self.point) & ~np.isnan(self.comma) & (self.point != self.comma)

    def count_decimal_mark_matches(self) -> dict[str, int]:
        """Return, for each decimal mark, the number of values that parse with that mark only."""
        valid = self.valid
        return {
            ".": int((valid & np.isnan(self.comma)).sum()),
            ",": int((valid & np.isnan(self.point)).sum()),
        }

    def select_values(self, decimal: str | None) -> np.ndarray:
        preferred, fallback = (self.comma, self.point) if decimal == "," else (self.point, self.comma)
        return np.where(np.isnan(preferred), fallback, preferred)


def try_cast_numbers(column: pa.ChunkedArray, decimal: str | None) -> np.ndarray | None:
    """Cast a column of unformatted numbers directly, or return None if it needs `parse_numbers`.

    If `decimal` is None, only integers are cast.
    """
    if column.null_count == len(column):
        return None
    if decimal is None and pc.any(pc.match_substring(column, ".")).as_py():
        return None
    normalize = _swap_separators if decimal == "," else lambda cells: cells
    head = _try_cast_column(normalize(column.slice(0, 64)), pa.float64())
    numbers = None if head is None else _try_cast_column(normalize(column), pa.float64())
    if numbers is None:
        return None
    values = numbers.to_numpy()
    if not np.fmin.reduce(values) > -MAX_EXACT_INTEGER or not np.fmax.reduce(values) < MAX_EXACT_INTEGER:
        return None
    if not (np.abs(np.modf(values[:64])[0]) > 0).any():
        padded = pc.and_(pc.starts_with(column, "0"), pc.greater(pc.binary_length(column), _ONE))
        if (
            pc.any(padded).as_py()
            and pc.any(pc.match_substring_regex(column.filter(padded), ZERO_PADDED_PATTERN)).as_py()
        ):
            return None
    return downcast_integers(values)


def _swap_separators(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Swap commas and points in the raw buffers of `column`."""
    chunks = []
    for chunk in column.chunks:
        validity, offsets, text = chunk.buffers()
        swapped = pa.py_buffer(text.to_pybytes().translate(_SEPARATOR_SWAP_TABLE)) if text else text
        chunks.append(
            pa.Array.from_buffers(chunk.type, len(chunk), [validity, offsets, swapped], offset=chunk.offset)
        )
    return pa.chunked_array(chunks, column.type)


def _try_cast_column(column: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray | None:
    """Cast `column` with common NA tokens as nulls, or return None if that fails."""
    try:
        return column.cast(data_type)
    except pa.ArrowInvalid:
        is_na_token = pc.is_in(column, _COMMON_NA_TOKENS)
        if pc.any(is_na_token).as_py():
            return _try_cast_column(pc.if_else(is_na_token, None, column), data_type)
        return None


def downcast_integers(values: np.ndarray) -> np.ndarray:
    """Return `values` as int64 if all are integers, so that the dtype is independent of the file format."""
    if values.dtype.kind == "f":
        for subset in (values[:16], values):
            if not ((np.abs(subset) < MAX_EXACT_INTEGER) & (subset == np.floor(subset))).all():
                return values
    return values.astype(np.int64, copy=False)


def parse_numbers(values: pa.Array) -> ParsedNumbers:
    """Parse the text `values` with both decimal marks, and extract their units."""
    if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        values = pc.replace_substring_regex(values, "[\u2010-\u2013\u2212]", "-")
        values = pc.replace_substring_regex(values, "[’\u00a0\u202f]", "'")
        is_full_width = pc.match_substring_regex(values, "[\uff01-\uff5e]")
        values = pc.if_else(is_full_width, pc.utf8_normalize(values, "NFKC"), values)
    matches = pc.extract_regex(values.cast(pa.string()), _NUMBER_PATTERN)
    groups = {
        field.name: column.fill_null("")
        for field, column in zip(matches.type, matches.flatten(), strict=True)
    }

    signs = pc.binary_join_element_wise(
        groups["open"], groups["sign"], groups["inner"], "0", groups["close"], ""
    )
    negative = to_bool_mask(pc.is_in(signs, pa.array(["-0", "0-", "(0)"])))
    has_valid_sign = negative | to_bool_mask(pc.is_in(signs, pa.array(["0", "+0"])))
    # Shifting the exponent keeps 12.3% exactly 0.123.
    percent = pc.equal(groups["after"], "%")
    has_exponent = pc.not_equal(groups["power"], "")
    exponent = pc.if_else(has_exponent, groups["power"], pc.if_else(percent, "e-2", ""))
    scale = np.where(negative, -1.0, 1.0) * np.where(to_bool_mask(pc.and_(percent, has_exponent)), 0.01, 1)

    def parse_with_decimal(decimal: str) -> np.ndarray:
        digits = pc.if_else(
            match_regex(groups["digits"], _DIGITS_PATTERNS[decimal]) & has_valid_sign, groups["digits"], None
        )
        for thousands in {".", ",", "'", " "} - {decimal}:
            digits = pc.replace_substring(digits, thousands, "")
        text = pc.binary_join_element_wise(pc.replace_substring(digits, ",", "."), exponent, "")
        numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False) * scale
        numbers[infinite] = values.filter(infinite).cast(pa.float64())
        return numbers

    infinite = match_regex(values, r"(?i)^[-+]?inf(inity)?$")
    units = pc.binary_join_element_wise(groups["before"], groups["after"], "").to_numpy(zero_copy_only=False)
    return ParsedNumbers(parse_with_decimal("."), parse_with_decimal(","), units)


def is_unit_symbol(unit: str) -> bool:
    return bool(match_regex(pa.array([unit]), rf"^(?:{_CURRENCY}|%)$")[0])


def infer_decimal_mark(columns: Sequence[pa.ChunkedArray]) -> str | None:
    """Return the dominant decimal mark in samples from the start, middle and end of `columns`, or None."""
    columns = [column for column in columns if is_arrow_text(column)][:500]
    if not columns:
        return None
    row_count, slice_length = len(columns[0]), max(4, 2000 // len(columns))
    slices = (
        [(0, row_count)]
        if row_count <= 3 * slice_length
        else [(0, slice_length), (row_count // 2, slice_length), (row_count - slice_length, slice_length)]
    )
    chunks = [chunk for column in columns for span in slices for chunk in column.slice(*span).chunks]
    sample = pa.concat_arrays([chunk.cast(pa.string()) for chunk in chunks]).drop_null()
    sample = pc.utf8_trim_whitespace(sample.filter(pc.match_substring_regex(sample, r"\d[.,]\d")))
    votes = parse_numbers(sample).count_decimal_mark_matches()
    return next((mark for mark, count in votes.items() if count > 0.9 * sum(votes.values())), None)


def get_units(parsed: ParsedNumbers) -> np.ndarray:
    """Return the unit of each value, with one name for `$` and `USD`, or `year` and `years`."""
    codes, units = pd.factorize(np.where(parsed.valid, parsed.units, ""))
    singulars = {f"{unit}s": unit for unit in units if len(unit) > 1}
    return np.array([_SYNONYMS.get(unit) or singulars.get(unit, unit) for unit in units], object)[codes]


def find_main_unit(column: TextColumn, units: np.ndarray) -> str:
    """Return the unit that the numbers are in, or an empty string."""
    has_unit = units != ""
    if not has_unit.any():
        return ""
    codes, names = pd.factorize(units[has_unit])
    unit = str(names[np.bincount(codes, column.cells.counts[has_unit]).argmax()])
    if is_unit_symbol(unit):
        return unit
    mask = units == unit
    is_word = unit.islower() or "°" in unit or match_regex(column.cells.values.filter(mask), r"\d ").all()
    # In a column that also has 950, the k of 1.2k is a magnitude and not a unit.
    is_dominant = column.compute_fraction(mask) >= (1 if unit.lower() in _MAGNITUDES else 0.5)
    return (
        unit if is_word and is_dominant and (column.reference or mask.sum() >= _MIN_DISTINCT_VALUES) else ""
    )


def match_training_unit(column: TextColumn, units: np.ndarray, training_units: tuple[str, ...]) -> np.ndarray:
    """Return a mask of the `units` that are empty or match training. Raise InputError for a new unit.

    `training_units` holds the main unit, then any others, whose values were missing in training too.
    """
    expected = training_units[0]
    if expected:
        is_expected = np.array([_is_same_unit(unit, expected) for unit in units], bool) | (units == "")
        unexpected = ~is_expected & ~np.isin(units, training_units)
    else:
        unit = find_main_unit(column, units)
        is_currency = unit != "%" and is_unit_symbol(unit)  # Plain amounts may be in any one currency.
        is_expected = (units == "") | ((units == unit) & is_currency)
        unexpected = ~is_expected & (units == unit) & (unit not in training_units)
    if unexpected.any():
        expected_description = f"numbers in {quote_value(expected)}" if expected else "numbers without a unit"
        raise column.make_mismatch_error(expected_description, unexpected)
    return is_expected


def require_fractions(values: np.ndarray, reference: ColumnSchema | None) -> None:
    """Raise InputError if `reference` is a percentage column and most `values` exceed 1 in magnitude.

    A training value of 12% was parsed as 0.12, so an unmarked 12 would be on another scale.
    """
    if (
        reference
        and reference.units[:1] == ("%",)
        and 2 * (np.abs(values) > 1).sum() > np.isfinite(values).sum()
    ):
        raise InputError(
            f"Column {quote_value(reference.name)} held percentages in training, but has numbers above 1 "
            "without '%'; add the percent sign."
        )


def _is_same_unit(unit: str, expected: str) -> bool:
    if min(len(unit), len(expected)) < 2 or {unit[0], expected[0]} == {"m", "M"}:  # milli and mega
        return unit == expected
    return unit.lower().removesuffix("s") == expected.lower().removesuffix("s")
