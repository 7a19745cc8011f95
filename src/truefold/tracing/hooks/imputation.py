"""Hooks for pandas statistics, and for the methods that fill missing values with them."""

import re
from typing import Any

import numpy as np
import pandas as pd

from truefold.checker.events import PreprocessingEvent
from truefold.tracing.hooks import HookGenerator
from truefold.tracing.lineage.fingerprints import is_table
from truefold.tracing.state import InterceptedCall, StatisticRecord, TraceState

_NUMERIC_TYPES = int | float | np.number
_STATISTICS = {"mean", "median", "mode"}
_MAX_COLUMNS = 200
_MAX_RETAINED_CELLS = 1 << 25  # Limit on the source cells of all retained statistics.


def trace_statistic(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    if invocation.arguments.get("axis") not in (1, "columns"):
        value = yield
        if invocation.name == "mode":
            value = value.iloc[0] if len(value) else None
        is_grouped = not is_table(invocation.subject)
        source = (invocation.subject.obj if is_grouped else invocation.subject).copy(deep=False)
        _store_statistic(
            state, StatisticRecord(invocation.name, value, source, invocation.location, is_grouped)
        )


def trace_group_transform(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    """Trace `groupby().transform` if `func` is a statistic's name or passes a statistic to `fillna`."""
    data, function = invocation.subject._selected_obj, invocation.arguments.get("func")
    referenced_names = set(getattr(getattr(function, "__code__", None), "co_names", ()))
    if isinstance(function, str):
        methods = {function} & _STATISTICS
    else:
        methods = referenced_names & _STATISTICS if "fillna" in referenced_names else set()
    if methods and (table := state.track_table(data, invocation.location)):
        result = yield
        statistic = StatisticRecord(
            min(methods), result, data.copy(deep=False), invocation.location, is_grouped=True
        )
        event = state.add_event(PreprocessingEvent(invocation.location, statistic.display_name, table.rows))
        state.tracker.register_transformed_table(table, result, event)
        _store_statistic(state, statistic)


def _store_statistic(state: TraceState, statistic: StatisticRecord) -> None:
    state.statistics.append(statistic)
    while statistic.source.size > _MAX_RETAINED_CELLS // 64 and len(state.statistics) > 2:
        if sum(stored.source.size for stored in state.statistics) <= _MAX_RETAINED_CELLS:
            break
        state.statistics.popleft()


def trace_fill(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    """Trace `fillna`, `replace` or `map` if its value comes from a recorded statistic."""
    data = invocation.subject
    value = (
        invocation.get_leading_args(1)[0] if invocation.name == "map" else invocation.arguments.get("value")
    )
    if invocation.arguments.get("inplace"):
        state.tracker.clear_object_cache()
    if value is None or not is_table(data) or _is_literal_in_code(value, invocation.location.code):
        return
    column = data.name if isinstance(data, pd.Series) else None
    recent_statistics = list(reversed(state.statistics))
    statistic = next((candidate for candidate in recent_statistics if candidate.value is value), None)
    statistic = statistic or next(
        (candidate for candidate in recent_statistics if _is_from_statistic(value, column, candidate)), None
    )
    if not (
        statistic
        and (source_table := state.track_table(statistic.source, statistic.location))
        and (table := state.track_table(data, invocation.location))
    ):
        return
    call = None
    if invocation.name == "fillna" and not statistic.is_grouped:
        call = state.record_call(invocation, table, X=data, fill_statistic=statistic.method)
    result = yield
    result = data if result is None else result
    event = PreprocessingEvent(statistic.location, statistic.display_name, source_table.rows)
    state.tracker.register_transformed_table(table, result, state.add_event(event, call))
    if call:
        call.output = state.copy_data(result)


def _is_literal_in_code(value: Any, code: str) -> bool:
    """Return whether `value` is a literal in `code`. A literal may equal a statistic by coincidence."""
    is_scalar = type(value) in (int, float, str)
    return is_scalar and bool(re.search(rf"""[(,=]\s*["']?{re.escape(str(value))}["']?\s*[,)]""", code))


def _is_from_statistic(value: Any, column: Any, statistic: StatisticRecord) -> bool:
    """Return whether `value` equals `statistic`, possibly rounded, and `column` is its source column."""
    computed = statistic.value
    if isinstance(value, pd.Series):
        return isinstance(computed, pd.Series) and value.equals(computed)
    if isinstance(value, dict):
        if isinstance(computed, pd.Series) and len(computed) == len(value) and statistic.source.ndim == 1:
            return value == computed.to_dict()
        return len(value) <= _MAX_COLUMNS and any(
            _is_from_statistic(fill_value, name, statistic) for name, fill_value in value.items()
        )
    if isinstance(statistic.source, pd.DataFrame):
        computed = computed.get(column) if isinstance(computed, pd.Series) else None
    elif statistic.source.name != column:
        return False
    if isinstance(value, _NUMERIC_TYPES) and isinstance(computed, _NUMERIC_TYPES) and np.isfinite(computed):
        return value in (computed, int(computed), *(round(float(computed), digits) for digits in range(3)))
    return isinstance(value, str) and isinstance(computed, str) and value == computed
