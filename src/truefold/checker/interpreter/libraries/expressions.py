"""Handlers for Polars expressions, which refer to columns by name and are bound to a frame later."""

from dataclasses import replace

from truefold.checker.events import PreprocessingEvent
from truefold.checker.interpreter.indexing import take_rows
from truefold.checker.interpreter.rows import SymbolicRows
from truefold.checker.interpreter.state import FUNCTION_HANDLERS, TABLE_METHOD_HANDLERS, SymbolicCall
from truefold.checker.interpreter.tables import (
    collect_source_columns,
    combine_values_elementwise,
    drop_columns,
    parse_column_names,
    take_columns,
    take_unknown_columns,
    write_columns,
)
from truefold.checker.interpreter.values import (
    ColumnLineage,
    OpaqueValue,
    SchemaState,
    SequenceValue,
    TableValue,
    Value,
    collect_provenance,
    iter_leaves,
)

_UNBOUND_FRAME = TableValue(SymbolicRows.create_source())


@FUNCTION_HANDLERS("col exclude numeric")
def _handle_col(call: SymbolicCall) -> Value:
    names = parse_column_names(SequenceValue([*iter_leaves(SequenceValue(call.args))]))
    if call.name == "exclude" and names:
        return _UNBOUND_FRAME.copy_with(schema=SchemaState.OPEN, dropped_columns=frozenset(names))
    return take_columns(_UNBOUND_FRAME, names) if names else _UNBOUND_FRAME.copy_with()


@TABLE_METHOD_HANDLERS("alias")
def _handle_alias(table: TableValue, call: SymbolicCall) -> Value:
    column = ColumnLineage(table.full_provenance, collect_source_columns(table))
    return table.copy_with(columns={call.get_constant(0): column}, schema=SchemaState.CLOSED)


@TABLE_METHOD_HANDLERS("then otherwise")
def _handle_conditional(table: TableValue, call: SymbolicCall) -> Value:
    return combine_values_elementwise(table, *call.values)


@TABLE_METHOD_HANDLERS("with_columns select")
def _handle_select(table: TableValue, call: SymbolicCall) -> Value:
    result = table.copy_with()
    selected_names: list[str] | None = []
    for alias, expression in [
        *((None, argument) for argument in iter_leaves(SequenceValue(call.args))),
        *call.keywords.items(),
    ]:
        names = [alias] if alias else parse_column_names(expression)
        if (
            isinstance(expression, TableValue)
            and expression.schema is SchemaState.OPEN
            and expression.rows == _UNBOUND_FRAME.rows
        ):
            result = drop_columns(result, SequenceValue(list(expression.dropped_columns)))
        elif isinstance(expression, TableValue) and expression.schema is SchemaState.CLOSED and not alias:
            names = [name[0] if isinstance(name, tuple) else name for name in expression.columns]
        if not isinstance(expression, str):
            write_columns(
                result,
                names and SequenceValue(names),
                _bind_expression(expression, table, call),
                call.state.location,
            )
        selected_names = None if selected_names is None or names is None else selected_names + names
    if call.name == "with_columns":
        return result
    if selected_names:
        return take_columns(result, selected_names)
    return result if result.dropped_columns != table.dropped_columns else take_unknown_columns(result)


def _bind_expression(expression: Value, frame: TableValue, call: SymbolicCall) -> Value:
    """Evaluate `expression` on `frame`, recording its statistics as fitted on the rows of `frame`."""
    provenance = frozenset(
        call.state.trace.add_event(replace(event, rows=frame.rows))
        if isinstance(event, PreprocessingEvent) and event.rows == _UNBOUND_FRAME.rows
        else event
        for event in collect_provenance(expression)
    )
    if not isinstance(expression, TableValue):
        return OpaqueValue(provenance)
    sources = collect_source_columns(expression)
    inputs = take_columns(frame, [name for name in sources if name in frame.columns])
    column = ColumnLineage(
        provenance | inputs.full_provenance,
        sources.union(*(input_column.source_columns for input_column in inputs.columns.values())),
    )
    return frame.copy_with(columns={"": column}, schema=SchemaState.CLOSED)


@TABLE_METHOD_HANDLERS("filter")
def _handle_filter(table: TableValue, call: SymbolicCall) -> Value:
    key = call.get_argument(0, "items")
    if isinstance(key, TableValue) and key.mask:
        return take_rows(call.state, table, key)
    return (
        take_columns(table, names) if (names := parse_column_names(key)) else take_unknown_columns(table, key)
    )
