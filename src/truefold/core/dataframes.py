"""Operations on features that work for every supported container type."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

Features = Any  # a pandas, Polars or Arrow table, an array, a sparse matrix or a list of texts


def is_table(X: Features) -> bool:
    return isinstance(X, pd.DataFrame) or (
        not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)
    )


def count_rows(X: Features) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def count_columns(X: Features) -> int:
    shape: tuple[int, ...] = getattr(X, "shape", (0,))
    return int(shape[1]) if len(shape) > 1 else 1


def get_column_names(X: Features) -> list[Any]:
    """Return the column names of a table, or the column indices of any other container."""
    if isinstance(X, pd.DataFrame):
        return list(X.columns)
    return nw.from_native(X).columns if is_table(X) else list(range(count_columns(X)))


def get_column(X: Features, name: Any) -> pd.Series:
    return X[name] if isinstance(X, pd.DataFrame) else nw.from_native(X)[name].to_pandas()


def remove_columns(X: Features, names: list[Any]) -> Features:
    if not names:
        return X
    if not is_table(X):
        return (
            X[:, np.delete(np.arange(X.shape[1]), names)]
            if count_columns(X) > 1
            else np.empty((count_rows(X), 0))
        )
    return X.drop(columns=names) if isinstance(X, pd.DataFrame) else nw.from_native(X).drop(names).to_native()


def take(X: Features, rows: np.ndarray) -> Features:
    """Return a copy of the `rows` of `X`, in the same container type."""
    if isinstance(X, np.ndarray):
        return X.take(rows, axis=0)
    if isinstance(X, pd.DataFrame | pd.Series):
        # For contiguous rows pandas may return a view, which a step with `copy=False` would modify.
        is_contiguous = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        return X.take(rows).copy() if is_contiguous else X.take(rows)
    if isinstance(X, list):
        return [X[row] for row in rows]
    if is_table(X):
        return nw.from_native(X)[rows].to_native()
    return X[rows]


def copy_features(X: Features) -> Features:
    """Return a copy of `X` that a step may modify in place."""
    if isinstance(X, np.ndarray):
        return X.copy(order="K")
    return X.copy() if hasattr(X, "copy") else X


def to_pandas(X: Features) -> pd.DataFrame:
    """Return dense features as a DataFrame, sharing memory where possible."""
    if isinstance(X, pd.DataFrame):
        return X
    if is_table(X):
        return nw.from_native(X).to_pandas()
    if sparse.issparse(X):
        raise TypeError("a sparse matrix is not a table")
    if isinstance(X, np.ndarray) and X.ndim > 2:
        X = X.reshape(len(X), -1)
    return pd.DataFrame(X, copy=False).infer_objects()
