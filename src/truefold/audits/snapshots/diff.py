"""Compare the table with another export of the same records, and report the columns that changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truefold.audits.auxiliary_table import AuxiliaryTable, get_column_or_none
from truefold.audits.candidates import LeakCandidate
from truefold.audits.context import AuditContext, FeatureType, to_evidence_value
from truefold.audits.snapshots.history import ColumnChange, ExportDiff
from truefold.audits.snapshots.matching import RecordMatch, compare_column_versions, match_records
from truefold.audits.snapshots.point_in_time import MAX_FINDING_ROWS, PointInTimeEvaluator
from truefold.core.errors import InputError
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import format_count, format_list, quote_value
from truefold.io.column_inference import has_entity_name

# Non-feature columns, with one value per row of the dataset.
ColumnsByName = Mapping[Any, pd.Series]
ColumnsByRole = Mapping[str, pd.Series]  # "groups", "time" and dropped ids
_MAX_KEY_CANDIDATES = 3
_MAX_REPORTED_COLUMNS, _EXAMPLE_COUNT = 8, 4


def diff_earlier_export(
    context: AuditContext, other: AuxiliaryTable, keys: ColumnsByName, roles: ColumnsByRole
) -> ExportDiff:
    """Compare the table with `other`. Without `keys`, use the group or id column that matches most rows."""
    if missing_keys := [name for name in keys if _get_column_or_level(other, name) is None]:
        raise InputError(f"The earlier export lacks the key {format_list(missing_keys)}.")
    if not any(_get_column_or_level(other, name) is not None for name in context.table):
        raise InputError("The earlier export has none of the table's features.")
    key_candidates = [keys] if keys else _list_key_candidates(context, other, roles)
    if not key_candidates:
        raise InputError("Specify the column that identifies a record in both exports with --key (key=).")
    keys, match = max(
        ((candidate, _match_exports(context, other, candidate, roles)) for candidate in key_candidates),
        key=lambda candidate: len(candidate[1].left_rows),
    )
    if not len(match.left_rows):
        raise InputError(f"No record matches in both exports on {format_list(keys)}. {match.notes[0]}")
    return _build_export_diff(context, other, keys, match)


def detect_test_export(
    context: AuditContext, test: AuxiliaryTable, keys: ColumnsByName, roles: ColumnsByRole
) -> ExportDiff | None:
    """Return the differences from `test` if it is another export of the same records, or None."""
    for key_columns in [keys] if keys else _list_key_candidates(context, test, roles):
        if any(_get_column_or_level(test, name) is None for name in key_columns):
            continue
        match = _match_exports(context, test, key_columns, roles)
        matched_count = len(np.unique(match.right_rows))
        if matched_count < max(min(len(test.table), len(context.table)) / 2, 0.9 * len(match.left_rows)):
            continue
        export = _build_export_diff(context, test, key_columns, match)
        if export.changes and (keys or _has_same_records(context, test, roles, match, export)):
            note = "The test table is another export of the same records, so a score on it is not held out."
            return replace(export, notes=[note, *export.notes], is_later=_is_later_export(export))
    return None


def _get_column_or_level(other: AuxiliaryTable, name: Any) -> pd.Series | None:
    column = get_column_or_none(other.table, name)
    return get_column_or_none(other.index, name) if column is None else column


def _list_key_candidates(
    context: AuditContext, other: AuxiliaryTable, roles: ColumnsByRole
) -> Sequence[ColumnsByName]:
    """Return the group, id and index columns that both exports have, the most probable key first."""
    table = context.table
    ids = sorted(context.column_types.id_columns, key=lambda name: not has_entity_name(name))
    ids += [name for name in table if name not in ids and has_entity_name(name)]
    columns = {values.name: values for role, values in roles.items() if role != "time"}
    columns |= {name: table[name] for name in ids}
    columns |= {name: table.index.get_level_values(name).to_series() for name in table.index.names if name}
    return [
        {name: values} for name, values in columns.items() if _get_column_or_level(other, name) is not None
    ][:_MAX_KEY_CANDIDATES]


def _match_exports(
    context: AuditContext, other: AuxiliaryTable, keys: ColumnsByName, roles: ColumnsByRole
) -> RecordMatch:
    columns = {**context.table, **{values.name: values for values in roles.values()}, **keys}
    pairs = {name: (left, _get_column_or_level(other, name)) for name, left in columns.items()}
    common_columns = {name: (left, right) for name, (left, right) in pairs.items() if right is not None}
    return match_records(
        [common_columns[name] for name in keys],
        (pair for name, pair in common_columns.items() if name not in keys),
    )


def _compare_matched_rows(left: pd.Series, right: pd.Series, match: RecordMatch) -> ColumnChange:
    return compare_column_versions(left.iloc[match.left_rows], right.iloc[match.right_rows])


def _build_export_diff(
    context: AuditContext, other: AuxiliaryTable, keys: ColumnsByName, match: RecordMatch
) -> ExportDiff:
    changes, unchanged, absent = {}, [], []
    for name in (column for column in context.table if column not in keys):
        if (other_values := _get_column_or_level(other, name)) is None:
            absent.append(name)
        elif (change := _compare_matched_rows(context.table[name], other_values, match)).is_changed.any():
            changes[name] = change
        else:
            unchanged.append(name)
    notes = [
        f"Compared {format_count(len(match.left_rows), 'row')} with the other export, by {format_list(keys)}."
    ]
    notes += [*match.notes, *other.notes]
    if absent:
        notes.append(f"The other export lacks {format_list(absent)}. A model cannot use columns added later.")
    key_table = pd.DataFrame({name: values.iloc[match.left_rows].to_numpy() for name, values in keys.items()})
    return ExportDiff(match.left_rows, match.record_ids, key_table, changes, unchanged, notes)


def _has_same_records(
    context: AuditContext, test: AuxiliaryTable, roles: ColumnsByRole, match: RecordMatch, export: ExportDiff
) -> bool:
    """Return whether the rows in `match` are the same records in both tables.

    Reused ids and repeated observations of one group are not the same records.
    """
    changed_columns = {name for name, change in export.changes.items() if change.is_changed.mean() > 0.1}
    stable_columns = [name for name in (*export.unchanged, *export.changes) if name not in changed_columns]
    # A nearly constant column would agree between any two rows, so it is no evidence.
    stable_columns = [
        name
        for name in stable_columns
        if context.table[name].value_counts(dropna=False).iloc[0] < 0.8 * len(context.table)
    ]
    dates = {
        name for name, column_type in context.column_types.types.items() if column_type == FeatureType.DATE
    }
    is_dated = bool(dates & set(stable_columns))
    if "time" in roles and (test_time := _get_column_or_level(test, roles["time"].name)) is not None:
        is_dated = bool(_compare_matched_rows(roles["time"], test_time, match).is_changed.mean() <= 0.1)
        if not is_dated:
            return False
    if not is_dated and (
        not stable_columns
        or len(stable_columns) < len(changed_columns)
        or any(_is_observation_date(export, date) for date in dates)
    ):
        return False
    return is_dated or _is_target_change_one_directional(context, test, match)


def _is_observation_date(export: ExportDiff, date: Any) -> bool:
    """Return whether the column `date` differs in nearly all matched rows, as in repeated observations."""
    change = export.changes.get(date)
    return (
        change is not None
        and change.late.nunique() > 1
        and (change.is_changed & change.early.notna()).mean() > 0.9
    )


def _is_target_change_one_directional(
    context: AuditContext, test: AuxiliaryTable, match: RecordMatch
) -> bool:
    """Return whether the target changes in only one direction between the rows in `match`.

    Between repeated observations of one group, it changes in both directions.
    """
    test_target = (
        _get_column_or_level(test, context.dataset.role_columns.get("target"))
        if test.y is None
        else pd.Series(np.ravel(test.y))
    )
    if test_target is None or len(test_target) != len(test.table):
        return True
    late, early, is_changed = _compare_matched_rows(
        pd.Series(np.asarray(context.dataset.target)), test_target, match
    )
    is_changed = is_changed & early.notna().to_numpy()
    if is_changed.mean() <= 0.02:
        return True
    transitions = [late > early] if late.dtype.kind == "f" else [late, early]
    return any(values[is_changed].value_counts(normalize=True).iloc[0] >= 0.9 for values in transitions)


def _is_later_export(export: ExportDiff) -> bool:
    """Return whether the other export has fewer zeros and missing values in the cells that differ."""
    balance = sum(
        sign * int((values.isna() | values.isin([0]))[change.is_changed].sum())
        for change in export.changes.values()
        for sign, values in ((1, change.late), (-1, change.early))
    )
    return balance > 0


def detect_changed_values(context: AuditContext, export: ExportDiff) -> LeakCandidate | Finding | None:
    """Report the columns that changed between the exports, with their effect on the score."""
    names = [name for name in export.changes if name not in context.allowed_columns]
    if not names:
        return None
    changes = {
        name: export.changes[name]
        for name in sorted(names, key=lambda name: -export.changes[name].is_changed.sum())
    }
    if export.is_later:
        changes = {
            name: ColumnChange(change.early, change.late, change.is_changed)
            for name, change in changes.items()
        }
    rows = export.rows[np.any([change.is_changed for change in changes.values()], axis=0)]
    finding = Finding(
        "snapshot",
        Severity.ERROR,
        f"Values changed between the exports in {len(rows):,} of {len(export.rows):,} rows: "
        f"{format_change_counts(changes)}.",
        "Train on each record as it was at its prediction time.",
        tuple(map(str, changes)),
        tuple(context.dataset.source_rows[rows[:MAX_FINDING_ROWS]].tolist()),
        evidence=_build_evidence(context, export, changes),
    )
    if export.is_later:  # the audited table has the early values, so its own score is valid
        message = f"{finding.message} The test table has the later values."
        fix_message = "Take only the target from the later export, not the features."
        finding = replace(finding, severity=Severity.WARNING, message=message, fix=fix_message)
    evaluator = PointInTimeEvaluator(context, changes, export.rows, export.record_ids)
    return evaluator.assess_finding(finding, is_fixable=not export.is_later)


def format_change_counts(changes: dict[Any, ColumnChange]) -> str:
    parts = [f"{quote_value(name)} in {change.is_changed.sum():,}" for name, change in changes.items()]
    suffix = (
        f" and {len(parts) - _MAX_REPORTED_COLUMNS:,} more columns" if parts[_MAX_REPORTED_COLUMNS:] else ""
    )
    return ", ".join(parts[:_MAX_REPORTED_COLUMNS]) + suffix


def select_change_examples(changes: dict[Any, ColumnChange]) -> list[tuple[Any, int]]:
    """Return (column name, row index) for a few changed cells of each column."""
    examples_per_column = max(_EXAMPLE_COUNT // len(changes), 1)
    names = list(changes)[:_MAX_REPORTED_COLUMNS]
    return [
        (name, int(index))
        for name in names
        for index in np.flatnonzero(changes[name].is_changed)[:examples_per_column]
    ]


def _build_evidence(
    context: AuditContext, export: ExportDiff, changes: dict[Any, ColumnChange]
) -> tuple[dict[str, Any], ...]:
    return tuple(
        {
            "row": int(context.dataset.source_rows[export.rows[index]]),
            **{str(key): to_evidence_value(values.iloc[index]) for key, values in export.keys.items()},
            "column": str(name),
            "early": to_evidence_value(changes[name].early.iloc[index]),
            "late": to_evidence_value(changes[name].late.iloc[index]),
        }
        for name, index in select_change_examples(changes)
    )
