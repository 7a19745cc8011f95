"""The best score of a hyperparameter search is reported as the result.

What it finds: `best_score_`, or the best of several cross-validation scores, with no later score on rows that
the search did not use. This includes cross-validating the best candidate again on the same rows.

Why it inflates the score: the best candidate was selected for its score on these same folds, which is partly
noise. This selection bias grows with more candidates and with fewer rows.

How to fix: use nested cross-validation, as `truefold.evaluate(search, X, y)` does, or score the best
candidate on a test set that the search did not use.
"""

from collections.abc import Iterator

from truefold.checker.events import BestScoreEvent, EventTrace, ScoreEvent, SelectionEvent, SelectionMethod
from truefold.checker.leaks import Leak
from truefold.checker.model_selection import HeldOutEvaluations
from truefold.core.findings import Severity

_FIX_MESSAGE = "Use nested cross-validation, as truefold.evaluate(search, X, y) does, or score a test set."


def find_leaks(trace: EventTrace) -> Iterator[Leak]:
    evaluations = HeldOutEvaluations(trace)
    test_scores = [
        score for score in trace.get_events(ScoreEvent) if score.is_test_score and not score.is_internal
    ]
    # A nested score is unbiased, and a test set that the search used is reported as `test-reuse`.
    nested_estimators = {score.fit.name for score in test_scores if score.fit.is_search}
    untested_selections = {
        selection
        for selection in trace.get_events(SelectionEvent)
        if selection.method is SelectionMethod.SEARCH
        and selection.fit.name not in nested_estimators
        and not evaluations.has_later_score(selection, selection.fit, selection.rows)
    }
    for report in trace.get_events(BestScoreEvent):
        if report.selection in untested_selections:
            search_name = report.selection.name
            message = f"The best score of {search_name} has selection bias: there is no held-out estimate."
            yield Leak(Severity.WARNING, message, _FIX_MESSAGE, report, report, (report.selection,))
    searches = {
        selection.fit.name: selection for selection in sorted(untested_selections, key=trace.get_index)
    }
    for score in test_scores:
        selection = searches.get(score.fit.name)
        if (
            selection
            and score.is_cv
            and score.fit.tuned
            and score.data.rows.has_overlap(selection.rows)
            and trace.get_index(selection) < trace.get_index(score.fit)
        ):
            message = f"The best model of {selection.name} is cross-validated on the rows that selected it."
            yield Leak(Severity.WARNING, message, _FIX_MESSAGE, selection, score)
