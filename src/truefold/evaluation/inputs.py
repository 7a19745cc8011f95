"""Build a `Dataset` from the user's `X`, `y` and other per-row arguments.

A role is the purpose of such an argument: "target", "groups", "time", "outcome_end", "weights",
"score_weights" or "baseline".
"""

import os
from collections.abc import Container, Mapping, Set
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from truefold.core import dataframes
from truefold.core.dataset import Dataset, SampleMetadata, Task, has_few_integer_values
from truefold.core.errors import InputError
from truefold.core.formatting import format_count, format_list
from truefold.io import TypedTable, find_column, read_table, to_times
from truefold.io.column_inference import extract_code_part
from truefold.io.column_names import find_column_and_part
from truefold.metrics.series import infer_series_ids
from truefold.splits.base import encode_groups, infer_strata

_MIN_ROWS = 4
_WEIGHT_ROLES = {"weights", "score_weights"}
_POSITIVE_NEGATIVE_PAIRS = {
    ("1", "0"), ("1", "-1"), ("t", "f"), ("yes", "no"), ("y", "n"),
    ("positive", "negative"), ("pos", "neg"), ("+", "-"),
}  # fmt: skip


class SeparatedInputs(NamedTuple):
    """The features, and the values of each role."""

    features: dataframes.Features
    values: dict[str, pd.Series]  # by role, for the roles that were given
    names: dict[str, Any]  # the column name of each role that came from a column
    notes: tuple[str, ...]
    group_part: str  # the "2" of groups="code:2"; empty if the groups are whole values
    masked_features: tuple[
        Any, ...
    ]  # columns of `drop` that a pipeline requires, and so are kept as constants
    has_target_index: bool = False  # whether the target came with a pandas index
    undropped: dataframes.Features = None  # the features together with the columns of `drop`


def separate_inputs(
    X: Any,
    roles: Mapping[str, Any],
    drop: Any = (),
    required_columns: Container[Any] = (),
    *,
    task: str | None = None,
) -> SeparatedInputs:
    """Read `X` if it is a path, and separate its features from the columns that have a role.

    `roles` maps each role to values, a column name or None. The columns of `drop` are removed, except
    those in `required_columns`, which are masked.
    """
    sources = {role: source for role, source in roles.items() if source is not None}
    notes: tuple[str, ...] = ()
    if isinstance(X, str | os.PathLike):
        named_sources = {role: source for role, source in sources.items() if isinstance(source, str)}
        time_columns = [name for role, name in named_sources.items() if role in ("time", "outcome_end")]
        X = read_table(
            X,
            expected_names=[name for role, name in named_sources.items() if role != "groups"],
            times=time_columns,
            target=named_sources.get("target"),
            groups=named_sources.get("groups"),
            task=task,
        )
    if isinstance(X, TypedTable):
        X, notes = X.frame, X.notes
    X = _validate_features(X)
    sources = {role: _resolve_index_level(X, source) for role, source in sources.items()}
    group_part = ""
    if isinstance(sources.get("groups"), str) and dataframes.is_table(X):
        column, group_part = find_column_and_part(dataframes.get_column_names(X), sources["groups"])
        sources["groups"] = sources["groups"] if column is None else column
    names = {
        role: _resolve_column_name(X, source, role) for role, source in sources.items() if np.isscalar(source)
    }
    for role, name in names.items():
        if role != "target" and name == names.get("target"):
            raise InputError(f"Column {name!r} cannot be both the target and the {role}.")
    values = {
        role: dataframes.get_column(X, names[role]) if role in names else _convert_to_series(source, role, X)
        for role, source in sources.items()
    }
    if group_part:
        values["groups"] = extract_code_part(values["groups"], group_part)
    dropped = _resolve_columns(dataframes.get_column_names(X), drop)
    role_columns = [
        name for role, name in names.items() if role != "baseline"
    ]  # The baseline stays a feature.
    masked_features = tuple(
        name for name in dict.fromkeys(dropped) if name in required_columns and name not in role_columns
    )
    undropped = dataframes.remove_columns(X, list(dict.fromkeys(role_columns)))
    X = dataframes.remove_columns(
        undropped, [name for name in dict.fromkeys(dropped) if name not in (*masked_features, *role_columns)]
    )
    if not dataframes.count_columns(X):
        raise InputError("No column is left to predict from.")
    has_target_index = isinstance(sources.get("target"), pd.Series) or (
        "target" in names and isinstance(X, pd.DataFrame)
    )
    return SeparatedInputs(X, values, names, notes, group_part, masked_features, has_target_index, undropped)


