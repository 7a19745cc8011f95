"""Feature values were recorded after the prediction time.

What it finds: given the time of each record, counts, sums and flags that start at zero in the newest
records, accumulate with a record's age, and increase the score. With --earlier and --key, the columns that
changed between two exports. With --recorded, or a column such as income_recorded_at next to income, values
that were recorded after the time of their row.

Why it inflates the score: an export contains the current state of each record. A count of late payments
has accumulated for years in old loans, but is zero in the new loans that the model will score. No split of
the rows corrects that.

How to fix: reconstruct each value as it was at prediction time, or remove the column with --drop. If the
column already holds that value, declare that with --allow.
"""

from collections.abc import Iterator

from truefold.audits.candidates import LeakCandidate, SkippedCheck
from truefold.audits.context import AuditContext
from truefold.audits.snapshots.accumulation import detect_accumulating_features
from truefold.audits.snapshots.diff import detect_changed_values
from truefold.audits.snapshots.late_values import collect_recorded_times, detect_late_values
from truefold.audits.snapshots.time_columns import list_time_columns
from truefold.core.findings import Finding

ORDER = 7
PASSED_MESSAGE = "no important feature recorded after prediction time detected"
_MAX_TIME_COLUMNS = 3


def check(context: AuditContext) -> Iterator[LeakCandidate | Finding | SkippedCheck]:
    if any(candidate.finding.code == "snapshot" for candidate in context.candidates):
        return
    export, time_columns = context.history.export, list_time_columns(context)[:_MAX_TIME_COLUMNS]
    if not (export or time_columns):
        yield SkippedCheck("a time for every row, or an earlier export, is required")
        return
    # With several time columns, only the user knows which one is the prediction time.
    recorded_times = collect_recorded_times(context, time_columns[0]) if len(time_columns) == 1 else {}
    results = [
        export and detect_changed_values(context, export),
        detect_late_values(context, time_columns[0], recorded_times) if recorded_times else None,
    ]
    yield from filter(None, results)
    # An uncertain target leak is tested again, because accumulation is the more specific explanation.
    uncertain_columns = {
        name
        for candidate in context.candidates
        if candidate.is_uncertain_target_leak
        for name in candidate.fix.drop
    }
    excluded_columns = {
        *context.allowed_columns,
        *context.column_types.id_columns,
        *(set(context.fix.drop) - uncertain_columns),
    }
    excluded_columns |= {
        name for result in results if isinstance(result, LeakCandidate) for name in result.fix.drop
    }
    excluded_columns |= {name for name, times in recorded_times.items() if times.notna().any()}
    excluded_columns |= set(export.unchanged if export else ())
    for time_column in time_columns:
        if candidate := detect_accumulating_features(context, time_column, excluded_columns):
            yield candidate
            return
