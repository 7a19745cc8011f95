"""Operations on abstract tables: selecting, writing, dropping and combining columns and rows."""

from collections.abc import Iterable, Sequence
from typing import Any

from truefold.checker.events import (
    PredictEvent,
    PreprocessingEvent,
    ResampleEvent,
    ScoreEvent,
    SourceLocation,
    SplitEvent,
    WindowEvent,
)
from truefold.checker.interpreter.rows import LoadedSource, SymbolicRows
from truefold.checker.interpreter.values import (
    EMPTY_PROVENANCE,
    MAX_TRACKED_ITEMS,
    UNKNOWN_NAME,
    ColumnLineage,
    DictValue,
    InstanceValue,
    OpaqueValue,
    ProvenanceSet,
    SchemaState,
    SequenceValue,
    TableValue,
    Value,
    ValueTag,
    collect_provenance,
    exclude_events,
    extend_provenance,
    filter_events,
    iter_leaves,
)


def make_source_table(provenance: ProvenanceSet = EMPTY_PROVENANCE, *, is_data: bool = True) -> TableValue:
    return TableValue(
        SymbolicRows.create_source(LoadedSource() if is_data else None),
        provenance,
        schema=SchemaState.OPEN,
        is_data=is_data,
    )


def find_tables(*values: Value) -> list[TableValue]:
    """Return the tables in `values` and their containers, those with `is_data` first."""
    tables = [
        leaf
        for value in values
        for leaf in (iter_leaves(value) if isinstance(value, SequenceValue | DictValue) else (value,))
        if isinstance(leaf, TableValue)
    ]
    return sorted(tables, key=lambda table: not table.is_data) if len(tables) > 1 else tables


def to_table_value(value: Value) -> TableValue:
    """Convert `value` to a table. A value without known rows gets a new source, cached for later uses."""
    if isinstance(value, TableValue):
        return value
    if isinstance(value, SequenceValue | DictValue) and (tables := find_tables(value)):
        rows = [table for table in tables if table.is_single_row and table.is_data]
        if rows or tables[0].is_data:
            merged = stack_rows(rows or tables[:1]) if isinstance(value, SequenceValue) else tables[0]
            return TableValue(merged.rows, collect_provenance(value))
    if not isinstance(value, SequenceValue | DictValue | OpaqueValue | InstanceValue):
        return make_source_table(is_data=False)
    value.cached_table = value.cached_table or TableValue(SymbolicRows.create_source())
    return value.cached_table.copy_with(provenance=collect_provenance(value))


def parse_column_names(key: Value) -> list[Any] | None:
    """Return the column names in `key`, or None unless it is a string or a known list of strings."""
    if isinstance(key, str):
        return [key]
    if (
        isinstance(key, SequenceValue)
        and key.exact
        and all(isinstance(element, str) for element in key.items)
    ):
        return list(key.items)
    return None


def take_columns(table: TableValue, names: Sequence[Any]) -> TableValue:
    if table.schema is SchemaState.CLOSED and not all(name in table.columns for name in names):
        table = TableValue(
            table.rows, table.full_provenance, is_data=table.is_data, is_single_row=table.is_single_row
        )
    columns = {}
    for name in names:
        # One-hot columns are prefixed with the name of their source column.
        column = table.columns.get(name) or table.columns.get(str(name).rpartition("_")[0]) or ColumnLineage()
        source_columns = column.source_columns if name in table.columns else frozenset()
        columns[name] = ColumnLineage(column.provenance, source_columns | {name}, column.location)
    return table.copy_with(columns=columns, schema=SchemaState.CLOSED)


def take_unknown_columns(table: TableValue, key: Value = None) -> TableValue:
    """Select columns whose names are unknown. The result inherits the preprocessing and tuning of `key`."""
    columns = {
        name: ColumnLineage(
            frozenset(event for event in column.provenance if not _is_prediction_or_look_ahead(event))
        )
        for name, column in table.columns.items()
    }
    selector_provenance = [
        event
        for event in collect_provenance(key)
        if isinstance(event, PreprocessingEvent) or event is ValueTag.TUNED
    ]
    return table.copy_with(
        provenance=extend_provenance(table.provenance, selector_provenance),
        columns=columns,
        schema=SchemaState.UNKNOWN,
    )


def _is_prediction_or_look_ahead(event: object) -> bool:
    """Return whether `event` is a prediction or a window operation that reads later rows."""
    return isinstance(event, PredictEvent) or (isinstance(event, WindowEvent) and event.looks_ahead)