def resolve_allowed_columns(inputs: SeparatedInputs, allow: Any) -> tuple[Any, ...]:
    """Return the columns that `allow` names, which may be features or have a role."""
    columns = [*dataframes.get_column_names(inputs.features), *inputs.names.values()]
    return tuple(_resolve_columns(list(dict.fromkeys(columns)), allow))


def _resolve_columns(columns: list[Any], names: Any) -> list[Any]:
    """Return the `columns` that match `names`. A string is split at commas unless it names a column."""
    resolved = []
    for name in [] if names is None else [names] if np.isscalar(names) else names:
        try:
            resolved.append(find_column(columns, name))
        except InputError:
            if not (isinstance(name, str) and "," in name):
                raise
            resolved += _resolve_columns(columns, [token.strip() for token in name.split(",")])
    return resolved


def _validate_features(X: Any) -> dataframes.Features:
    """Return `X` in a form whose rows can be indexed, or raise InputError."""
    if sparse.issparse(X):
        return X if X.format in ("csr", "csc") else X.tocsr()
    if nw.dependencies.is_polars_lazyframe(X):
        X = X.collect()
    if dataframes.is_table(X):
        names = pd.Index(dataframes.get_column_names(X))
        if not names.is_unique:
            raise InputError(
                f"X has more than one column named {format_list(names[names.duplicated()].unique())}."
            )
        return X
    if isinstance(X, pd.Series):
        return X
    if not hasattr(X, "__len__") or isinstance(X, Mapping | Set | bytes) or getattr(X, "ndim", 1) == 0:
        raise InputError(f"X must be a table, an array, a list of texts or a path, not {type(X).__name__}.")
    if isinstance(X, list | tuple) and len(X) and isinstance(X[0], str | Mapping):
        return list(X)
    try:
        array = np.asarray(X)
    except ValueError:  # The rows differ in length, which the user's pipeline may support.
        return list(X)
    return np.asarray(X, object) if array.dtype.kind == "U" else array


def _resolve_index_level(X: dataframes.Features, source: Any) -> Any:
    """Return the values of the pandas index level that `source` names; otherwise `source` itself."""
    is_level = isinstance(X, pd.DataFrame) and isinstance(source, str) and source in X.index.names
    return X.index.get_level_values(source) if is_level and source not in X.columns else source


def _resolve_column_name(X: dataframes.Features, name: Any, role: str) -> Any:
    if not dataframes.is_table(X):
        raise InputError(f"{role} names the column {name!r}, but X has no column names: pass values.")
    return find_column(dataframes.get_column_names(X), name)


def _convert_to_series(source: Any, role: str, X: dataframes.Features) -> pd.Series:
    """Return `source` as a Series. Raise InputError unless it has one value for each row of `X`."""
    if dataframes.is_table(source) and dataframes.count_columns(source) == 1:
        source = dataframes.get_column(source, dataframes.get_column_names(source)[0])
    if isinstance(source, pd.MultiIndex):
        source = list(source)
    is_compound = (
        role == "groups" and isinstance(source, list) and all(isinstance(key, tuple) for key in source)
    )
    if is_compound or isinstance(source, pd.Series | pd.Index | pd.Categorical):
        values = pd.Series(source)
    else:
        array = np.asarray(source, object if isinstance(source, list | tuple) else None)
        if array.ndim == 0 or array.size != len(array):
            raise InputError(f"The {role} must be one value for each row, but has the shape {array.shape}.")
        values = pd.Series(array.reshape(-1), name=getattr(source, "name", None)).infer_objects()
    if len(values) != dataframes.count_rows(X):
        raise InputError(
            f"X has {dataframes.count_rows(X):,} rows, but the {role} has {len(values):,} values."
        )
    if (
        isinstance(source, pd.Series)
        and isinstance(X, pd.DataFrame | pd.Series)
        and not source.index.equals(X.index)
    ):
        raise InputError(
            f"The index of the {role} differs from the index of X, so their rows may not match. "
            "Align them with .loc[X.index], or pass .to_numpy() if the order is right."
        )
    return values


