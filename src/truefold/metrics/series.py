"""Identify the time series in panel data, such as the sales of each store."""

from collections.abc import Iterable, Iterator
from itertools import chain, combinations, islice

import numpy as np
import pandas as pd

from truefold.core import dataframes
from truefold.core.dataset import SampleMetadata

_MAX_CANDIDATES = 8


def find_series(
    X: dataframes.Features, time: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    """Return each plausible assignment of the rows to series: by the columns of `X`, and by `groups`."""
    series = infer_series_ids(X, time, groups)
    if groups is None or series is None:
        return tuple(assignment for assignment in (series, groups) if assignment is not None)
    return (series,) if np.array_equal(series, _encode_values(groups)) else (series, groups)


def infer_series_ids(
    X: dataframes.Features, time: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray | None:
    """Return the series index of each row, or None.

    A series is identified by up to three columns whose combined values are unique at each `time`.
    """
    time_indices = pd.factorize(time)[0]
    max_rows_per_time = np.bincount(time_indices).max()
    if max_rows_per_time == 1:
        return None
    columns = (column for column in _iter_columns(X) if _can_identify_series(column, 3 * max_rows_per_time))
    encoded = map(_encode_values, chain([] if groups is None else [groups], _merge_indicators(columns)))
    # Series start and end, so there may be more in total than at any one time.
    candidates = list(
        islice((codes for codes in encoded if 0 < codes.max() < 3 * max_rows_per_time), _MAX_CANDIDATES)
    )
    peak_rows = np.flatnonzero(time_indices == np.bincount(time_indices).argmax())
    for key_columns in (combination for size in (1, 2, 3) for combination in combinations(candidates, size)):
        if _combine_codes([codes[peak_rows] for codes in key_columns]).max() + 1 == max_rows_per_time:
            series = _combine_codes(list(key_columns))
            is_plausible_count = series.max() < 3 * max_rows_per_time
            if is_plausible_count and _combine_codes([series, time_indices]).max() + 1 == len(time_indices):
                return series
    return None


def has_persistent_groups(metadata: SampleMetadata) -> bool:
    """Return whether, in time order, most rows of the second half have a group seen in the first half."""
    if metadata.groups is None or metadata.time is None:
        return False
    earlier, later = np.array_split(metadata.groups[np.argsort(metadata.time, kind="stable")], 2)
    return bool(np.isin(later, earlier).mean() > 0.5)


def _iter_columns(X: dataframes.Features) -> Iterator[pd.Series | np.ndarray]:
    if dataframes.is_table(X):
        yield from (dataframes.get_column(X, name) for name in dataframes.get_column_names(X))
    elif isinstance(X, np.ndarray) and X.ndim == 2:
        yield from X.T


def _can_identify_series(values: pd.Series | np.ndarray, max_series: int) -> bool:
    """Return whether `values` are discrete, or floats whose first rows have at most `max_series` values."""
    if values.dtype.kind == "f":
        return len(pd.unique(np.asarray(values)[: 2 * max_series])) <= max_series
    return values.dtype.kind in "biu" or pd.api.types.infer_dtype(values) in ("string", "categorical")


def _merge_indicators(columns: Iterable[pd.Series | np.ndarray]) -> Iterator[pd.Series | np.ndarray]:
    """Yield `columns`, with each run of mutually exclusive 0/1 columns decoded into one column of codes."""
    codes, width = None, 0
    for column in columns:
        values = np.asarray(column)
        is_indicator = values.dtype.kind in "biuf" and bool(((values == 0) | (values == 1)).all())
        if codes is not None and not (is_indicator and not codes[values == 1].any()):
            yield codes
            codes, width = None, 0
        if is_indicator:
            width += 1
            codes = np.where(values == 1, width, 0 if codes is None else codes)
        else:
            yield column
    if codes is not None:
        yield codes


def _encode_values(values: pd.Series | np.ndarray) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _combine_codes(columns: list[np.ndarray]) -> np.ndarray:
    """Return one integer code for each distinct combination of the codes in `columns`."""
    combined = np.zeros(len(columns[0]), int)
    for codes in columns:
        combined = _encode_values(combined * (codes.max() + 1) + codes)
    return combined
