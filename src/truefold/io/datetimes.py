"""Convert time columns, from a file or from memory, to values that sort chronologically.

This includes dates that are written as numbers with another sort order: 03.2021, 31012021, 2021.10.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from truefold.core.errors import InputError
from truefold.core.formatting import quote_value
from truefold.io.date_formats import NAT, ParsedDates, parse_dates, parse_with_format, to_strptime_format
from truefold.io.number_formats import downcast_integers
from truefold.io.text import NA_TOKENS, FactorizedText, match_regex

MONTH_DOT_YEAR = "%m.%Y"
_MIN_YEAR, _MAX_YEAR = 1900, 2100
_NUMERIC_DTYPES = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_MAX_SHORT_YEAR_SPAN = np.timedelta64(90 * 365, "D")


def resolve_numeric_times(
    numbers: np.ndarray, name: str, texts: pa.Array | None = None
) -> tuple[np.ndarray, str | None]:
    """Return `numbers`, or the dates that they encode and their format. Raise InputError if ambiguous.

    `texts` are the distinct cells that `numbers` were parsed from, if any.
    """
    distinct = pd.unique(numbers[np.isfinite(numbers)])
    if texts is not None and match_regex(texts, r"^\d{16,}$").sum() > len(distinct):
        raise InputError(f"Column {quote_value(name)} has integers that are too long to be ordered exactly.")
    if len(distinct) < 2:
        return numbers, None
    if distinct.min() >= 1 and distinct.max() < 54:
        periods, years = _split_decimals(distinct, 4)
        are_years = _is_in_year_range(years) and (years % 100).any()  # 3.19 is not March 1900.
        if are_years and periods.max() <= 12:
            periods, years = _split_decimals(numbers, 4)
            months = ((years - 1970) * 12 + periods - 1).astype("timedelta64[M]")
            return (np.datetime64("1970-01") + months).astype("datetime64[us]"), MONTH_DOT_YEAR
        if (are_years and np.ptp(years)) or _has_short_year_suffix(distinct):
            raise _make_order_error(name, distinct[0], "%m.%y")
    if date_format := _find_year_last_format(distinct):
        raise _make_order_error(name, int(distinct[0]), date_format)
    if texts is not None:
        _require_decimal_notation(texts, name)
    return numbers, None


def _split_decimals(numbers: np.ndarray, digit_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the integer parts, and the first `digit_count` decimals as numbers: NaN if there are more."""
    fractions, integers = np.modf(numbers.astype(float))
    scaled = fractions * 10**digit_count
    return integers, np.where(np.abs(scaled - scaled.round()) < 0.01, scaled.round(), np.nan)


def _is_in_year_range(numbers: np.ndarray) -> bool:
    return bool(((numbers >= _MIN_YEAR) & (numbers <= _MAX_YEAR)).all())


def _has_short_year_suffix(distinct: np.ndarray) -> bool:
    """Return whether `distinct` encodes all twelve months with consecutive two-digit years, as in 3.21."""
    months, years = _split_decimals(distinct, 2)
    years = np.unique(years)
    are_consecutive = 1 < len(years) < 50 and years[0] > 1 and (np.diff(years) == 1).all()
    return bool(are_consecutive and set(months) == set(range(1, 13)))


def _find_year_last_format(distinct: np.ndarray) -> str | None:
    """Return the date format of integers such as 31012021, if their numeric order is not chronological."""
    if distinct.min() < 10**4 or distinct.max() >= 32 * 10**6 or not _is_in_year_range(distinct % 10**4):
        return None
    if (distinct % 1).any():
        return None
    ascending = pd.Series(np.sort(distinct).astype(int)).astype(str)
    for date_format, width in (("%m%Y", 6), ("%d%m%Y", 8), ("%m%d%Y", 8)):
        dates = pd.to_datetime(ascending.str.zfill(width), format=date_format, errors="coerce")
        if not dates.hasnans and not dates.is_monotonic_increasing:
            return date_format
    return None


