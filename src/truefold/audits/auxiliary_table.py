"""Load a test table or an earlier export, and align it with the audited table."""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from truefold.audits.context import AuditContext
from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.formatting import format_count, format_list, quote_value, to_single_line
from truefold.io import ColumnSchema, Schema, TypedTable, find_column, read_table


class AlignedTestTable(NamedTuple):
    """A test table with the columns, types and target encoding of the training table."""

    table: pd.DataFrame  # including the target, group and time columns
    features: pd.DataFrame  # the features that both tables have, named as in the training table
    y_true: np.ndarray | None
    rows: np.ndarray  # indices of the retained rows in the original test table
    notes: list[str]


class AuxiliaryTable(NamedTuple):
    """A test table or an earlier export, as loaded."""

    table: pd.DataFrame
    index: pd.DataFrame  # the named index levels, as columns
    y: Any  # the target, if it was passed separately
    notes: list[str]


def load_auxiliary_table(test: Any, context: AuditContext, argument: str = "test") -> AuxiliaryTable:
    """Load a table, a path or a pair (X, y). `argument` is the parameter name for messages."""
    test, y = test if isinstance(test, tuple) and len(test) == 2 else (test, None)
    test = _read_auxiliary_table(test, context.dataset) if isinstance(test, str | os.PathLike) else test
    notes = (
        [f"In the {argument} table: {note}" for note in test.notes] if isinstance(test, TypedTable) else []
    )
    table = _convert_to_dataframe(test.frame if isinstance(test, TypedTable) else test, context, argument)
    levels = {name: table.index.get_level_values(name) for name in table.index.names if name}
    return AuxiliaryTable(table.reset_index(drop=True), pd.DataFrame(levels), y, notes)


def _read_auxiliary_table(path: str | os.PathLike[str], dataset: Dataset) -> TypedTable:
    """Read the table at `path`, parsing its target and group columns with the settings of `dataset`."""
    target, groups = (
        name if isinstance(name := dataset.role_columns.get(role), str) else None
        for role in ("target", "groups")
    )
    task = "regression" if dataset.classes is None else "classification"
    table = read_table(path, target=target, groups=groups, task=task)
    labels = get_column_or_none(table.frame, target)
    has_text_classes = dataset.classes is not None and dataset.classes.dtype == object
    if has_text_classes and labels is not None and labels.dtype.kind in "iuf":  # such as 1.10 without 1.1
        name = str(labels.name)
        table.frame[name] = read_table(path, training_schema=Schema((ColumnSchema(name, "text"),))).frame[
            name
        ]
    return table


def align_test_table(test: AuxiliaryTable, context: AuditContext) -> AlignedTestTable:
    """Align `test` with `context.table`, and exclude the rows whose target cannot be scored."""
    table, y, notes = test.table, test.y, list(test.notes)
    columns = {name: get_column_or_none(table, name) for name in context.table.columns}
    if absent := [name for name, values in columns.items() if values is None]:
        if len(absent) > len(columns) / 2:
            raise InputError(
                f"The test table lacks {format_list(absent)}: it must have the training table's columns."
            )
        notes.append(
            f"The test table lacks {format_list(absent)}. "
            "A model cannot use columns that are unavailable at prediction time."
        )
    features = pd.DataFrame(
        {
            name: _cast_to_training_dtype(values, context.table[name])
            for name, values in columns.items()
            if values is not None
        }
    )
    dataset, rows = context.dataset, np.arange(len(table))
    labels = (
        get_column_or_none(table, dataset.role_columns.get("target")) if y is None else pd.Series(np.ravel(y))
    )
    if labels is not None and len(labels) != len(table):
        raise InputError(
            f"The test table has {len(table):,} rows, but its target has {len(labels):,} values."
        )
    if labels is None or labels.isna().all():
        return AlignedTestTable(table, features, None, rows, notes)
    rows, y_true = _encode_test_target(labels.dropna(), dataset)
    if excluded_count := len(table) - len(rows):
        notes.append(
            f"Excluded {format_count(excluded_count, 'test row')} whose target is missing or is a class "
            "that is not in the training table."
        )
    return AlignedTestTable(table.iloc[rows], features.iloc[rows], y_true, rows, notes)


def get_column_or_none(table: pd.DataFrame, name: Any) -> pd.Series | None:
    """Return the column that matches `name`, exactly or as in `find_column`, or None."""
    try:
        if name is None:
            return None
        return table[name if name in table else find_column(list(table.columns), name)]
    except InputError:
        return None


def _convert_to_dataframe(test: Any, context: AuditContext, argument: str) -> pd.DataFrame:
    if not (dataframes.is_table(test) or isinstance(test, np.ndarray | pd.Series | list)):
        raise InputError(f"{argument} must be a table, an array or a path, not {type(test).__name__}.")
    table = dataframes.to_pandas(test)
    if not len(table) or not table.columns.is_unique:
        raise InputError(f"The {argument} table must have rows and unique column names.")
    if dataframes.is_table(test):
        return table
    if table.shape[1] != context.table.shape[1]:
        raise InputError(
            f"The {argument} array has {format_count(table.shape[1], 'column')}, "
            f"but X has {context.table.shape[1]:,}."
        )
    return table.set_axis(context.table.columns, axis=1)


def _cast_to_training_dtype(values: pd.Series, training: pd.Series) -> pd.Series:
    """Convert numbers and dates to the type of the column `training`, so that duplicates compare equal."""
    if values.dtype == training.dtype:
        return values
    try:
        if training.dtype.kind == "M" and values.dtype.kind != "M":
            return pd.to_datetime(values, utc=True).dt.tz_convert(getattr(training.dtype, "tz", None))
        return pd.to_numeric(values) if training.dtype.kind in "iuf" else values
    except (ValueError, TypeError) as error:
        problem = f"{quote_value(training.name)} has different types in the test and training tables"
        raise InputError(f"Column {problem}: {to_single_line(error)[:120]}") from error


def _encode_test_target(labels: pd.Series, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows that can be scored, and their encoded target."""
    try:
        y_true = dataset.encode(labels.infer_objects())
    except (ValueError, TypeError):
        y_true = np.full(len(labels), np.nan)
    is_valid = y_true >= 0 if dataset.n_classes else np.isfinite(y_true)
    if not is_valid.any():
        raise InputError(
            f"The test table's target has values such as {format_list(labels.unique()[:3])}, "
            "which do not match the training table's target."
        )
    return labels.index.to_numpy()[is_valid], y_true[is_valid]
