"""Find the columns that may hold the time of each observation."""

import re
from typing import Any

import numpy as np
import pandas as pd

from truefold.audits.context import AuditContext, FeatureType, TableSample, compute_correlation_ratio
from truefold.io.column_inference import has_entity_name
from truefold.io.column_names import normalize_column_name

_YEAR_RANGE = 1800, 2100
_EPOCH_RANGES = (6e8, 2.3e9), (6e11, 2.3e12)  # seconds and milliseconds from 1989 on
_INTEGER_DATE_RANGES = (180001, 210012), (10101, 991231), (18000101, 21001231)  # YYYYMM, YYMMDD and YYYYMMDD
_MIN_DISTINCT_TIMES = 4
_MIN_TIME_STEPS = 8
_PERIOD_COUNT = 12
_MAX_DRIFT_FEATURES = 5
_MIN_Z_SCORE = 4  # standard errors
# A matching name only makes a column a candidate; the effect of its order is then measured.
_TIME_NAME_PATTERN = re.compile(
    r"(?i)^(t|time|time_?stamp|time_?step|step|tick|period|wave|date|day|week|month|quarter|trend|yr|year)"
    r"(_?(no|num|index|idx))?$"
)
_YEAR_NAME_PATTERN = re.compile(r"(?i)^(year|yr)$")
_ATTRIBUTE_NAME_PATTERN = re.compile(r"(?i)birth|born|buil|dob|model|found|remod")
_RECORDED_AT_NAME_PATTERN = re.compile(
    r"(.+?)(last)?(asof|recorded|updated|modified|measured|observed|entered|collected)(at|on|date|time|ts)?"
)


def is_year_column(context: AuditContext, name: Any) -> bool:
    sample = context.full_sample
    values = sample.get_column(name)
    in_range = _YEAR_RANGE[0] <= np.fmin.reduce(values) < np.fmax.reduce(values) <= _YEAR_RANGE[1]
    return context.column_types.types[name] == FeatureType.NUMERIC and bool(
        in_range or _YEAR_NAME_PATTERN.match(str(name))
    )


def find_time_counters(context: AuditContext, name: Any) -> list[Any]:
    """Return the id columns that are monotonic in the time column `name`."""
    sample = context.full_sample
    time = pd.Series(sample.get_column(name))
    ids = [
        column
        for column in context.column_types.id_columns
        if column != name and column not in context.allowed_columns
    ]
    return [
        column for column in ids if abs(time.corr(pd.Series(sample.get_column(column)), "spearman")) > 0.995
    ]


def find_recorded_at_columns(context: AuditContext) -> dict[Any, Any]:
    """Map each feature to its recorded-at column, such as "income" to "income_recorded_at"."""
    dates = [
        name for name, column_type in context.column_types.types.items() if column_type == FeatureType.DATE
    ]
    stems = {
        match[1]: name
        for name in dates
        if (match := _RECORDED_AT_NAME_PATTERN.fullmatch(normalize_column_name(name)))
    }
    return (
        {
            name: stems[normalize_column_name(name)]
            for name in context.table
            if normalize_column_name(name) in stems
        }
        if stems
        else {}
    )