def _require_decimal_notation(texts: pa.Array, name: str) -> None:
    """Raise InputError if the point in `texts` appears to separate two fields of a date."""
    if (padded := match_regex(texts, r"^0\d\.\d\d$")).any():
        raise _make_order_error(name, texts.filter(padded)[0].as_py(), "%m.%y")
    # A counter after the point goes from 9 to 10, and unlike decimals it has no 01 to 09.
    two_digits = match_regex(texts, r"^\d+\.1[012]$")
    if (
        two_digits.any()
        and match_regex(texts, r"\.9$").any()
        and not match_regex(texts, r"\.0|\.\d{3}").any()
    ):
        raise _make_order_error(name, texts.filter(two_digits)[0].as_py(), "%Y.%m")


def _make_order_error(name: str, value: object, date_format: str) -> InputError:
    return InputError(
        f"The times in column {quote_value(name)}, such as {quote_value(value)}, could be numbers or dates, "
        f"which sort differently; write them as YYYY-MM-DD, or give a --date-format such as {date_format}."
    )


def to_times(values: Any, name: str, date_format: str | None = None) -> np.ndarray:
    """Convert `values` to datetimes (UTC if timezone-aware) or numeric times; NaT or NaN if missing."""
    date_format = to_strptime_format(date_format) if date_format else None
    if getattr(values, "ndim", 1) != 1:
        raise InputError(f"{quote_value(name)} must be one column of times.")
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    series = values.to_pandas() if isinstance(values, pa.Array | pa.ChunkedArray) else pd.Series(values)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    series = series.infer_objects()
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    inferred_dtype = pd.api.types.infer_dtype(series.dropna(), skipna=True)
    if series.dtype.kind == "M" or inferred_dtype in ("datetime", "datetime64"):
        timestamps = pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy()
        return timestamps if timestamps.dtype == "datetime64[ns]" else timestamps.astype("datetime64[us]")
    if series.dtype.kind == "m":
        return series.dt.total_seconds().to_numpy(float, na_value=np.nan)
    if inferred_dtype in _NUMERIC_DTYPES:
        is_integer = inferred_dtype == "integer" and not series.hasnans
        numbers = (
            series.to_numpy(np.int64)
            if is_integer
            else pd.to_numeric(series).to_numpy(float, na_value=np.nan)
        )
        if not date_format:
            return resolve_numeric_times(numbers, name)[0]
        column = pa.array(numbers, from_pandas=True).cast(pa.string())
    else:
        column = pa.array(series.astype(str).where(series.notna()), pa.large_string(), from_pandas=True)
    return parse_time_column(
        FactorizedText.from_arrow(column), name, lambda row: f"row {row + 1}", date_format
    )[0]


def parse_time_column(
    cells: FactorizedText,
    name: str,
    format_location: Callable[[int], str],
    date_format: str | None,
    preferred_format: str | None = None,
) -> tuple[np.ndarray, str | None]:
    """Return the time of each row, and the format if they are dates. Raise InputError if ambiguous."""
    present = ~cells.is_in(NA_TOKENS)
    values = cells.values.filter(present)
    # A spreadsheet stores 10.2020 as 10.202, which only `resolve_numeric_times` reads.
    parses = find_date_parses(
        values,
        date_format,
        None if preferred_format == MONTH_DOT_YEAR else preferred_format,
        allow_partial=True,
    )
    if not parses and match_regex(values, r"^[-+]?\d+(\.\d+)?$").all():
        texts = pc.if_else(present, cells.values, None).take(pa.array(cells.codes, mask=cells.codes < 0))
        numbers = pd.to_numeric(texts.to_numpy(zero_copy_only=False))
        numbers = downcast_integers(numbers) if numbers.dtype.kind == "i" else numbers.astype(float)
        return resolve_numeric_times(numbers, name, values)
    is_unparsed = present.copy()
    is_unparsed[present] = parses[0].is_unparsed if parses else True
    if is_unparsed.any():
        row, value = cells.find_first_row(is_unparsed)
        raise InputError(
            f"Column {quote_value(name)} must hold times, but {format_location(row)} has "
            f"{quote_value(value)}; correct it, or give the format with --date-format."
        )
    if len(parses) > 1:
        raise InputError(f"{format_date_ambiguity(name, values, parses)}; say which with --date-format.")
    if "%y" in parses[0].formats[0] and np.ptp(parses[0].values) > _MAX_SHORT_YEAR_SPAN:
        raise InputError(
            f"Column {quote_value(name)} has two-digit years on both sides of 68 and 69, which are read as "
            "2068 and 1969; write the years in full."
        )
    return expand_dates(cells, present, parses[0]), parses[0].formats[0]


