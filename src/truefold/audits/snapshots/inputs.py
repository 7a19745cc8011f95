"""Build a `SnapshotHistory` from the arguments `earlier`, `test`, `key` and `recorded` of `audit`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from truefold.audits.auxiliary_table import AuxiliaryTable, load_auxiliary_table
from truefold.audits.context import AuditContext
from truefold.audits.snapshots.diff import detect_test_export, diff_earlier_export
from truefold.audits.snapshots.history import SnapshotHistory
from truefold.core.errors import InputError
from truefold.evaluation.inputs import SeparatedInputs, separate_inputs
from truefold.io import find_column
from truefold.io.column_inference import has_entity_name


class AuxiliaryColumns(NamedTuple):
    """Columns that are removed from the features and used only by the snapshot check."""

    keys: dict[Any, pd.Series]
    recorded_times: dict[Any, pd.Series]  # by feature name
    ids: dict[str, pd.Series]  # dropped ids, which can still match the records of two exports


def separate_audit_inputs(
    X: Any, roles: dict[str, Any], drop: Any, key: Any, recorded: Any
) -> tuple[SeparatedInputs, AuxiliaryColumns]:
    """Call `separate_inputs`, and also separate the key, recorded-at and dropped id columns from `X`."""
    keys = [] if key is None else list(key) if isinstance(key, list | tuple) else [key]
    recorded = {} if recorded is None else recorded
    if not all(map(np.isscalar, keys)):
        raise InputError("key must be the name of a column, or a list of names.")
    if not isinstance(recorded, Mapping) or any(column is None for column in recorded.values()):
        raise InputError("recorded must map each feature to the column with its recording time.")
    if recorded and roles["time"] is None:
        raise InputError("--recorded (recorded=) requires --time (time=), the prediction time of each row.")
    key_roles = {f"key {name}": name for name in keys}
    recorded_roles = {f"time of recording of {name}": name for name in recorded}
    dropped = drop if is_list_like(drop) else [drop]
    target = roles["target"] if np.isscalar(roles["target"]) else None
    ids = {f"id {name}": name for name in dropped if name != target and has_entity_name(name)}
    inputs = separate_inputs(
        X, roles | key_roles | ids | {role: recorded[name] for role, name in recorded_roles.items()}, drop
    )
    auxiliary_columns = AuxiliaryColumns(
        {inputs.names.get(role, name): inputs.values[role] for role, name in key_roles.items()},
        {name: inputs.values[role] for role, name in recorded_roles.items()},
        {role: inputs.values[role] for role in ids},
    )
    values, names = (
        {role: mapping[role] for role in mapping if role in roles}
        for mapping in (inputs.values, inputs.names)
    )
    return inputs._replace(values=values, names=names), auxiliary_columns


def build_snapshot_history(
    context: AuditContext,
    inputs: SeparatedInputs,
    auxiliary_columns: AuxiliaryColumns,
    earlier: Any,
    test: AuxiliaryTable | None,
) -> SnapshotHistory:
    """Compare the table with `earlier`, or with `test` if that is another export of the same records."""
    rows = context.dataset.source_rows
    keys = {name: values.iloc[rows] for name, values in auxiliary_columns.keys.items()}
    role_names = ("time",) if inputs.group_part else ("time", "groups")
    roles = {role: values.iloc[rows] for role, values in inputs.values.items() if role in role_names}
    roles |= {role: values.iloc[rows] for role, values in auxiliary_columns.ids.items()}
    recorded_times = {
        find_column(list(context.table), name): values.iloc[rows]
        for name, values in auxiliary_columns.recorded_times.items()
    }
    if earlier is not None:
        return SnapshotHistory(
            diff_earlier_export(context, load_auxiliary_table(earlier, context, "earlier"), keys, roles),
            recorded_times,
        )
    return SnapshotHistory(test and detect_test_export(context, test, keys, roles), recorded_times)
