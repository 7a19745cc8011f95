"""Write the Methods paragraph of the HTML report, for use in a paper."""

from collections.abc import Callable, Iterator
from typing import Any

from truefold.core.formatting import format_count, format_list
from truefold.reports.formatting import format_interval, format_metric_name, join_phrases
from truefold.reports.schema import (
    AuditData,
    ComparisonData,
    CrossValidationData,
    HoldoutTestData,
    IntervalScoreData,
    View,
)
from truefold.reports.score_summary import DisplayedScore, ScoreSummary, summarize_evaluation
from truefold.reports.summaries import describe_early_stopping
from truefold.reports.verdict import count_findings

_Details = dict[str, Any]  # the result's `details()`


def describe_methods(data: dict[str, Any], summary: ScoreSummary) -> str:
    """Return the paragraph for `data`, the output of `report_data()`."""
    sentences = _DESCRIBERS[summary.view](data, summary, data["details"])
    versions = data["details"]["repeat"]["versions"]
    software = f"We used truefold {versions['truefold']} and scikit-learn {versions['scikit-learn']}."
    return " ".join(filter(None, [*sentences, summary.describe_baseline_warning(), software]))


def _describe_score(summary: ScoreSummary, value: DisplayedScore) -> str:
    interval = format_interval(value.interval, value.formatter)
    uncertainty = "too few groups for a useful interval; nominally" if value.interval_warning else "95% CI"
    metric = ("weighted " if summary.is_weighted else "") + format_metric_name(summary.metric)
    return f"{metric} was {value.formatter(value.score)} ({uncertainty} {interval})"


def _describe_reported_score(summary: ScoreSummary) -> str:
    """Return a clause with the score to report, its interval and its baseline."""
    clause, baseline = _describe_score(summary, summary.reported), summary.baseline
    if baseline.score is None:
        return clause
    return f"{clause}, against {summary.formatter(baseline.score)} for the {baseline.label}"


def _describe_correction(summary: ScoreSummary, original: IntervalScoreData) -> Iterator[str]:
    if summary.remedy:
        actions = join_phrases(summary.remedy["actions"])
        score = DisplayedScore.from_data(original).formatter(original["score"])
        yield f"To remove suspected leakage, {actions}; on the original data, the score was {score}."
    elif count_findings("error", summary.findings):
        yield "The score may be inflated by a leak that could not be removed."


def _describe_cross_validation(details: _Details) -> Iterator[str]:
    run = details["run"]
    summary = summarize_evaluation(run)
    groups = f" from {format_count(run['groups'], 'group')}" if run["groups"] else ""
    rows = format_count(run["rows"], "row") + groups
    yield f"We evaluated the model ({run['model']}) on {rows}, using {run['splitting']}."
    if not count_findings("error", run["findings"]):
        yield "Every step of the model was fitted on the training rows of each fold alone."
    if run["best_params"]:
        param_names = format_list((name.removeprefix("model__") for name in run["best_params"]), 8)
        nested_cv = f"{format_metric_name(run['selection_metric'])} in nested cross-validation"
        criterion = (run["criterion"] or "").upper() or nested_cv
        yield f"Within the training rows, we selected {param_names} by {criterion}."
    if record := run["early_stopping"]:
        yield f"The final model used early stopping: {describe_early_stopping(record)}."
    yield summary.describe_weights() or ""
    yield f"Out of fold, {_describe_reported_score(summary)}."
    yield f"The interval is from {details['interval_method']}."


def _describe_evaluation(
    data: CrossValidationData, summary: ScoreSummary, details: _Details
) -> Iterator[str]:
    yield from _describe_cross_validation(details)
    yield from _describe_correction(summary, data)


def _describe_comparison(data: ComparisonData, summary: ScoreSummary, details: _Details) -> Iterator[str]:
    yield from _describe_cross_validation(details)
    yield from _describe_correction(summary, next(iter(data["results"].values())))
    qualifier = " on the original data" if summary.corrected else ""
    yield f"It was the best of {len(data['results'])} models{qualifier}."
    yield "We compared them on the same folds by paired tests, with Holm's correction."
    estimate = _describe_score(summary, summary.original)
    yield f"Adjusted for selection bias by bootstrap, {estimate}{qualifier}."


def _describe_audit(data: AuditData, summary: ScoreSummary, _details: _Details) -> Iterator[str]:
    codes = dict.fromkeys(finding["code"] for finding in data["findings"] if finding["severity"] != "note")
    outcome = f"with findings of type {join_phrases(list(codes))}" if codes else "with no leakage detected"
    yield f"We checked a table of {format_count(data['rows'], 'row')}, {outcome}."
    yield f"Cross-validated with a small tree ensemble, {_describe_reported_score(summary)}."
    yield from _describe_correction(summary, data)


def _describe_holdout_test(data: HoldoutTestData, summary: ScoreSummary, _details: _Details) -> Iterator[str]:
    rows = format_count(data["rows"], "row")
    yield f"On the {rows} of a held-out {data['part']} set, {_describe_reported_score(summary)}."
    yield summary.describe_weights() or ""
    if data["part"] == "test":
        widened = ", and the interval was widened for that number" if data["looks"] > 1 else ""
        yield f"This was evaluation {data['looks']} on that test set{widened}."


_DESCRIBERS: dict[View, Callable[[Any, ScoreSummary, _Details], Iterator[str]]] = {
    "evaluation": _describe_evaluation,
    "contrast": _describe_evaluation,
    "comparison": _describe_comparison,
    "audit": _describe_audit,
    "look": _describe_holdout_test,
}
