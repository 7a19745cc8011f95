"""The sections that several terminal views share: scores, the verdict, findings and checks."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from truefold.reports.formatting import (
    capitalize_first,
    format_cell,
    format_interval,
    format_metric_heading,
    join_phrases,
)
from truefold.reports.schema import FindingData
from truefold.reports.score_summary import DisplayedScore, ScoreSummary
from truefold.reports.summaries import (
    IMPORTANT_FEATURES_ADVICE,
    IMPORTANT_FEATURES_TITLE,
    describe_impact,
)
from truefold.reports.terminal.layout import list_check_fields, make_grid, make_text, render_fields
from truefold.reports.verdict import get_score_status, get_score_verdict

ScoreRow = tuple[Text, Text, Text]  # a label, a score and remarks
SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "cyan"}
_STATUS_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold", "passed": "bold green"}
_MAX_CELL_WIDTH = 30


def get_score_style(summary: ScoreSummary) -> str:
    return _STATUS_STYLES[get_score_status(summary)]


def make_metric_rows(summary: ScoreSummary, style: str | None = None) -> list[ScoreRow]:
    """Return the score rows of `summary`, including the corrected score if there is one."""
    title, style = format_metric_heading(summary.metric), style or get_score_style(summary)
    if summary.corrected is None:
        return [make_score_row(title, summary.original, style, summary)]
    return [
        make_score_row(f"{title}, original", summary.original, "bold red", summary),
        make_score_row(f"{title}, corrected", summary.corrected, style, summary),
    ]


def make_score_row(title: str, value: DisplayedScore, style: str, summary: ScoreSummary) -> ScoreRow:
    interval, warning = format_interval(value.interval, value.formatter), value.interval_warning
    remarks = [f"{warning} (nominally {interval})" if warning else f"95% CI {interval}"]
    if not summary.higher_is_better:
        remarks.append("lower is better")
    if summary.is_weighted:
        remarks.append("weighted")
    return (
        make_text(title, "bold"),
        make_text(value.formatter(value.score), style),
        make_text(", ".join(remarks)),
    )


def make_baseline_rows(summary: ScoreSummary) -> list[ScoreRow]:
    """Return the baseline's row, or no row if there is no baseline."""
    if (score := summary.baseline.score) is None:
        return []
    remark = "on the corrected folds" if summary.corrected else "on the same folds"
    if summary.view in ("audit", "look"):
        remark = "on the same rows"
    label = capitalize_first(summary.baseline.label)
    return [(make_text(label), make_text(summary.formatter(score)), make_text(remark, "dim"))]


def render_finding(finding: FindingData, *, show_evidence: bool = False) -> RenderableType:
    lines: list[RenderableType] = [
        Text.assemble(make_text(finding["code"], "bold"), "  ", make_text(finding["message"]))
    ]
    if impact_text := describe_impact(finding):
        lines.append(make_text(impact_text))
    if show_evidence and (rows := finding["evidence"]):
        cells = [[make_text(format_cell(value)[:_MAX_CELL_WIDTH]) for value in row.values()] for row in rows]
        lines.append(Padding(make_grid([[make_text(name, "dim") for name in rows[0]], *cells]), (0, 0, 0, 2)))
    lines.append(make_text(f"Fix: {finding['fix']}", "dim"))
    severity = make_text(finding["severity"].ljust(7), SEVERITY_STYLES[finding["severity"]])
    return make_grid([(severity, Group(*lines))])


def render_verdict(summary: ScoreSummary) -> Iterator[RenderableType]:
    """Yield the lines directly below the scores: the correction, the weights and the verdict."""
    if summary.remedy:
        yield make_text(f"For the corrected score, {join_phrases(summary.remedy['actions'])}.")
    elif any(finding["fix_error"] is not None for finding in summary.findings):
        yield make_text("Do not rely on this score: a suspected leak could not be removed.", "bold red")
    if weights := summary.describe_weights():
        yield make_text(weights)
    verdict = get_score_verdict(summary)
    answer = make_text(verdict.answer, _STATUS_STYLES[verdict.status])
    yield Text.assemble(make_text("Can I trust this score? ", "dim"), answer, " ", make_text(verdict.reason))


def render_check_summary(summary: ScoreSummary) -> Iterator[RenderableType]:
    """Yield the important features, the passed checks and the unchecked leak sources."""
    if rows := summary.list_important_features():
        scores = make_text("; ".join(f"{score} {label}" for label, score in rows))
        yield Group(
            make_text(IMPORTANT_FEATURES_TITLE, "bold"), scores, make_text(IMPORTANT_FEATURES_ADVICE, "dim")
        )
    yield render_fields(list_check_fields(summary.passed_checks, summary.unchecked))
