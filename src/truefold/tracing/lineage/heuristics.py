"""Detect leakage from the values of a table, where no call was intercepted.

The heuristics cover manual preprocessing, duplicated rows and features derived from the target.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from truefold.checker.events import SourceLocation, TargetLeakEvent
from truefold.tracing.lineage.fingerprints import (
    TableFingerprint,
    compute_fingerprint,
    count_rows,
    decode_cells,
    is_table,
    make_spaced_indices,
)
from truefold.tracing.locations import PrecedingCode

_MIN_ROWS = 10
_BLOCK_SIZE = 1 << 22  # Number of cells decoded at once.


def detect_manual_preprocessing(
    fingerprint: TableFingerprint, preceding_code: PrecedingCode
) -> Iterator[tuple[str, SourceLocation, list[int]]]:
    """Yield (statistic, location, columns) for columns scaled or imputed with statistics of these rows.

    The data may have been loaded in that form, so `preceding_code` must compute and apply the statistic.
    """
    if not fingerprint.is_dense or len(fingerprint) < _MIN_ROWS:
        return
    for name, compute_pattern, apply_pattern, detect in _PREPROCESSING_DETECTORS:
        if (
            compute_location := preceding_code.find_last_match(compute_pattern)
        ) and preceding_code.find_last_match(apply_pattern):
            block_width = max(_BLOCK_SIZE // len(fingerprint), 16)
            blocks = (
                decode_cells(fingerprint.cells[:, j : j + block_width])
                for j in range(0, fingerprint.width, block_width)
            )
            if columns := np.flatnonzero(np.concatenate(list(map(detect, blocks)))).tolist():
                yield (
                    name,
                    preceding_code.find_last_match(f"(?=.*({compute_pattern}))(?=.*({apply_pattern}))")
                    or compute_location,
                    columns,
                )


def _is_standardized(values: np.ndarray) -> np.ndarray:
    row_count, variance = len(values), values.var(axis=0)
    has_unit_variance = (np.abs(variance - 1) < 1e-6) | (
        np.abs(variance * row_count / (row_count - 1) - 1) < 1e-6
    )
    # A balanced column of -1 and 1 also has zero mean and unit variance.
    return has_unit_variance & (np.abs(values.mean(axis=0)) < 1e-6) & (np.abs(values[0]) != 1)


def _is_minmax_scaled(values: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the min-max scaled columns of `values`.

    Columns in which 0 and 1 are frequent, such as binary indicators and pixel intensities, are excluded.
    """
    low, high = values.min(axis=0), values.max(axis=0)
    boundary_count = (values == 0).sum(axis=0) + (values == 1).sum(axis=0)
    has_unit_range = (low == 0) & (high == 1)
    is_scaled = has_unit_range & (boundary_count <= max(3, 0.01 * len(values)))
    # If the scaler was fitted on another partition, most ranges are near [0, 1], and one may equal it.
    is_near_unit_range = ~has_unit_range & (np.abs(low) < 0.25) & (np.abs(high - 1) < 0.25)
    return is_scaled & (is_scaled.sum() > is_near_unit_range.sum())


