"""Hooks for pandas operations that read neighboring rows: shifts, rolling windows and fills."""

import numpy as np
import pandas as pd

from truefold.checker.events import WindowEvent
from truefold.tracing.hooks import HookGenerator
from truefold.tracing.lineage.fingerprints import compute_fingerprint, decode_cells, is_table
from truefold.tracing.lineage.time_series import SeriesSampling, TrackedSeries, find_sorted_time_source
from truefold.tracing.state import InterceptedCall, TraceState

_MAX_RETAINED_VALUES = 8192  # A longer series is subsampled.


def trace_window(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    """Record each changed output column with its cumulative lookahead."""
    subject = invocation.subject
    data = subject if is_table(subject) else subject._selected_obj  # For a Rolling or GroupBy object.
    lookahead = _compute_lookahead(invocation)
    if lookahead is None or not is_table(data) or invocation.arguments.get("axis") in (1, "columns"):
        return
    # A fill may change only a few rows, which a sample would miss.
    sampling = SeriesSampling(len(data), 1 if lookahead == np.inf else len(data) // _MAX_RETAINED_VALUES + 1)
    before, index = compute_fingerprint(data.iloc[:: sampling.stride]), data.index
    result = yield
    state.tracker.clear_object_cache()
    result = subject if result is None else result
    if not is_table(result) or len(result) != len(data):
        return
    after, events = compute_fingerprint(result.iloc[:: sampling.stride]), dict[bool, WindowEvent]()
    leading, trailing = _count_nan_padding(result)
    for column in range(after.width):
        input_column = (
            column
            if after.width == before.width
            else (before.column_names or []).index((after.column_names or [])[column])
        )
        input_hash, output_hash = int(before.column_hashes[input_column]), int(after.column_hashes[column])
        if input_hash == output_hash or (
            lookahead == np.inf
            and not (find_sorted_time_source(data) or _is_autocorrelated(after.cells[:, column]))
        ):
            continue
        source = state.windows.get(sampling, input_hash) or state.windows.add(
            TrackedSeries(sampling, before.cells[:, input_column].copy(), index), input_hash
        )
        looks_ahead = source.lookahead + lookahead > 0
        if looks_ahead not in events:
            name = invocation.name if is_table(subject) or not hasattr(subject, "center") else "rolling"
            events[looks_ahead] = state.add_event(WindowEvent(invocation.location, name, looks_ahead))
        window_event = source.window if looks_ahead and lookahead <= 0 else events[looks_ahead]
        cells, nan_padding = after.cells[:, column].copy(), (int(leading[column]), int(trailing[column]))
        state.windows.add(
            TrackedSeries(
                sampling, cells, result.index, window_event, source.lookahead + lookahead, nan_padding
            ),
            output_hash,
        )


def _count_nan_padding(result: pd.DataFrame | pd.Series) -> list[np.ndarray]:
    """Return the number of leading and of trailing missing values in each column."""
    edges = (
        result.iloc[:_MAX_RETAINED_VALUES].to_numpy(),
        result.iloc[-_MAX_RETAINED_VALUES:].to_numpy()[::-1],
    )
    return [pd.isna(edge).reshape(len(edge), -1).argmin(axis=0) for edge in edges]


def _compute_lookahead(invocation: InterceptedCall) -> float | None:
    """Return how many rows ahead the operation reads (negative for a lag), or None if that is unknown."""
    if invocation.name in ("bfill", "interpolate"):
        return np.inf
    if invocation.name in ("shift", "diff", "pct_change"):
        periods = invocation.arguments.get("periods", 1)
        if not isinstance(periods, int | np.integer) or invocation.arguments.get("freq") is not None:
            return None
        return -int(periods) if invocation.name == "shift" else max(-int(periods), 0)
    window_size = invocation.subject.window
    return ((window_size - 1) // 2 if isinstance(window_size, int) else 1) if invocation.subject.center else 0


def _is_autocorrelated(cells: np.ndarray) -> bool:
    """Return whether the values in `cells` are autocorrelated at lag 1, which indicates a time series."""
    values = pd.Series(decode_cells(cells)).dropna().to_numpy()
    return len(values) > 10 and bool(np.diff(values).var() < values.var())
