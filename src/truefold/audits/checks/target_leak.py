"""A feature is derived from the target.

What it finds: a column that is a recoding or rescaling of the target; a few columns whose sum, difference
or ratio is the target; a column that is missing or zero for only one outcome; a noisy copy of the target;
or a word in a text column that states the outcome. Some leaks cannot be distinguished from a strong feature
and produce no finding, so the output also lists the most important features of a surrogate model.

Why it inflates the score: such a column is recorded with the outcome or after it. The model reads the
target from it, but the column will not be available at prediction time.

How to fix: remove the column with --drop. If it is available at prediction time, declare that with --allow.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import pandas as pd

from truefold.audits.candidates import LeakCandidate, format_drop_advice, make_drop_candidate
from truefold.audits.context import AuditContext, TableSample, select_evidence_rows
from truefold.audits.detectors.time_columns import find_time_columns
from truefold.audits.target_leakage import TargetLeak
from truefold.core.discovery import import_submodules
from truefold.core.findings import Severity
from truefold.core.formatting import format_list, quote_value

ORDER = 3
PASSED_MESSAGE = "no target leakage detected"
_MIN_REDUNDANT_RATIO = 0.8  # of the target's variance


def check(context: AuditContext) -> Iterator[LeakCandidate]:
    sample, time_columns = context.sample, find_time_columns(context)
    modules = import_submodules("truefold.audits.target_leakage").values()
    detectors = sorted(modules, key=lambda module: module.ORDER)
    for index, detector in enumerate(detectors):
        leaks = list(detector.find_leaks(sample)) if sample.names else []
        for later_detector in detectors[index + 1 :]:
            leaks = _prefer_exact_leaks(sample, leaks, later_detector)
        leaks += _find_redundant_features(sample, leaks)
        leaks = [kept for leak in leaks if (kept := _adjust_for_time_trend(context, leak, time_columns))]
        sample = sample.drop_columns(name for leak in leaks for name in leak.names)
        disallowed_leaks = [leak for leak in leaks if not set(leak.names) <= context.allowed_columns]
        # Redundant features form one candidate, because any one of them would keep the score inflated.
        for is_exact in (True, False):
            if redundant_leaks := [leak for leak in disallowed_leaks if leak.is_exact == is_exact]:
                yield _build_candidate(context, redundant_leaks)


def _prefer_exact_leaks(
    sample: TableSample, leaks: list[TargetLeak], detector: ModuleType
) -> list[TargetLeak]:
    """Replace the inexact `leaks` whose columns `detector` finds to be exact leaks.

    Reported columns are hidden from later detectors, so a warning would otherwise mask an error.
    """
    confirmed_names = {name for leak in leaks if leak.is_exact for name in leak.names}
    suspected_names = {name for leak in leaks for name in leak.names} - confirmed_names
    if not suspected_names:
        return leaks
    exact_leaks = [
        leak
        for leak in detector.find_leaks(sample.drop_columns(confirmed_names))
        if leak.is_exact and set(leak.names) <= suspected_names
    ]
    exact_names = {name for leak in exact_leaks for name in leak.names}
    return exact_leaks + [leak for leak in leaks if not set(leak.names) <= exact_names]


def _adjust_for_time_trend(
    context: AuditContext, leak: TargetLeak, time_columns: list[Any]
) -> TargetLeak | None:
    """Return `leak`, downgraded or discarded if a trend in `time_columns` can explain the association."""
    if (
        not time_columns
        or context.dataset.n_classes
        or leak.related_columns
        or (leak.is_exact and len(leak.names) > 1)
    ):
        return leak
    if set(leak.names) & set(time_columns):
        return None
    sample = context.full_sample
    is_monotonic = (
        abs(pd.Series(sample.y_true).corr(pd.Series(sample.get_column(time_columns[0])), "spearman")) > 0.99
    )
    return leak._replace(is_exact=False) if is_monotonic else leak


def _find_redundant_features(sample: TableSample, leaks: list[TargetLeak]) -> list[TargetLeak]:
    """Return the other columns that predict the target nearly as well as the best column of `leaks`."""
    ratios = dict(zip(sample.names, sample.correlation_ratios, strict=True))
    single_column_leaks = [leak for leak in leaks if len(leak.names) == 1]
    best = max(single_column_leaks, key=lambda leak: ratios[leak.names[0]], default=None)
    if best is None or best.is_exact or ratios[best.names[0]] < _MIN_REDUNDANT_RATIO:
        return []
    min_ratio = max(_MIN_REDUNDANT_RATIO, 1 - 1.5 * (1 - ratios[best.names[0]]))
    reported_names = {name for leak in leaks for name in leak.names}
    top_indices = [
        index
        for index in sample.select_top_columns(len(ratios), min_ratio)
        if not sample.is_high_cardinality(index)
    ]
    redundant_names = [
        sample.names[index] for index in top_indices if sample.names[index] not in reported_names
    ]
    return [best._replace(names=redundant_names)] if redundant_names else []


def _build_candidate(context: AuditContext, leaks: list[TargetLeak]) -> LeakCandidate:
    first = leaks[0]
    names = [
        *dict.fromkeys(name for leak in leaks for name in leak.names if name not in context.allowed_columns)
    ]
    message = first.message_template.replace("{target}", quote_value(context.target_name))
    if others := [name for name in names if name not in first.names]:
        message += f" The same applies to {format_list(others)}."
    severity = Severity.ERROR if first.is_exact else Severity.WARNING
    if not first.is_exact:
        message += f" {'Is it' if len(names) == 1 else 'Are they'} available at prediction time?"
    sample, fix_message = context.sample, format_drop_advice(names, severity)
    rows = sample.rows[list(first.rows)] if first.rows else select_evidence_rows(sample, first.names)
    finding = context.make_finding(
        "target-leak",
        severity,
        message,
        fix_message,
        columns=names,
        rows=rows,
        extra_columns=first.related_columns,
    )
    return make_drop_candidate(
        finding,
        names,
        min_inflation=first.min_inflation,
        min_error_fraction=first.min_error_fraction,
        is_certain=first.is_exact,
    )
