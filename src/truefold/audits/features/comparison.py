"""Convert a function's output to columns, and compare them between runs, ignoring rounding and recoding."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from truefold.core import dataframes
from truefold.core.errors import InputError
from truefold.io import to_times

_NUMERIC_INFERRED_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_MAX_RELATIVE_NOISE = 1e-4  # relative to a typical value; a larger difference, as in a rank, is not rounding


@dataclass(frozen=True)
class IndexLevel:
    """The key of an unnamed level of a pandas index. `name` is its position."""

    name: Any


def to_output_frame(output: Any) -> pd.DataFrame:
    """Convert any supported output to a pandas DataFrame with unique string column names."""
    if isinstance(output, tuple) and output and np.ndim(output[0]):  # features and target
        output = output[0]
    if nw.dependencies.is_polars_lazyframe(output):
        output = output.collect()
    if sparse.issparse(output):
        output = output.toarray()
    if nw.dependencies.is_polars_series(output) or isinstance(output, pd.Series):
        output = output.to_frame()
    if isinstance(output, Mapping | list):
        output = pd.DataFrame(output)
    if not (dataframes.is_table(output) or (isinstance(output, np.ndarray) and output.ndim)):
        raise InputError(
            f"The function must return a table, a column or an array, not {type(output).__name__}."
        )
    frame = dataframes.to_pandas(output)
    names, name_counts = [], Counter[str]()
    for name in map(str, frame.columns.tolist()):
        name_counts[name] += 1
        names.append(name if name_counts[name] == 1 else f"{name} ({name_counts[name]})")
    return frame.set_axis(pd.Index(names, dtype=object), axis=1)


def get_levels_and_columns(frame: pd.DataFrame) -> dict[Any, pd.Series]:
    """Return index levels and columns by key. Named levels count as columns, as after `reset_index`."""
    levels = {
        IndexLevel(index) if name is None else str(name): pd.Series(frame.index.get_level_values(index))
        for index, name in enumerate(frame.index.names)
    }
    return levels | {name: frame[name] for name in frame}


def normalize_dtype(column: pd.Series) -> pd.Series:
    """Convert numbers and dates to NumPy dtypes, so that missing values do not affect their dtype kind."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufmM":
        return column
    if column.dtype.kind == "M":
        return pd.Series(to_times(column, ""))
    if column.dtype.kind in "biuf" or (
        column.dtype == object and pd.api.types.infer_dtype(column) in _NUMERIC_INFERRED_TYPES
    ):
        is_integer = column.dtype.kind in "bi" and not column.hasnans
        return pd.Series(column.to_numpy(np.int64) if is_integer else column.to_numpy(float, na_value=np.nan))
    return column


class ValueEncoder:
    """Encodes columns with the codes of a reference column: -1 is a missing value, and -2 an unseen one."""

    def __init__(self, column: pd.Series) -> None:
        self.codes, self.values = _factorize_column(column)

    def encode_column(self, column: pd.Series) -> np.ndarray:
        codes, values = _factorize_column(column)
        indexer = self.values.get_indexer(values)
        return np.append(np.where(indexer < 0, -2, indexer), -1)[codes]


def _factorize_column(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    column = normalize_dtype(column)
    try:
        codes, values = pd.factorize(column)
    except (TypeError, NotImplementedError):  # cells that are lists or arrays
        codes, values = pd.factorize(column.astype(object).map(repr, na_action="ignore"))
    if isinstance(values, pd.CategoricalIndex | pd.IntervalIndex):
        values = pd.Index(values.tolist(), dtype=object, tupleize_cols=False)
    return codes, values


class ReferenceColumn:
    """An output column of the function for the original table."""

    def __init__(self, values: pd.Series) -> None:
        self.values = normalize_dtype(values).copy()
        self.dtype_kind = self.values.dtype.kind
        self.noise_tolerance = 0.0

    @cached_property
    def encoder(self) -> ValueEncoder:
        return ValueEncoder(self.values)

    @cached_property
    def typical_magnitude(self) -> float:
        magnitudes = np.abs(self.values.to_numpy(float))
        magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        return float(np.quantile(magnitudes, 0.75)) if len(magnitudes) else 0.0

    @cached_property
    def has_consecutive_integers(self) -> bool:
        """Whether the distinct values are consecutive integers, as category codes are."""
        if self.dtype_kind not in "iuf":
            return False
        values = np.sort(self.encoder.values.to_numpy(float))
        return len(values) > 1 and values[0] in (-1, 0, 1) and bool((np.diff(values) == 1).all())

    def detect_changes(self, rows: np.ndarray, other: pd.Series) -> np.ndarray:
        """Return a mask of the `rows` whose value differs in `other`, which is aligned with `rows`."""
        other = normalize_dtype(other)
        dtype_kinds = {self.dtype_kind, other.dtype.kind}
        if not (dtype_kinds <= set("iuf") or dtype_kinds in ({"M"}, {"m"})):
            return self.encoder.codes[rows] != self.encoder.encode_column(other)
        before, after = self.values.to_numpy()[rows], other.to_numpy()
        changed = (before != after) & ~(pd.isna(before) & pd.isna(after))
        if self.dtype_kind == "f" and changed.any():
            changed[changed] = ~self._is_rounding_error(
                before[changed].astype(float), after[changed].astype(float)
            )
        return changed

    def estimate_noise(self, rows: np.ndarray, other: pd.Series) -> None:
        """Set `noise_tolerance` from `other`, the output for inputs that differ only in their last bits."""
        if self.dtype_kind == "f" and (other := normalize_dtype(other)).dtype.kind == "f":
            differences = np.abs(self.values.to_numpy()[rows] - other.to_numpy())
            small_differences = differences[differences < _MAX_RELATIVE_NOISE * self.typical_magnitude]
            if len(small_differences):
                # A cumulative sum grows with the number of rows, and so does its rounding error.
                noise = (100 + len(self.values)) * np.quantile(small_differences, 0.9)
                self.noise_tolerance = min(noise, _MAX_RELATIVE_NOISE * self.typical_magnitude)

    def is_recoded(self, rows: np.ndarray, other: pd.Series) -> bool:
        """Return whether `other` is an order-preserving integer recoding of the values in `rows`."""
        if (other := normalize_dtype(other)).dtype.kind not in "iuf":
            return False
        before, after = (pd.factorize(values, sort=True)[0] for values in (self.values.iloc[rows], other))
        return np.array_equal(before, after) and not (other.dropna() % 1).any()

    def _is_rounding_error(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        # A cumulative sum adds error with each row. It is accumulated in float64 even for a float32 result.
        rtol = max(np.finfo(float).eps * (1000 + 4 * len(self.values)), 16 * np.finfo(self.values.dtype).eps)
        differences, magnitudes = np.abs(before - after), np.maximum(np.abs(before), np.abs(after))
        # A square root amplifies rounding errors: the standard deviation of equal values can be 1e-8, not 0.
        nearly_zero = magnitudes < 1e-6 * self.typical_magnitude
        return np.isfinite(differences) & (
            nearly_zero
            | (differences <= self.noise_tolerance + rtol * np.maximum(magnitudes, self.typical_magnitude))
        )
