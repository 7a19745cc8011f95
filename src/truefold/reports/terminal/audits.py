"""The terminal views of `audit` for a table, and of `explain`."""

from collections.abc import Mapping
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from truefold.core.formatting import format_count, format_list
from truefold.reports.schema import AuditData
from truefold.reports.score_summary import summarize_audit
from truefold.reports.terminal.layout import (
    join_sections,
    make_grid,
    make_labeled_fields,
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


def render_audit(result: AuditData) -> RenderableType:
    summary = summarize_audit(result)
    target = f" of {format_list([result['target']])}" if result["target"] is not None else ""
    task = f"{result['task']}{target}; {format_count(result['rows'], 'row')}; surrogate model"
    return join_sections(
        make_grid(make_metric_rows(summary) + make_baseline_rows(summary), right_aligned=1),
        *render_verdict(summary),
        *(
            render_finding(finding, show_evidence=finding["severity"] != "note")
            for finding in result["findings"]
        ),
        render_fields([("Task", task), *make_labeled_fields("Note", result["notes"])]),
        *render_check_summary(summary),
    )


def render_codes(result: Mapping[str, Any]) -> RenderableType:
    return make_grid([(make_text(code, "bold"), make_text(title)) for code, title in result["codes"].items()])


def render_explanation(result: Mapping[str, Any]) -> RenderableType:
    title = Text.assemble(make_text(result["code"], "bold"), "  ", make_text(result["title"]))
    link = make_text(f"Documentation: {result['link']}", "dim")
    return join_sections(title, *map(make_text, result["paragraphs"]), link)
