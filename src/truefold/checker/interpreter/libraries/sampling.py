"""Handlers for splitting, shuffling and resampling rows."""

import re
from collections.abc import Hashable

from truefold.checker.events import ResampleEvent, SplitEvent
from truefold.checker.interpreter.indexing import drop_rows, partition_rows, take_rows, take_unknown_rows
from truefold.checker.interpreter.models import is_pipeline, list_components
from truefold.checker.interpreter.rows import TEST, TRAIN, PartitionSide
from truefold.checker.interpreter.state import (
    FUNCTION_HANDLERS,
    INSTANCE_METHOD_HANDLERS,
    TABLE_METHOD_HANDLERS,
    InterpreterState,
    SymbolicCall,
)
from truefold.checker.interpreter.tables import (
    find_tables,
    make_source_table,
    take_unknown_columns,
    to_table_value,
)
from truefold.checker.interpreter.values import (
    UNKNOWN_NAME,
    InstanceValue,
    OpaqueValue,
    SequenceValue,
    TableMode,
    TableValue,
    Value,
    ValueTag,
    collect_provenance,
    filter_events,
    is_constant,
)

_UNDERSAMPLER_PATTERN = re.compile(
    r"Under|NearMiss|^Tomek|NearestNeighbour|AllKNN|Centroids|Selection|Cleaning|Hardness"
)


def _take_partition_side(table: TableValue, partition: PartitionSide, split: SplitEvent) -> TableValue:
    return table.copy_with(rows=table.rows.apply_partitions(partition)).copy_with_provenance(split)


def split_table(table: TableValue, split_id: Hashable, split: SplitEvent) -> tuple[TableValue, TableValue]:
    """Return the training and test sides of `table`."""
    train, test = (
        _take_partition_side(table, PartitionSide(split_id, side), split) for side in (TRAIN, TEST)
    )
    return train, test


@FUNCTION_HANDLERS("train_test_split temporal_train_test_split")
def handle_train_test_split(call: SymbolicCall) -> Value:
    tables = [to_table_value(argument).copy_with(is_data=True) for argument in call.args]
    shuffled = call.keywords.get("shuffle", True) is not False and not call.name.startswith("temporal")
    seed, size = call.get_argument(None, "random_state"), call.get_argument(None, "test_size", "train_size")
    split = call.state.record_event(
        SplitEvent,
        call.name,
        shuffled,
        varies_in_loop=ValueTag.LOOP_VARIANT in collect_provenance(seed, size),
    )
    split_id: Hashable = split
    if tables and (seed is not None or not shuffled):
        # The same seed partitions the same rows identically, so two such calls are one split.
        split_params = [argument if is_constant(argument) else UNKNOWN_NAME for argument in (seed, size)]
        resamples = frozenset(filter_events(ResampleEvent, tables[0].provenance))
        split_id = tables[0].rows.make_split_id(
            (*split_params, call.get_argument(None, "stratify") is None, resamples)
        )
    return SequenceValue([subset for table in tables for subset in split_table(table, split_id, split)])


@INSTANCE_METHOD_HANDLERS("split")
def handle_splitter_split(splitter: InstanceValue, call: SymbolicCall) -> Value:
    table = to_table_value(call.get_argument(0, "X"))
    split = call.state.record_event(
        SplitEvent, splitter.name, is_shuffling_splitter(splitter), is_cv=not _has_single_split(splitter)
    )
    index = TableValue(table.rows, frozenset(filter_events(ResampleEvent, table.provenance)))
    return SequenceValue([SequenceValue([*split_table(index, split, split)])], exact=False)


def is_shuffling_splitter(splitter: Value) -> bool:
    if not isinstance(splitter, InstanceValue) or "Group" in splitter.name:
        return False
    return bool(re.search("Shuffle|Repeated", splitter.name)) or splitter.attributes.get("shuffle") is True


def _has_single_split(splitter: InstanceValue) -> bool:
    return splitter.attributes.get("n_splits", splitter.arguments[0] if splitter.arguments else None) == 1


@FUNCTION_HANDLERS("random_split split array_split")
@TABLE_METHOD_HANDLERS("randomSplit random_split")
def _handle_split_function(*arguments: Value) -> Value:
    call: SymbolicCall = arguments[-1]
    table = to_table_value(arguments[0] if len(arguments) > 1 else call.get_argument(0, "dataset"))
    if call.is_across_columns:
        return table.copy_with()
    split = call.state.record_event(SplitEvent, call.name, shuffled="random" in call.name)
    sides = TRAIN, TEST, "third", "fourth"
    return SequenceValue([_take_partition_side(table, PartitionSide(split, side), split) for side in sides])


@FUNCTION_HANDLERS("Subset")
def _handle_subset(call: SymbolicCall) -> Value:
    return take_rows(
        call.state, to_table_value(call.get_argument(0, "dataset")), call.get_argument(1, "indices")
    )


@FUNCTION_HANDLERS("DataLoader")
def _handle_data_loader(call: SymbolicCall) -> Value:
    table, sampler = to_table_value(call.get_argument(0, "dataset")), call.get_argument(None, "sampler")
    return take_rows(call.state, table, sampler) if isinstance(sampler, TableValue) else table.copy_with()


@FUNCTION_HANDLERS("shuffle permutation randperm")
def _handle_shuffle(call: SymbolicCall) -> Value:
    tables = [to_table_value(argument).copy_with_provenance(ValueTag.RANDOM) for argument in call.args]
    if (
        len(tables) == 1
        and isinstance(call.args[0], TableValue)
        and "random" in call.path
        and call.name == "shuffle"
    ):
        call.args[0].provenance = tables[0].provenance
    return tables[0] if len(tables) == 1 else SequenceValue([*tables])


