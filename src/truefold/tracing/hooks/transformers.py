"""Hooks for transformers, scaling functions and samplers."""

from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd

from truefold.checker.events import PreprocessingEvent, ResampleEvent
from truefold.tracing.hooks import HookGenerator
from truefold.tracing.hooks.estimators import (
    copy_unfitted_estimator,
    get_instance_attributes,
    is_stateful,
    read_params,
)
from truefold.tracing.lineage.fingerprints import compute_fingerprint, count_rows, is_table
from truefold.tracing.lineage.matching import ABSENT, locate_rows
from truefold.tracing.lineage.tables import TrackedTable
from truefold.tracing.recording import RecordedCall
from truefold.tracing.state import InterceptedCall, TraceState


def trace_transform(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    (X,), step = invocation.get_leading_args(1), invocation.subject
    if is_label_encoder(step) or not (table := state.track_table(X, invocation.location)):
        return
    fitted = (
        state.find_fit_record(step, invocation.location) if is_stateful(step) else state.fit_records.get(step)
    )
    call = state.record_call(invocation, table, data_arg_count=1, X=X, fitted_by=fitted and fitted.call)
    call.estimator = fitted and fitted.call.estimator
    record_transform_output(state, table, (yield), fitted.preprocessing_event if fitted else None, call)


def is_label_encoder(step: Any) -> bool:
    return type(step).__name__ in ("LabelEncoder", "LabelBinarizer", "MultiLabelBinarizer")


def record_transform_output(
    state: TraceState, table: TrackedTable, output: Any, step: PreprocessingEvent | None, call: RecordedCall
) -> None:
    if is_table(output) and count_rows(output) == len(table):
        state.tracker.register_transformed_table(table, output, step)
        call.output = state.copy_data(output)


def trace_scaling_function(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    (X,) = invocation.get_leading_args(1)
    if invocation.arguments.get("axis", 0) == 0 and (table := state.track_table(X, invocation.location)):
        call = state.record_call(invocation, table, data_arg_count=1, X=X, function=invocation.subject)
        output = yield
        record_transform_output(
            state,
            table,
            output,
            state.add_event(PreprocessingEvent(invocation.location, invocation.name, table.rows), call),
            call,
        )


def trace_fit_resample(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    X, y = invocation.get_leading_args(2)
    if table := state.track_table(X, invocation.location):
        sampler = invocation.subject
        estimator = copy_unfitted_estimator(sampler, read_params(sampler)) if state.keeps_copies else None
        call = state.record_call(
            invocation, table, X=X, y=y, estimator=estimator, random_state=np.random.get_state()
        )
        output = yield
        call.output = tuple(map(state.copy_data, output))
        adds_rows = "under_sampling" not in type(sampler).__module__
        _record_resampled_rows(state, table, output[0], call, type(sampler).__name__ if adds_rows else None)


def trace_random_sampling(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    """Trace `sklearn.utils.resample` or `DataFrame.sample`, if it samples rows with replacement."""
    is_function = invocation.name == "resample"
    X = next(iter(invocation.arguments.get("arrays", ())), None) if is_function else invocation.subject
    with_replacement = invocation.arguments.get("replace", is_function)
    if not with_replacement or invocation.arguments.get("axis") in (1, "columns"):
        return
    if (
        is_table(X)
        and len(getattr(X, "shape", ())) > 1
        and (table := state.track_table(X, invocation.location))
    ):
        call = state.record_call(
            invocation,
            table,
            data_arg_count=int(is_function),
            X=X,
            function=invocation.subject if is_function else None,
        )
        if state.keeps_copies and call.X is not None:
            call.parent_tables = _find_parent_tables(X, invocation.frame)
        output = yield
        sampled = output[0] if len(invocation.arguments.get("arrays", ())) > 1 else output
        call.output = state.copy_data(sampled)
        _record_resampled_rows(state, table, sampled, call, invocation.name)


def _find_parent_tables(X: Any, frame: FrameType) -> tuple[Any, ...]:
    """Return the tables in the scope of `frame` that have the type and width of `X` and more rows.

    The replay uses them to restore the original row order.
    """
    local_variables = frame.f_locals
    values = [
        *local_variables.values(),
        *frame.f_globals.values(),
        *get_instance_attributes(local_variables.get("self")).values(),
    ]
    same_width_tables = {
        id(table): table for table in values if type(table) is type(X) and table.shape[1:] == X.shape[1:]
    }
    longer = (table for table in same_width_tables.values() if count_rows(table) > count_rows(X))
    return tuple(table.copy(deep=False) if isinstance(table, pd.DataFrame) else table for table in longer)


def _record_resampled_rows(
    state: TraceState, table: TrackedTable, output: Any, call: RecordedCall, oversampler_name: str | None
) -> None:
    """Register a sampler's `output`. `oversampler_name` is None for an undersampler."""
    if not is_table(output) or (fingerprint := compute_fingerprint(output)).width != table.fingerprint.width:
        return
    indices, duplicate_fraction = locate_rows(fingerprint, table.fingerprint)
    starts_with_originals = np.array_equal(fingerprint.row_hashes[: len(table)], table.fingerprint.row_hashes)
    if starts_with_originals:
        indices[: len(table)], indices[len(table) :] = np.arange(len(table)), ABSENT
    is_copy = pd.Index(indices).duplicated() | (indices < 0)
    resampled = replace(table, fingerprint=fingerprint, row_ids=table.row_ids[indices.clip(0)])
    if oversampler_name and is_copy.any():
        if call.name != "fit_resample":
            call.sampled_row_ids = resampled.row_ids[indices >= 0]
        resampled = state.mark_synthetic_rows(
            resampled, is_copy, state.add_event(ResampleEvent(call.location, oversampler_name), call)
        )
        resampled.source_duplicate_fraction = duplicate_fraction
    else:
        resampled.row_ids[is_copy] = state.tracker.allocate_row_ids(int(is_copy.sum()))
    if state.is_training_by_rows.get(table.rows):
        state.is_training_by_rows.setdefault(resampled.rows, True)
    state.tracker.register(resampled, output)
