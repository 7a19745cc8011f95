"""Hooks for `train_test_split` and splitters, and the partitions of a library's cross-validation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truefold.checker.events import ResampleEvent, SplitEvent, TrackedData, WindowEvent
from truefold.tracing.hooks import HookGenerator
from truefold.tracing.lineage.fingerprints import RowSet, compute_fingerprint, count_rows, is_table
from truefold.tracing.lineage.tables import PartitionIndices, TrackedTable
from truefold.tracing.lineage.time_series import find_sorted_time_source, is_sliding_window
from truefold.tracing.recording import RecordedCall, TrainTestIndices
from truefold.tracing.state import InterceptedCall, TraceState

_MIN_DUPLICATE_ROWS = 4  # Up to this many duplicates may occur naturally.


def trace_train_test_split(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    arrays = invocation.arguments.get("arrays", ())
    if not arrays or not (first_table := state.track_table(arrays[0], invocation.location)):
        return
    call = state.record_call(
        invocation, first_table, data_arg_count=1, X=arrays[0], function=invocation.subject
    )
    call.arrays = call.X, *map(state.copy_data, arrays[1:])
    partitions = yield
    call.output = list(map(state.copy_data, partitions))
    shuffled = invocation.arguments.get("shuffle", True)
    if not shuffled:
        n_train, n_test = count_rows(partitions[0]), count_rows(partitions[1])
        invocation.splits.append((np.arange(n_train), np.arange(n_train, n_train + n_test)))
    tables = {0: _annotate_duplicates_and_time_order(state, first_table, arrays[0], invocation)}
    for array_index, array in enumerate(arrays[1:], 1):
        if is_table(array) and len(getattr(array, "shape", ())) > 1:
            tables[array_index] = state.track_table(array, invocation.location) or first_table
    split = state.add_event(SplitEvent(invocation.location, invocation.name, shuffled), call)
    for array_index, table in tables.items():
        for side, indices in enumerate(invocation.splits[0]):
            partition = partitions[2 * array_index + side]
            fingerprint = (
                compute_fingerprint(partition)
                if shuffled
                else table.fingerprint.slice_rows(indices[0], indices[-1], partition)
            )
            tracked = state.tracker.register(table.make_partition(indices, fingerprint, split), partition)
            state.is_training_by_rows[tracked.rows] = side == 0
    state.tracker.partitions.extend(
        PartitionIndices(split, len(first_table), indices) for indices in invocation.splits[0]
    )


def _annotate_duplicates_and_time_order(
    state: TraceState, table: TrackedTable, X: Any, invocation: InterceptedCall
) -> TrackedTable:
    """Return `table` with provenance events for its resampled duplicates and its time order, if any."""
    if len(table.rows) < len(table) and (resample_event := _find_resample_event(state, table)):
        table = state.mark_synthetic_rows(
            table, pd.Index(table.row_ids).duplicated(), state.add_event(replace(resample_event))
        )
    if name := find_sorted_time_source(X) or (
        "a sliding window" if is_sliding_window(table.fingerprint) else None
    ):
        return replace(
            table,
            row_provenance=table.row_provenance
            | {state.add_event(WindowEvent(invocation.location, name, looks_ahead=False))},
        )
    return table


def _find_resample_event(state: TraceState, table: TrackedTable) -> ResampleEvent | None:
    """Return the event of the random sampling that produced the duplicate rows of `table`, or None."""
    counts = pd.Series(table.row_ids).value_counts()
    for event, call in reversed(state.recording.call_by_event.items()):
        sampled_ids = call.sampled_row_ids
        if (
            isinstance(event, ResampleEvent)
            and sampled_ids is not None
            and len(sampled_ids) > _MIN_DUPLICATE_ROWS
        ):
            sampled_counts = pd.Series(sampled_ids).value_counts()
            excess_counts = counts.reindex(sampled_counts.index, fill_value=0) - sampled_counts
            if excess_counts.min() > 0 or (
                excess_counts.min() == 0 and (sampled_counts > 1).sum() > _MIN_DUPLICATE_ROWS
            ):
                return event
    return None


def _is_shuffling(splitter: Any) -> bool:
    name = type(splitter).__name__
    return "Group" not in name and bool(getattr(splitter, "shuffle", "Shuffle" in name or "Repeated" in name))


def trace_splitter(
    state: TraceState, invocation: InterceptedCall
) -> Callable[[TrainTestIndices], None] | None:
    """Return a callback that records each (train, test) pair that a splitter yields to user code."""
    X, y = invocation.get_leading_args(2)
    if not (input_table := state.track_table(X, invocation.location)):
        return None
    table = state.tracker.register(_annotate_duplicates_and_time_order(state, input_table, X, invocation))
    splitter = invocation.subject
    call, invocation.splitter = state.record_call(invocation, table, X=X, y=y, estimator=splitter), splitter
    is_cv = getattr(splitter, "n_splits", None) != 1

    def record_fold(pair: TrainTestIndices) -> None:
        split = state.add_event(
            SplitEvent(invocation.location, type(splitter).__name__, _is_shuffling(splitter), is_cv), call
        )
        call.splits.append((state.copy_data(pair[0]), state.copy_data(pair[1])))
        for side, indices in enumerate(pair):
            state.tracker.partitions.append(PartitionIndices(split, len(table), indices.copy()))
            state.is_training_by_rows[RowSet.from_row_ids(table.row_ids[indices])] = side == 0

    return record_fold


def make_cv_partitions(
    state: TraceState, invocation: InterceptedCall, table: TrackedTable, X: Any, name: str, call: RecordedCall
) -> tuple[TrackedData, TrackedData]:
    """Record a cross-validation split of `table`, and return one representative (train, test) pair.

    The pair consists of two disjoint halves, because each row is used for both training and testing.
    """
    table = _annotate_duplicates_and_time_order(state, table, X, invocation)
    split = state.add_event(
        SplitEvent(invocation.location, name, _is_shuffling(invocation.splitter), is_cv=True), call
    )
    row_ids, provenance = np.unique(table.row_ids), table.data.provenance | {split}
    train_rows, test_rows = RowSet.from_row_ids(row_ids[::2]), RowSet.from_row_ids(row_ids[1::2])
    return TrackedData(train_rows, provenance), TrackedData(test_rows, provenance)
