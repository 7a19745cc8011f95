"""The terminal views of `check` and `trace`: each leak's location, data-flow path and fix."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from truefold.reports.formatting import format_location, format_step_location
from truefold.reports.schema import CheckData, CodeFindingData, SkippedSourceData, TraceData
from truefold.reports.summaries import (
    UNCHECKED_IN_CODE,
    describe_code_impact,
    describe_skipped_code,
    summarize_check,
    summarize_trace,
)
from truefold.reports.terminal.layout import make_text
from truefold.reports.terminal.sections import SEVERITY_STYLES

_MAX_CODE_LENGTH = 120


def render_check(result: CheckData) -> RenderableType:
    lines = [*_render_findings(result["findings"]), *_render_skipped_sources("Not read", result["unread"])]
    if result["files"] and not result["findings"]:
        lines.append(_render_limitations())
    return Group(*lines, make_text(summarize_check(result), "bold" if result["files"] else "bold yellow"))


def render_trace(result: TraceData) -> RenderableType:
    lines = [
        *_render_findings(result["findings"]),
        *_render_skipped_sources("Not traced", result["unfollowed"]),
    ]
    if not result["findings"]:
        lines.append(_render_limitations())
    return Group(*lines, make_text(summarize_trace(result), "bold"))


def _render_limitations() -> Text:
    """Render the "Not checked" line, which lists the limitations of the code analysis."""
    return make_text(f"Not checked: {UNCHECKED_IN_CODE}.", "dim")


def _render_findings(findings: list[CodeFindingData]) -> list[RenderableType]:
    """Render `findings`. Findings that affect the same score share one corrected pipeline, shown last."""
    last_finding = {finding["pipeline"]: finding for finding in findings}
    lines: list[RenderableType] = []
    for finding in findings:
        lines += [_render_code_finding(finding), Text()]
        if (pipeline := finding["pipeline"]) and last_finding[pipeline] is finding:
            # The code is neither indented nor wrapped, so that it can be pasted.
            lines += [
                *(_join_text_without_wrapping(make_text(line, "cyan")) for line in pipeline.split("\n")),
                Text(),
            ]
    return lines


def _render_skipped_sources(title: str, entries: list[SkippedSourceData]) -> list[RenderableType]:
    label = make_text(f"{title}: ", "yellow")
    return [_join_text_without_wrapping(label, make_text(describe_skipped_code(entry))) for entry in entries]


def _render_code_finding(finding: CodeFindingData) -> RenderableType:
    location = make_text(f"{format_location(finding)}: ", "bold")
    severity = make_text(finding["severity"], SEVERITY_STYLES[finding["severity"]])
    lines = [
        _join_text_without_wrapping(location, severity, make_text(f" {finding['code']}", "bold")),
        _indent_text(make_text(finding["message"])),
        *_render_data_flow(finding),
    ]
    if impact_text := describe_code_impact(finding):
        lines.append(_indent_text(make_text(impact_text, "bold")))
    return Group(*lines, _indent_text(make_text(f"Fix: {finding['fix']}")))


def _render_data_flow(finding: CodeFindingData) -> list[Text]:
    steps = finding["trail"]
    locations = [format_step_location(step, finding) for step in steps]
    location_width = max(map(len, locations), default=0)
    role_width = max((len(step["role"]) for step in steps), default=0)
    return [
        _join_text_without_wrapping(
            make_text(f"    {location:{location_width}}  {step['role']:{role_width}}  ", "dim"),
            make_text(_truncate_code(step["code"]), "cyan"),
        )
        for location, step in zip(locations, steps, strict=True)
    ]


def _truncate_code(code: str) -> str:
    code = code.strip().replace("\t", " ")
    return code if len(code) <= _MAX_CODE_LENGTH else code[: _MAX_CODE_LENGTH - 3] + "..."


def _indent_text(content: Text) -> RenderableType:
    return Padding(content, (0, 0, 0, 2))


def _join_text_without_wrapping(*parts: Text) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ignore")
