"""Findings about a held-out score: test-set reuse, overlap with the training rows, and a small sample."""

from collections.abc import Iterator

from truefold.core.dataset import Dataset
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import format_count, quote_value
from truefold.holdout import ledger
from truefold.holdout.submissions import Submission
from truefold.metrics.intervals import MIN_RELIABLE_GROUPS
from truefold.reports.formatting import format_metric_name

_MAX_EVALUATIONS = 3
_MIN_ROWS = 50


def check_test_reuse(test_ledger: ledger.Ledger) -> Iterator[Finding]:
    evaluation_count, first = len(test_ledger.evaluations), test_ledger.evaluations[0]
    new_data_fix = "Collect fresh data for a new test set."
    first_score = f"{format_metric_name(first['metric'])} {first['score']:.4g}"
    first_summary = f"First evaluation: {first_score}, for {quote_value(first['what'])}."
    if evaluation_count > _MAX_EVALUATIONS:
        message = (
            f"Test-set evaluation {evaluation_count}: after {_MAX_EVALUATIONS}, a wider interval cannot "
            f"compensate for the selection bias. {first_summary}"
        )
        yield Finding("test-reuse", Severity.ERROR, message, new_data_fix)
    elif evaluation_count > 1:
        message = (
            f"Test-set evaluation {evaluation_count}: the interval is widened for multiple testing. "
            f"If earlier results guided this model, its score may still be too high. {first_summary}"
        )
        fix = "Select models on the validation set, which is not counted as a test-set evaluation."
        yield Finding("test-reuse", Severity.WARNING, message, fix)
    if unseal_entries := test_ledger.filter_entries("unseal"):
        date = unseal_entries[0]["when"][:10]
        message = f"The test labels were unsealed on {date}, so their use since then was not counted."
        yield Finding("test-reuse", Severity.ERROR, message, new_data_fix)


def check_training_overlap(submissions: list[Submission], partition: str) -> Iterator[Finding]:
    for submission in submissions:
        if submission.training_overlap:
            amount = "all" if submission.training_overlap == 1 else f"about {submission.training_overlap:.0%}"
            message = (
                f"{quote_value(submission.name)} was trained on {amount} of the rows of the {partition} set."
            )
            fix = "Train it again, on the training file of this split and not on the whole table."
            yield Finding("train-test-overlap", Severity.ERROR, message, fix)


def check_sample_size(labels: Dataset) -> Iterator[Finding]:
    groups = labels.metadata.groups
    if groups is not None and groups.max() + 1 < MIN_RELIABLE_GROUPS:
        size_text = format_count(groups.max() + 1, "group")
    elif len(labels) < _MIN_ROWS:
        size_text = format_count(len(labels), "row")
    else:
        return
    message = f"The score is from only {size_text}, so its variance is high."
    yield Finding("small-sample", Severity.WARNING, message, "Cross-validate instead.")