def drop_columns(table: TableValue, key: Value) -> TableValue:
    if (names := parse_column_names(key)) is None:
        return take_unknown_columns(table, key)
    remaining = {name: column for name, column in table.columns.items() if name not in names}
    dropped = table.dropped_columns.union(names)
    schema = table.schema if len(dropped) <= MAX_TRACKED_ITEMS else SchemaState.UNKNOWN
    return table.copy_with(
        columns=remaining,
        dropped_columns=frozenset() if schema is SchemaState.UNKNOWN else dropped,
        schema=schema,
    )


def collect_source_columns(*values: Value) -> frozenset[Any]:
    """Return the names of the columns that `values` were computed from, with UNKNOWN_NAME for any others."""
    names = frozenset().union(
        *(
            column.source_columns if table.schema is SchemaState.CLOSED else {UNKNOWN_NAME}
            for table in find_tables(*values)
            for column in table.columns.values() or [ColumnLineage(source_columns=frozenset([UNKNOWN_NAME]))]
        )
    )
    return names if len(names) <= MAX_TRACKED_ITEMS else frozenset([UNKNOWN_NAME])


def write_columns(
    table: TableValue, key: Value, value: Value, location: SourceLocation, *, is_partial: bool = False
) -> None:
    """Assign `value` to the columns `key` of `table`, in place. `is_partial` means to some rows only."""
    names = parse_column_names(key)
    provenance, sources = collect_provenance(value), collect_source_columns(value)
    if (
        not table.is_data
        and not table.columns
        and isinstance(value, TableValue)
        and value.is_data
        and not is_partial
    ):
        table.rows, table.is_data, table.schema = value.rows, True, SchemaState.UNKNOWN
    if names is None or len(table.columns) + len(names) > MAX_TRACKED_ITEMS:
        table.provenance = extend_provenance(
            table.provenance, exclude_events(provenance, SplitEvent, ResampleEvent)
        )
    else:
        columns = dict(table.columns)
        column_provenance = exclude_events(provenance - table.provenance, SplitEvent, ResampleEvent)
        for name in names:
            previous = columns.get(name, ColumnLineage())
            if is_partial:
                columns[name] = previous._replace(
                    provenance=extend_provenance(previous.provenance, column_provenance)
                )
                continue
            if name not in sources:  # columns derived from the old column do not depend on the new one
                for other_name, column in columns.items():
                    if name in column.source_columns:
                        columns[other_name] = column._replace(
                            source_columns=column.source_columns - {name} | {UNKNOWN_NAME}
                        )
            columns[name] = ColumnLineage(
                extend_provenance(EMPTY_PROVENANCE, column_provenance),
                sources if len(names) == 1 else previous.source_columns,
                location,
            )
        table.columns, table.dropped_columns = columns, table.dropped_columns.difference(names)
    if table.view_of:
        write_columns(*table.view_of, table, location, is_partial=True)


def update_table_inplace(table: TableValue, updated: TableValue, location: SourceLocation) -> None:
    """Replace the contents of `table` with those of `updated`, and propagate them if it is a view."""
    table.rows, table.provenance, table.columns = updated.rows, updated.provenance, updated.columns
    table.schema, table.dropped_columns = updated.schema, updated.dropped_columns
    if table.view_of:
        write_columns(*table.view_of, table, location, is_partial=True)


def combine_values_elementwise(*values: Value) -> Value:
    """Return the result of an elementwise operation on `values`."""
    tables, provenance = find_tables(*values), collect_provenance(*values)
    if not tables or (not tables[0].is_data and any(_is_number(value) for value in values)):
        return OpaqueValue(
            provenance, is_number=all(_is_number(value) or isinstance(value, int | float) for value in values)
        )
    first = tables[0]
    # The splits and resampling of the other operands do not apply to the rows of `first`.
    other_provenance = collect_provenance(*(value for value in values if value is not first))
    added = exclude_events(other_provenance, SplitEvent, ResampleEvent) - {ValueTag.UNIT_STEP}
    if not first.is_column:
        return first.copy_with(provenance=extend_provenance(first.provenance, added))
    ((name, column),) = first.columns.items()
    sources = collect_source_columns(*values) | ({UNKNOWN_NAME} if ValueTag.RANDOM in added else set())
    return first.copy_with(
        columns={name: ColumnLineage(extend_provenance(column.provenance, added), sources, column.location)}
    )


def _is_number(value: Value) -> bool:
    return isinstance(value, OpaqueValue) and (
        value.is_number or bool(filter_events(ScoreEvent, value.provenance))
    )