def convert_labels(values: pd.Series, name: str) -> np.ndarray:
    """Return the target as a NumPy array of numbers, booleans or strings. `values` has no missing value."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.dtype.categories.dtype)
    labels = np.asarray(values.infer_objects())
    if labels.dtype.kind in "mM":
        raise InputError(f"The target {name} holds times: convert it to numbers or classes first.")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise InputError(f"The target {name} has an infinite value.")
    if labels.dtype.kind not in "OS" or (inferred_type := pd.api.types.infer_dtype(labels)) == "string":
        return labels
    if inferred_type == "decimal":
        return labels.astype(float)
    # ARFF files and `pd.cut` produce these types, which estimators reject.
    if inferred_type in ("bytes", "interval"):
        return np.array(
            [label.decode() if inferred_type == "bytes" else str(label) for label in labels], object
        )
    examples = {type(label): label for label in labels}.values()
    problem = "mixes types of value" if len(examples) > 1 else "holds neither numbers nor text"
    raise InputError(f"The target {name} {problem}, such as {format_list(examples)}.")


def resolve_task(labels: np.ndarray, requested_task: str | None, model_task: Task | None, name: str) -> Task:
    """Return `requested_task`, else the estimator's `model_task`, else the task inferred from `labels`."""
    if requested_task not in (None, "classification", "regression"):
        raise InputError(f"task must be 'classification' or 'regression', not {requested_task!r}.")
    if requested_task and model_task and requested_task != model_task:
        raise InputError(f"task is {requested_task!r}, but the model is for {model_task}.")
    distinct_count = len(pd.unique(labels))
    if distinct_count < 2:
        raise InputError(
            f"The target {name} has one value only, {format_list(labels[:1])}: there is nothing to predict."
        )
    is_text = labels.dtype == object
    is_discrete = is_text or distinct_count == 2 or has_few_integer_values(labels)
    task = requested_task or model_task or ("classification" if is_discrete else "regression")
    if task == "regression":
        if is_text:
            non_numeric = labels[pd.isna(pd.to_numeric(labels, errors="coerce"))]
            example = format_list([*non_numeric, *labels][:1])
            raise InputError(f"Regression needs numbers, but {name} has the text {example}.")
        return "regression"
    if distinct_count > max(20, len(labels) / 2):
        raise InputError(
            f"The target {name} has {distinct_count:,} different values in {len(labels):,} rows, such as "
            f"{format_list(labels[:2])}: too many to be classes."
        )
    return "classification"


def find_positive_index(classes: np.ndarray, class_counts: np.ndarray, positive: Any) -> int | None:
    """Return the index of `positive`, else of a label such as "yes", else of the minority class.

    Return None if there are more than two classes.
    """
    normalized = [normalize_label(label) for label in classes.tolist()]
    if positive is not None:
        if len(classes) != 2:
            raise InputError(f"positive applies to two classes, and the target has {len(classes)}.")
        if positive in classes.tolist():
            return classes.tolist().index(positive)
        if normalize_label(positive) not in normalized:
            raise InputError(f"positive is {positive!r}, but the classes are {format_list(classes)}.")
        return normalized.index(normalize_label(positive))
    if len(classes) != 2:
        return None
    for index in (0, 1):
        if (normalized[index], normalized[1 - index]) in _POSITIVE_NEGATIVE_PAIRS:
            return index
    return int(class_counts[1] <= class_counts[0])


def normalize_label(label: Any) -> str:
    """Return a canonical string for `label`, which is equal for variants such as True, "1" and 1.0."""
    text = str(label).strip().casefold().removesuffix(".0")
    return {"true": "1", "false": "0"}.get(text, text)


