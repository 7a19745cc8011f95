"""Decide which steps remain valid when feature selection removes some of their input columns."""

from operator import methodcaller
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer

from truefold.steps import to_pandas

_KNOWN_LIBRARIES = "imblearn", "lightgbm", "sklearn", "xgboost"
_COLUMN_COUNT_PARAMS = "k", "max_features", "min_features_to_select", "n_components", "n_features_to_select"
# Any other sequence or mapping may hold column names, column indices or per-column values.
_COLUMN_INDEPENDENT_PARAMS = (
    "class_weight", "degree", "estimators", "feature_range", "hidden_layer_sizes", "priors", "quantile_range",
    "steps",
)  # fmt: skip
_ELEMENTWISE_CALL_PREFIXES = tuple(
    f"operator.methodcaller({call}"
    for call in (
        "'astype'", "'fillna'", "'replace'", "'div', Timedelta", "'apply', <function to_numeric ",
        "'apply', <function to_timedelta ",
    )
)  # fmt: skip


def supports_column_subsets(estimator: Any) -> bool:
    """Return whether `estimator` is known to be independent of column names, indices and count."""
    params = estimator.get_params() if hasattr(estimator, "get_params") else {}
    for part in (estimator, *(value for value in params.values() if hasattr(value, "fit"))):
        is_known_library = type(part).__module__.partition(".")[0] in _KNOWN_LIBRARIES
        if not is_known_library or not is_elementwise(getattr(part, "func", None)):
            return False
    for key, value in params.items():
        name = key.rpartition("__")[2]
        is_per_column = (
            isinstance(value, list | tuple | dict | np.ndarray) and name not in _COLUMN_INDEPENDENT_PARAMS
        )
        if is_per_column or (name in _COLUMN_COUNT_PARAMS and isinstance(value, int | np.integer)):
            return False
    return True


def is_elementwise(function: Any) -> bool:
    """Return whether the `func` of a FunctionTransformer is known to treat all columns independently."""
    if isinstance(function, methodcaller):  # A mapping among its arguments may name columns.
        return repr(function).startswith(_ELEMENTWISE_CALL_PREFIXES) and "{" not in repr(function)
    return function is None or function is to_pandas or isinstance(function, np.ufunc)


def find_droppable_columns(estimator: Any) -> frozenset[str]:
    """Return the columns that a ColumnTransformer uses, if `restrict_columns` can remove any of them.

    Return an empty set if `estimator` is anything else, or selects a column other than by name.
    """
    names: set[str] = set()
    for _, part, columns in estimator.transformers if type(estimator) is ColumnTransformer else ():
        if isinstance(columns, str):
            columns = [columns]
        elif not isinstance(columns, list) or not (isinstance(part, str) or supports_column_subsets(part)):
            return frozenset()
        if not all(isinstance(name, str) for name in columns):
            return frozenset()
        names.update(() if isinstance(part, str) and part == "drop" else columns)
    return frozenset(names)


def restrict_columns(transformer: ColumnTransformer, available: list[Any]) -> None:
    """Remove the columns that are not in `available` from each entry of `transformer`, in place."""
    transformer.transformers = [
        (name, part, _filter_available(columns, available))
        for name, part, columns in transformer.transformers
    ]


def _filter_available(columns: str | list[str], available: list[Any]) -> str | list[str]:
    if isinstance(columns, str):
        return columns if columns in available else []
    return [name for name in columns if name in available]