def clear_schema(table: TableValue, *extra_provenance: Any) -> TableValue:
    """Return `table` with an unknown schema, for an operation that may have changed its columns."""
    if table.is_column:
        return table.copy_with_provenance(*extra_provenance)
    return table.copy_with(
        provenance=extend_provenance(table.provenance, extra_provenance), schema=SchemaState.UNKNOWN
    )


def stack_rows(tables: Sequence[TableValue]) -> TableValue:
    """Concatenate `tables` vertically."""
    first = tables[0]
    if len(tables) == 1:
        return first.copy_with(is_single_row=False)
    has_same_schema = all(
        (table.schema, table.dropped_columns) == (first.schema, first.dropped_columns) for table in tables
    )
    has_same_schema = has_same_schema and (
        first.schema is not SchemaState.CLOSED
        or all(table.columns.keys() == first.columns.keys() for table in tables)
    )
    return TableValue(
        SymbolicRows.union_rows(table.rows for table in tables),
        _merge_provenances(table.provenance for table in tables),
        _merge_columns(tables),
        first.schema if has_same_schema else SchemaState.UNKNOWN,
        first.dropped_columns,
    )


def stack_columns(tables: Sequence[TableValue]) -> TableValue:
    """Concatenate `tables` horizontally."""
    first = tables[0]
    # Provenance is stored per column, so that selecting one column later does not inherit the others'.
    annotated_tables = [
        table.copy_with(
            columns={
                name: column._replace(provenance=column.provenance | table.provenance)
                for name, column in table.columns.items()
            }
        )
        if table.schema is SchemaState.CLOSED
        else table
        for table in tables
    ]
    row_events = [event for event in first.provenance if isinstance(event, SplitEvent | ResampleEvent)]
    shared_provenance = _merge_provenances(
        exclude_events(table.provenance, SplitEvent, ResampleEvent)
        for table in tables
        if table.schema is not SchemaState.CLOSED
    )
    columns = _merge_columns(annotated_tables)
    if all(table.schema is SchemaState.CLOSED for table in tables):
        schema = SchemaState.CLOSED
    else:
        schema = SchemaState.OPEN if first.schema is SchemaState.OPEN else SchemaState.UNKNOWN
    return first.copy_with(
        provenance=shared_provenance.union(row_events),
        columns=columns,
        schema=schema,
        dropped_columns=first.dropped_columns.difference(columns),
    )


def _merge_provenances(provenances: Iterable[ProvenanceSet]) -> ProvenanceSet:
    merged = EMPTY_PROVENANCE
    for provenance in provenances:
        merged = extend_provenance(merged, provenance)
    return merged


def _merge_columns(tables: Sequence[TableValue]) -> dict[Any, ColumnLineage]:
    columns: dict[Any, ColumnLineage] = {}
    for table in tables:
        for name, column in table.columns.items():
            if (previous := columns.get(name)) is not None:
                columns[name] = previous._replace(
                    provenance=extend_provenance(previous.provenance, column.provenance)
                )
            elif len(columns) < MAX_TRACKED_ITEMS:
                columns[name] = column
    return columns


def merge_branch_values(first: Value, second: Value) -> Value:
    """Return the value of a variable that is `first` after one branch and `second` after the other."""
    if first is second or second is None:
        return first
    if isinstance(first, TableValue) and isinstance(second, TableValue):
        if first.rows == second.rows:
            return stack_rows([first, second]).copy_with(
                is_single_row=first.is_single_row, is_data=first.is_data or second.is_data
            )
        return first if first.is_data or not second.is_data else second
    if (
        isinstance(first, SequenceValue)
        and isinstance(second, SequenceValue)
        and len(first.items) == len(second.items)
    ):
        pairs = zip(first.items, second.items, strict=True)
        return SequenceValue(
            [
                left if isinstance(left, SequenceValue) else merge_branch_values(left, right)
                for left, right in pairs
            ],
            first.exact and second.exact,
        )
    for value, alternative in ((first, second), (second, first)):
        if isinstance(value, TableValue) and value.is_data and isinstance(alternative, OpaqueValue):
            return combine_values_elementwise(value, alternative)  # a statistic replaces some of the values
        if isinstance(value, InstanceValue | SequenceValue | DictValue) or (
            isinstance(value, TableValue) and value.is_data
        ):
            return value
    if first is None or (type(first) is type(second) and first == second):
        return second
    return OpaqueValue(collect_provenance(first, second))
