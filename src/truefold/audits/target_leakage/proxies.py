"""Detect a column that is the target with added noise.

A strong association alone is no evidence. A noisy copy is also conditionally independent of the other
columns given the target, whereas a real cause or measurement remains correlated with them.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from truefold.audits.context import FeatureType, TableSample
from truefold.audits.target_leakage import TargetLeak
from truefold.core.formatting import format_list

ORDER = 4
_MIN_RATIO, _CONCLUSIVE_RATIO = 0.33, 0.94
_MAX_PROXIES = 4
_MIN_OTHER_COLUMNS, _MAX_COLUMNS = 3, 40


def find_leaks(sample: TableSample) -> Iterator[TargetLeak]:
    order = [
        index
        for index in sample.select_top_columns(_MAX_COLUMNS, -np.inf)
        if not sample.is_high_cardinality(index)
    ]
    ratios = np.append(sample.correlation_ratios[order], 0)
    for count in range(1, min(_MAX_PROXIES, len(order) - 1) + 1):
        min_ratio, next_ratio = ratios[count - 1], max(ratios[count], 0)
        if min_ratio < _MIN_RATIO:
            return
        # The top `count` columns must be clearly stronger than all others.
        if min_ratio < 1.4 * next_ratio and 1 - min_ratio > 0.4 * (1 - next_ratio):
            continue
        proxies, others = order[:count], order[count:]
        is_conclusive = min_ratio >= _CONCLUSIVE_RATIO and count <= 2 and next_ratio < 0.8
        is_testable = len(others) >= _MIN_OTHER_COLUMNS
        if is_conclusive or (
            is_testable and all(_is_conditionally_independent(sample, index, others) for index in proxies)
        ):
            names = [sample.names[index] for index in proxies]
            clause = f"{format_list(names)} {'tracks' if count == 1 else 'track'} {{target}}"
            message = f"{clause} much more closely than any other column, as a noisy copy would."
            yield TargetLeak(names, message, False, min_inflation=0.05, min_error_fraction=0.35)
            return


def _is_conditionally_independent(sample: TableSample, column_index: int, other_indices: list[int]) -> bool:
    """Return whether the column is correlated with the columns `other_indices` only through the target."""
    columns = np.column_stack([_encode_ordinal(sample, index) for index in (column_index, *other_indices)])
    if sample.n_classes:
        residuals = columns - pd.DataFrame(columns).groupby(sample.y_true).transform("mean").to_numpy()
    else:
        rank = sample.centered_target[:, 0] / np.abs(sample.centered_target).max()
        basis = np.polynomial.legendre.legvander(rank, 5)
        residuals = columns - basis @ np.linalg.lstsq(basis, columns)[0]
    marginal_z, partial_z = (
        _compute_correlations(matrix) * np.sqrt(len(columns)) for matrix in (columns, residuals)
    )
    is_independent = np.abs(partial_z).max() < max(4, 0.07 * np.sqrt(len(columns)))
    return bool(is_independent and marginal_z @ marginal_z - partial_z @ partial_z > 10)


def _encode_ordinal(sample: TableSample, column_index: int) -> np.ndarray:
    """Return the ranks of a numeric column, or the target encoding of a categorical one."""
    if sample.types[column_index] == FeatureType.CATEGORICAL and sample.centered_target.shape[1] == 1:
        bins = sample.bin_column(column_index)
        return np.bincount(bins, sample.centered_target[:, 0])[bins] / np.bincount(bins)[bins]
    return pd.Series(sample.values[:, column_index]).rank().fillna(len(sample.rows) / 2).to_numpy()


def _compute_correlations(columns: np.ndarray) -> np.ndarray:
    """Return the correlation of the first column with each of the others."""
    columns = columns - columns.mean(axis=0)
    norms = np.sqrt(np.square(columns).sum(axis=0)) + 1e-9
    return columns[:, 0] @ columns[:, 1:] / (norms[0] * norms[1:])
