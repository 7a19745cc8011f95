"""Detect features that accumulate with a record's age and inflate the score, from a single export.

Both accumulating and drifting features change with time, but an accumulating feature starts at zero: the
newest records have nearly equal values, growth begins immediately, and relative growth is fastest at the
start. A drifting feature, such as a price, has a non-zero mean and variance in the newest records too.
"""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from truefold.audits.ablation import AblationResult
from truefold.audits.candidates import LeakCandidate, format_drop_advice, make_drop_candidate
from truefold.audits.context import AuditContext, FeatureType, TableSample, compute_correlation_ratio
from truefold.audits.snapshots.time_columns import TimeColumn
from truefold.audits.surrogate import FULL_CONFIG, SurrogateModel
from truefold.core.errors import InputError
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import format_list, quote_value

_MIN_NEWEST_ROWS = 15
_MIN_Z_SCORE = 4  # standard errors
_PERIOD_COUNT = 20
# The maximum level at age 0, relative to the level at the median age. A changing population can resemble
# a flag, and a falling price a sum, so their limits are lower than that of a count.
_MAX_COUNT_START, _MAX_SUM_START, _MAX_FLAG_START = 0.35, 0.15, 0.12
# A name such as "total" only raises the limit: the newest records may be months older than the export.
_MAX_NAMED_START = 0.4
_WORD_TEMPLATE = r"(?i)(^|[\W_])({})s?($|[\W_])"
_CUMULATIVE_NAME_PATTERN = re.compile(
    _WORD_TEMPLATE.format(
        "n|nb|num|number|count|cnt|time|total|tot|sum|cum|cumulative|lifetime|ever|so_far|to_date|ytd"
    )
)
_LEVEL_NAME_PATTERN = re.compile(
    _WORD_TEMPLATE.format("price|rate|income|salary|wage|cost|index|share|pct|percent")
)
# A larger model would overfit small tables.
ABLATION_CONFIG = replace(FULL_CONFIG, max_rows=4_000, n_splits=3, n_estimators=12, max_bins=64)
MAX_ABLATED_COLUMNS = 12
_MIN_DISTINCT_TIMES = 3
_AGE_COLUMN = "age of the record", 0  # a tuple, to avoid a collision with the user's column names


class Accumulation(NamedTuple):
    """The evidence that one column accumulates. Row indices refer to the sample."""

    amounts: np.ndarray  # the distance of each row from the initial value
    initial_value: Any  # of a flag; None for a count or a sum
    newest_rows: np.ndarray
    oldest_rows: np.ndarray