def find_time_columns(context: AuditContext) -> list[Any]:
    """Return the candidate time columns, ordered by sortedness, then date type, then finer resolution."""
    sample, sort_keys = context.full_sample, []
    low, high = sample.values.min(axis=0), sample.values.max(axis=0)  # NaN if any value is missing
    recorded_at_columns = find_recorded_at_columns(context).values()
    steps = np.diff(sample.values, axis=0)
    is_sorted = np.asarray((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
    in_range = np.any(
        [
            (low >= start) & (high <= end)
            for start, end in (_YEAR_RANGE, *_EPOCH_RANGES, *_INTEGER_DATE_RANGES)
        ],
        axis=0,
    )
    for column_index in np.flatnonzero(
        (low < high) & np.isin(sample.types, (FeatureType.NUMERIC, FeatureType.DATE))
    ):
        name, is_date = sample.names[column_index], sample.types[column_index] == FeatureType.DATE
        is_candidate = (
            is_date
            or is_sorted[column_index]
            or in_range[column_index]
            or _TIME_NAME_PATTERN.match(str(name))
        )
        # A year of birth or construction is an attribute, not the time of the observation.
        is_attribute = not is_sorted[column_index] and _ATTRIBUTE_NAME_PATTERN.search(str(name))
        if name in context.allowed_columns or name in recorded_at_columns or is_attribute or not is_candidate:
            continue
        time_count = len(pd.unique(sample.get_column(name)))
        is_time = is_date or _is_numeric_time(context, name, is_sorted=is_sorted[column_index])
        if time_count >= _MIN_DISTINCT_TIMES and is_time and not context.table[name].isna().any():
            sort_keys.append((not is_sorted[column_index], not is_date, -time_count, column_index))
    return [sample.names[key[-1]] for key in sorted(sort_keys)]


def _is_numeric_time(context: AuditContext, name: Any, *, is_sorted: bool) -> bool:
    """Return whether the numeric column `name` holds years, timestamps or time steps."""
    values = context.full_sample.get_column(name)
    levels, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    is_evenly_spaced = len(levels) >= _MIN_TIME_STEPS and np.ptp(np.diff(levels)) < 1e-6 * np.ptp(levels)
    is_regular = is_evenly_spaced and np.median(sizes) >= sizes.max() / 2
    # A few unsorted values may be days of the week or durations.
    if _TIME_NAME_PATTERN.match(str(name)) and (
        is_sorted or (is_regular and len(levels) > 31) or is_year_column(context, name)
    ):
        return True
    is_integer = not (levels % 1).any()
    if is_integer and is_integer_date(levels):
        return True
    if name in context.column_types.id_columns or has_entity_name(name):
        return False
    if any(start <= levels[0] and levels[-1] <= end for start, end in (_YEAR_RANGE, *_EPOCH_RANGES)):
        return is_sorted or is_integer
    if not (is_regular and is_sorted) or any(
        _TIME_NAME_PATTERN.match(str(column)) for column in context.table.columns
    ):
        return False
    # Sorted group ids resemble time steps, but consecutive groups are not autocorrelated.
    means = np.bincount(codes, context.full_sample.centered_target[:, 0]) / sizes
    return bool(sizes.max() > 1 and _compute_autocorrelation(means) > 0.6)


def is_integer_date(levels: np.ndarray) -> bool:
    """Return whether the sorted distinct values `levels` have the format YYYYMM, YYMMDD or YYYYMMDD."""
    in_month_range, *in_day_ranges = (
        start <= levels[0] and levels[-1] <= end for start, end in _INTEGER_DATE_RANGES
    )
    last_digits, middle_digits = levels % 100, levels // 100 % 100
    is_monthly = in_month_range and ((last_digits >= 1) & (last_digits <= 12)).all()
    is_daily = (
        any(in_day_ranges)
        and ((last_digits >= 1) & (last_digits <= 31) & (middle_digits >= 1) & (middle_digits <= 12)).all()
    )
    return len(levels) >= _MIN_TIME_STEPS and bool(is_monthly or is_daily)


def _compute_autocorrelation(series: np.ndarray) -> float:
    """Return the lag-1 autocorrelation of `series`."""
    centered = series - series.mean()
    return float(centered[1:] @ centered[:-1] / (centered @ centered or 1))


def has_time_dependence(sample: TableSample, time: np.ndarray) -> bool:
    """Return whether the target, the strongest features or their relation to the target depend on `time`."""
    order = np.lexsort((np.random.default_rng(0).random(len(time)), time))
    periods = np.searchsorted(np.quantile(time, np.arange(1, _PERIOD_COUNT) / _PERIOD_COUNT), time, "right")
    ranks = sample.compute_centered_ranks(sample.select_top_columns(_MAX_DRIFT_FEATURES, -np.inf))
    for series in np.hstack([sample.centered_target, ranks, ranks * sample.centered_target[:, :1]]).T:
        drift = (
            compute_correlation_ratio(periods, (series - series.mean())[:, None])
            * len(time)
            / np.sqrt(2 * _PERIOD_COUNT)
        )
        if max(drift, _compute_autocorrelation(series[order]) * np.sqrt(len(time))) > _MIN_Z_SCORE:
            return True
    return False
