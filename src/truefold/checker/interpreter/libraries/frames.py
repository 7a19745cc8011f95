"""Handlers for converting, cleaning and joining data frames and arrays (pandas, NumPy and similar)."""

import re
from collections.abc import Callable

from truefold.checker.events import PreprocessingEvent, ResampleEvent, ScoreEvent, SelectionEvent
from truefold.checker.interpreter.indexing import drop_rows, make_mask, take_rows
from truefold.checker.interpreter.libraries.series import handle_backward_fill
from truefold.checker.interpreter.libraries.statistics import record_statistic
from truefold.checker.interpreter.rows import SliceBounds
from truefold.checker.interpreter.state import (
    FUNCTION_HANDLERS,
    TABLE_METHOD_HANDLERS,
    InterpreterState,
    SymbolicCall,
)
from truefold.checker.interpreter.tables import (
    clear_schema,
    combine_values_elementwise,
    drop_columns,
    find_tables,
    parse_column_names,
    stack_columns,
    stack_rows,
    take_columns,
    take_unknown_columns,
    to_table_value,
    update_table_inplace,
    write_columns,
)
from truefold.checker.interpreter.values import (
    DictValue,
    OpaqueValue,
    SchemaState,
    SequenceValue,
    SliceValue,
    TableValue,
    Value,
    ValueTag,
    collect_provenance,
    copy_value,
    filter_events,
    has_event,
    is_constant,
    iter_leaves,
)

_TIME_COLUMN_PATTERN = re.compile(r"date|time|^(ds|day|month|year|week|period)$", re.I)


def add_inplace_support(
    handler: Callable[[TableValue, SymbolicCall], Value],
) -> Callable[[TableValue, SymbolicCall], Value]:
    """Decorate a table method handler so that it supports `inplace=True`."""

    def call_handler(table: TableValue, call: SymbolicCall) -> Value:
        result = handler(table, call)
        if call.keywords.get("inplace") is True and isinstance(result, TableValue):
            update_table_inplace(table, result, call.state.location)
        return result

    return call_handler


@TABLE_METHOD_HANDLERS("""copy clone astype dropna drop_nulls drop_duplicates unique_rows reset_index
    sort_index to_numpy as_matrix to_pandas toarray todense tolist to_list to_frame ravel flatten squeeze
    round lazy collect cast ffill pad forward_fill numpy detach cpu cuda to float long double batch prefetch
    cache over""")
def _handle_identity(table: TableValue, call: SymbolicCall) -> Value:
    return table.copy_with(mask=table.mask)


@TABLE_METHOD_HANDLERS("reshape view unsqueeze to_dict")
def _handle_reshape(table: TableValue, call: SymbolicCall) -> Value:
    return clear_schema(table)


@FUNCTION_HANDLERS("""array asarray asanyarray tensor from_numpy as_tensor convert_to_tensor DataFrame Series
    from_records from_dict from_pandas get_dummies csr_matrix copy deepcopy add_constant to_numeric ravel
    squeeze matrix""")
def _handle_conversion(call: SymbolicCall) -> Value:
    source = call.get_argument(0, "data", "object")
    if isinstance(source, TableValue):
        is_renamed = (
            "columns" in call.keywords and call.name == "DataFrame" and source.schema is SchemaState.CLOSED
        )
        return clear_schema(source) if is_renamed else source.copy_with(mask=source.mask)
    if call.name.endswith("copy"):
        return copy_value(source)
    provenance, tables = collect_provenance(source), find_tables(source)
    if has_event(provenance, ScoreEvent, PreprocessingEvent, SelectionEvent) and not any(
        table.is_data for table in tables
    ):
        return OpaqueValue(provenance)
    if isinstance(source, DictValue) and tables:
        frame = TableValue(tables[0].rows, schema=SchemaState.CLOSED)
        for name, value in source.entries.items():
            write_columns(frame, name, value, call.state.location)
        return frame.copy_with_provenance(*tables[0].provenance)
    if (
        isinstance(source, SequenceValue)
        and source.items
        and call.name == "array"
        and parse_column_names(source)
    ):
        return source
    return to_table_value(source).copy_with(
        is_data=bool(tables) or (isinstance(source, SequenceValue) and not source.exact)
    )


@TABLE_METHOD_HANDLERS("sort_values sort set_index")
@add_inplace_support
def _handle_sort(table: TableValue, call: SymbolicCall) -> Value:
    key = call.get_argument(0, "by", "keys")
    is_time_ordered = any(_TIME_COLUMN_PATTERN.search(name) for name in parse_column_names(key) or ())
    table = drop_columns(table, key) if call.name == "set_index" else table
    return table.copy_with_provenance(*[ValueTag.TIME_ORDERED] * is_time_ordered)


