"""Render results for a terminal, with Rich."""

from collections.abc import Callable
from typing import Any

from rich.console import RenderableType

from truefold.reports.schema import View
from truefold.reports.terminal.audits import render_audit, render_codes, render_explanation
from truefold.reports.terminal.code import render_check, render_trace
from truefold.reports.terminal.comparisons import render_comparison, render_contrast
from truefold.reports.terminal.evaluations import render_evaluation
from truefold.reports.terminal.features import render_feature_check
from truefold.reports.terminal.files import render_file_audit
from truefold.reports.terminal.holdouts import render_holdout_test, render_split
from truefold.reports.terminal.layout import render_notes, render_to_string

__all__ = [
    "RENDERERS",
    "render_codes",
    "render_explanation",
    "render_notes",
    "render_split",
    "render_to_string",
]

# Each function takes the `to_dict()` of a result with that view.
RENDERERS: dict[View, Callable[[Any], RenderableType]] = {
    "evaluation": render_evaluation,
    "comparison": render_comparison,
    "contrast": render_contrast,
    "audit": render_audit,
    "look": render_holdout_test,
    "folder": render_file_audit,
    "check": render_check,
    "trace": render_trace,
    "features": render_feature_check,
}
