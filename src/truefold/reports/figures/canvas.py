"""The style, layout and label handling that all figures share. A figure's label is its alt text."""

import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path

from truefold.reports.formatting import (
    NumberFormatter,
    escape_unprintable,
    format_interval,
    format_metric_name,
    make_formatter,
)
from truefold.reports.schema import FigureData
from truefold.reports.score_summary import ScoreSummary

FONT_SIZE = 9
_FONT = "DejaVu Sans"  # ships with Matplotlib, and is as wide as any font that a browser substitutes
_FALLBACK_FONTS = (
    "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI",
    "Arial Unicode MS", "Noto Sans Devanagari", "Noto Sans Thai",
)  # fmt: skip
_FIRST_FULL_WIDTH_CHAR = "\u2e80"
_CHARS_PER_INCH = 17
# The page's text color replaces TEXT_COLOR. The others are legible on white and black, and colorblind-safe.
TEXT_COLOR, GREY, BLUE, RED, AMBER = "#1f2429", "#8a9099", "#2a84c9", "#d9532c", "#c98a00"
DOTTED_LINE: Any = {"color": GREY, "linestyle": ":", "linewidth": 1.2}
# Sizes are in inches. Explicit margins halve the drawing time, compared with a layout engine.
FIGURE_WIDTH, NARROW_WIDTH = 4.2, 3.0
_MARGIN, _TICK_SPACE, _LINE_HEIGHT = 0.04, 0.14, 0.15
_STYLE: Any = {
    "font.size": FONT_SIZE, "text.usetex": False, "text.parse_math": True, "text.color": TEXT_COLOR,
    "axes.labelcolor": TEXT_COLOR, "xtick.labelcolor": TEXT_COLOR, "ytick.labelcolor": TEXT_COLOR,
    "axes.edgecolor": GREY, "xtick.color": GREY, "ytick.color": GREY,
    "axes.spines.top": False, "axes.spines.right": False, "axes.grid": False, "axes.titley": 1.0,
    "axes.formatter.useoffset": False, "axes.formatter.use_mathtext": False,
    "lines.linewidth": 1.8, "svg.fonttype": "none", "savefig.bbox": None,
    "figure.autolayout": False, "figure.constrained_layout.use": False,
}  # fmt: skip


def list_fonts() -> list[str]:
    installed = set(fontManager.get_font_names())
    return [_FONT, *(name for name in _FALLBACK_FONTS if name in installed)]


def wrap_label(label: object, max_width: float, max_lines: int = 1) -> str:
    """Wrap `label` to `max_width` inches, truncate it to `max_lines`, and escape mathtext."""
    text = escape_unprintable(label)
    for char_count in range(max(2, int(max_width * _CHARS_PER_INCH)), 1, -1):
        lines = textwrap.wrap(text[: 2 * char_count * max_lines], char_count)
        if len(lines) > max_lines:
            rest = text
            for line in lines[: max_lines - 1]:
                rest = rest.partition(line)[2].lstrip()
            lines[max_lines - 1 :] = [_truncate_middle(rest, char_count)]
        if measure_text_width(lines) <= max_width:
            break
    return "\n".join(lines).replace("$", r"\$")


def _truncate_middle(text: str, length: int) -> str:
    """Shorten `text` to `length` by removing its middle, since long names often differ only at the end."""
    tail = length // 3
    return text[: length - tail - 1] + "…" + text[len(text) - tail :]


def measure_text_width(labels: Iterable[str]) -> float:
    """Return the width of the widest line of `labels`, in inches."""
    lines = (line for label in labels for line in label.split("\n"))
    return max((sum(map(_measure_char_width, line)) for line in lines), default=0) / 72


@cache
def _measure_char_width(char: str) -> float:
    if char >= _FIRST_FULL_WIDTH_CHAR:
        return FONT_SIZE
    font = FontProperties(family=[_FONT], size=FONT_SIZE)
    # Measured between two bars, the result is the glyph's advance width and not its bounding box.
    with_char, without_char = (
        text_to_path.get_text_width_height_descent(text, font, False)[0] for text in (f"|{char}|", "||")
    )
    return with_char - without_char


class FigureSpec(NamedTuple):
    name: str
    order: int  # `order // 10` is the section of the HTML report
    draw: Callable[[ScoreSummary, FigureData], Figure | None]  # returns None if the figure does not apply
    title: str
    caption: str


class IntervalRow(NamedTuple):
    """One row of `plot_intervals`."""

    name: str
    value: float
    interval: Sequence[float] | None = None
    color: str = BLUE
    marker: str = "o"


