"""Detect time order in a table, and recognize features computed along a series, such as lags."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from truefold.checker.events import WindowEvent
from truefold.tracing.lineage.fingerprints import TableFingerprint, decode_cells, make_spaced_indices
from truefold.tracing.lineage.matching import align_by_index

_MIN_ROWS = 10
_MAX_SERIES = 512
_MAX_CELLS = 1 << 25


@dataclass(frozen=True)
class SeriesSampling:
    """The subsampling of a series of `length` values: every `stride`-th value is stored."""

    length: int
    stride: int


@dataclass(eq=False)
class TrackedSeries:
    """The input or output column of a window operation."""

    sampling: SeriesSampling
    cells: np.ndarray
    index: pd.Index | None
    window: WindowEvent | None = None  # None for an input column.
    lookahead: float = 0  # The largest number of rows ahead that a value depends on.
    nan_padding: tuple[int, int] = (0, 0)  # The numbers of leading and trailing missing values.

    def get_padding_mask(self, indices: np.ndarray) -> np.ndarray:
        """Return a boolean mask of the `indices` at which the window operation's output is NaN."""
        return np.isnan(decode_cells(self.cells[indices])) & (self.window is not None)


class WindowTracker:
    """A size-limited store of tracked series, for recognizing them among the features of a table."""

    def __init__(self) -> None:
        self._series: dict[tuple[SeriesSampling, int], TrackedSeries] = {}
        self._cell_count = 0

    def get(self, sampling: SeriesSampling, column_hash: int) -> TrackedSeries | None:
        return self._series.get((sampling, column_hash))

    def add(self, series: TrackedSeries, column_hash: int) -> TrackedSeries:
        key = series.sampling, column_hash
        self._cell_count += 0 if key in self._series else len(series.cells)
        self._series[key] = series
        while len(self._series) > 2 and (len(self._series) > _MAX_SERIES or self._cell_count > _MAX_CELLS):
            self._cell_count -= len(self._series.pop(next(iter(self._series))).cells)
        return series

    def find_windows(self, fingerprint: TableFingerprint) -> dict[int, WindowEvent]:
        """Return the window operation that produced each matching column, by column index.

        A lag equals its source at another offset, so the row alignment that matches most columns is used.
        """
        if len(fingerprint) < _MIN_ROWS or not fingerprint.is_dense:
            return {}
        series_by_column: dict[int, TrackedSeries] = {}
        for sampling in dict.fromkeys(
            sampling for sampling, _ in self._series if sampling.length >= len(fingerprint)
        ):
            group = [
                series for (series_sampling, _), series in self._series.items() if series_sampling == sampling
            ]
            alignments = (
                _match_series(fingerprint, group, indices)
                for indices in _iter_row_alignments(fingerprint, group)
            )
            best = max(
                alignments,
                key=lambda alignment: (
                    len(alignment),
                    -sum(series.lookahead > 0 for series in alignment.values()),
                ),
            )
            series_by_column |= {column: series for column, series in best.items() if series.window}
        return {column: series.window for column, series in series_by_column.items() if series.window}


def _iter_row_alignments(fingerprint: TableFingerprint, group: list[TrackedSeries]) -> Iterator[np.ndarray]:
    """Yield candidate indices of the rows of `fingerprint` in the series of `group`.

    Rows are aligned by index label, or with the start or end of the series, with and without NaN padding.
    """
    index, dropped_count = group[-1].index, group[-1].sampling.length - len(fingerprint)
    if index is not None and not index.is_(fingerprint.index):
        label_indices = align_by_index(fingerprint.index, index)
        yield from () if label_indices is None else (label_indices,)
    leading, trailing = (max(series.nan_padding[side] for series in group) for side in (0, 1))
    for start in sorted({0, leading, dropped_count - trailing, dropped_count}):
        if 0 <= start <= dropped_count:
            yield np.arange(start, start + len(fingerprint))


def _match_series(
    fingerprint: TableFingerprint, group: list[TrackedSeries], indices: np.ndarray
) -> dict[int, TrackedSeries]:
    """Return the series in `group` that each column equals at the rows `indices`."""
    stride, series_by_column = group[0].sampling.stride, dict[int, TrackedSeries]()
    rows = np.flatnonzero(indices % stride == 0)
    if len(rows) < _MIN_ROWS:
        return series_by_column
    series_indices, sample_rows = indices[rows] // stride, make_spaced_indices(len(rows), 32)
    sample, sample_indices = fingerprint.cells[rows[sample_rows]], series_indices[sample_rows]
    # A later match replaces an earlier one.
    for series in sorted(group, key=lambda candidate: (candidate.window is None, -candidate.lookahead)):
        is_valid = ~series.get_padding_mask(sample_indices)
        if np.count_nonzero(is_valid) < len(is_valid) / 2:
            continue
        is_equal = (sample[is_valid] == series.cells[sample_indices[is_valid], None]).all(axis=0)
        for column in np.flatnonzero(is_equal & fingerprint.is_varying).tolist():
            values = fingerprint.cells[rows, column]
            if (
                values.min() < values.max()
                and series.get_padding_mask(series_indices[values != series.cells[series_indices]]).all()
            ):
                series_by_column[column] = series
    return series_by_column


def is_sliding_window(fingerprint: TableFingerprint) -> bool:
    """Return whether each row is the previous row shifted by one column."""
    if (
        not fingerprint.is_dense
        or fingerprint.column_names
        or fingerprint.width < 2
        or len(fingerprint) < _MIN_ROWS
    ):
        return False
    rows = make_spaced_indices(len(fingerprint) - 1, 32)
    return bool(
        fingerprint.is_varying.all()
        and (fingerprint.cells[rows + 1, :-1] == fingerprint.cells[rows, 1:]).all()
    )


def find_sorted_time_source(data: Any) -> str | None:
    """Describe the index or column that shows `data` to be sorted by time, or return None."""
    if not isinstance(data, pd.DataFrame | pd.Series):
        return None
    time_sources = {"an index of dates": data.index}
    if isinstance(data, pd.DataFrame):
        for j in np.flatnonzero([dtype.kind == "M" for dtype in data.dtypes]):
            time_sources[f"the column {data.columns[j]!r}"] = pd.Index(data.iloc[:, j])
    for name, times in time_sources.items():
        is_datetime = isinstance(times, pd.DatetimeIndex | pd.PeriodIndex)
        if is_datetime and times.is_monotonic_increasing and times[0] != times[-1]:
            return name
    return None
