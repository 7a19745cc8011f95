"""Naive and seasonal naive forecasts, from the target values that are known before each row."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft

_MAX_PERIOD = 1_000
_MAX_GRID_CELLS = 200_000
_MAX_STEPS_PER_TIME = 20
_DAY = np.timedelta64(1, "D")
_CALENDAR_PERIODS = {np.timedelta64(1, "h"): 24, _DAY: 7, 7 * _DAY: 52}


@dataclass(frozen=True, eq=False)
class ForecastTimeline:
    """When each row is predicted, and when its target becomes known."""

    time: np.ndarray
    gap: int | np.timedelta64 = 0  # rows or a duration, as in `WalkForward`
    outcome_end: np.ndarray | None = None
    series: tuple[np.ndarray, ...] = ()  # alternative assignments of a series index to each row

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.unique(self.time, return_inverse=True, return_counts=True)

    @property
    def ranks(self) -> np.ndarray:
        """The index of each row's time among the distinct times."""
        return self._distinct[1]

    @cached_property
    def known_from(self) -> np.ndarray:
        """For each row, the rank of the first time at which a forecast may use its target."""
        times, ranks, counts = self._distinct
        if isinstance(self.gap, np.timedelta64):
            first = np.searchsorted(times, times + self.gap, "right")[ranks]
        else:
            end_indices = np.cumsum(counts)
            first = np.searchsorted(end_indices - counts, end_indices + self.gap)[ranks]
        if self.outcome_end is None:
            return first
        return np.maximum(first, np.searchsorted(times, self.outcome_end, "right"))

    @cached_property
    def grid(self) -> tuple[np.ndarray, int | None]:
        """Each row's index on a regular time grid, and the calendar's period for the step of that grid."""
        times, ranks, _ = self._distinct
        if len(times) < 2:
            return ranks, None
        step, period = _compute_median_time_step(times), None
        if times.dtype.kind == "M" and step >= 28 * _DAY:  # months differ in length
            times = times.astype("datetime64[M]").astype(int)
            step = max(_compute_median_time_step(times), 1)
            period = {1: 12, 3: 4}.get(step)
        elif times.dtype.kind == "M":
            period = next((count for length, count in _CALENDAR_PERIODS.items() if length == step), None)
        steps = np.rint((times - times[0]) / step)
        if steps[-1] > _MAX_STEPS_PER_TIME * len(times):
            return ranks, None
        return steps.astype(int)[ranks], period


def generate_forecasts(
    timeline: ForecastTimeline, series: np.ndarray, values: np.ndarray, weights: np.ndarray, *, average: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of each strategy and its forecast for every row: NaN where no value is known.

    Rows with the same series and time are averaged if `average` is True; otherwise the last row is used.
    """
    sources, naive = _find_last_known_values(timeline, series, values, weights, average)
    yield "naive forecast", naive
    (steps, calendar_period), has_source = timeline.grid, sources >= 0
    if not has_source.any():
        return
    horizon = max(int(np.median((steps - steps[sources])[has_source])), 1)
    is_used = weights > 0
    detected_period = _detect_period(steps[is_used], series[is_used], values[is_used], horizon)
    for period in sorted({candidate for candidate in (calendar_period, detected_period) if candidate}):
        # The seasonal naive forecast is the naive forecast among the rows of one phase.
        seasonal = _find_last_known_values(
            timeline, series * period + steps % period, values, weights, average
        )[1]
        yield f"seasonal naive forecast, period {period}", np.where(np.isnan(seasonal), naive, seasonal)


def _compute_median_time_step(times: np.ndarray) -> Any:
    """Return the lower median of the differences between consecutive `times`."""
    return np.sort(np.diff(times))[(len(times) - 2) // 2]


def _find_last_known_values(
    timeline: ForecastTimeline, series: np.ndarray, values: np.ndarray, weights: np.ndarray, average: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, the latest known row of its series and the value at that time, or -1 and NaN."""
    stride = int(timeline.ranks.max()) + 2
    offsets = series.astype(np.int64) * stride
    keys = offsets + timeline.ranks
    rows = np.flatnonzero(weights > 0)
    # Sorted by when they become known, so the known rows of a series are a prefix of its rows.
    known_keys = offsets[rows] + timeline.known_from[rows]
    order = np.lexsort((keys[rows], known_keys))
    rows, known_keys = rows[order], known_keys[order]
    is_start = np.append(True, (np.diff(known_keys) != 0) | (np.diff(keys[rows]) != 0))
    starts = np.flatnonzero(is_start)
    cell_rows = rows[np.append(starts[1:], len(rows)) - 1]
    cell_values = values[cell_rows].astype(float)
    if average and len(starts) < len(rows):
        cell_values = np.add.reduceat((values * weights)[rows], starts) / np.add.reduceat(
            weights[rows], starts
        )
    # With `outcome_end`, the cell that became known last need not be the latest in time.
    is_latest = keys[cell_rows] == np.maximum.accumulate(keys[cell_rows])
    cell_rows, cell_values = cell_rows[is_latest], cell_values[is_latest]
    cells = np.searchsorted(known_keys[starts][is_latest], keys, "right") - 1
    has_source = (cells >= 0) & (series[cell_rows[cells]] == series)
    return np.where(has_source, cell_rows[cells], -1), np.where(has_source, cell_values[cells], np.nan)


def _detect_period(steps: np.ndarray, series: np.ndarray, values: np.ndarray, horizon: int) -> int | None:
    """Return the seasonal period of `values`, or None.

    This is the shortest period whose squared error is close to that of the best lag above `horizon`.
    """
    steps = steps - max(steps.min(), steps.max() + 1 - _MAX_GRID_CELLS)
    length = int(steps.max()) + 1
    max_lag = min(length // 2, horizon + _MAX_PERIOD)
    if max_lag <= horizon:
        return None
    series = np.unique(series, return_inverse=True)[1]
    is_kept = (steps >= 0) & (series < _MAX_GRID_CELLS // length)
    if not is_kept.any():
        return None
    cells, shape = (series * length + steps)[is_kept], (series[is_kept].max() + 1, length)
    counts = np.bincount(cells, minlength=shape[0] * length).reshape(shape)
    sums = np.bincount(cells, values[is_kept] - values[is_kept].mean(), counts.size).reshape(shape)
    means, size = sums / np.maximum(counts, 1), fft.next_fast_len(length + max_lag, real=True)
    present, linear, squared = (fft.rfft(signal, size) for signal in (counts > 0, means, means**2))

    def compute_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return fft.irfft((first * second.conj()).real.sum(axis=0), size)[: max_lag + 1]

    pair_counts = np.rint(compute_correlation(present, present))
    squared_differences = compute_correlation(squared, present) - compute_correlation(linear, linear)
    errors = squared_differences.clip(0) / pair_counts.clip(1)
    errors[pair_counts < max(pair_counts[1:].max() / 4, 1)] = np.inf
    best_lag = horizon + 1 + int(errors[horizon + 1 :].argmin())
    if not np.isfinite(errors[best_lag]):
        return None
    limit = errors[best_lag] * (1 + 6 / np.sqrt(pair_counts[best_lag])) + 1e-12 * np.mean(means**2)
    divisors = (period for period in range(2, best_lag + 1) if best_lag % period == 0)
    # A period that is shorter than the horizon forecasts from its first multiple that is known.
    return next(period for period in divisors if errors[-(-horizon // period) * period] <= limit)