class AccumulationDetector:
    """Tests columns for accumulation. `order` sorts the rows from newest to oldest."""

    def __init__(self, time: np.ndarray) -> None:
        self.order = np.lexsort((np.random.default_rng(0).random(len(time)), -time))
        ages = time.max() - time[self.order]
        # Add half a time step: with yearly times, the newest records are half a year old on average.
        self.ages = ages + np.median(np.diff(np.unique(ages))) / 2
        self.middle, self.old = self._slice_quantiles(0.4, 0.6), self._slice_quantiles(0.8, 1)

    def _slice_quantiles(self, low: float, high: float) -> slice:
        """Return the slice of sorted rows between the age quantiles `low` and `high`, including ties."""
        first, last = (self.ages[int(quantile * (len(self.ages) - 1))] for quantile in (low, high))
        return slice(np.searchsorted(self.ages, first), np.searchsorted(self.ages, last, "right"))

    def detect_accumulation(
        self, name: Any, column_type: FeatureType, values: np.ndarray
    ) -> Accumulation | None:
        """Return the evidence that `values` accumulates with age, or None."""
        values = values[self.order]
        if column_type != FeatureType.NUMERIC:
            values = (
                np.where(np.isnan(values), np.nan, 1) if column_type != FeatureType.CATEGORICAL else values
            )
        amounts, initial_value, max_start_ratio = self._compute_amounts(values, column_type)
        if not amounts[self.middle].any():
            return None
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name))
        has_cumulative_name = _CUMULATIVE_NAME_PATTERN.search(words) is not None
        if has_cumulative_name:
            max_start_ratio = _MAX_NAMED_START
        elif _LEVEL_NAME_PATTERN.search(words):
            max_start_ratio /= 3
        clipped = np.minimum(amounts, np.quantile(amounts[amounts > 0], 0.95))
        newest = self._slice_newest_rows(clipped)
        if not (
            self._has_zero_intercept(clipped, newest, max_start_ratio) and self._has_steady_growth(clipped)
        ):
            return None
        if not (has_cumulative_name or self._has_immediate_onset(clipped, newest)):
            return None
        if self._is_age_proxy(amounts):
            return None
        return Accumulation(
            amounts[np.argsort(self.order)], initial_value, self.order[newest], self.order[self.old]
        )

    def _compute_amounts(self, values: np.ndarray, column_type: FeatureType) -> tuple[np.ndarray, Any, float]:
        """Return the accumulated amounts, a flag's initial value, and the maximum ratio at age 0."""
        newest_values = values[self._slice_quantiles(0, 0.05)]
        if column_type != FeatureType.NUMERIC or len(pd.unique(values[~np.isnan(values)])) == 2:
            codes = np.nan_to_num(values, nan=np.inf)
            levels, sizes = np.unique(codes[: len(newest_values)], return_counts=True)
            initial_value = levels[sizes.argmax()]
            return (codes != initial_value).astype(float), initial_value, _MAX_FLAG_START
        # A count may start at 1 or be rescaled, and a sum may be negative.
        floor = np.fmin.reduce(values)
        floor = floor if (newest_values == floor).mean() >= 0.3 else 0
        amounts = np.nan_to_num(values - floor)
        # Values on both sides of the floor indicate a level that drifts through zero.
        is_level = min((newest_values < floor).mean(), (newest_values > floor).mean()) > 0.1
        amounts = np.abs(amounts) * (not is_level)
        is_count = (amounts[: len(newest_values)] == 0).mean() >= 0.3
        return amounts, None, _MAX_COUNT_START if is_count else _MAX_SUM_START

    def _slice_newest_rows(self, amounts: np.ndarray) -> slice:
        """Return the smallest slice of newest rows that estimates their mean precisely."""
        middle = amounts[self.middle]
        relative_variance = middle.var() / middle.mean() ** 2 / len(amounts)
        fraction = max(
            min(50 * relative_variance, 0.08),
            min(22 * relative_variance, 0.25),
            _MIN_NEWEST_ROWS / len(amounts),
            0.005,
        )
        return self._slice_quantiles(0, min(fraction, 1))

    def _has_zero_intercept(self, amounts: np.ndarray, newest: slice, max_start_ratio: float) -> bool:
        """Return whether `amounts` at age 0 is at most `max_start_ratio` times its level at the median age.

        The level at age 0 is extrapolated.
        """
        if newest.stop > self.middle.start:
            return False
        new, middle, older = amounts[newest], amounts[self.middle], amounts[self.middle.start :]
        age_ratio = self.ages[newest].mean() / self.ages[self.middle].mean()
        start_ratio = (new.mean() / middle.mean() - age_ratio) / (1 - age_ratio)
        standard_error = older.std() * np.sqrt(1 / len(new) + 1 / len(older))
        # A level that drifts to zero keeps its variance.
        has_low_variance = np.diff(new).std() <= 0.55 * np.diff(middle).std() or (new == 0).mean() >= 0.5
        return bool(
            start_ratio <= max_start_ratio
            and has_low_variance
            and older.mean() - new.mean() > _MIN_Z_SCORE * standard_error
        )

    def _has_steady_growth(self, amounts: np.ndarray) -> bool:
        """Return whether growth is monotonic, without the seasonality or autocorrelation of a time series."""
        curve = isotonic_regression(amounts).x
        residuals = amounts - curve
        periods = np.arange(len(residuals)) * _PERIOD_COUNT // len(residuals)
        period_variance = compute_correlation_ratio(periods, residuals[:, None]) * residuals.var()
        return bool(
            period_variance < 0.3 * curve.var()
            and residuals[1:] @ residuals[:-1] < 0.2 * (residuals @ residuals)
        )

    def _has_immediate_onset(self, amounts: np.ndarray, newest: slice) -> bool:
        """Return whether growth starts at age 0, unlike a discontinued category or an exponential trend."""
        slices = newest, self._slice_quantiles(0.12, 0.32), self.middle, self.old
        level, age = (np.array([array[rows].mean() for rows in slices]) for array in (amounts, self.ages))
        if level[1] / level[2] < 0.45 * age[1] / age[2] or not level[3]:
            return False
        log_levels = np.log(np.maximum(level[[0, 2, 3]], 1e-9 * level[2]))
        growth_rates = np.diff(log_levels) / np.diff(age[[0, 2, 3]])
        return bool(growth_rates[0] > 1.7 * growth_rates[1])

    def _is_age_proxy(self, amounts: np.ndarray) -> bool:
        """Return whether `amounts` only encodes the record's age, possibly at a finer resolution."""
        return bool((np.diff(amounts[np.lexsort((amounts, self.ages))]) >= 0).all())


