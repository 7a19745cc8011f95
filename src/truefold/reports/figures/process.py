"""Diagrams of how the rows pass through the evaluation protocol."""

from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from truefold.reports.figures.canvas import BLUE, FIGURE_WIDTH, GREY, RED, FigureSpec, wrap_label
from truefold.reports.schema import FigureData
from truefold.reports.score_summary import ScoreSummary

_LINE_HEIGHT, _PADDING, _GAP, _MARGIN = 0.15, 0.13, 0.17, 0.04
_SPANS = {
    "both": (_MARGIN, FIGURE_WIDTH - _MARGIN),
    "train": (_MARGIN, 2.45),
    "test": (2.75, FIGURE_WIDTH - _MARGIN),
}
_SIDE_LABELS = {"both": "", "train": "Training set: ", "test": "Test set: "}
Point = tuple[float, float]


class _Box(NamedTuple):
    left: float
    right: float
    text: str
    mark: str | None

    @property
    def center(self) -> float:
        return (self.left + self.right) / 2


def _make_boxes(stage: dict[str, Any]) -> list[_Box]:
    """Return one box for a stage on all rows, or one each for the training and test rows."""
    boxes = []
    for side, (left, right) in _SPANS.items():
        if stage.get(side):
            mark = None if side == "train" else stage.get("mark")
            max_width = (right - left - 0.08) * (0.92 if mark else 1)  # bold text is wider
            boxes.append(_Box(left, right, wrap_label(stage[side], max_width, 4), mark))
    return boxes


def _plot_diagram(stages: list[dict[str, Any]]) -> Figure:
    rows = [_make_boxes(stage) for stage in stages]
    heights = [_PADDING + _LINE_HEIGHT * max(len(box.text.splitlines()) for box in row) for row in rows]
    total_height = sum(heights) + _GAP * (len(rows) - 1) + 2 * _MARGIN
    figure = Figure((FIGURE_WIDTH, total_height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, FIGURE_WIDTH), ylim=(total_height, 0), xticks=[], yticks=[])
    axes.set_axis_off()
    top, vertical_arrows, horizontal_arrows = _MARGIN, [], []
    for stage, previous_row, row, height in zip(stages, [[], *rows], rows, heights, strict=False):
        for box in row:
            _draw_box(axes, box, top, height)
        if previous_row and stage.get("mark") != "apart":
            # Where the two columns merge, only the test column has an arrow.
            for box in row if len(row) > 1 else previous_row[-1:]:
                vertical_arrows.append(((box.center, top - _GAP), (box.center, top - 0.04)))
        if stage.get("learned"):
            y = top + height / 2
            horizontal_arrows.append(((row[0].right, y), (row[1].left - 0.04, y)))
        top += height + _GAP
    _draw_arrows(axes, vertical_arrows, "v")
    _draw_arrows(axes, horizontal_arrows, ">")
    labels = (
        name + stage[side] for stage in stages for side, name in _SIDE_LABELS.items() if stage.get(side)
    )
    figure.set_label(". ".join(labels))
    return figure


def _draw_box(axes: Axes, box: _Box, top: float, height: float) -> None:
    color = {"wrong": RED, "score": BLUE}.get(box.mark or "", GREY)
    outline = FancyBboxPatch(
        (box.left, top),
        box.right - box.left,
        height,
        "round,pad=0,rounding_size=0.05",
        edgecolor=color,
        facecolor=(color, 0.13),
        linestyle={"wrong": "--", "apart": ":"}.get(box.mark or "", "-"),
    )
    axes.add_artist(outline)
    weight = "bold" if box.mark in ("wrong", "score") else "normal"
    axes.text(box.center, top + height / 2, box.text, ha="center", va="center", fontsize=8.5, weight=weight)


def _draw_arrows(axes: Axes, arrows: list[tuple[Point, Point]], head: str) -> None:
    if arrows:
        separator = (float("nan"), float("nan"))
        points = [point for start, tip in arrows for point in (start, tip, separator)]
        xs, ys = zip(*points, strict=True)
        axes.plot(xs, ys, color=GREY, linewidth=1, marker=head, markevery=(1, 3), markersize=4)


def _plot_protocol_diagram(summary: ScoreSummary, details: FigureData) -> Figure | None:
    return _plot_diagram(stages) if (stages := details.get("flow")) else None


def _plot_leaky_protocol_diagram(summary: ScoreSummary, details: FigureData) -> Figure | None:
    return _plot_diagram(stages) if (stages := details.get("wrong_flow")) else None


FIGURE_SPECS = (
    FigureSpec(
        "wrong_process",
        20,
        _plot_leaky_protocol_diagram,
        "A leaky protocol",
        "One of the mistakes, at the step where it occurs.",
    ),
    FigureSpec(
        "process",
        21,
        _plot_protocol_diagram,
        "Evaluation protocol",
        "Steps applied to the data before the call are not shown.",
    ),
)
