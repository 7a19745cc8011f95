"""Hooks for feature rankings, which the program may then use for manual feature selection."""

import math
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from truefold.checker.events import FitEvent, PreprocessingEvent
from truefold.tracing.hooks import HookGenerator
from truefold.tracing.lineage.fingerprints import TableFingerprint
from truefold.tracing.lineage.tables import TrackedTable
from truefold.tracing.locations import is_user_class
from truefold.tracing.recording import RecordedCall
from truefold.tracing.state import InterceptedCall, TraceState

_SIGNIFICANCE_LEVEL = 1e-3  # A column subset that is more probable by chance is not attributed to a ranking.


def record_selector(
    state: TraceState, selector: Any, table: TrackedTable, step: PreprocessingEvent, call: RecordedCall
) -> None:
    """Record the mask of a fitted `selector`, so that indexing with it is attributed to `step`."""
    if is_user_class(type(selector)) or not hasattr(selector, "get_support"):
        return
    call.support = support = selector.get_support()

    def is_selection(selected: np.ndarray) -> bool:
        is_significant = (
            len(selected) == support.sum() or support.mean() ** len(selected) < _SIGNIFICANCE_LEVEL
        )
        return bool(is_significant and support[selected].all())

    if len(support) == table.fingerprint.width:
        _register_selection(state, table, is_selection, lambda: step)


def trace_feature_scores(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    """Trace a function that scores each feature against the target."""
    X, y = (
        (invocation.subject, *invocation.get_leading_args(1))
        if invocation.name == "corrwith"
        else invocation.get_leading_args(2)
    )
    if table := state.track_table(X, invocation.location):
        result = yield
        scores = np.abs(np.asarray(result[0] if isinstance(result, tuple) else result))
        function = None if X is invocation.subject else invocation.subject
        call = state.record_call(invocation, table, X=X, y=y, function=function, output=result)
        step = state.add_event(
            PreprocessingEvent(invocation.location, invocation.name, table.rows, supervised=True), call
        )
        if len(scores) == table.fingerprint.width:
            _register_selection(
                state, table, lambda selected: _is_top_ranked(scores[:, None], selected), lambda: step
            )


def trace_correlations(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    """Trace `DataFrame.corr`, in which any column may be the target."""
    result = yield
    if table := state.track_table(invocation.subject[result.columns], invocation.location):
        scores, width = np.abs(result.to_numpy()), len(result)
        np.fill_diagonal(scores, 0)
        step = PreprocessingEvent(invocation.location, "corr", table.rows, supervised=True)
        _register_selection(
            state,
            table,
            lambda selected: (
                _is_significant_subset(len(selected), width - 1, width) and _is_top_ranked(scores, selected)
            ),
            cache(lambda: state.add_event(step)),
        )


def record_feature_importances(state: TraceState, model: Any, table: TrackedTable, fit: FitEvent) -> None:
    """Register the feature importances of `model` as a ranking of the columns of `table`.

    The importances are read lazily, because they can be expensive to compute.
    """
    model_ref, width = weakref.ref(model), table.fingerprint.width

    def is_selection(selected: np.ndarray) -> bool:
        fitted = state.fit_records.get(model_ref())
        if not (fitted and fitted.fit_event is fit and _is_significant_subset(len(selected), width)):
            return False
        importances: Any = getattr(model_ref(), "feature_importances_", getattr(model_ref(), "coef_", None))
        return np.shape(importances)[-1:] == (width,) and _is_top_ranked(
            np.abs(np.atleast_2d(importances)).T, selected
        )

    if not is_user_class(type(model)):
        step = PreprocessingEvent(fit.location, f"The ranking by {fit.name}", table.rows, supervised=True)
        _register_selection(state, table, is_selection, cache(lambda: state.add_event(step)))


def _is_significant_subset(selected_count: int, width: int, trial_count: int = 1) -> bool:
    """Return whether `selected_count` random columns of `width` are unlikely to match any ranking."""
    return (
        math.comb(width, min(selected_count, width - selected_count, 9) if selected_count <= width else 0)
        > trial_count / _SIGNIFICANCE_LEVEL
    )


def _is_top_ranked(scores: np.ndarray, selected: np.ndarray) -> bool:
    """Return whether the `selected` rows of `scores` are the highest in at least one column."""
    scores = np.nan_to_num(scores)
    min_selected, unselected_scores = scores[selected].min(axis=0), np.delete(scores, selected, axis=0)
    return len(unselected_scores) > 0 and bool(
        ((min_selected >= unselected_scores.max(axis=0)) & (scores[selected].max(axis=0) > 0)).any()
    )


def _register_selection(
    state: TraceState,
    table: TrackedTable,
    is_selection: Callable[[np.ndarray], bool],
    get_event: Callable[[], PreprocessingEvent],
) -> None:
    """Register a matcher for later column subsets of `table`.

    The matcher returns `get_event()` if `is_selection` is true for the column indices of the subset.
    """
    names, width = table.fingerprint.column_names, table.fingerprint.width

    def match_selection(columns: np.ndarray, source: TableFingerprint) -> PreprocessingEvent | None:
        if names and source.column_names:
            index_by_name = {name: j for j, name in enumerate(names)}
            columns = np.array([index_by_name.get(source.column_names[j], -1) for j in columns])
        elif source.width != width:
            return None
        return get_event() if columns.min() >= 0 and is_selection(columns) else None

    state.tracker.selection_matchers.append(match_selection)