@contextmanager
def apply_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE | {"font.family": list_fonts()}), warnings.catch_warnings():
        # The SVG keeps text as text, and the browser has a font for any script.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def make_axes(height: float = 2.5, width: float = FIGURE_WIDTH) -> Axes:
    axes = Figure((width, height)).add_axes((0.15, 0.2, 0.8, 0.7))
    axes.locator_params(nbins=4)
    axes.yaxis.set_major_formatter(_format_tick)
    axes.xaxis.set_major_formatter(_format_tick)
    return axes


def _format_tick(value: float, _position: float) -> str:
    magnitude = abs(value)
    text = f"{value:z,.8g}" if not magnitude or 1e-4 <= magnitude < 1e7 else f"{value:.4g}"
    return text.replace("-", "−", 1) if value < 0 else text


def finalize_figure(
    axes: Axes,
    alt_text: str,
    *,
    xlabel: str,
    ylabel: str = "",
    right: float = 0.35,
    tick_height: float = _LINE_HEIGHT,
) -> Figure:
    """Position `axes` to fit its labels, set `alt_text`, and return its figure.

    `right` is the right margin and `tick_height` the height of the x tick labels, both in inches.
    `ylabel` is written horizontally, above the axes.
    """
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    width, height = figure.get_size_inches()
    ticks = axes.yaxis.get_major_formatter().format_ticks(list(axes.yaxis.get_majorticklocs()))
    left = max(measure_text_width(ticks) + _TICK_SPACE + _MARGIN, right)
    title = wrap_label(xlabel, width - 2 * _MARGIN, 2)
    bottom = _MARGIN + _LINE_HEIGHT * len(title.splitlines()) + tick_height + _TICK_SPACE
    top = 2 * _LINE_HEIGHT if ylabel else _MARGIN
    axes_width, axes_height = width - left - right, height - bottom - top
    axes.set_position((left / width, bottom / height, axes_width / width, axes_height / height))

    half_width = measure_text_width([title]) / 2
    center = min(left + axes_width / 2, width - _MARGIN - half_width)
    axes.set_xlabel(title, va="bottom")
    axes.xaxis.set_label_coords(max(center, half_width) / width, _MARGIN / height, figure.transFigure)
    axes.set_ylabel(wrap_label(ylabel, width - 2 * _MARGIN), rotation=0, ha="left", va="top")
    axes.yaxis.set_label_coords(_MARGIN / width, 1 - _MARGIN / height, figure.transFigure)
    figure.set_label(alt_text)
    return figure


def plot_intervals(
    rows: Sequence[IntervalRow],
    xlabel: str,
    *,
    reference: float | None = None,
    formatter: NumberFormatter | None = None,
) -> Figure:
    """Plot one labeled value and its interval per row, with a vertical line at `reference`."""
    bounds = [bound for row in rows for bound in row.interval or ()]
    extent = [*(row.value for row in rows), *bounds]
    formatter, clearance = formatter or make_formatter(*extent), (max(extent) - min(extent)) / 8
    names = [wrap_label(row.name, 1.75, 3) for row in rows]
    row_height = max(0.35, 0.03 + _LINE_HEIGHT * max(len(name.splitlines()) for name in names))
    axes = make_axes(0.6 + row_height * len(rows))
    if reference is not None:
        axes.axvline(reference, **DOTTED_LINE)
    for index, row in enumerate(rows):
        if row.interval is not None:
            axes.plot(row.interval, [index, index], "|-", color=row.color, linewidth=2.5, markersize=6)
        axes.plot(row.value, index, row.marker, color=row.color, markersize=7, clip_on=False)
        alignment = _choose_alignment(reference, row.value, clearance)
        axes.text(
            row.value,
            index - 0.075 / row_height,
            f"\u2009{formatter(row.value)}\u2009",
            ha=alignment,
            fontsize=8,
        )
    axes.set_yticks(range(len(rows)), names)
    axes.set_ylim(len(rows) - 0.6, -0.7)
    axes.margins(x=0.17)
    axes.locator_params(
        "x", nbins=4 if measure_text_width(names) < 1 and len(formatter(rows[0].value)) < 7 else 3
    )
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)
    return finalize_figure(
        axes, f"{xlabel}. " + "; ".join(_describe_row(row, formatter) for row in rows), xlabel=xlabel
    )


def _choose_alignment(reference: float | None, value: float, clearance: float) -> str:
    """Return the horizontal alignment at which the label of `value` does not overlap the reference line."""
    if reference is None or abs(value - reference) > clearance:
        return "center"
    return "left" if value >= reference else "right"


def _describe_row(row: IntervalRow, formatter: NumberFormatter) -> str:
    interval = f" ({format_interval(row.interval, formatter)})" if row.interval else ""
    return f"{row.name}: {formatter(row.value)}{interval}"


def format_metric_label(summary: ScoreSummary) -> str:
    name = ("weighted " if summary.is_weighted else "") + format_metric_name(summary.metric)
    return name if summary.higher_is_better else f"{name} (lower is better)"