@TABLE_METHOD_HANDLERS("rename")
@add_inplace_support
def _handle_rename(table: TableValue, call: SymbolicCall) -> Value:
    names = call.get_argument(0, "columns")
    names = names.entries if isinstance(names, DictValue) else {}
    columns = {
        new_name if isinstance(new_name := names.get(old_name), str) else old_name: column
        for old_name, column in table.columns.items()
    }
    return table.copy_with(
        columns=columns, schema=SchemaState.CLOSED if table.is_column else SchemaState.UNKNOWN
    )


@TABLE_METHOD_HANDLERS("drop")
@add_inplace_support
def _handle_drop(table: TableValue, call: SymbolicCall) -> Value:
    key = call.get_argument(0, "columns", "labels", "index")
    by_column = call.is_across_columns or call.get_constant(1) == 1 or "columns" in call.keywords
    if len(call.args) > 1 and all(isinstance(argument, str) for argument in call.args):
        return drop_columns(table, SequenceValue(call.args))
    if by_column or parse_column_names(key) or (isinstance(key, OpaqueValue) and not key.is_number):
        return drop_columns(table, key)
    return drop_rows(table, key) if isinstance(key, TableValue) else table.copy_with()


@TABLE_METHOD_HANDLERS("items iteritems")
def _handle_items(table: TableValue, call: SymbolicCall) -> Value:
    return SequenceValue([SequenceValue([OpaqueValue(), take_unknown_columns(table)])], exact=False)


@TABLE_METHOD_HANDLERS("pop")
def _handle_pop(table: TableValue, call: SymbolicCall) -> Value:
    key = call.get_argument(0, "item")
    popped = take_columns(table, [key]) if isinstance(key, str) else take_unknown_columns(table)
    update_table_inplace(table, drop_columns(table, key), call.state.location)
    return popped


@TABLE_METHOD_HANDLERS("get get_column select_dtypes _get_numeric_data")
def _handle_get(table: TableValue, call: SymbolicCall) -> Value:
    names = parse_column_names(call.get_argument(0)) if call.name.startswith("get") else None
    return take_columns(table, names) if names else take_unknown_columns(table)


@TABLE_METHOD_HANDLERS("fillna fill_null fill_nan replace")
@add_inplace_support
def _handle_fillna(table: TableValue, call: SymbolicCall) -> Value:
    method = call.get_constant(None, "method", "strategy")
    if method in ("bfill", "backfill", "backward"):
        return handle_backward_fill(table, call)
    if method in ("mean", "min", "max"):
        return combine_values_elementwise(table, OpaqueValue(record_statistic(call, table)))
    if isinstance(by_column := call.get_argument(0, "value"), DictValue) and call.name == "fillna":
        filled = table.copy_with()
        for name, value in by_column.entries.items():
            write_columns(filled, name, value, call.state.location, is_partial=True)
        return filled
    fill_provenance = collect_provenance(*call.values)
    if filter_events(PreprocessingEvent, fill_provenance):
        fill_provenance |= {ValueTag.IMPUTED}
    return combine_values_elementwise(table, OpaqueValue(fill_provenance))


TABLE_METHOD_HANDLERS("bfill backfill backward_fill interpolate")(add_inplace_support(handle_backward_fill))


@TABLE_METHOD_HANDLERS("clip where mask add sub subtract mul multiply div divide truediv combine_first")
@add_inplace_support
def _handle_elementwise_method(table: TableValue, call: SymbolicCall) -> Value:
    return combine_values_elementwise(table, *call.values)


@FUNCTION_HANDLERS("""where clip nan_to_num add subtract multiply divide true_divide maximum minimum select
    digitize cut abs absolute sqrt square power log log1p log2 log10 exp expm1 round around rint floor ceil
    int float""")
def _handle_elementwise_function(call: SymbolicCall) -> Value:
    if call.name == "where" and len(call.args) == 1:
        return SequenceValue([call.args[0]])
    return combine_values_elementwise(*call.values)


@TABLE_METHOD_HANDLERS(
    "isnull isna notnull notna is_null is_not_null isin is_in between contains startswith duplicated"
)
def _handle_predicate_method(table: TableValue, call: SymbolicCall) -> Value:
    if (
        isinstance(members := call.get_argument(0), TableValue)
        and len(partitions := members.rows.partitions - table.rows.partitions) == 1
    ):
        return table.copy_with(mask=tuple(partitions))
    operands = [leaf if is_constant(leaf) else id(leaf) for value in call.args for leaf in iter_leaves(value)]
    return make_mask(table, (call.name, *operands))


@FUNCTION_HANDLERS("isnull isna notnull notna isnan")
def _handle_predicate_function(call: SymbolicCall) -> Value:
    operand = call.get_argument(0)
    return make_mask(operand, call.name) if isinstance(operand, TableValue) else OpaqueValue()


