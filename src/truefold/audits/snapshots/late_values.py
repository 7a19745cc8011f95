"""Detect values whose recorded-at timestamp is later than the prediction time."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from truefold.audits.candidates import LeakCandidate
from truefold.audits.context import AuditContext, to_evidence_value
from truefold.audits.detectors.time_columns import find_recorded_at_columns
from truefold.audits.snapshots.diff import format_change_counts, select_change_examples
from truefold.audits.snapshots.history import ColumnChange
from truefold.audits.snapshots.matching import compare_column_versions
from truefold.audits.snapshots.point_in_time import MAX_FINDING_ROWS, PointInTimeEvaluator
from truefold.audits.snapshots.time_columns import TimeColumn
from truefold.core.errors import InputError
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import quote_value
from truefold.io import to_times


def collect_recorded_times(context: AuditContext, time_column: TimeColumn) -> dict[Any, pd.Series]:
    """Map each feature to its recording times, from `recorded=` or from a column such as "x_recorded_at"."""
    recorded_times = {}
    for name, recorded_column in find_recorded_at_columns(context).items():
        with suppress(InputError):  # an inferred column is used only if it converts cleanly
            recorded_times[name] = _convert_recorded_times(context.table[recorded_column], time_column)
    recorded_times |= {
        name: _convert_recorded_times(times, time_column)
        for name, times in context.history.recorded_times.items()
    }
    return {name: times for name, times in recorded_times.items() if name not in context.allowed_columns}


def _convert_recorded_times(recorded_times: pd.Series, time_column: TimeColumn) -> pd.Series:
    times = pd.Series(to_times(recorded_times, str(recorded_times.name)), name=recorded_times.name)
    if times.isna().all():
        return pd.Series(time_column.times, name=recorded_times.name).where(times.notna())
    if (times.dtype.kind == "M") != (time_column.times.dtype.kind == "M"):
        raise InputError(
            f"{quote_value(recorded_times.name)} and the time must both be dates, or both be numbers."
        )
    return times


def detect_late_values(
    context: AuditContext, time_column: TimeColumn, recorded_times: dict[Any, pd.Series]
) -> LeakCandidate | Finding | None:
    """Report the values recorded after `time_column`, with their effect on the score."""
    changes = {}
    for name, times in recorded_times.items():
        values = context.table[name]
        if (is_late := _is_after(times, pd.Series(time_column.times)) & values.notna().to_numpy()).any():
            changes[name] = _impute_late_values(compare_column_versions(values, values).late, is_late)
    if not changes:
        return None
    rows = np.flatnonzero(np.any([change.is_changed for change in changes.values()], axis=0))
    evidence = tuple(
        {
            "row": int(context.dataset.source_rows[row]),
            "column": str(name),
            "value": to_evidence_value(context.table[name].iloc[row]),
            "recorded": to_evidence_value(recorded_times[name].iloc[row]),
            "due": to_evidence_value(pd.Series(time_column.times[[row]]).iloc[0]),
        }
        for name, row in select_change_examples(changes)
    )
    is_declared = time_column.is_declared and changes.keys() <= context.history.recorded_times.keys()
    finding = Finding(
        "snapshot",
        Severity.ERROR if is_declared else Severity.WARNING,
        f"Values were recorded after the prediction time{time_column.message_suffix} in {len(rows):,} of "
        f"{len(context.table):,} rows: {format_change_counts(changes)}.",
        "Use the last value recorded before the prediction time.",
        tuple(map(str, changes)),
        tuple(context.dataset.source_rows[rows[:MAX_FINDING_ROWS]].tolist()),
        evidence=evidence,
    )
    # The recording time can leak as much as the value itself.
    unused = [
        recorded_times[name].name
        for name in changes
        if recorded_times[name].name not in context.allowed_columns
    ]
    return PointInTimeEvaluator(
        context, changes, np.arange(len(context.table)), unused=unused
    ).assess_finding(finding)


def _is_after(recorded_times: pd.Series, prediction_times: pd.Series) -> np.ndarray:
    """Return a mask of late values. If `prediction_times` are whole dates, the same day is not late."""
    if prediction_times.dtype.kind == "M" and prediction_times.dt.normalize().equals(prediction_times):
        recorded_times = recorded_times.dt.normalize()
    return (recorded_times > prediction_times).to_numpy(bool)


def _impute_late_values(values: pd.Series, is_late: np.ndarray) -> ColumnChange:
    """Replace the `values` in the mask `is_late` by the median or mode, to simulate prediction time."""
    available_values = values[~is_late].dropna()
    available_values = available_values if len(available_values) else values.dropna()
    fill_value = (
        available_values.mode().reindex([0]).iloc[0]
        if values.dtype.kind == "O"
        else available_values.median()
    )
    return ColumnChange(values, values.where(~is_late, fill_value), is_late)
