"""The terminal view of `audit` for files."""

from itertools import groupby, islice

from rich.console import Group, RenderableType
from rich.padding import Padding

from truefold.reports.schema import FileAuditData, FindingData
from truefold.reports.summaries import describe_ignored_files, summarize_files
from truefold.reports.terminal.layout import (
    join_sections,
    list_check_fields,
    make_labeled_fields,
    make_text,
    render_fields,
)
from truefold.reports.terminal.sections import render_finding

_MAX_CLUSTERS, _MAX_SKIPPED = 3, 10
_INDENT = (0, 0, 0, 11)


def render_file_audit(result: FileAuditData) -> RenderableType:
    skipped = [f"{path}: {reason}" for path, reason in islice(result["skipped"].items(), _MAX_SKIPPED)]
    if omitted_count := len(result["skipped"]) - len(skipped):
        skipped.append(f"and {omitted_count:,} more, which --json lists")
    lines = [
        *list_check_fields(result["sound"], result["unchecked"]),
        *make_labeled_fields("Skipped", skipped),
        *make_labeled_fields("Ignored", [describe_ignored_files(result)] if result["ignored"] else []),
        *make_labeled_fields("Note", result["notes"]),
    ]
    return join_sections(
        make_text(summarize_files(result), "bold"),
        *map(_render_file_finding, result["findings"]),
        render_fields(lines),
    )


def _render_file_finding(finding: FindingData) -> RenderableType:
    """Render `finding` with two paths from each of its first duplicate clusters."""
    if finding["code"] == "file-artefact":
        return render_finding(finding)
    lines = []
    for _, cluster in islice(groupby(finding["evidence"], lambda row: row["family"]), _MAX_CLUSTERS):
        first, *_, last = cluster
        lines += [make_text(first["path"]), make_text(f"  and {last['path']}")]
    lines.append(
        make_text(
            f"--json lists all {len(finding['rows']):,} files; --html FILE shows them side by side.", "dim"
        )
    )
    return Group(render_finding(finding), Padding(Group(*lines), _INDENT))
