"""The test set is used for model selection.

What it finds: in code, hyperparameters, seeds, thresholds or an early stopping point that are selected by
their score on the rows that also give the final score. With a sealed test set, it finds a second evaluation
with new predictions, or any evaluation after the labels were unsealed. From the fourth evaluation on, it is
an error.

Why it inflates the score: the best of several scores is optimistic (selection bias), and each score that you
see adapts the next model to the same rows. A wider confidence interval accounts for candidates that were
fixed in advance, but not for this adaptive overfitting.

How to fix: select on a validation set (test --validation) or by cross-validation, and evaluate on the test
set once, at the end. After a test set has been reused, only new data gives an unbiased estimate.
"""

from collections.abc import Iterator
from dataclasses import replace

from truefold.checker.events import (
    EventTrace,
    FitEvent,
    PreprocessingEvent,
    ResampleEvent,
    RowSetProtocol,
    ScoreEvent,
    SelectionEvent,
    SelectionMethod,
    SourceLocation,
)
from truefold.checker.leaks import Leak
from truefold.checker.model_selection import HeldOutEvaluations
from truefold.core.findings import Severity

_FIX_MESSAGE = "Select by cross-validation on the training set, and score the test set once, at the end."
_MIN_VARIANTS = 3  # two variants are as often a before-and-after comparison as a search


def find_leaks(trace: EventTrace) -> Iterator[Leak]:
    evaluations = HeldOutEvaluations(trace)
    test_scores = [
        score for score in trace.get_events(ScoreEvent) if score.is_test_score and not score.is_internal
    ]
    for leak in (
        *_find_search_leaks(trace, test_scores),
        *_find_selection_leaks(trace),
        *_find_manual_tuning_leaks(trace, test_scores),
    ):
        assert isinstance(leak.end, ScoreEvent)
        test_usage = leak.start, leak.end.fit, leak.end.data.rows
        if not evaluations.has_later_score(*test_usage):
            # The rows may be a validation set, if the test labels are not available to the program.
            reduced_severity = Severity.NOTE if leak.end.is_internal else Severity.WARNING
            yield (
                replace(leak, severity=reduced_severity)
                if evaluations.has_later_prediction(*test_usage)
                else leak
            )


def _find_search_leaks(trace: EventTrace, test_scores: list[ScoreEvent]) -> Iterator[Leak]:
    """Yield a leak where the test set overlaps the rows on which a search selected hyperparameters."""
    latest: dict[str, SelectionEvent] = {}
    searches = [
        selection
        for selection in trace.get_events(SelectionEvent)
        if selection.method is SelectionMethod.SEARCH
    ]
    for event in sorted((*searches, *test_scores), key=trace.get_index):
        if isinstance(event, SelectionEvent):
            latest[event.fit.name] = event
        if not isinstance(event, ScoreEvent) or event.is_cv or not (selection := latest.get(event.fit.name)):
            continue
        if trace.get_index(event.fit) > trace.get_index(selection) and event.data.rows.has_overlap(
            selection.rows
        ):
            message = f"{selection.name} selected hyperparameters on rows that are later in the test set."
            fix = "Split first, and run the search on the training set."
            yield Leak(Severity.WARNING, message, fix, selection, event)


def _find_selection_leaks(trace: EventTrace) -> Iterator[Leak]:
    """Yield a leak where early stopping or a comparison of scores uses the test set."""
    # A validation score that a fit logs counts as the final score only if there is no other.
    held_out_scores = sorted(
        (score for score in trace.get_events(ScoreEvent) if score.is_held_out),
        key=lambda score: score.is_internal,
    )
    scores = {(score.fit, score.data.rows): score for score in reversed(held_out_scores)}
    for selection in trace.get_events(SelectionEvent):
        score = scores.get((selection.fit, selection.rows))
        if score and selection.method is SelectionMethod.EARLY_STOPPING:
            message = f"{selection.name} controls training with the rows that later give the test score."
            severity = Severity.WARNING if score.is_internal else Severity.ERROR
            fix = "Use a validation set for early stopping, split from the training set."
            yield Leak(severity, message, fix, selection, score)
        elif score and selection.method is SelectionMethod.BEST_SCORE:
            message = "The best of several candidates is selected by its score on the test set."
            yield Leak(Severity.ERROR, message, _FIX_MESSAGE, selection, score)


def _find_manual_tuning_leaks(trace: EventTrace, test_scores: list[ScoreEvent]) -> Iterator[Leak]:
    """Yield a leak where several variants of one estimator are scored on the same test set."""
    selected_estimators = {
        selection.fit.name
        for selection in trace.get_events(SelectionEvent)
        if selection.method is SelectionMethod.BEST_SCORE
    }
    comparison_locations = _find_comparison_locations(trace)
    scores_by_estimator: dict[tuple[str, RowSetProtocol], list[ScoreEvent]] = {}
    for score in test_scores:
        if score.is_held_out and not (
            score.is_cv or score.fit.tuned or score.fit.name in selected_estimators
        ):
            scores_by_estimator.setdefault((score.fit.name, score.data.rows), []).append(score)
    for (estimator_name, _), scores in scores_by_estimator.items():
        fits = [
            score.fit
            for score in scores
            if (score.fit.statement_location, score.fit.location) not in comparison_locations
        ]
        if estimator_name.endswith("CV") or trace.plot_only_scores.issuperset(scores):
            continue  # the model is a search, or the scores are only plotted
        if any(fit.varies_in_loop for fit in fits) or _is_manually_tuned(fits):
            variation = "with several hyperparameter values"
        elif len({(fit.columns, _collect_preprocessing_names(fit)) for fit in fits}) >= _MIN_VARIANTS:
            variation = "with several feature sets"
        else:
            continue
        first_score = next((score for score in scores if score.fit.varies_in_loop), scores[0])
        message = f"{estimator_name} is scored on the test set {variation}, so the best score is optimistic."
        yield Leak(Severity.WARNING, message, _FIX_MESSAGE, first_score.fit, scores[-1], (first_score,))


def _find_comparison_locations(trace: EventTrace) -> set[tuple[SourceLocation | None, SourceLocation]]:
    """Return the locations that fit several estimator classes, which is model comparison and not tuning."""
    estimator_names: dict[tuple[SourceLocation | None, SourceLocation], set[str]] = {}
    for fit in trace.get_events(FitEvent):
        estimator_names.setdefault((fit.statement_location, fit.location), set()).add(fit.name)
    return {locations for locations, names in estimator_names.items() if len(names) > 1}


def _is_manually_tuned(fits: list[FitEvent]) -> bool:
    """Return whether `fits` has at least `_MIN_VARIANTS` distinct hyperparameter sets.

    The minimum is 2 if the fits are in different notebook cells, because the first score was then known
    before the second fit.
    """
    min_variants = (
        2 if len({(fit.statement_location or fit.location).cell for fit in fits}) > 1 else _MIN_VARIANTS
    )
    return len({fit.params for fit in fits}) >= min_variants


def _collect_preprocessing_names(fit: FitEvent) -> frozenset[str]:
    return frozenset(
        step.name for step in fit.data.provenance if isinstance(step, PreprocessingEvent | ResampleEvent)
    )
