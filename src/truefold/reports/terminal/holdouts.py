"""The terminal views of `split` and `test`."""

from rich.console import RenderableType

from truefold.core.formatting import format_count, quote_value
from truefold.reports.formatting import (
    NumberFormatter,
    format_interval,
    format_metric_heading,
    format_metric_name,
    format_p_value,
)
from truefold.reports.schema import HoldoutTestData, PairData, SplitData
from truefold.reports.score_summary import DisplayedScore, summarize_holdout_test
from truefold.reports.terminal.layout import (
    join_sections,
    list_note_fields,
    make_grid,
    make_text,
    render_fields,
)
from truefold.reports.terminal.sections import (
    get_score_style,
    make_baseline_rows,
    make_score_row,
    render_check_summary,
    render_finding,
    render_verdict,
)


def render_split(result: SplitData) -> RenderableType:
    total, margin = sum(result["rows"].values()), result["margin"]
    partition_rows = [
        (
            make_text(name, "bold"),
            make_text(format_count(row_count, "row")),
            make_text(f"{row_count / total:.0%}"),
            make_text(result["files"][name]),
        )
        for name, row_count in result["rows"].items()
    ]
    size = (
        f"about ±{margin['size']:.0%} of" if margin["metric"] == "rmse" else f"up to ±{margin['size']:.3f} on"
    )
    fields = [("Margin", f"{size} the test {format_metric_name(margin['metric'])} (95% CI)")]
    return join_sections(
        make_grid(partition_rows, right_aligned=1),
        render_fields(fields + list_note_fields(result["notes"])),
        *map(render_finding, result["findings"]),
    )


def render_holdout_test(result: HoldoutTestData) -> RenderableType:
    summary, title = summarize_holdout_test(result), format_metric_heading(result["metric"])
    rows = []
    for rank, (name, scored) in enumerate(result["results"].items()):
        score = DisplayedScore.from_data(scored, result["scored_groups"])
        rows.append(
            make_score_row(f"{title} of {name}", score, "bold" if rank else get_score_style(summary), summary)
        )
    pairs = [
        (f"{pair['a']} minus {pair['b']}", _format_difference(pair, summary.formatter))
        for pair in result["pairs"]
    ]
    scored_rows = f"{format_count(result['rows'], 'row')} of the {result['part']} set"
    fields = [("Scored on", f"{scored_rows}. {_describe_evaluation_count(result)}.")]
    if result["positive"] is not None:
        fields.append(("Positive", f"class {quote_value(result['positive'])}"))
    return join_sections(
        make_grid(rows + make_baseline_rows(summary), right_aligned=1),
        *render_verdict(summary),
        *([render_fields(pairs)] if pairs else []),
        render_fields(fields + list_note_fields(result["notes"])),
        *map(render_finding, result["findings"]),
        *render_check_summary(summary),
    )


def _format_difference(pair: PairData, formatter: NumberFormatter) -> str:
    significance = f"p = {format_p_value(pair['p_value'])}".replace("= <", "< ")
    interval = format_interval(pair["interval"], formatter)
    return f"{formatter(pair['difference'])} ({interval}), {significance}: {pair['verdict']}"


def _describe_evaluation_count(result: HoldoutTestData) -> str:
    if result["part"] == "validation":
        return "Not counted as a test-set evaluation"
    count_text = f"{format_count(result['looks'], 'test-set evaluation')} so far"
    has_new = any(scored["is_new"] for scored in result["results"].values())
    return count_text if has_new else f"{count_text}; repeated predictions are not counted again"
