"""Hooks for fits, hyperparameter searches and cross-validation."""

from dataclasses import replace
from typing import Any

import numpy as np

from truefold.checker.events import (
    BestScoreEvent,
    FitEvent,
    PredictEvent,
    PreprocessingEvent,
    ScoreEvent,
    SelectionEvent,
    SelectionMethod,
    SourceLocation,
    TrackedData,
)
from truefold.estimators.inspection import get_final_estimator
from truefold.estimators.sklearn_compat import is_search_cv
from truefold.tracing.hooks import HookGenerator, estimators
from truefold.tracing.hooks.scores import record_prediction
from truefold.tracing.hooks.selections import record_feature_importances, record_selector
from truefold.tracing.hooks.splits import make_cv_partitions
from truefold.tracing.hooks.transformers import is_label_encoder, record_transform_output
from truefold.tracing.lineage.tables import TrackedTable
from truefold.tracing.recording import RecordedCall
from truefold.tracing.state import FitRecord, InterceptedCall, ScoreRecord, TraceState


def trace_fit(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    """Trace a fit method of a transformer, a model or a search."""
    model, (X, y) = invocation.subject, invocation.get_leading_args(2)
    previous_fit = state.fit_records.get(model) if invocation.name == "partial_fit" else None
    state.fit_records.discard(model)
    if is_label_encoder(model) or not (table := state.track_table(X, invocation.location)):
        return
    parameters = estimators.read_params(model)
    attributes_before_fit = dict(estimators.get_instance_attributes(model))
    call = _record_estimator_call(state, invocation, table, model, parameters, X, y, data_arg_count=2)
    is_model = y is not None and (hasattr(model, "predict") or is_search_cv(model))
    has_output = invocation.name in ("fit_transform", "fit_predict")
    target_leaks = state.record_target_leaks(table, y, invocation.location) if is_model else set()
    output = yield
    fitted, name = FitRecord(call), type(model).__name__
    if (has_output or hasattr(model, "transform")) and estimators.is_stateful(model, attributes_before_fit):
        supervised = y is not None and estimators.uses_labels(model)
        fitted.preprocessing_event = state.add_event(
            PreprocessingEvent(invocation.location, name, table.rows, supervised), call
        )
        record_selector(state, model, table, fitted.preprocessing_event, call)
    if has_output:
        record_transform_output(state, table, output, fitted.preprocessing_event, call)
    if is_model:
        data = TrackedData(table.rows, table.data.provenance | target_leaks)
        fitted.fit_event = _make_fit_event(state, invocation, model, parameters, data)
        if previous_fit and previous_fit.fit_event:
            fitted.fit_event = replace(fitted.fit_event, params=previous_fit.fit_event.params)
        if is_search_cv(model):
            _record_search(state, invocation, table, fitted)
        else:
            record_early_stopping(
                state,
                state.add_event(fitted.fit_event, call),
                _find_early_stopping_sets(model, invocation.arguments),
                call,
            )
            record_feature_importances(state, model, table, fitted.fit_event)
    state.fit_records.set(model, fitted)


def _record_estimator_call(
    state: TraceState,
    invocation: InterceptedCall,
    table: TrackedTable,
    model: Any,
    parameters: dict,
    X: Any,
    y: Any,
    data_arg_count: int,
) -> RecordedCall:
    call = state.record_call(invocation, table, data_arg_count=data_arg_count, X=X, y=y)
    if state.keeps_copies:
        call.estimator, call.random_state = (
            estimators.copy_unfitted_estimator(model, parameters),
            np.random.get_state(),
        )
    return call


def _make_fit_event(
    state: TraceState, invocation: InterceptedCall, model: Any, parameters: dict[str, Any], data: TrackedData
) -> FitEvent:
    """Return the `FitEvent` for fitting `model` on `data`.

    `tuned` is True if `model` contains a search, or if `parameters` includes the best parameters of an
    earlier search.
    """
    estimator_name = type(get_final_estimator(model, unwrap_searches=True)).__name__
    has_search = estimators.contains_search(model)
    param_items = {(name.split("__")[-1], value) for name, value in estimators.to_param_items(parameters)}
    tuned = has_search or any(
        set(estimators.to_param_items(best_params)) <= param_items
        for best_params in state.best_params_by_estimator.get(estimator_name, ())
    )
    params = estimators.to_param_items(parameters)
    outermost_location = state.locations.resolve(invocation.call_stack[-1])
    return FitEvent(
        invocation.location,
        estimator_name,
        data,
        params,
        tuned=tuned,
        is_search=has_search,
        statement_location=outermost_location,
    )


def _record_search(
    state: TraceState, invocation: InterceptedCall, table: TrackedTable, fitted: FitRecord
) -> None:
    """Record the inner cross-validation, the selection and the refit of a fitted search."""
    search = invocation.subject
    location = invocation.location
    call = fitted.call
    refit_event = fitted.fit_event
    assert refit_event is not None
    name, attributes = type(search).__name__, vars(search)
    train, test = make_cv_partitions(state, invocation, table, invocation.get_leading_args(1)[0], name, call)
    inner_fit = state.add_event(
        FitEvent(
            location,
            refit_event.name,
            TrackedData(train.rows, train.provenance | refit_event.data.provenance),
        ),
        call,
    )
    state.add_event(ScoreEvent(location, name, inner_fit, test, is_cv=True, is_internal=True), call)
    fitted.selection_event = state.add_event(
        SelectionEvent(location, name, SelectionMethod.SEARCH, table.rows, inner_fit), call
    )
    state.add_event(refit_event, call)
    call.best_score, call.best_params = attributes.get("best_score_"), attributes.get("best_params_")
    if best_params := call.best_params:
        state.best_params_by_estimator.setdefault(refit_event.name, []).append(
            {key.split("__")[-1]: best_params[key] for key in best_params}
        )
    if "best_estimator_" in attributes:
        state.fit_records.set(attributes["best_estimator_"], fitted)


def record_best_score_read(state: TraceState, search: Any, location: SourceLocation) -> None:
    if (fitted := state.fit_records.get(search)) and fitted.selection_event:
        state.add_event(BestScoreEvent(location, "best_score_", fitted.selection_event), fitted.call)


def _find_early_stopping_sets(model: Any, arguments: dict[str, Any]) -> list[Any]:
    """Return the validation sets that the fit used for early stopping, and not only for logging."""
    model = get_final_estimator(model, unwrap_searches=True)
    arguments = {name.split("__")[-1]: value for name, value in arguments.items()}
    eval_set = arguments.get("eval_set") or []
    validation_sets = [pair[0] for pair in ([eval_set] if isinstance(eval_set, tuple) else eval_set)]
    if (eval_X := arguments.get("eval_X")) is not None:
        validation_sets += eval_X if isinstance(eval_X, tuple) else [eval_X]
    if hasattr(model, "get_booster"):  # XGBoost uses only the last set.
        return validation_sets[-1:] if hasattr(model, "best_iteration") else []
    if arguments.get("X_val") is not None and getattr(model, "do_early_stopping_", False):
        return [arguments["X_val"]]
    has_stopped = bool(validation_sets and getattr(model, "best_iteration_", None))
    return validation_sets if has_stopped else []


def record_early_stopping(
    state: TraceState, fit: FitEvent, validation_sets: list[Any], call: RecordedCall
) -> None:
    """Record a selection for each validation set that is not a subset of the training rows of `fit`."""
    for X in validation_sets:
        table = X if isinstance(X, TrackedTable) else state.track_table(X, fit.location)
        if table and not table.data.rows.is_subset(fit.data.rows):
            state.add_event(
                SelectionEvent(
                    fit.location, "Early stopping", SelectionMethod.EARLY_STOPPING, table.rows, fit
                ),
                call,
            )


def trace_cross_validation(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    """Trace `cross_val_score`, `cross_validate` or `cross_val_predict` as one split and one fit."""
    model, X, y = invocation.get_leading_args(3)
    if not (table := state.track_table(X, invocation.location)):
        return
    parameters = estimators.read_params(model)
    call = _record_estimator_call(state, invocation, table, model, parameters, X, y, data_arg_count=3)
    call.function = invocation.subject
    output = yield
    call.output = dict(output) if isinstance(output, dict) else state.copy_data(output)
    train, test = make_cv_partitions(state, invocation, table, X, invocation.name, call)
    train = TrackedData(
        train.rows, train.provenance | state.record_target_leaks(table, y, invocation.location)
    )
    fit = state.add_event(_make_fit_event(state, invocation, model, parameters, train), call)
    if invocation.name == "cross_val_predict":
        record_prediction(
            state,
            invocation,
            PredictEvent(invocation.location, invocation.name, fit, test),
            output,
            call,
            is_cv=True,
        )
        return
    scores = output.get("test_score") if isinstance(output, dict) else output
    value = float(np.mean(scores)) if isinstance(scores, np.ndarray) else None
    score = state.add_event(ScoreEvent(invocation.location, invocation.name, fit, test, is_cv=True), call)
    state.scores.append(ScoreRecord(score, value, invocation.call_stack))
