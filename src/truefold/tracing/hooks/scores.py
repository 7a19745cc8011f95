"""Hooks for predictions, `score` methods, scorers and metric functions."""

from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from truefold.checker.events import PredictEvent
from truefold.tracing.hooks import HookGenerator
from truefold.tracing.lineage.fingerprints import (
    TableFingerprint,
    compute_fingerprint,
    decode_cells,
    is_table,
    make_spaced_indices,
)
from truefold.tracing.recording import RecordedCall
from truefold.tracing.source_analysis.metric_formulas import infer_metric_call
from truefold.tracing.state import (
    MAX_CALLS_PER_SITE,
    CallStack,
    InterceptedCall,
    PredictionRecord,
    ScoreRecord,
    TraceState,
)

_MAX_RETAINED_CELLS = 1 << 25  # Limit on the cells of all retained predictions.


def trace_predict(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    if recorded := _record_predict_call(
        state, invocation, invocation.subject, invocation.get_leading_args(1)[0], None, data_arg_count=1
    ):
        predict_event, call = recorded
        output = yield
        call.output = state.copy_data(output)
        record_prediction(state, invocation, predict_event, output, call)


def trace_score(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    """Trace a model's `score` method, or a scorer that is called with the model."""
    is_scorer = invocation.name == "__call__"
    model, X, y = (
        invocation.get_leading_args(3) if is_scorer else (invocation.subject, *invocation.get_leading_args(2))
    )
    if recorded := _record_predict_call(state, invocation, model, X, y, data_arg_count=2 + is_scorer):
        predict_event, call = recorded
        call.function = invocation.subject if is_scorer else None
        call.output = yield
        _record_score(state, invocation, "a scorer" if is_scorer else "score", predict_event, call)


def _record_predict_call(
    state: TraceState, invocation: InterceptedCall, model: Any, X: Any, y: Any, data_arg_count: int
) -> tuple[PredictEvent, RecordedCall] | None:
    """Record a prediction on `X`. Return its event and call, or None if the fit or `X` is untracked."""
    if not (fitted := state.find_fit_record(model, invocation.location)):
        return None
    matrix = state.matrices.get(X)
    if not fitted.fit_event or not (
        table := matrix[0] if matrix else state.track_table(X, invocation.location)
    ):
        return None
    call = state.record_call(
        invocation,
        table,
        data_arg_count=data_arg_count,
        X=X,
        y=y,
        estimator=fitted.call.estimator,
        fitted_by=fitted.call,
    )
    fitted_steps = {event for event in fitted.fit_event.data.provenance if hasattr(event, "rows")}
    if fitted_steps and not table.data.provenance and not table.rows.has_overlap(fitted.fit_event.data.rows):  # type: ignore[arg-type]
        state.record_untraced_code(
            invocation.location, "These rows could not be matched to the table that they were split from."
        )
    return PredictEvent(invocation.location, invocation.name, fitted.fit_event, table.data), call


def record_prediction(
    state: TraceState,
    invocation: InterceptedCall,
    predict_event: PredictEvent,
    output: Any,
    call: RecordedCall,
    is_cv: bool = False,
) -> None:
    """Record `predict_event`, and retain a fingerprint of `output` to match with a later metric call."""
    state.unscored_predictions[state.add_event(predict_event, call)] = invocation.call_stack
    if is_table(output):
        if state.keeps_copies and (metric_call := infer_metric_call(state, invocation, call, output)):
            state.inferred_metric_calls[predict_event] = metric_call
        state.predictions.append(
            PredictionRecord(predict_event, compute_fingerprint(output), call, invocation.call_stack, is_cv)
        )
        while (
            sum(prediction.fingerprint.cells.size for prediction in state.predictions) > _MAX_RETAINED_CELLS
            and len(state.predictions) > 1
        ):
            state.predictions.popleft()


def trace_metric(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    """Trace a metric function, whose predictions may be either of its first two arguments."""
    y_true, y_pred = invocation.get_leading_args(2)
    if not (is_table(y_true) and is_table(y_pred)):
        return
    output = yield
    fingerprint = compute_fingerprint(y_pred)
    prediction = _find_prediction(state, fingerprint, _is_same_prediction)
    if (
        not prediction
        and (swapped := _find_prediction(state, compute_fingerprint(y_true), _is_same_prediction))
        and not swapped.is_scored
    ):
        prediction, y_true, y_pred = swapped, y_pred, y_true
    if not (prediction := prediction or _find_prediction(state, fingerprint, _is_derived_from_prediction)):
        _record_pooled_score(state, invocation, len(fingerprint))
        return
    call = state.record_call(
        invocation, y=y_true, function=invocation.subject, output=output, predicted_by=prediction.call
    )
    call.predictions, call.row_ids = state.copy_data(y_pred), prediction.call.row_ids
    prediction.is_scored = True
    state.unscored_predictions.pop(prediction.event, None)
    _record_score(
        state,
        invocation,
        prediction.event.name if prediction.is_cv else invocation.name,
        prediction.event,
        call,
        prediction.is_cv,
    )


def _record_pooled_score(state: TraceState, invocation: InterceptedCall, row_count: int) -> None:
    """Record a score of predictions concatenated over a loop, matched by their total `row_count`."""
    events_by_stack: dict[CallStack, list[PredictEvent]] = {}
    row_counts: Counter[CallStack] = Counter()
    for predict_event, call_stack in islice(
        reversed(state.unscored_predictions.items()), 8 * MAX_CALLS_PER_SITE
    ):
        events_by_stack.setdefault(call_stack, []).append(predict_event)
        row_counts[call_stack] += len(predict_event.data.rows)  # type: ignore[arg-type]
        if len(events_by_stack[call_stack]) > 1 and (
            row_counts[call_stack] == row_count
            or (len(events_by_stack[call_stack]) == MAX_CALLS_PER_SITE and row_counts[call_stack] < row_count)
        ):
            for fold_event in reversed(events_by_stack[call_stack]):
                state.add_event(state.make_score_event(invocation.location, invocation.name, fold_event))
            return
    state.record_untraced_code(
        invocation.location, f"The input of {invocation.name} could not be matched to a model's predictions."
    )


def _record_score(
    state: TraceState,
    invocation: InterceptedCall,
    name: str,
    predict_event: PredictEvent,
    call: RecordedCall,
    is_cv: bool = False,
) -> None:
    score_event = state.make_score_event(invocation.location, name, predict_event, is_cv=is_cv)
    if score_event.fit.is_search and any(
        previous.call_stack == invocation.call_stack and previous.event.data.rows != score_event.data.rows
        for previous in state.scores[-8:]
    ):
        # A search inside a loop over splits is nested cross-validation.
        score_event = replace(score_event, is_cv=True)
    value = float(call.output) if isinstance(call.output, float | np.floating) else None
    state.scores.append(ScoreRecord(state.add_event(score_event, call), value, invocation.call_stack))


def _find_prediction(
    state: TraceState, fingerprint: TableFingerprint, matches: Any
) -> PredictionRecord | None:
    """Return a recorded prediction for which `matches(fingerprint, prediction.fingerprint)` is true.

    Several models may give identical predictions, so unscored predictions take precedence, and then the most
    recent. Return None if there is no match.
    """
    candidates = [
        prediction
        for prediction in reversed(state.predictions)
        if len(prediction.fingerprint) == len(fingerprint)
    ]
    return next(
        (
            prediction
            for prediction in sorted(candidates, key=lambda prediction: prediction.is_scored)
            if matches(fingerprint, prediction.fingerprint)
        ),
        None,
    )


def _is_same_prediction(scored: TableFingerprint, predicted: TableFingerprint) -> bool:
    return scored.key == predicted.key or (
        scored.width == 1 and scored.column_hashes[0] in predicted.column_hashes
    )


def _is_derived_from_prediction(scored: TableFingerprint, predicted: TableFingerprint) -> bool:
    """Return whether `scored` is `predicted` after thresholding, rescaling, argmax or relabeling."""
    if scored.width > 1 or len(scored) < 10:
        return False
    sample_rows = make_spaced_indices(len(scored), 512)
    scored_cells = scored.take_dense_rows(sample_rows)[:, 0]
    predicted_cells = predicted.take_dense_rows(sample_rows)
    distinct_count = len(np.unique(scored_cells))
    if distinct_count < 2:
        return False
    labels = decode_cells(predicted_cells).argmax(axis=1) if predicted.width > 1 else predicted_cells[:, 0]
    if (
        len(set(zip(labels.tolist(), scored_cells.tolist(), strict=True)))
        == len(np.unique(labels))
        <= len(scored_cells) / 4
    ):
        return True
    for column in predicted_cells.T[:2]:
        differences = np.diff(decode_cells(scored_cells[np.argsort(decode_cells(column), kind="stable")]))
        if (differences >= 0).all() or (differences <= 0).all():
            return True
    return False