def find_date_parses(
    values: pa.Array, date_format: str | None, preferred_format: str | None, *, allow_partial: bool
) -> list[ParsedDates]:
    """Parse `values` with `date_format` if it matches all of them; otherwise return the best parses."""
    parses = (
        None
        if date_format
        else parse_dates(values, preferred_format=preferred_format, allow_partial=allow_partial)
    )
    known_format = date_format or (preferred_format if not parses else None)
    if known_format and len(values):
        explicit_parse = parse_with_format(values, known_format)
        if not explicit_parse.is_unparsed.any():
            return [explicit_parse]
        if not explicit_parse.is_unparsed.all():
            # A format without the time of day still determines the field order.
            inferred_parses = parse_dates(values, preferred_format=known_format, allow_partial=allow_partial)
            is_parsed = ~explicit_parse.is_unparsed
            consistent_parses = [
                other
                for other in inferred_parses
                if (other.values[is_parsed] == explicit_parse.values[is_parsed]).all()
            ]
            return consistent_parses or [explicit_parse]
    return (
        parse_dates(values, preferred_format=known_format, allow_partial=allow_partial)
        if parses is None
        else parses
    )


def format_date_ambiguity(name: str, values: pa.Array, parses: list[ParsedDates]) -> str:
    """Return a message with the formats of `parses` and a value on which they disagree."""
    first, second = parses[:2]
    value = values[int(((first.values != second.values) & ~first.is_unparsed).argmax())].as_py()
    formats = " or ".join(repr(parsed.formats[0]) for parsed in parses)
    return f"The dates in column {quote_value(name)}, such as {quote_value(value)}, could be {formats}"


def expand_dates(cells: FactorizedText, present: np.ndarray, dates: ParsedDates) -> np.ndarray:
    """Return the date of each row, from the `dates` of the distinct values that are `present`."""
    per_value = np.full(len(present), NAT)
    per_value[present] = dates.values
    return cells.expand_to_rows(per_value, NAT)


def try_parse_dates(series: pd.Series) -> tuple[pd.Series, str] | None:
    """Return the dates in `series` and their `pd.to_datetime` format, or None unless all are unambiguous.

    Values with a time zone are returned in UTC, as with `utc=True`.
    """
    head = series.array[:5].tolist()
    if not all(isinstance(value, str) for value in head):
        head = series.dropna().iloc[:5].tolist()
    if not all(isinstance(value, str) for value in head) or not any(map(str.isdigit, "".join(head))):
        return None
    if not parse_dates(FactorizedText.from_arrow(pa.array(head)).values):
        return None
    try:
        cells = FactorizedText.from_arrow(
            pa.array(series.astype(object), pa.large_string(), from_pandas=True)
        )
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None
    present = ~cells.is_in(NA_TOKENS)
    values = cells.values.filter(present)
    parses = parse_dates(values)
    if len(parses) != 1 or parses[0].is_unparsed.any():
        return None
    for date_format in (*parses[0].formats, "ISO8601"):
        if np.array_equal(parse_with_format(values, date_format).values, parses[0].values):
            dates = expand_dates(cells, present, parses[0])
            return pd.Series(dates, index=series.index, name=series.name), date_format
    return None
