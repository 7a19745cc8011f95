"""Hooks for the native APIs of XGBoost and LightGBM: `DMatrix`, `Dataset`, `train` and `cv`."""

from truefold.checker.events import FitEvent, ScoreEvent, TrackedData
from truefold.tracing.hooks import HookGenerator
from truefold.tracing.hooks.estimators import to_param_items
from truefold.tracing.hooks.models import record_early_stopping
from truefold.tracing.hooks.splits import make_cv_partitions
from truefold.tracing.state import FitRecord, InterceptedCall, TraceState


def trace_matrix_init(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    X, y = invocation.get_leading_args(2)
    if table := state.track_table(X, invocation.location):
        yield
        state.matrices.set(invocation.subject, (table, y))


def trace_booster_train(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    parameters, matrix = invocation.get_leading_args(2)
    if not (matrix_entry := state.matrices.get(matrix)):
        return
    table, y = matrix_entry
    booster = yield
    library = _get_library_name(invocation)
    call = state.record_call(invocation, table, function=invocation.subject)
    data = TrackedData(
        table.rows, table.data.provenance | state.record_target_leaks(table, y, invocation.location)
    )
    params = to_param_items(dict(parameters) | {"rounds": invocation.arguments.get("num_boost_round")})
    fit = state.add_event(FitEvent(invocation.location, f"{library}.train", data, params), call)
    state.fit_records.set(booster, FitRecord(call, fit))
    if library == "xgboost":
        has_early_stopping = hasattr(booster, "best_iteration")
        validation_sets = [pair[0] for pair in invocation.arguments.get("evals") or ()][-1:]
    else:
        has_early_stopping = booster.best_iteration > 0
        valid_sets = invocation.arguments.get("valid_sets") or []
        validation_sets = valid_sets if isinstance(valid_sets, list) else [valid_sets]
    if has_early_stopping:
        tables = [entry[0] for entry in map(state.matrices.get, validation_sets) if entry]
        record_early_stopping(state, fit, tables, call)


def trace_booster_cv(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    parameters, matrix = invocation.get_leading_args(2)
    if matrix_entry := state.matrices.get(matrix):
        yield
        call = state.record_call(invocation, matrix_entry[0], function=invocation.subject)
        name = _get_library_name(invocation)
        train, test = make_cv_partitions(state, invocation, matrix_entry[0], None, f"{name}.cv", call)
        fit = state.add_event(
            FitEvent(invocation.location, f"{name}.train", train, to_param_items(dict(parameters))), call
        )
        state.add_event(ScoreEvent(invocation.location, f"{name}.cv", fit, test, is_cv=True))


def _get_library_name(invocation: InterceptedCall) -> str:
    return invocation.subject.__module__.partition(".")[0]
