"""Figures of the predictions on held-out rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from truefold.reports.figures.canvas import (
    BLUE,
    DOTTED_LINE,
    FIGURE_WIDTH,
    FONT_SIZE,
    NARROW_WIDTH,
    RED,
    FigureSpec,
    finalize_figure,
    make_axes,
    measure_text_width,
    wrap_label,
)
from truefold.reports.formatting import format_value
from truefold.reports.schema import FigureData
from truefold.reports.score_summary import ScoreSummary

_MAX_ANNOTATED_CLASSES = 8
_SMALL_FONT_SIZE = 6.5


def _plot_unit_curve(
    points: list[list[float]],
    xlabel: str,
    ylabel: str,
    reference_line: tuple[float, float] = (0, 1),
    style: str = "-",
) -> Figure:
    """Plot `points`, as [xs, ys], in the unit square. `reference_line` has the y values at x = 0 and 1."""
    axes = make_axes(2.6, NARROW_WIDTH)
    axes.plot([0, 1], reference_line, **DOTTED_LINE)
    axes.plot(*points, style, color=BLUE, markersize=4)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    pairs = list(zip(*points, strict=True))
    sample_text = ", ".join(f"{y:.2f} at {x:.2f}" for x, y in pairs[:: max(1, len(pairs) // 5)])
    return finalize_figure(
        axes, f"{ylabel} by {xlabel}: {sample_text}.", xlabel=xlabel, ylabel=ylabel, right=0.1
    )


def _describe_positive_class(details: FigureData, default: str = "all classes pooled") -> str:
    positive = details["positive"]
    return default if positive is None else f"class {positive}"


def _plot_roc_curve(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not (points := details.get("roc")):
        return None
    return _plot_unit_curve(
        points, "false-positive rate", f"true-positive rate, {_describe_positive_class(details)}"
    )


def _plot_precision_recall(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not (points := details.get("precision_recall")):
        return None
    prevalence = points[1][-1]  # the precision when every row is predicted positive
    return _plot_unit_curve(
        points, "recall", f"precision, {_describe_positive_class(details)}", (prevalence, prevalence)
    )


def _plot_calibration(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not (points := details.get("calibration")):
        return None
    ylabel = f"observed frequency of {_describe_positive_class(details, 'the predicted class')}"
    return _plot_unit_curve(points, "predicted probability", ylabel, style="o-")


def _plot_confusion_matrix(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not (table := details.get("confusion")):
        return None
    classes, cells = table["classes"], table["cells"]
    size, is_annotated = len(classes), len(classes) <= _MAX_ANNOTATED_CLASSES
    names = [wrap_label(label, 1.2) for label in classes]
    font_size = FONT_SIZE if is_annotated else _SMALL_FONT_SIZE
    width, side = (
        (NARROW_WIDTH, 1.82) if size <= 3 and measure_text_width(names) < 0.8 else (FIGURE_WIDTH, 2.7)
    )
    is_horizontal = size * (measure_text_width(names) + 0.1) < side
    tick_height = 0.15 if is_horizontal else measure_text_width(names) * font_size / FONT_SIZE
    axes = make_axes(side + tick_height + 0.63, width)
    _draw_cell_markers(axes, cells, 72 * side / size, is_translucent=is_annotated)
    for cell in cells if is_annotated else ():
        xy = cell["predicted"], cell["truth"]
        axes.text(*xy, f"{cell['rows']:,}", ha="center", va="center", fontsize=font_size if size < 5 else 6.5)
    axes.set_xticks(range(size), names, rotation=0 if is_horizontal else 90, fontsize=font_size)
    axes.set_yticks(range(size), names, fontsize=font_size)
    axes.set(xlim=(-0.5, size - 0.5), ylim=(size - 0.5, -0.5))
    alt_text = "; ".join(
        f"{cell['rows']:,} of {classes[cell['truth']]} predicted as {classes[cell['predicted']]}"
        for cell in sorted(cells, key=lambda cell: -cell["rows"])[:9]
    )
    return finalize_figure(
        axes, alt_text, xlabel="predicted", ylabel=table["which"], right=0.1, tick_height=tick_height
    )


def _draw_cell_markers(
    axes: Axes, cells: list[dict[str, Any]], cell_size: float, *, is_translucent: bool
) -> None:
    """Draw a marker in each cell of the confusion matrix, with an area proportional to its fraction."""
    for color, marker, is_correct in ((BLUE, "s", True), (RED, "o", False)):
        selected = [cell for cell in cells if (cell["truth"] == cell["predicted"]) == is_correct]
        x, y, fractions = (
            np.array([cell[key] for cell in selected]) for key in ("predicted", "truth", "share")
        )
        areas = 0.85 * cell_size**2 * fractions
        axes.scatter(x, y, areas, color, marker=marker, alpha=0.4 if is_translucent else 0.9, linewidths=0)


def _plot_scatter(x: list[float], y: list[float]) -> Axes:
    axes = make_axes()
    axes.plot(x, y, "o", color=BLUE, markersize=3.5, alpha=0.5, markeredgewidth=0)
    return axes


def _format_range(values: list[float]) -> str:
    return f"from {format_value(min(values))} to {format_value(max(values))}"


def _plot_prediction_error(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not (points := details.get("residuals")):
        return None
    predicted, actual = points["predicted"], points["truth"]
    axes = _plot_scatter(predicted, actual)
    axes.axline((predicted[0], predicted[0]), slope=1, **DOTTED_LINE)
    alt_text = f"Predictions run {_format_range(predicted)}, and true values {_format_range(actual)}."
    return finalize_figure(axes, alt_text, xlabel="predicted", ylabel="true")


def _plot_residuals(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not (points := details.get("residuals")):
        return None
    axes = _plot_scatter(points["predicted"], points["residual"])
    axes.axhline(0, **DOTTED_LINE)
    alt_text = f"Residuals run {_format_range(points['residual'])}."
    return finalize_figure(axes, alt_text, xlabel="predicted", ylabel="true minus predicted")


FIGURE_SPECS = (
    FigureSpec("roc", 30, _plot_roc_curve, "ROC curve", "The dotted line is a random ranking."),
    FigureSpec(
        "precision_recall",
        31,
        _plot_precision_recall,
        "Precision-recall curve",
        "The dotted line is a random ranking.",
    ),
    FigureSpec(
        "calibration", 32, _plot_calibration, "Calibration", "The dotted line is perfect calibration."
    ),
    FigureSpec(
        "confusion",
        33,
        _plot_confusion_matrix,
        "Confusion matrix",
        "Squares are correct predictions; circles are errors.",
    ),
    FigureSpec(
        "fit",
        34,
        _plot_prediction_error,
        "Predicted against true",
        "Up to 500 rows. The dotted line is a perfect fit.",
    ),
    FigureSpec(
        "residuals",
        35,
        _plot_residuals,
        "Residuals",
        "A curve indicates bias; a changing spread, heteroscedasticity.",
    ),
)
