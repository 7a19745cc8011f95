"""Shuffled folds inflate the score on time-ordered data.

What it finds: a column of dates, years or regular time steps along which walk-forward folds score clearly
worse than shuffled folds with the same number of training rows.

Why it inflates the score: shuffled folds train on the rows immediately before and after each test row. The
model is then scored on interpolation, but in production it must forecast.

How to fix: use walk-forward folds with --time COLUMN, and add --gap if outcomes become known after a delay.
If the model will only predict rows from the same period, declare that with --allow.
"""

from collections.abc import Iterator

import numpy as np

from truefold.audits.candidates import LeakageFix, LeakCandidate, SkippedCheck, format_options
from truefold.audits.context import AuditContext
from truefold.audits.detectors.time_columns import find_time_columns, find_time_counters, has_time_dependence
from truefold.core.findings import Severity
from truefold.core.formatting import quote_value

ORDER = 6
PASSED_MESSAGE = "no inflation from shuffling rows in time detected"
_MAX_TIME_COLUMNS = 3


def check(context: AuditContext) -> Iterator[LeakCandidate | SkippedCheck]:
    if context.metadata.time is not None:
        return
    names = find_time_columns(context)
    # A date that is itself a leak, such as a closing date, is not the time of the observation.
    names = [
        name for name in names if name not in context.fix.drop or name in context.column_types.id_columns
    ]
    if not names:
        yield SkippedCheck("no column has a time for every row")
        return
    sample = context.sample.drop_columns(names)
    dependent_columns = (
        name
        for name in names[:_MAX_TIME_COLUMNS]
        if has_time_dependence(sample, context.full_sample.get_column(name))
    )
    if (name := next(dependent_columns, None)) is None:
        return
    (time_option,), (allow_option,) = format_options("--time", [name]), format_options("--allow", [name])
    counters = find_time_counters(context, name)
    time = context.column_types.encode_column(name, context.table[name])
    order = np.argsort(time, kind="stable")
    finding = context.make_finding(
        "time-order",
        Severity.WARNING,
        f"Rows that are close in {quote_value(name)} are similar: shuffled folds score better than "
        "walk-forward folds of the same size. Will the model predict later rows?",
        f"If so, use {time_option} (time={name!r}). If not, use {allow_option}.",
        columns=[name, *counters],
        rows=order[[0, 1, -2, -1]],
    )
    fix = LeakageFix((name, *counters), time=time)
    yield LeakCandidate(
        finding,
        fix,
        f"folds walk forward along {quote_value(name)}",
        (time_option, *format_options("--drop", counters)),
        min_inflation=0.05,
    )
