"""Record model selection that the program does itself, by comparing scores."""

from typing import cast

from truefold.checker.events import BestScoreEvent, ScoreEvent, SelectionEvent, SelectionMethod, SplitEvent
from truefold.checker.interpreter.rows import SymbolicRows
from truefold.checker.interpreter.state import InterpreterState
from truefold.checker.interpreter.values import ProvenanceSet, filter_events

_THRESHOLD_CURVES = "roc_curve", "precision_recall_curve", "det_curve"  # a score for each threshold


def _union_fold_rows(score: ScoreEvent) -> SymbolicRows:
    return SymbolicRows.union_rows(cast(SymbolicRows, data.rows) for data in (score.fit.data, score.data))


def record_best_score_selection(
    state: InterpreterState, provenance: ProvenanceSet, function_name: str = ""
) -> None:
    """Record a selection for each held-out score in `provenance` that is one of several candidates.

    `function_name` is the reduction that selects, such as "max" or "argmax", if there is one.
    """
    scores = sorted(
        (score for score in filter_events(ScoreEvent, provenance) if score.is_held_out),
        key=state.trace.get_index,
    )
    if function_name.endswith("max") and not function_name.startswith(("arg", "idx")):
        for search in filter_events(SelectionEvent, provenance):  # the maximum of `cv_results_`
            state.record_event(BestScoreEvent, "cv_results_", search)
    has_multiple_fits = len({score.fit for score in scores}) > 1
    has_multiple_estimators = len({score.fit.name for score in scores}) > 1
    for score in scores:
        if score in state.compared_scores:
            continue
        if has_multiple_fits or score in state.repeated_scores:
            state.compared_scores.add(score)
        is_reseeded = any(split.varies_in_loop for split in score.data.get_events(SplitEvent))
        if score.is_cv and (score.fit.varies_in_loop or has_multiple_estimators):
            selection = state.record_event(
                SelectionEvent, "this comparison", SelectionMethod.SEARCH, _union_fold_rows(score), score.fit
            )
            if score.fit.varies_in_loop:
                state.record_event(BestScoreEvent, selection.name, selection)
        elif not score.is_cv and (
            has_multiple_fits
            or is_reseeded
            or score in state.repeated_scores
            or score.name in _THRESHOLD_CURVES
        ):
            state.record_event(
                SelectionEvent, "this comparison", SelectionMethod.BEST_SCORE, score.data.rows, score.fit
            )
