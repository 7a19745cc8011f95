"""The terminal view of `check_features`."""

from rich.console import RenderableType

from truefold.core.formatting import format_list
from truefold.reports.schema import FeatureCheckData
from truefold.reports.summaries import summarize_feature_check
from truefold.reports.terminal.layout import join_sections, list_note_fields, make_text, render_fields
from truefold.reports.terminal.sections import render_finding


def render_feature_check(result: FeatureCheckData) -> RenderableType:
    reasons: dict[str, list[str]] = {}
    for name, reason in result["unchecked"].items():
        reasons.setdefault(reason, []).append(name)
    color = "red" if result["findings"] else "yellow" if reasons else "green"
    lines = [
        *([("Clean", format_list(result["clean"], 12))] if result["clean"] else []),
        *(("Not checked", f"{format_list(names)}: {reason}") for reason, names in reasons.items()),
        *list_note_fields(result["notes"]),
        ("Runs", f"{result['runs']:,}"),
    ]
    return join_sections(
        make_text(summarize_feature_check(result), f"bold {color}"),
        *map(render_finding, result["findings"]),
        render_fields(lines),
    )