def detect_accumulating_features(
    context: AuditContext, time_column: TimeColumn, excluded_columns: set[Any]
) -> LeakCandidate | None:
    """Return a candidate for the accumulating features that inflate the score, or None.

    `excluded_columns` are not tested, because stronger evidence already covers them.
    """
    sample = context.full_sample.drop_columns([*excluded_columns, time_column.name])
    times = time_column.numeric_times
    if len(np.unique(times[sample.rows])) < _MIN_DISTINCT_TIMES:
        return None
    detector = AccumulationDetector(times[sample.rows])
    accumulations = {
        name: accumulation
        for column_index, name in enumerate(sample.names)
        if _has_age_dependence(sample, column_index, detector)
        and (
            accumulation := detector.detect_accumulation(
                name, sample.types[column_index], sample.values[:, column_index]
            )
        )
    }
    if not accumulations:
        return None
    names = _select_inflating_columns(context, times, sample.drop_columns({*sample.names} - {*accumulations}))
    if not names:
        return None
    return make_drop_candidate(
        _build_finding(context, time_column, sample, names, accumulations[names[0]]), names, is_certain=True
    )


def _has_age_dependence(sample: TableSample, column_index: int, detector: AccumulationDetector) -> bool:
    """Return whether the column may depend on age. This fast screening rejects most columns."""
    values = sample.values[detector.order, column_index]
    is_missing = np.isnan(values)
    if sample.types[column_index] != FeatureType.NUMERIC or is_missing.any():
        return True
    is_above_median = values > np.median(values[::7])
    periods = np.minimum(np.log2(len(values) / np.arange(1, len(values) + 1)).astype(int), 6)
    if not is_above_median.any():
        return True
    centered = (is_above_median - is_above_median.mean())[:, None]
    return compute_correlation_ratio(periods, centered) * len(values) > 8


def _select_inflating_columns(context: AuditContext, times: np.ndarray, sample: TableSample) -> list[Any]:
    """Return the columns of `sample` that improve on the score of record age alone, strongest first.

    Each column is evaluated separately, because redundant features would mask each other.
    """
    table = context.table.copy(deep=False).set_axis(context.table.columns.astype(object), axis=1)
    table[_AGE_COLUMN] = times
    age_context = replace(
        context,
        dataset=replace(context.dataset, metadata=replace(context.dataset.metadata, time=None)),
        table=table,
        column_types=replace(
            context.column_types, types=context.column_types.types | {_AGE_COLUMN: FeatureType.NUMERIC}
        ),
        fix=replace(context.fix, time=None).drop_columns(*sample.names, *context.column_types.id_columns),
    )
    surrogate, fix = SurrogateModel(age_context, ABLATION_CONFIG), age_context.fix
    candidate = LeakCandidate(Finding("snapshot", Severity.WARNING, "", ""), fix, "", min_inflation=0.01)
    inflations = {}
    try:
        for index in sample.select_top_columns(MAX_ABLATED_COLUMNS, -np.inf):
            name = sample.names[index]
            restored_fix = replace(fix, drop=tuple(column for column in fix.drop if column != name))
            ablation = AblationResult(
                candidate, surrogate.evaluate_fix(restored_fix), surrogate.evaluate_fix(fix)
            )
            if ablation.is_confirmed:
                inflations[name] = ablation.score_inflation
    except InputError:  # too few rows for the surrogate's folds
        return []
    return sorted(inflations, key=lambda name: -inflations[name])


def _build_finding(
    context: AuditContext,
    time_column: TimeColumn,
    sample: TableSample,
    names: list[Any],
    accumulation: Accumulation,
) -> Finding:
    name, extreme_rows = names[0], (accumulation.newest_rows, accumulation.oldest_rows)
    if accumulation.initial_value is None:
        new, old = (np.nan_to_num(sample.get_column(name)[rows]).mean() for rows in extreme_rows)
        description = (
            f"its mean is {_format_average(new)} in the newest records and "
            f"{_format_average(old)} in the oldest"
        )
    else:
        initial_value = sample.table[name].iloc[np.argmin(accumulation.amounts)]
        new, old = (1 - accumulation.amounts[rows].mean() for rows in extreme_rows)
        value = "missing" if pd.isna(initial_value) else str(initial_value)[:30]
        description = f"it is {value} in {new:.0%} of the newest records and {old:.0%} of the oldest"
    message = f"{quote_value(name)} accumulates with record age{time_column.message_suffix}: {description}."
    if names[1:]:
        message += f" The same applies to {format_list(names[1:])}."
    message += (
        f" The score depends on {'them' if names[1:] else 'it'}, but a new record has accumulated nothing."
        " Are these the values as of the prediction time?"
    )
    accumulated_rows = accumulation.oldest_rows[accumulation.amounts[accumulation.oldest_rows] > 0]
    rows = sample.rows[[*accumulation.newest_rows[:2], *accumulated_rows[-2:]]]
    fix_message = format_drop_advice(names, Severity.WARNING)
    finding = context.make_finding(
        "snapshot", Severity.WARNING, message, fix_message, columns=names, rows=rows
    )
    return time_column.add_to_evidence(finding, rows)


def _format_average(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2g}"
