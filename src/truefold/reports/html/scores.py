"""Build the template context of the HTML report of a score."""

from collections import defaultdict
from typing import Any, NamedTuple

from markupsafe import Markup

from truefold.reports.figures import draw_figures
from truefold.reports.figures.canvas import NARROW_WIDTH, FigureSpec
from truefold.reports.html.inline import render_svg
from truefold.reports.html.methods import describe_methods
from truefold.reports.score_summary import ScoreSummary
from truefold.reports.verdict import build_headlines, get_score_verdict

_SECTIONS = "top", "choices", "process", "predictions"  # indexed by `FigureSpec.order // 10`


class InlineFigure(NamedTuple):
    spec: FigureSpec
    svg: Markup
    alt_text: str
    is_narrow: bool


def build_score_context(data: dict[str, Any], summary: ScoreSummary) -> dict[str, Any]:
    """Return the variables of scores.html for `data`, the output of `report_data()`."""
    figures = defaultdict(list)
    for spec, figure in draw_figures(summary, data["details"]):
        alt_text, is_narrow = str(figure.get_label()), figure.get_figwidth() <= NARROW_WIDTH
        inline_figure = InlineFigure(spec, render_svg(figure, spec.name), alt_text, is_narrow)
        figures[_SECTIONS[spec.order // 10]].append(inline_figure)
    return {
        "summary": summary,
        "verdict": get_score_verdict(summary),
        "headlines": build_headlines(summary),
        "methods": describe_methods(data, summary),
        "figures": figures,
        "formatter": summary.formatter,
    }
