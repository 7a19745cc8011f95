"""An id or row number that is used as a feature predicts the target.

What it finds: a column that has a unique number or code in every row and still increases the score. Sorted
rows alone are not reported. A text code is an error. A number is a warning with both scores, because a
measurement, such as the temperature in a parameter sweep, can have the same pattern.

Why it inflates the score: ids are often assigned after the rows were sorted or collected by outcome. The
model learns which range of ids has which outcome, and that does not generalize to new rows.

How to fix: remove an id with --drop, or declare a measurement with --allow. The presets drop text codes
automatically, and keep all numeric columns.
"""

from collections.abc import Iterator
from typing import Any

from truefold.audits.candidates import LeakCandidate, convert_to_note, format_drop_advice, make_drop_candidate
from truefold.audits.context import AuditContext, TableSample, select_evidence_rows
from truefold.audits.detectors.time_columns import find_time_columns, find_time_counters
from truefold.core.findings import Severity
from truefold.core.formatting import format_list
from truefold.io.column_inference import is_row_code

ORDER = 2
PASSED_MESSAGE = "no predictive id or row number detected"
_MIN_RATIO_TO_MEASURE, _MIN_RATIO_FOR_NOTE = 0.01, 0.3  # fractions of the target's variance


def check(context: AuditContext) -> Iterator[LeakCandidate]:
    names = [
        name
        for name in context.column_types.id_columns
        if name not in (*context.allowed_columns, *context.fix.drop)
    ]
    if not names:
        return
    if context.metadata.time is None and (time_columns := find_time_columns(context)):
        # The predictive quantity in these columns is time, which the time-order check covers.
        time_related_columns = time_columns[0], *find_time_counters(context, time_columns[0])
        names = [name for name in names if name not in time_related_columns]
    codes = [name for name in names if is_row_code(context.table[name].take(context.rows))]
    uncertain = [name for name in names if name not in codes]
    for severity, columns in ((Severity.ERROR, codes), (Severity.WARNING, uncertain)):
        id_sample = context.full_sample.drop_columns(set(context.table.columns) - set(columns))
        if predictive := [
            id_sample.names[index]
            for index in id_sample.select_top_columns(len(names), _MIN_RATIO_TO_MEASURE)
        ]:
            yield _build_candidate(context, id_sample, predictive, severity)


def _build_candidate(
    context: AuditContext, id_sample: TableSample, names: list[Any], severity: Severity
) -> LeakCandidate:
    is_single = len(names) == 1
    if severity is Severity.ERROR:
        predicate = "is a row id, but predicts" if is_single else "are row ids, but predict"
        message = f"{format_list(names)} {predicate} the target."
    else:
        message = (
            f"{format_list(names)} may be a row id, and predicts the target. Is it a measurement?"
            if is_single
            else f"{format_list(names)} may be row ids, and predict the target. Are they measurements?"
        )
    finding = context.make_finding(
        "id-leak",
        severity,
        message,
        format_drop_advice(names, severity),
        columns=names,
        rows=select_evidence_rows(id_sample, names),
    )
    note = convert_to_note(finding, "The score is nearly the same without it.")
    return make_drop_candidate(
        finding,
        names,
        negligible_note=note if id_sample.correlation_ratios.max() >= _MIN_RATIO_FOR_NOTE else None,
    )