def build_dataset(
    inputs: SeparatedInputs, *, task: str | None, known_task: Task | None, drop_zero_weights: bool = False
) -> tuple[Dataset, list[str]]:
    """Return the dataset, without a positive class, and notes for the user.

    `task` is the user's argument, and `known_task` is the task of the estimator.
    """
    if "target" not in inputs.values:
        raise InputError("y is missing: give the target's values, or its column's name.")
    X, values, notes = inputs.features, inputs.values, list(inputs.notes)
    name = format_list([inputs.names.get("target", values["target"].name or "y")])
    is_missing = _find_missing_values(values["target"])
    has_zero_weight = _find_zero_weights(values) & ~is_missing & drop_zero_weights
    rows = np.flatnonzero(~is_missing & ~has_zero_weight)
    if len(rows) < _MIN_ROWS:
        condition = " of nonzero weight" if has_zero_weight.any() else ""
        raise InputError(
            f"The target {name} has a value in {format_count(len(rows), 'row')}{condition}: too few to split."
        )
    for is_excluded, reason in ((is_missing, "without a target"), (has_zero_weight, "with a weight of 0")):
        if is_excluded.any():
            notes.append(f"Left out {format_count(int(is_excluded.sum()), 'row')} {reason}.")
    if len(rows) < len(is_missing):
        X, values = dataframes.take(X, rows), {role: column.iloc[rows] for role, column in values.items()}
    labels = convert_labels(values["target"], name)
    if resolve_task(labels, task, known_task, name) == "regression":
        y_encoded, classes = labels.astype(float), None
    else:
        y_encoded, classes = pd.factorize(labels, sort=True)
    target: np.ndarray | pd.Series = labels
    if inputs.has_target_index:  # Custom steps and scorers look up other columns through the index.
        target = pd.Series(labels, values["target"].index, labels.dtype, values["target"].name)
    arrays = {
        role: validate_role_values(role, column, rows, inputs.names)
        for role, column in values.items()
        if role != "target"
    }
    strata = infer_strata(labels) if classes is None else y_encoded
    metadata = SampleMetadata(
        len(rows), strata, arrays.get("groups"), arrays.get("time"), arrays.get("outcome_end")
    )
    dataset = Dataset(
        X, target, y_encoded, classes, None, metadata, arrays.get("weights"), rows, inputs.names
    )
    if metadata.time is not None:
        columns = (
            inputs.undropped if len(rows) == len(is_missing) else dataframes.take(inputs.undropped, rows)
        )
        dataset = replace(dataset, series=infer_series_ids(columns, metadata.time, metadata.groups))
    return replace(
        dataset, score_weights=arrays.get("score_weights"), baseline_predictions=arrays.get("baseline")
    ), notes


def _find_zero_weights(values: dict[str, pd.Series]) -> np.ndarray:
    """Return a mask of the rows whose fit weight is 0 and whose score weight is 0 or absent."""
    is_zero = np.full(len(values["target"]), "weights" in values)
    for role in values.keys() & _WEIGHT_ROLES:
        is_zero &= pd.to_numeric(values[role], errors="coerce").to_numpy(float, na_value=np.nan) == 0
    return is_zero


def _find_missing_values(values: pd.Series) -> np.ndarray:
    """Return a mask of the `values` that are missing, empty or only whitespace."""
    is_missing = values.isna().to_numpy()
    if values.dtype.kind != "O":
        return is_missing
    try:
        empty_strings = [value for value in values.unique() if isinstance(value, str) and not value.strip()]
    except TypeError as error:
        raise InputError("The target and the groups must be one scalar value for each row.") from error
    return is_missing | values.isin(empty_strings).to_numpy(bool)


def validate_role_values(role: str, values: pd.Series, rows: np.ndarray, names: dict[str, Any]) -> np.ndarray:
    """Return the `values` of `role` as an array, or raise InputError. `rows` are their input indices."""
    description = f"The {role} column {names[role]!r}" if role in names else f"The {role}"
    if role == "groups":
        is_invalid, problem = _find_missing_values(values), "is missing"
        array = encode_groups(values)
        if not array.any() and not is_invalid.any():
            raise InputError(f"{description} has one value only, so no group can be held out.")
    elif role == "baseline":  # It may be missing in rows that no fold tests.
        return values.to_numpy()
    elif role in _WEIGHT_ROLES:
        array = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
        is_invalid, problem = ~(np.isfinite(array) & (array >= 0)), "is not a non-negative number"
        if not array.any():
            raise InputError(f"{description} is 0 in every row.")
    else:
        array = to_times(values, str(names.get(role, role)))
        is_invalid, problem = pd.isna(array), "is missing"
    if is_invalid.any():
        invalid_rows = format_count(int(is_invalid.sum()), "row")
        raise InputError(
            f"{description} {problem} in {invalid_rows}, first in row {rows[is_invalid.argmax()]}."
        )
    return array


def assign_positive_class(dataset: Dataset, positive: Any) -> Dataset:
    """Return `dataset` with the index of the label `positive`, or of the default positive class if None."""
    if dataset.classes is None:
        if positive is not None:
            raise InputError("positive names a class, but the task is regression.")
        return dataset
    class_counts = np.bincount(dataset.y_true[dataset.metadata.scored_rows])
    return replace(dataset, positive=find_positive_index(dataset.classes, class_counts, positive))
