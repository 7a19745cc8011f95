"""The terminal views of `compare` and `contrast`."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Column, Table

from truefold.core.formatting import format_list, quote_value
from truefold.reports.formatting import (
    NumberFormatter,
    capitalize_first,
    format_interval,
    format_metric_name,
    format_p_value,
)
from truefold.reports.schema import ComparisonData, ContrastData
from truefold.reports.score_summary import ScoreSummary, summarize_comparison, summarize_contrast
from truefold.reports.terminal.evaluations import describe_task
from truefold.reports.terminal.layout import (
    Field,
    join_sections,
    list_note_fields,
    make_grid,
    make_text,
    render_fields,
)
from truefold.reports.terminal.sections import (
    make_baseline_rows,
    make_metric_rows,
    render_check_summary,
    render_finding,
    render_verdict,
)


def render_comparison(result: ComparisonData) -> RenderableType:
    summary, best = summarize_comparison(result), quote_value(result["best"])
    conclusion = "is significantly better than the other models"
    if tied := result["tied_with_best"]:
        conclusion = f"scores best, but is not significantly better than {format_list(tied)}"
    rows = make_metric_rows(summary)
    fields = [("Task", describe_task(result)), ("Folds", f"{result['splitting']}, the same for every model")]
    if len(result["pairs"]) > 1:
        fields.append(("p", f"adjusted for {len(result['pairs']):,} comparisons; the intervals are not"))
    if summary.corrected:
        rows += make_baseline_rows(summary)  # The table of models has the original baseline only.
        fields.append(
            ("Note", "The ranking is on the original data. After correction, another model may win.")
        )
    return join_sections(
        make_text(f"{best} {conclusion}."),
        _make_model_table(result, summary),
        make_text(f"The score to report for {best}, adjusted for selection bias:"),
        make_grid(rows, right_aligned=1),
        *render_verdict(summary),
        *_render_footer(summary, fields + list_note_fields(result["notes"])),
    )


def _make_model_table(result: ComparisonData, summary: ScoreSummary) -> Table:
    """Return a table of each model's score and its difference from the best model."""
    formatter, best_result = summary.formatter, next(iter(result["results"].values()))
    title = format_metric_name(result["metric"]) + (", original" if summary.corrected else "")
    table = _make_table("model", title, "difference", "95% CI", "p")
    table.add_column(no_wrap=True)
    table.add_row(make_text(result["best"], "bold"), make_text(formatter(best_result["score"]), "bold"))
    for pair in result["pairs"][: len(result["results"]) - 1]:
        table.add_row(
            make_text(pair["b"]),
            make_text(formatter(result["results"][str(pair["b"])]["score"])),
            make_text(_format_signed(-pair["difference"], formatter)),
            make_text(format_interval([-bound for bound in reversed(pair["interval"])], formatter)),
            make_text(format_p_value(pair["p_value"])),
            make_text("not significant" if pair["b"] in result["tied_with_best"] else "worse"),
        )
    if (baseline := summary.model_baseline) and baseline.score is not None:
        table.add_row(
            make_text(capitalize_first(baseline.label)), make_text(formatter(baseline.score)), style="dim"
        )
    return table


def render_contrast(result: ContrastData) -> RenderableType:
    summary, reference = summarize_contrast(result), result["evaluation"]
    formatter = summary.formatter
    table = _make_table("mistake", "leaky score", "difference", "95% CI")
    table.add_column("code", no_wrap=True, style="dim")
    for row in result["rows"]:
        low, high = row["interval"]
        table.add_row(
            make_text(row["description"]),
            make_text(formatter(row["wrong"]), "red"),
            make_text(_format_signed(row["gap"], formatter), "" if low <= 0 <= high else "bold"),
            make_text(format_interval(row["interval"], formatter)),
            make_text(row["mistake"]),
        )
    fields = [
        ("Task", describe_task(reference)),
        ("Model", reference["model"]),
        ("Folds", reference["splitting"]),
    ]
    score = formatter(result["score"])
    return join_sections(
        make_grid(make_metric_rows(summary) + make_baseline_rows(summary), right_aligned=1),
        *render_verdict(summary),
        make_text(f"What each mistake would report in place of {score}. Do not quote these."),
        table,
        *_render_footer(summary, fields + list_note_fields(result["notes"])),
    )


def _make_table(label_header: str, *numeric_headers: str) -> Table:
    """Return a table in which only the labels wrap, so that a narrow terminal truncates no number."""
    columns = (Column(make_text(title), justify="right", no_wrap=True) for title in numeric_headers)
    return Table(
        Column(label_header, overflow="fold"), *columns, box=None, pad_edge=False, header_style="dim"
    )


def _render_footer(summary: ScoreSummary, fields: list[Field]) -> Iterator[RenderableType]:
    yield render_fields(fields)
    yield from map(render_finding, summary.findings)
    yield from render_check_summary(summary)


def _format_signed(value: float, formatter: NumberFormatter) -> str:
    return ("+" if value > 0 and formatter(value) != formatter(0) else "") + formatter(value)