@FUNCTION_HANDLERS("rand random random_sample uniform normal randn randint integers")
def _handle_random_values(call: SymbolicCall) -> Value:
    has_replacement = call.name in ("randint", "integers") and call.get_argument(2, "size") is not None
    tags = (
        ValueTag.RANDOM,
        *[ValueTag.LOOP_VARIANT] * bool(call.state.loop_depth),
        *[ValueTag.WITH_REPLACEMENT] * has_replacement,
    )
    return make_source_table(frozenset(tags), is_data=False)


@TABLE_METHOD_HANDLERS("sample")
def _handle_sample_method(table: TableValue, call: SymbolicCall) -> Value:
    if call.get_constant(None, "replace", "with_replacement") is True:
        return table.copy_with_provenance(call.state.record_event(ResampleEvent, call.name))
    fraction = call.get_constant(None, "frac", "fraction")
    if fraction == 1 or call.is_across_columns:
        return table.copy_with_provenance(ValueTag.RANDOM)
    side = TEST if isinstance(fraction, float) and fraction < 0.5 else TRAIN
    return partition_rows(call.state, table, PartitionSide(object(), side), shuffled=True, name=call.name)


@FUNCTION_HANDLERS("resample choice choices")
def _handle_resample(call: SymbolicCall) -> Value:
    if call.path.startswith(("scipy", "librosa")) or not call.args:  # resamples a signal, not rows
        return to_table_value(call.get_argument(0)).copy_with()
    tables = [
        to_table_value(argument) for argument in (call.args if call.name == "resample" else call.args[:1])
    ]
    is_scalar = call.name == "choice" and call.get_argument(1, "size") is None
    has_replacement = (
        call.get_constant(2 if call.name == "choice" else None, "replace", default=True) is not False
    )
    if is_scalar:
        return OpaqueValue(frozenset([ValueTag.LOOP_VARIANT] * bool(call.state.loop_depth)), is_number=True)
    if is_constant(call.args[0]) or (
        isinstance(call.args[0], SequenceValue) and call.args[0].exact and not find_tables(call.args[0])
    ):
        # The values are sampled from constants, not from data.
        tags = [ValueTag.WITH_REPLACEMENT] * has_replacement
        return _handle_random_values(call).copy_with_provenance(*tags)
    if has_replacement:
        resample = call.state.record_event(ResampleEvent, call.name)
        # Sampled integers duplicate rows only when they are used as an index.
        is_data = call.name == "resample" or bool(find_tables(call.args[0]) and tables[0].is_data)
        tables = [
            table.copy_with_provenance(resample, ValueTag.RANDOM).copy_with(is_data=is_data)
            for table in tables
        ]
    else:
        rows = take_unknown_rows(tables[0]).rows
        tables = [table.copy_with(rows=rows) for table in tables]
    return tables[0] if len(tables) == 1 else SequenceValue([*tables])


@FUNCTION_HANDLERS("sample setdiff1d delete")
def _handle_unknown_subset(call: SymbolicCall) -> Value:
    table = to_table_value(call.get_argument(0))
    by_column = call.is_across_columns or call.get_constant(2) == 1
    return take_unknown_columns(table, call.get_argument(1)) if by_column else take_unknown_rows(table)


@TABLE_METHOD_HANDLERS("difference")
def _handle_difference(table: TableValue, call: SymbolicCall) -> Value:
    return drop_rows(table, to_table_value(call.get_argument(0)))


@FUNCTION_HANDLERS("repeat tile")
def _handle_repeat_function(call: SymbolicCall) -> Value:
    table = to_table_value(call.get_argument(0, "a"))
    repetitions = call.get_argument(1, "reps")
    is_vertical_tile = (
        call.name == "tile" and isinstance(repetitions, SequenceValue) and repetitions.items[1:] == [1]
    )
    along_rows = (is_vertical_tile or call.get_constant(2, "axis") == 0) and not table.is_single_row
    return (
        table.copy_with_provenance(call.state.record_event(ResampleEvent, call.name))
        if along_rows
        else table.copy_with()
    )


@TABLE_METHOD_HANDLERS("repeat")
def _handle_repeat_method(table: TableValue, call: SymbolicCall) -> Value:
    if table.mode is TableMode.ROW_INDEX:
        return table.copy_with_provenance(call.state.record_event(ResampleEvent, call.name))
    return _handle_repeat_function(SymbolicCall(call.state, call.name, [table, *call.args], call.keywords))


@INSTANCE_METHOD_HANDLERS("fit_resample fit_sample sample")
def _handle_fit_resample(sampler: InstanceValue, call: SymbolicCall) -> Value:
    tables = [to_table_value(argument).copy_with(is_data=True) for argument in call.values[:2]]
    if is_oversampler(sampler):
        resample = call.state.record_event(ResampleEvent, sampler.name)
        tables = [table.copy_with_provenance(resample) for table in tables]
    return SequenceValue([*tables])


def is_oversampler(sampler: InstanceValue) -> bool:
    steps = [component for component in list_components(sampler) if not is_pipeline(component)]
    return any(
        not _UNDERSAMPLER_PATTERN.search(step.name) and not step.name.endswith("Scaler") for step in steps
    )


@FUNCTION_HANDLERS("fliplr flipud flip rot90 rotate hflip vflip flip_left_right random_transform warpAffine")
def _handle_augmentation(call: SymbolicCall) -> Value:
    tables = find_tables(*call.values)
    return tables[0].copy_with_provenance(ValueTag.AUGMENTED) if tables else OpaqueValue()


def mark_augmented_result(state: InterpreterState, result: Value) -> Value:
    state.is_augmenting = bool(state.loop_depth)
    return result.copy_with_provenance(ValueTag.AUGMENTED) if isinstance(result, TableValue) else result
