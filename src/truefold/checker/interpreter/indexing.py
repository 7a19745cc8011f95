"""Subscripts on tables: the rows and columns that they read or write."""

from collections.abc import Hashable

from truefold.checker.events import ResampleEvent, SplitEvent, WindowEvent
from truefold.checker.interpreter.rows import ComplementSide, PartitionSide, SliceBounds
from truefold.checker.interpreter.state import InterpreterState
from truefold.checker.interpreter.tables import (
    find_tables,
    parse_column_names,
    take_columns,
    take_unknown_columns,
    to_table_value,
    write_columns,
)
from truefold.checker.interpreter.values import (
    MAX_TRACKED_ITEMS,
    UNKNOWN_NAME,
    OpaqueValue,
    SchemaState,
    SequenceValue,
    SliceValue,
    TableMode,
    TableValue,
    Value,
    ValueTag,
    collect_provenance,
    extend_provenance,
    filter_events,
    is_constant,
)

_POSITIONAL_SPLIT = "position"


def index_table(state: InterpreterState, table: TableValue, key: Value, *, is_tuple_key: bool) -> TableValue:
    """Return `table[key]`. `is_tuple_key` is True if the key was written as `rows, columns`."""
    if is_tuple_key and key.items:
        subset = take_rows(state, table, key.items[0])
        return _index_columns(subset, key.items[-1]) if len(key.items) > 1 else subset
    if _get_indexer_owner(table) is None and _is_column_key(key):
        subset = _index_columns(table, key)
        subset.view_of, subset.mode = (table, key), table.mode
        return subset
    return take_rows(state, table, key)


def _get_indexer_owner(table: TableValue) -> TableValue | None:
    """Return the table behind an indexer such as `.loc`, or None if `table` is not an indexer."""
    return table.view_of[0] if table.mode is TableMode.INDEXER and table.view_of else None


def _is_column_key(key: Value) -> bool:
    if isinstance(key, TableValue):
        return not key.mask and (
            key.is_single_row or not (key.is_data or key.rows.partitions or ValueTag.RANDOM in key.provenance)
        )
    if isinstance(key, OpaqueValue):
        return not key.is_number
    if isinstance(key, SequenceValue):
        return not any(table.is_data and not table.is_single_row for table in find_tables(key))
    return isinstance(key, str)


def _index_columns(table: TableValue, key: Value) -> TableValue:
    if isinstance(key, SliceValue) and key.start is None and key.stop is None:
        return table.copy_with()
    if (names := parse_column_names(key)) is not None:
        return take_columns(table, names)
    subset = take_unknown_columns(table, key)
    if (
        table.schema is SchemaState.OPEN
        and not table.dropped_columns
        and (indices := _parse_column_indices(key))
    ):
        return take_columns(subset.copy_with(provenance=subset.full_provenance, columns={}), indices)
    return subset


def _parse_column_indices(key: Value) -> list[int] | None:
    """Return the column indices in `key`, which serve as names while the column order is unchanged."""
    if isinstance(key, SliceValue) and isinstance(key.stop, int) and isinstance(key.start or 0, int):
        start = key.start or 0
        return list(range(start, key.stop)) if 0 <= start < key.stop < MAX_TRACKED_ITEMS else None
    keys = key.items if isinstance(key, SequenceValue) and key.exact else [key]
    return keys if all(isinstance(index, int) for index in keys) else None


def take_rows(state: InterpreterState, table: TableValue, key: Value) -> TableValue:
    """Return the rows of `table` that a slice, mask, index array or scalar `key` selects."""
    if isinstance(key, SliceValue):
        return _slice_rows(state, table, key)
    if isinstance(key, SequenceValue) and find_tables(key):
        key = to_table_value(key)
    if not isinstance(key, TableValue):
        is_scalar_key = isinstance(key, int | str) or (isinstance(key, OpaqueValue) and key.is_number)
        return table.copy_with(is_single_row=table.is_single_row or is_scalar_key)
    if key.mask:
        for partition in key.mask:
            partition = (
                partition._replace(split_id=table.rows.make_split_id(partition.split_id))
                if partition.by_value
                else partition
            )
            table = partition_rows(state, table, partition, shuffled=ValueTag.RANDOM in key.provenance)
        return table.copy_with()
    inherited_events = [event for event in key.provenance if isinstance(event, SplitEvent | ResampleEvent)]
    if ValueTag.WITH_REPLACEMENT in key.provenance and not (
        key.is_data or key.is_single_row or key.rows.partitions
    ):
        inherited_events.append(state.record_event(ResampleEvent, "an index sampled with replacement"))
    if key.is_single_row and key.rows.partitions <= table.rows.partitions:
        return table.copy_with(is_single_row=True)
    rows = table.rows.select_by_index(key.rows)
    return table.copy_with(
        rows=rows,
        provenance=extend_provenance(table.provenance, inherited_events),
        is_single_row=table.is_single_row or key.is_single_row,
    )


