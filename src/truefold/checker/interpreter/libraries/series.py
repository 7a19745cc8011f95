"""Handlers for lags, rolling windows and fills, which use other rows of a time series."""

from truefold.checker.events import WindowEvent
from truefold.checker.interpreter.state import FUNCTION_HANDLERS, TABLE_METHOD_HANDLERS, SymbolicCall
from truefold.checker.interpreter.tables import combine_values_elementwise, to_table_value
from truefold.checker.interpreter.values import (
    UNKNOWN_NAME,
    ColumnLineage,
    OpaqueValue,
    SchemaState,
    TableMode,
    TableValue,
    Value,
    ValueTag,
    filter_events,
)


def record_window(
    table: TableValue, call: SymbolicCall, *, looks_ahead: bool, includes_current_row: bool = True
) -> TableValue:
    window = call.state.record_event(WindowEvent, call.name, looks_ahead)
    if table.schema is not SchemaState.CLOSED:
        return table.copy_with(schema=SchemaState.UNKNOWN).copy_with_provenance(window)
    columns = {
        name: ColumnLineage(
            column.provenance | {window},
            (column.source_columns if includes_current_row else frozenset()) | {UNKNOWN_NAME},
        )
        for name, column in table.columns.items()
    }
    if not includes_current_row:  # a shifted column keeps its name, but must not match the original
        columns = {(name, window): column for name, column in columns.items()}
    return table.copy_with(columns=columns)


@TABLE_METHOD_HANDLERS("shift diff pct_change")
def _handle_shift(table: TableValue, call: SymbolicCall) -> Value:
    periods = call.get_argument(0, "periods", "n", default=1)
    if periods == 0 or call.is_across_columns:
        return table.copy_with()
    looks_ahead = periods < 0 if isinstance(periods, int | float) else getattr(periods, "is_negative", False)
    if call.name == "shift" and not looks_ahead:
        table = _remove_look_ahead(table)
    return record_window(table, call, looks_ahead=looks_ahead, includes_current_row=call.name != "shift")


def _remove_look_ahead(table: TableValue) -> TableValue:
    """Remove look-ahead events from `table`, because a positive shift may be meant to cancel them."""

    def filter_provenance(provenance: frozenset[object]) -> frozenset[object]:
        return provenance.difference(
            window for window in filter_events(WindowEvent, provenance) if window.looks_ahead
        )

    columns = {
        name: column._replace(provenance=filter_provenance(column.provenance))
        for name, column in table.columns.items()
    }
    return table.copy_with(provenance=filter_provenance(table.provenance), columns=columns)


@TABLE_METHOD_HANDLERS("rolling ewm expanding")
def _handle_rolling(table: TableValue, call: SymbolicCall) -> Value:
    includes_current_row = call.get_constant(None, "closed") not in ("left", "neither")
    return record_window(
        table,
        call,
        looks_ahead=call.get_constant(None, "center") is True,
        includes_current_row=includes_current_row,
    ).copy_with(mode=TableMode.WINDOW)


@TABLE_METHOD_HANDLERS("rolling_mean rolling_sum rolling_std rolling_min rolling_max rolling_median ewm_mean")
def _handle_rolling_aggregate(table: TableValue, call: SymbolicCall) -> Value:
    return _handle_rolling(table, call).copy_with()


def handle_backward_fill(table: TableValue, call: SymbolicCall) -> Value:
    """Record a look-ahead, but only if the rows are known to be ordered by time."""
    provenance = table.full_provenance
    if ValueTag.TIME_ORDERED not in provenance and not filter_events(WindowEvent, provenance):
        return table.copy_with()
    return combine_values_elementwise(
        table, OpaqueValue(frozenset([call.state.record_event(WindowEvent, call.name, looks_ahead=True)]))
    )


@FUNCTION_HANDLERS("TimeseriesGenerator timeseries_dataset_from_array sliding_window_view")
def _handle_sliding_window(call: SymbolicCall) -> Value:
    return record_window(to_table_value(call.get_argument(0, "data", "x")), call, looks_ahead=False)
