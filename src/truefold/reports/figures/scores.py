"""Figures that compare scores."""

from matplotlib.figure import Figure

from truefold.core.formatting import format_list
from truefold.reports.figures.canvas import (
    AMBER,
    GREY,
    RED,
    FigureSpec,
    IntervalRow,
    format_metric_label,
    plot_intervals,
)
from truefold.reports.schema import FigureData, FindingData
from truefold.reports.score_summary import DisplayedBaseline, ScoreSummary
from truefold.reports.verdict import count_findings

_MAX_COLUMNS, _MAX_LEAKS = 15, 6
_SIGNIFICANCE_LEVEL = 0.05  # as in `Pair.verdict`


def _plot_intervals_with_baseline(
    rows: list[IntervalRow], baseline: DisplayedBaseline, summary: ScoreSummary
) -> Figure:
    if baseline.score is not None:
        rows = [*rows, IntervalRow(baseline.label, baseline.score, None, GREY, "s")]
    return plot_intervals(
        rows, format_metric_label(summary), reference=baseline.score, formatter=summary.formatter
    )


def _plot_score(summary: ScoreSummary, details: FigureData) -> Figure:
    score, interval, _ = summary.original
    if corrected := summary.corrected:
        rows = [
            IntervalRow("original", score, interval, RED, "X"),
            *_make_ablation_rows(summary.findings, corrected.score),
            IntervalRow("corrected", corrected.score, corrected.interval),
        ]
    elif count_findings("error", summary.findings):
        rows = [IntervalRow("inflated", score, interval, RED, "X")]
    else:
        rows = [IntervalRow("score", score, interval)]
    return _plot_intervals_with_baseline(rows, summary.baseline, summary)


def _make_ablation_rows(findings: list[FindingData], corrected_score: float) -> list[IntervalRow]:
    """Return a row for each leak's score with the other leaks removed, since leaks mask each other."""
    rows = []
    for finding in findings:
        impact = finding["impact"]
        if finding["severity"] != "note" and impact and impact["after"] == corrected_score:
            name = format_list(finding["columns"], 2) or finding["code"]
            rows.append(IntervalRow(f"with only {name}", impact["before"], None, AMBER, "D"))
    rows.sort(key=lambda row: -abs(row.value - corrected_score))
    return rows[:_MAX_LEAKS] if len(rows) > 1 else []


def _plot_optimism(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not (run := details.get("run")):
        return None
    rows = [
        IntervalRow(f"{name} (optimistic)", score, None, AMBER, "D")
        for name, score in (("training", run["training_score"]), ("tuning", run["tuning_score"]))
        if score is not None
    ]
    rows.append(IntervalRow("out-of-fold", run["score"], run["interval"]))
    return _plot_intervals_with_baseline(rows, summary.baseline, summary)


def _plot_model_scores(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if len(summary.model_scores) < 2:
        return None
    rows = [
        IntervalRow(name, model["score"], model["interval"]) for name, model in summary.model_scores.items()
    ]
    return _plot_intervals_with_baseline(rows, summary.model_baseline or summary.baseline, summary)


def _plot_differences(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if not summary.pairs:
        return None
    best, rows = summary.pairs[0]["a"], []
    for pair in (pair for pair in summary.pairs if pair["a"] == best):
        row = IntervalRow(f"against {pair['b']}", pair["difference"], pair["interval"])
        rows.append(row if pair["p_value"] < _SIGNIFICANCE_LEVEL else row._replace(color=GREY, marker="s"))
    xlabel = f"{best} minus the other model, in {format_metric_label(summary)}"
    return plot_intervals(rows, xlabel, reference=0, formatter=summary.formatter)


def _plot_leaky_scores(summary: ScoreSummary, details: FigureData) -> Figure | None:
    if summary.view != "contrast":
        return None
    score, interval, _ = summary.original
    rows = [IntervalRow(row["description"], row["wrong"], None, RED, "X") for row in summary.leaky_scores]
    rows.append(IntervalRow("leakage-free", score, interval))
    xlabel = f"{format_metric_label(summary)}: crosses are LEAKY"
    return plot_intervals(rows, xlabel, reference=score, formatter=summary.formatter)


def _plot_column_frequency(summary: ScoreSummary, details: FigureData) -> Figure | None:
    run = details.get("run")
    if not run or not (frequencies := run["column_frequency"]):
        return None
    selected = set(map(str, run["columns"] or ()))
    rows = [
        IntervalRow(name, frequency) if name in selected else IntervalRow(name, frequency, None, GREY, "s")
        for name, frequency in list(frequencies.items())[:_MAX_COLUMNS]
    ]
    suffix = f" (the top {len(rows)} of {len(frequencies)})" if len(rows) < len(frequencies) else ""
    figure = plot_intervals(
        rows, f"fraction of folds that selected it{suffix}", reference=0, formatter="{:.0%}".format
    )
    figure.axes[0].set_xticks([0, 0.5, 1], ["0%", "50%", "100%"])
    return figure


FIGURE_SPECS = (
    FigureSpec("score", 0, _plot_score, "Score", "Lines are 95% CIs."),
    FigureSpec("models", 10, _plot_model_scores, "Scores by model", "All on the same rows, with 95% CIs."),
    FigureSpec(
        "differences",
        11,
        _plot_differences,
        "Differences from the best model",
        "A square marks a difference that is not significant.",
    ),
    FigureSpec(
        "mistakes", 12, _plot_leaky_scores, "What each mistake would report", "Do not quote the crosses."
    ),
    FigureSpec(
        "optimism",
        22,
        _plot_optimism,
        "Training, tuning and out-of-fold scores",
        "Only the out-of-fold score is from held-out rows.",
    ),
    FigureSpec(
        "columns",
        27,
        _plot_column_frequency,
        "Selection frequency of each column",
        "Circles are the final model's columns.",
    ),
)
