"""Figures of the folds: their rows, scores and selected hyperparameters."""

import math

from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from truefold.core.formatting import format_count
from truefold.reports.figures.canvas import (
    AMBER,
    BLUE,
    GREY,
    FigureSpec,
    finalize_figure,
    format_metric_label,
    make_axes,
    measure_text_width,
    wrap_label,
)
from truefold.reports.formatting import format_metric_name, format_value, make_formatter
from truefold.reports.schema import FigureData
from truefold.reports.score_summary import ScoreSummary

_MAX_FOLDS = 200
_TICK_AREA_WIDTH = 3.2  # inches


def _plot_fold_rows(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not (fold_rows := details.get("fold_rows")):
        return None
    folds = fold_rows["folds"]
    axes = make_axes(0.9 + 0.16 * max(2, len(folds)))
    for partition, color, half_height in (("train", GREY, 0.1), ("test", BLUE, 0.38)):
        boxes = [
            [
                (start, row - half_height),
                (start, row + half_height),
                (start + size, row + half_height),
                (start + size, row - half_height),
            ]
            for row, fold in enumerate(folds, 1)
            for start, size in fold[partition]
        ]
        axes.add_collection(PolyCollection(boxes, facecolors=color, linewidths=0))
    padding = 0.6 if len(folds) > 1 else 1
    axes.set(xlim=(0, fold_rows["size"]), ylim=(len(folds) + padding, 1 - padding), xticks=[])
    axes.set_yticks(range(1, len(folds) + 1))
    alt_text = f"The training and test rows of {format_count(len(folds), 'fold')}: {fold_rows['order']}."
    return finalize_figure(
        axes,
        alt_text,
        xlabel=fold_rows["order"],
        ylabel="fold (thick: test rows; thin: training rows)",
        tick_height=0,
    )


def _plot_fold_scores(summary: ScoreSummary, details: FigureData) -> Figure | None:
    run = details.get("run")
    if not run or not 1 < len(run["fold_scores"]) <= _MAX_FOLDS:
        return None
    scores, formatter, axes = run["fold_scores"], summary.formatter, make_axes(2.2)
    axes.axhspan(*run["interval"], color=BLUE, alpha=0.15, linewidth=0)
    axes.axhline(run["score"], color=BLUE, linewidth=1)
    axes.plot(range(1, len(scores) + 1), scores, "o", color=BLUE, markersize=6 if len(scores) < 30 else 3)
    axes.locator_params("x", integer=True, nbins=10 if len(scores) <= 10 else 5)
    alt_text = f"The {len(scores)} folds score from {formatter(min(scores))} to {formatter(max(scores))}."
    return finalize_figure(axes, alt_text, xlabel="fold", ylabel=format_metric_label(summary))


def _plot_period_scores(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not (periods := details.get("periods")):
        return None
    formatter, axes = summary.formatter, make_axes(2.2)
    axes.plot([period["score"] for period in periods], "o-", color=BLUE)
    tick_indices = sorted({0, len(periods) // 2, len(periods) - 1})
    starts = [wrap_label(periods[index]["start"], 0.95, 2) for index in tick_indices]
    axes.set_xticks(tick_indices, starts)
    alt_text = "; ".join(f"from {period['start']}: {formatter(period['score'])}" for period in periods)
    tick_height = 0.15 * max(len(label.splitlines()) for label in starts)
    return finalize_figure(
        axes,
        alt_text,
        xlabel="start of the period",
        ylabel=format_metric_label(summary),
        right=0.5,
        tick_height=tick_height,
    )


def _plot_tuning_curve(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not (curve := details.get("tuning")):
        return None
    points, axes = curve["points"], make_axes(2.3)
    selected = {index: point for index, point in enumerate(points) if point["folds"]}
    axes.plot([point["score"] for point in points], "o-", color=AMBER, markersize=3)
    heights = [point["score"] for point in selected.values()]
    axes.plot(list(selected), heights, "o", color=BLUE, markersize=10, fillstyle="none")
    for index, point in selected.items():
        xy = index, point["score"]
        axes.annotate(str(point["folds"]), xy, (0, 8), textcoords="offset points", ha="center")
    axes.margins(x=0.08, y=0.25)

    label_width = min(0.95, max(0.65, _TICK_AREA_WIDTH / len(points) - 0.1))
    labels = [wrap_label(format_value(point["value"]), label_width) for point in points]
    stride = math.ceil(len(points) * (measure_text_width(labels) + 0.1) / _TICK_AREA_WIDTH)
    axes.set_xticks(range(0, len(points), stride), labels[::stride])

    name, formatter = curve["parameter"].removeprefix("model__"), make_formatter(points[0]["score"])
    alt_text = "; ".join(
        f"{name} = {format_value(point['value'])} scores {formatter(point['score'])} "
        f"({format_count(point['folds'], 'fold')})"
        for point in selected.values()
    )
    selection_metric = details["run"]["selection_metric"]
    title = (
        format_metric_label(summary)
        if selection_metric == summary.metric
        else format_metric_name(selection_metric)
    )
    ylabel = curve["by"] or f"{title}, mean of the inner folds"
    return finalize_figure(axes, alt_text or f"Scores by {name}.", xlabel=name, ylabel=ylabel)


FIGURE_SPECS = (
    FigureSpec(
        "fold_rows", 23, _plot_fold_rows, "Rows of each fold", "No fold tests on a row that it trains on."
    ),
    FigureSpec(
        "fold_scores",
        24,
        _plot_fold_scores,
        "Scores by fold",
        "The band is the overall score's 95% CI.",
    ),
    FigureSpec(
        "over_time", 25, _plot_period_scores, "Scores over time", "The overall score would hide a decline."
    ),
    FigureSpec(
        "tuning",
        26,
        _plot_tuning_curve,
        "Validation curve",
        "Rings count the folds that selected each value.",
    ),
)