def _is_mean_imputed(values: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the columns of `values` in which at least 3 rows equal the mean.

    Constant columns, and columns whose mean has at most 2 decimal places, are excluded.
    """
    mean = values.mean(axis=0)
    equals_mean = np.abs(values - mean) < 2e-7 * np.abs(mean)
    fill_values = values[equals_mean.argmax(axis=0), np.arange(len(mean))]
    is_round = np.abs(fill_values - fill_values.round(2)) < 2e-7 * np.abs(fill_values)
    return (
        ((values == fill_values).sum(axis=0) > 2)
        & equals_mean.any(axis=0)
        & ~equals_mean.all(axis=0)
        & ~is_round
    )


# (statistic, pattern that computes it, pattern that applies it, test of the values)
_PREPROCESSING_DETECTORS = [
    ("std", r"std\(|zscore\(", r"/|zscore\(", _is_standardized),
    ("max", r"max\(|ptp\(", r"/", _is_minmax_scaled),
    ("mean", r"mean[(\"']", r"where\(|fill_n|nan_to_num|(isna|isnan|isnull)\(.*\]\s*=[^=]", _is_mean_imputed),
]


def find_duplicates_by_index(fingerprint: TableFingerprint) -> np.ndarray | None:
    """Return a mask of rows that repeat the values and index label of an earlier row, as after `concat`."""
    index = fingerprint.index
    if index is None or index.dtype.kind != "i" or index.name is not None or index.is_unique:
        return None
    is_repeated = index.duplicated()
    is_copy = pd.MultiIndex.from_arrays([index, fingerprint.row_hashes]).duplicated()
    is_significant = is_copy.sum() > max(0.05 * len(fingerprint), _MIN_ROWS) and fingerprint.is_varying.any()
    return is_copy if is_significant and (is_copy == is_repeated).all() else None


def has_train_test_duplicates(train: TableFingerprint, test: TableFingerprint) -> bool:
    """Return whether test rows have exact or near duplicates among the training rows."""
    if train.width != test.width:
        return False
    if pd.Index(test.row_hashes).isin(train.row_hashes).sum() > 0.02 * len(test):
        return True
    if not (train.is_dense and test.is_dense and len(train) > 20):
        return False
    train_values, test_values = (
        np.nan_to_num(decode_cells(cells))
        for cells in (train.cells, test.cells[make_spaced_indices(len(test), 100)])
    )
    scale = train_values.std(axis=0) + 1e-12
    return _has_near_duplicates(train_values, test_values) or _has_near_duplicates(
        train_values / scale, test_values / scale
    )


def _has_near_duplicates(train_values: np.ndarray, test_values: np.ndarray) -> bool:
    from sklearn.neighbors import NearestNeighbors  # Imported lazily, as few traces need it.

    distances = (
        NearestNeighbors(n_neighbors=20, algorithm="brute").fit(train_values).kneighbors(test_values)[0]
    )
    # Volume grows with distance to the power of the intrinsic dimension. By chance, 1% of rows are this near.
    dimension = np.log(2) / np.log(distances[:, 19] / distances[:, 9]).mean()
    return bool(((distances[:, 0] / distances[:, 19]) ** dimension < 5e-4).mean() > 0.15)


_MIN_LEAKAGE_ROWS = 10


def find_target_leaks(
    fingerprint: TableFingerprint, y: Any, location: SourceLocation
) -> list[TargetLeakEvent]:
    """Return an event for each feature that equals `y`, or is a linear function of `y` or its logarithm."""
    if not is_table(y) or count_rows(y) != len(fingerprint) or len(fingerprint) < _MIN_ROWS:
        return []
    target = compute_fingerprint(y)
    if target.width > 1 or not target.is_varying[0]:
        return []
    columns = set(np.flatnonzero(fingerprint.column_hashes == target.column_hashes[0]).tolist())
    if fingerprint.is_dense and fingerprint.width > 1:
        columns |= set(_find_rescaled_target_columns(fingerprint, target.take_dense_rows(slice(None))[:, 0]))
    names = [
        str(fingerprint.column_names[j]) if fingerprint.column_names else f"column {j}"
        for j in sorted(columns)
    ]
    return [
        TargetLeakEvent(location, name, str(target.column_names[0]) if target.column_names else "y")
        for name in names
    ]


def _find_rescaled_target_columns(fingerprint: TableFingerprint, target: np.ndarray) -> Iterator[int]:
    sample_rows = make_spaced_indices(len(fingerprint), 128)
    sample = decode_cells(fingerprint.cells[sample_rows])
    for sample_target in _list_target_transforms(target[sample_rows]):
        for column in np.flatnonzero(_is_collinear(sample, sample_target)).tolist():
            values = decode_cells(fingerprint.cells[:, [column]])
            # A good model's probabilities are also collinear, but have more distinct values than the target.
            has_low_cardinality = len(np.unique(values)) <= len(np.unique(target))
            if has_low_cardinality and any(
                _is_collinear(values, full_target)[0] for full_target in _list_target_transforms(target)
            ):
                yield column


def _list_target_transforms(cells: np.ndarray) -> list[np.ndarray]:
    codes, uniques = pd.factorize(cells)
    if len(uniques) <= 2:
        return [codes.astype(float)]
    values = decode_cells(cells)
    return [values, np.log(values), np.log1p(values)]


def _is_collinear(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    columns, target = columns - columns.mean(axis=0), target - target.mean()
    products = np.einsum("ij,i->j", columns, target)
    return products**2 / ((columns**2).sum(axis=0) * (target**2).sum()) > 1 - 1e-9