@TABLE_METHOD_HANDLERS("query")
def _handle_query(table: TableValue, call: SymbolicCall) -> Value:
    text = call.get_argument(0, "expr")
    column_names = re.findall(r"\w+", text)[:1] if isinstance(text, str) else []
    return take_rows(call.state, table, make_mask(take_columns(table, column_names), text))


@TABLE_METHOD_HANDLERS("head tail take skip slice")
def _handle_head_tail(table: TableValue, call: SymbolicCall) -> Value:
    count = call.get_argument(0, "n")
    if isinstance(count, TableValue) and call.name == "take":
        return take_rows(call.state, table, count)
    if count is None:  # a preview, not a split
        return table.copy_with()
    from_start = call.name in ("head", "take") or (call.name == "slice" and count == 0)
    return take_rows(
        call.state, table, SliceValue(None, OpaqueValue()) if from_start else SliceValue(OpaqueValue(), None)
    )


@TABLE_METHOD_HANDLERS("assign insert")
def _handle_assign(table: TableValue, call: SymbolicCall) -> Value:
    if call.name == "insert":
        write_columns(
            table, call.get_argument(1, "column"), call.get_argument(2, "value"), call.state.location
        )
        return None
    result = table.copy_with()
    for name, value in call.keywords.items():
        value = call.state.invoke(value, result) if call.state.is_callable(value) else value
        write_columns(result, name, value, call.state.location)
    return result


@FUNCTION_HANDLERS("concat concatenate cat vstack row_stack append hstack column_stack stack merge")
def _handle_concat(call: SymbolicCall) -> Value:
    operands = call.values[:2] if call.name in ("append", "merge") else call.values[:1]
    known_sources = {
        table.rows.sources for table in find_tables(*operands) if table.is_data or table.rows.partitions
    }
    tables = [
        table for table in find_tables(*operands) if table.rows.sources in known_sources or not known_sources
    ]
    if not tables:
        return OpaqueValue(collect_provenance(*operands))
    if call.name == "merge":
        return _handle_merge(tables[0], SymbolicCall(call.state, call.name, tables[1:], {}))
    is_horizontal = (
        call.is_across_columns or call.get_constant(1) == 1 or call.get_constant(None, "how") == "horizontal"
    )
    has_same_rows = all(table.rows == tables[0].rows for table in tables)
    if is_horizontal or call.name == "column_stack" or (call.name == "hstack" and has_same_rows):
        return stack_columns(tables)
    if len(tables) > 1 and _is_warmup_prefix(*tables[:2]):
        return stack_rows(tables).copy_with(rows=stack_rows(tables[1:]).rows)
    return append_tables(call.state, call.name, tables)


def append_tables(state: InterpreterState, name: str, tables: list[TableValue]) -> TableValue:
    """Concatenate `tables` vertically, and record a resampling if that duplicates rows."""
    result = stack_rows(tables)
    # Sampling with replacement has already recorded its own event.
    recorded_resamples = set(filter_events(ResampleEvent, tables[0].provenance))
    has_copies = any(
        _has_copied_rows(tables[0], table)
        and recorded_resamples.issuperset(filter_events(ResampleEvent, table.provenance))
        for table in tables[1:]
    )
    return result.copy_with_provenance(state.record_event(ResampleEvent, name)) if has_copies else result


def _is_warmup_prefix(first: TableValue, second: TableValue) -> bool:
    """Return whether `first` is the end of a training series, prepended to fill the first test windows."""
    sides = [partition.side for partition in first.rows.subsets[0].partitions[-1:]]
    is_tail = any(isinstance(side, SliceBounds) and side.start and side.stop is None for side in sides)
    return is_tail and not first.rows.has_overlap(second.rows)


def _has_copied_rows(first: TableValue, other: TableValue) -> bool:
    has_same_columns = not first.is_single_row and first.columns.keys() == other.columns.keys()
    is_altered = ValueTag.RANDOM in other.full_provenance or ValueTag.AUGMENTED in other.provenance
    return (
        has_same_columns
        and (is_altered or other is first or other.rows != first.rows)
        and other.rows.is_subset(first.rows)
    )


@TABLE_METHOD_HANDLERS("append vstack _append union")
def _handle_append(table: TableValue, call: SymbolicCall) -> Value:
    return _handle_concat(SymbolicCall(call.state, "append", [table, call.get_argument(0, "other")], {}))


@TABLE_METHOD_HANDLERS("merge join hstack")
def _handle_merge(table: TableValue, call: SymbolicCall) -> Value:
    other = call.get_argument(0, "right", "other")
    if not isinstance(other, TableValue):
        return clear_schema(table, *collect_provenance(other))
    return stack_columns([table, other])