def _slice_rows(state: InterpreterState, table: TableValue, key: SliceValue) -> TableValue:
    if table.is_single_row or (not key.start and key.stop is None):
        return table.copy_with()
    start, stop = collect_provenance(key.start), collect_provenance(key.stop)
    if ValueTag.LOOP_VARIANT in start and ValueTag.LOOP_VARIANT in stop:  # a batch or a sliding window
        window = (
            [state.record_event(WindowEvent, "a sliding window", looks_ahead=False)]
            if ValueTag.UNIT_STEP in start & stop
            else []
        )
        return take_unknown_columns(table).copy_with(is_single_row=bool(window)).copy_with_provenance(*window)
    partition = PartitionSide(
        table.rows.make_split_id(_POSITIONAL_SPLIT),
        SliceBounds(_normalize_bound(key.start), _normalize_bound(key.stop)),
    )
    subset = partition_rows(state, table, partition, shuffled=ValueTag.RANDOM in table.provenance)
    if ValueTag.RANDOM not in table.provenance and (not key.start or key.stop is None):
        # Slicing a concatenation at one end is assumed to recover one of the concatenated sources.
        subset.rows = subset.rows.select_source(-1 if key.start else 0)
    return subset


def _normalize_bound(value: Value) -> Hashable:
    return value if is_constant(value) else UNKNOWN_NAME


def partition_rows(
    state: InterpreterState,
    table: TableValue,
    partition: PartitionSide,
    shuffled: bool,
    name: str = "indexing",
) -> TableValue:
    """Return one side of a partition. Both sides share one SplitEvent, even if taken on different lines."""
    subset = table.copy_with(rows=table.rows.apply_partitions(partition))
    if not partition.is_split:
        return subset
    key = table.rows, partition.split_id, frozenset(filter_events(ResampleEvent, table.provenance))
    if key not in state.splits:
        state.splits[key] = state.record_event(SplitEvent, name, shuffled=shuffled)
    return subset.copy_with_provenance(state.splits[key])


def drop_rows(table: TableValue, index: TableValue) -> TableValue:
    """Return the complement of `index`, if `index` is one side of a partition of `table`."""
    new_partitions = index.rows.partitions - table.rows.partitions
    if len(new_partitions) != 1:
        return table.copy_with()
    return table.copy_with(
        rows=table.rows.apply_partitions(new_partitions.pop().get_complement())
    ).copy_with_provenance(*filter_events(SplitEvent, index.provenance))


def make_mask(table: TableValue, condition: Hashable) -> TableValue:
    """Return a boolean mask that selects the rows of `table` that satisfy `condition`.

    Masks of the same column, or of unnamed values from the same sources, share one `split_id`.
    """
    split_id = next(iter(table.columns)) if table.is_column else table.rows.sources
    return table.copy_with(
        mask=(
            PartitionSide(split_id, condition, is_split=ValueTag.RANDOM in table.provenance, by_value=True),
        )
    )


def take_unknown_rows(table: TableValue) -> TableValue:
    """Return an unknown subset of rows, which is assumed disjoint from every other such subset."""
    return table.copy_with(
        rows=table.rows.apply_partitions(
            PartitionSide(table.rows.make_split_id("index"), object(), is_split=False)
        )
    )


def invert_mask(table: TableValue) -> TableValue:
    if len(table.mask) == 1:
        return table.copy_with(mask=(table.mask[0].get_complement(),))
    return table.copy_with(
        mask=tuple(partition._replace(side=ComplementSide(table.mask)) for partition in table.mask[:1])
    )


def set_table_item(
    state: InterpreterState, table: TableValue, key: Value, value: Value, *, is_tuple_key: bool
) -> None:
    indexer_owner = _get_indexer_owner(table)
    owner = indexer_owner or table
    if is_tuple_key and len(key.items) == 2:
        rows, columns = key.items
        is_full_slice = isinstance(rows, SliceValue) and rows.start is None and rows.stop is None
        write_columns(owner, columns, value, state.location, is_partial=not is_full_slice)
    elif indexer_owner is None and _is_column_key(key):
        write_columns(owner, key, value, state.location)
    else:
        write_columns(owner, None, value, state.location, is_partial=True)
