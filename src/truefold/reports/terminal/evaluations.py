"""The terminal view of `evaluate`."""

from collections.abc import Iterator
from dataclasses import replace

from rich.console import RenderableType

from truefold.core.formatting import format_count, format_list
from truefold.reports.formatting import format_metric_name, format_params, make_formatter
from truefold.reports.schema import EvaluationData, TaskData
from truefold.reports.score_summary import DisplayedScore, ScoreSummary, summarize_evaluation
from truefold.reports.summaries import describe_early_stopping
from truefold.reports.terminal.layout import (
    Field,
    join_sections,
    list_note_fields,
    make_grid,
    make_text,
    render_fields,
)
from truefold.reports.terminal.sections import (
    ScoreRow,
    get_score_style,
    make_baseline_rows,
    make_metric_rows,
    render_check_summary,
    render_finding,
    render_verdict,
)

_MAX_FOLD_SCORES = _MAX_COLUMNS = 10


def render_evaluation(result: EvaluationData) -> RenderableType:
    summary = summarize_evaluation(result)
    rows = [
        *make_metric_rows(summary),
        *make_baseline_rows(summary),
        *_make_biased_score_rows(result, summary),
    ]
    for metric in list(result["metrics"])[1:]:
        rows += make_metric_rows(_select_metric(result, summary, metric), get_score_style(summary))
    return join_sections(
        make_grid(rows, right_aligned=1),
        *render_verdict(summary),
        render_fields(_list_protocol_fields(result)),
        *map(render_finding, result["findings"]),
        *render_check_summary(summary),
    )


def _select_metric(result: EvaluationData, summary: ScoreSummary, metric: str) -> ScoreSummary:
    """Return `summary` with the scores of the secondary `metric`."""

    def get_score(run: EvaluationData) -> DisplayedScore:
        return DisplayedScore.from_data(run["metrics"][metric], run["scored_groups"])

    return replace(
        summary,
        metric=metric,
        higher_is_better=result["metrics"][metric]["higher_is_better"],
        original=get_score(result),
        corrected=get_score(result["remedied"]) if result["remedied"] else None,
    )


def _make_biased_score_rows(result: EvaluationData, summary: ScoreSummary) -> Iterator[ScoreRow]:
    """Yield the rows of the tuning score and the training score, where they exist."""
    # Inner folds train on fewer rows, so the tuning score can also be worse than the outer score.
    is_optimistic = ((result["tuning_score"] or 0) > result["score"]) == summary.higher_is_better
    tuning_remark = f"{'optimistic' if is_optimistic else 'biased'}: the best score of the search"
    for name, score, remark in (
        ("Tuning score", result["tuning_score"], tuning_remark),
        ("Training score", result["training_score"], "optimistic: on the training rows"),
    ):
        if score is not None:
            label = f"{name}, original" if summary.corrected else name
            yield make_text(label), make_text(summary.formatter(score)), make_text(remark, "dim")


def _list_selected_columns(result: EvaluationData) -> list[Field]:
    """Return the selected and unselected columns, each with the fraction of folds that selected it."""
    if result["columns"] is None:
        return []
    selected, frequencies = set(map(str, result["columns"])), result["column_frequency"] or {}

    def format_columns(*, is_selected: bool) -> str:
        names = [name for name in frequencies if (name in selected) == is_selected]
        more = f" and {len(names) - _MAX_COLUMNS} more" if len(names) > _MAX_COLUMNS else ""
        return ", ".join(f"{name} {frequencies[name]:.0%}" for name in names[:_MAX_COLUMNS]) + more

    return [
        ("Columns", f"{format_columns(is_selected=True)} (selection frequency)"),
        ("Not selected", format_columns(is_selected=False)),
    ]


def describe_task(result: TaskData) -> str:
    task = result["task"] + (f" of {format_list([result['target']])}" if result["target"] is not None else "")
    if result["positive"] is not None:
        task += f", positive class {format_list([result['positive']])}"
    elif result["classes"]:
        task += f", {len(result['classes'])} classes"
    groups = f" in {format_count(result['groups'], 'group')}" if result["groups"] else ""
    positives = f", {result['positives']:,} positive" if result["positives"] else ""
    return f"{task}; {format_count(result['rows'], 'row')}{groups}{positives}"


def _describe_tuning(result: EvaluationData) -> str:
    if result["criterion"]:
        return f", tuned inside each by {result['criterion'].upper()}"
    if result["tuning_score"] is None:
        return ""
    if result["selection_metric"] != result["metric"]:
        return f", tuned inside each by {format_metric_name(result['selection_metric'])}"
    return ", tuned inside each"


def _list_protocol_fields(result: EvaluationData) -> list[Field]:
    scores = result["fold_scores"] if 1 < len(result["fold_scores"]) <= _MAX_FOLD_SCORES else []
    early_stopping = result["early_stopping"]
    # The selected columns have a field of their own.
    params = {
        name: value
        for name, value in result["best_params"].items()
        if value != result["columns"] or not value
    }
    return [
        ("Task", describe_task(result)),
        ("Model", "; ".join(filter(None, [result["model"], format_params(params)]))),
        ("Early stopping", describe_early_stopping(early_stopping) if early_stopping else ""),
        *_list_selected_columns(result),
        ("Folds", result["splitting"] + _describe_tuning(result)),
        (
            "By fold, original" if result["remedied"] else "By fold",
            " ".join(map(make_formatter(result["score"]), scores)),
        ),
        *list_note_fields(result["notes"]),
    ]
