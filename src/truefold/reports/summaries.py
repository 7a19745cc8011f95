"""Sentences about findings, code and files that the terminal and the HTML report share."""

from collections import Counter

from truefold.core.findings import Severity
from truefold.core.formatting import format_count, format_list
from truefold.reports.formatting import (
    format_interval,
    format_line,
    format_location,
    format_metric_name,
    make_formatter,
)
from truefold.reports.schema import (
    CheckData,
    CodeAnalysisData,
    CodeFindingData,
    EarlyStoppingData,
    FeatureCheckData,
    FileAuditData,
    FindingData,
    ImpactData,
    SkippedSourceData,
    TraceData,
)

UNCHECKED_IN_CODE = "the data, leaks that match no known pattern, and whether any score beats a baseline"
IMPORTANT_FEATURES_TITLE = "Most important features (surrogate model)"
IMPORTANT_FEATURES_ADVICE = "Confirm that each is known at prediction time: a leak can look like any feature."
_IMPACT_LABELS = {  # by finding code: the labels of the scores before and after
    "shift": ("by cross-validation", "on the test table"),
    "file-artefact": ("from the artifact alone", "for the baseline"),
    "shared-groups": ("on known groups", "on unseen groups"),
    "time-order": ("with shuffled folds", "with walk-forward folds"),
}


def describe_early_stopping(record: EarlyStoppingData) -> str:
    return (
        f"best iteration {record['best_iteration']:,}, with {record['training_rows']:,} training rows and "
        f"{record['validation_rows']:,} validation rows (split: {record['split']})"
    )


def describe_impact(finding: FindingData) -> str | None:
    """Return the score with and without the leak in the data; None if it was not measured."""
    if not (impact := finding["impact"]):
        return None
    metric, before, after, interval = _format_impact(impact)
    before_label, after_label = _IMPACT_LABELS.get(finding["code"], ("with it", "without"))
    return f"{metric} {before} {before_label}, {after} {after_label}{interval}"


def describe_code_impact(finding: CodeFindingData) -> str | None:
    """Return the score that the program reported and the replayed score; None without a replay."""
    if not (impact := finding["impact"]):
        return None
    metric, before, after, interval = _format_impact(impact)
    scoring_steps = [step for step in finding["trail"] if step["role"].endswith(("scores", "reports"))]
    source = format_line(scoring_steps[-1]).capitalize() if scoring_steps else "The run"
    return f"{source} gave {metric} {before}; the leakage-free score is {after}{interval}."


def _format_impact(impact: ImpactData) -> tuple[str, str, str, str]:
    """Return the metric's name, the scores before and after, and a suffix with the interval."""
    formatter, suffix = make_formatter(impact["before"], impact["after"]), ""
    if interval := impact["interval"]:
        suffix = f" (95% CI of the difference {format_interval(interval, formatter)})"
    metric = format_metric_name(impact["metric"])
    return metric, formatter(impact["before"]), formatter(impact["after"]), suffix


def describe_skipped_code(skipped: SkippedSourceData) -> str:
    """Return the location of code that was not read or traced, and the reason."""
    return ": ".join(filter(None, (format_location(skipped), skipped["reason"])))


def summarize_check(result: CheckData) -> str:
    if not result["files"]:
        return "No script or notebook was checked."
    unread = f", {format_count(len(result['unread']), 'part')} not read" if result["unread"] else ""
    return f"{_summarize_findings(result, format_count(len(result['files']), 'file'))}{unread}."


def summarize_trace(result: TraceData) -> str:
    scope = f"{format_count(result['fits'], 'fit')} and {format_count(result['scores'], 'score')}"
    failed = f" The program failed, with status {status}." if (status := result.get("status")) else ""
    return f"{_summarize_findings(result, scope)}.{failed}"


def _summarize_findings(result: CodeAnalysisData, scope: str) -> str:
    counts = Counter(finding["severity"] for finding in result["findings"])
    summary = ", ".join(format_count(counts[severity], severity) for severity in Severity if counts[severity])
    suppressed = f" ({result['silenced']:,} suppressed)" if result["silenced"] else ""
    return f"{summary or 'No findings'} in {scope}{suppressed}"


def summarize_feature_check(result: FeatureCheckData) -> str:
    leaky = {finding["columns"][0] for finding in result["findings"]}
    columns = format_count(len(leaky) + len(result["clean"]), "column")
    unchecked = f"; {len(result['unchecked']):,} could not be checked" if result["unchecked"] else ""
    summary = f"Leaks in {len(leaky):,} of {columns}" if leaky else f"No leakage detected in {columns}"
    return f"{summary}{unchecked}."


def summarize_files(result: FileAuditData) -> str:
    files, labels = format_count(len(result["files"]), "file"), "without labels"
    if partitions := ", ".join(f"{size:,} {partition}" for partition, size in result["parts"].items()):
        files += f" ({partitions})"
    if classes := result["classes"]:
        labels = f"in {format_count(len(classes), 'class', 'classes')}: {format_list(classes)}"
    skipped = f"; {len(result['skipped']):,} skipped" if result["skipped"] else ""
    return f"{files} {labels}{skipped}"


def describe_ignored_files(result: FileAuditData) -> str:
    return f"{len(result['ignored']):,} hidden, system or annotation, such as {result['ignored'][0]}"
