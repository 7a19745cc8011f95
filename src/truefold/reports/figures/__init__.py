"""Plot the report's figures. Each module lists its own in `FIGURE_SPECS`."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from truefold.reports.figures import folds, predictions, process, scores
from truefold.reports.figures.canvas import FigureSpec, apply_style
from truefold.reports.schema import FigureData
from truefold.reports.score_summary import ScoreSummary


def draw_figures(summary: ScoreSummary, details: FigureData) -> Iterator[tuple[FigureSpec, Figure]]:
    """Yield the figures that apply to a result, in the report's order."""
    specs = (spec for module in (scores, process, folds, predictions) for spec in module.FIGURE_SPECS)
    for spec in sorted(specs, key=lambda spec: spec.order):
        with apply_style():
            figure = spec.draw(summary, details)
        if figure is not None:
            yield spec, figure
