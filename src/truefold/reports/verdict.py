"""The verdict of the HTML report and the terminal. It approves only a score that beats the baseline."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from truefold.reports.formatting import capitalize_first, format_metric_heading
from truefold.reports.schema import CheckData, FeatureCheckData, FileAuditData, FindingData, TraceData
from truefold.reports.score_summary import DisplayedScore, ScoreSummary
from truefold.reports.summaries import summarize_check, summarize_feature_check, summarize_trace

Status = Literal["error", "warning", "note", "passed"]
_NOTES_WITHOUT_LEAKAGE = "small-sample", "shift"


class Verdict(NamedTuple):
    status: Status
    answer: str
    reason: str


class Headline(NamedTuple):
    """One of the scores at the top of the HTML report."""

    name: str
    score: float
    status: Status
    remark: str = ""
    interval: list[float] | None = None
    interval_warning: str | None = None


def get_score_verdict(summary: ScoreSummary) -> Verdict:
    baseline_warning = summary.describe_baseline_warning()
    if verdict := _derive_findings_verdict(summary):
        return verdict._replace(reason=" ".join(filter(None, [verdict.reason, baseline_warning])))
    leakage = _describe_leakage_checks(summary)
    if baseline_warning:
        return Verdict("warning", baseline_warning, f"{capitalize_first(leakage)}.")
    reason = f"The score beats the {summary.baseline.label}; {leakage}."
    if summary.partition == "validation":
        bias = "A validation score is optimistic for a model that was selected by it."
        return Verdict("note", "Only as a guide.", f"{reason} {bias}")
    if summary.partition == "test":
        return Verdict("passed", "Yes, if the features are free of leakage.", reason)
    if not summary.is_checked:
        return Verdict("note", "In part.", reason)
    return Verdict("passed", "Yes, as far as the data shows.", reason)


def get_files_verdict(data: FileAuditData) -> Verdict:
    if count_findings("error", data["findings"]):
        return Verdict("error", "No. A score would be inflated.", "Fix the errors below first.")
    if count_findings("warning", data["findings"]):
        return Verdict("warning", "Only with care.", "Read the warnings below before you split or score.")
    if data["unchecked"] or data["skipped"]:
        return Verdict("note", "Not all of it was checked.", "In the rest, no leakage detected.")
    return Verdict("passed", "No leakage detected in the files.", "No model or score was checked.")


def get_check_verdict(data: CheckData) -> Verdict:
    is_incomplete = any([data["unread"], data["silenced"], not data["files"]])
    return _get_code_verdict(data["findings"], summarize_check(data), is_incomplete)


def get_trace_verdict(data: TraceData) -> Verdict:
    is_incomplete = any([data["unfollowed"], data["silenced"], data.get("status"), not data["scores"]])
    return _get_code_verdict(data["findings"], summarize_trace(data), is_incomplete)


def get_feature_check_verdict(data: FeatureCheckData) -> Verdict:
    return _get_code_verdict(data["findings"], summarize_feature_check(data), bool(data["unchecked"]))


def _get_code_verdict(findings: Iterable[FindingData], reason: str, is_incomplete: bool) -> Verdict:
    if count_findings("error", findings):
        return Verdict("error", "No. The code leaks.", reason)
    if count_findings("warning", findings):
        return Verdict("warning", "Only with care.", reason)
    if is_incomplete:
        return Verdict("note", "Not all of it was checked.", reason)
    return Verdict("passed", "No leakage detected in the code.", reason)


def get_score_status(summary: ScoreSummary) -> Status:
    """Return the status of the score to report, which is the corrected one if there is one."""
    if not summary.corrected:
        return get_score_verdict(summary).status
    is_approved = not summary.describe_baseline_warning() and not summary.corrected.interval_warning
    return "passed" if is_approved else "warning"


def build_headlines(summary: ScoreSummary) -> list[Headline]:
    """Return the original score, then the corrected score and the baseline where they exist."""

    def make_headline(name: str, value: DisplayedScore, status: Status, remark: str = "") -> Headline:
        return Headline(name, value.score, status, remark, value.interval, value.interval_warning)

    name, status = format_metric_heading(summary.metric), get_score_status(summary)
    if len(summary.model_scores) > 1:
        name += f" of {next(iter(summary.model_scores))}"
    if count_findings("error", summary.findings):
        headlines = [make_headline(f"{name}, original", summary.original, "error", "do not quote")]
    elif summary.corrected:
        headlines = [make_headline(f"{name}, original", summary.original, "warning", "may be inflated")]
    else:
        remark = "adjusted for selection bias" if summary.view == "comparison" else ""
        headlines = [make_headline(name, summary.original, status, remark)]
    if summary.corrected:
        headlines.append(make_headline("Corrected", summary.corrected, status))
    if (baseline := summary.baseline).score is not None:
        direction = f"{'higher' if summary.higher_is_better else 'lower'} is better"
        headlines.append(Headline(capitalize_first(baseline.label), baseline.score, "note", direction))
    return headlines


def count_findings(severity: str, findings: Iterable[FindingData]) -> int:
    return sum(finding["severity"] == severity for finding in findings)


def _derive_findings_verdict(summary: ScoreSummary) -> Verdict | None:
    """Return the verdict for errors, warnings or too few groups in `summary`, or None if there are none."""
    errors, warnings = count_findings("error", summary.findings), count_findings("warning", summary.findings)
    score = summary.formatter(summary.original.score)
    corrected = summary.formatter(summary.corrected.score) if summary.corrected else None
    if errors and corrected:
        leaks = "the suspected leaks" if warnings else "the leaks" if errors > 1 else "the leak"
        reason = f"Without {leaks} below, it is {corrected}, not {score}."
        return Verdict("error", "No. The score is inflated.", reason)
    if errors:  # Without a corrected score, the inflation was not measured.
        return Verdict("error", "No. The score may be inflated.", f"Do not quote {score}: see why below.")
    if corrected:
        reason = f"Check whether the finding below is a leak. If it is, the score is {corrected}."
        return Verdict("warning", "Not yet. There may be a leak.", reason)
    if warnings:
        reason = f"Read the warning{'s' if warnings > 1 else ''} below before you quote {score}."
        return Verdict("warning", "Only with care.", reason)
    if interval_warning := summary.original.interval_warning:
        return Verdict("warning", "Only with care.", f"{interval_warning}.")
    return None


def _describe_leakage_checks(summary: ScoreSummary) -> str:
    if summary.view == "look":
        return "the features were not checked for leakage (use truefold audit)"
    if not summary.is_checked:
        return "the data was not checked for leakage"
    if any(finding["code"] not in _NOTES_WITHOUT_LEAKAGE for finding in summary.findings):
        return "no leakage detected beyond the notes below"
    return "no leakage detected"
