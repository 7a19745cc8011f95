"""Bin features and run the boosting loop as scikit-learn's histogram boosting does, with compiled trees."""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingRegressor

from truefold.engine.fast_path import is_nonnegative_number, is_positive_integer
from truefold.estimators.early_stopping import AUTO_STOPPING_ROW_COUNT

_MAX_ROWS = 200_000  # Above this, scikit-learn computes the bins from a random sample.
_MAX_HISTOGRAM_CELLS = 2**28 // 24  # 256 MB


def compute_bin_edges(column: np.ndarray, weights: np.ndarray | None, max_bins: int) -> np.ndarray:
    """Return scikit-learn's bin thresholds for `column`. Without weights it is sorted only once."""
    is_valid = ~np.isnan(column) if weights is None else ~np.isnan(column) & (weights != 0)
    values = np.sort(column[is_valid])
    distinct = values[np.r_[True, values[1:] != values[:-1]]]
    if len(distinct) <= max_bins:
        return (distinct[:-1] + distinct[1:]) / 2
    if weights is not None:
        # Sort twice, as scikit-learn does: the order of equal values affects the rounding of the sums.
        sorted_weights = weights[is_valid][np.argsort(column[is_valid])][np.argsort(values)]
        return np.unique(_compute_weighted_percentiles(values, sorted_weights, max_bins))
    below, above = _compute_percentile_indices(len(values), max_bins)
    return np.unique(values[above] - (values[above] - values[below]) / 2)


def _get_percentile_levels(max_bins: int) -> np.ndarray:
    return np.linspace(0, 100, max_bins + 1)[1:-1]


@lru_cache(maxsize=8)
def _compute_percentile_indices(value_count: int, max_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the two sorted values whose midpoint is each percentile, for any column."""
    indices = np.percentile(
        np.arange(value_count), _get_percentile_levels(max_bins), method="averaged_inverted_cdf"
    )
    return np.floor(indices).astype(int), np.ceil(indices).astype(int)


def _compute_weighted_percentiles(values: np.ndarray, weights: np.ndarray, max_bins: int) -> np.ndarray:
    cumulative = np.cumsum(weights)
    thresholds = _get_percentile_levels(max_bins) / 100 * cumulative[-1]
    indices = np.searchsorted(cumulative, thresholds)
    midpoints = (values[indices] + values[np.minimum(indices + 1, len(values) - 1)]) / 2
    return np.where(cumulative[indices] - thresholds > np.finfo(float).eps, values[indices], midpoints)


def compute_max_leaves(params: Mapping[str, Any], row_count: int) -> int:
    depth_limit = 2 ** min(int(params["max_depth"] or 30), 30)
    size_limit = row_count // params["min_samples_leaf"]
    return int(max(1, min(params["max_leaf_nodes"] or row_count, size_limit, depth_limit)))


def has_valid_params(params: Mapping[str, Any]) -> bool:
    """Return whether scikit-learn would accept the values of the parameters that the grower reads."""
    max_leaves, max_depth, max_bins = params["max_leaf_nodes"], params["max_depth"], params["max_bins"]
    seed, learning_rate = params["random_state"], params["learning_rate"]
    return bool(
        (isinstance(seed, int | np.integer) and 0 <= seed < 2**32)
        and (is_nonnegative_number(learning_rate) and learning_rate > 0)
        and is_nonnegative_number(params["l2_regularization"])
        and (max_leaves is None or (is_positive_integer(max_leaves) and max_leaves > 1))
        and (max_depth is None or is_positive_integer(max_depth))
        and (is_positive_integer(max_bins) and 2 <= max_bins <= 255)
        and is_positive_integer(params["min_samples_leaf"])
    )


def can_use_grower(params: Mapping[str, Any], row_count: int, column_count: int) -> bool:
    max_rows = AUTO_STOPPING_ROW_COUNT if params["early_stopping"] == "auto" else _MAX_ROWS
    cell_count = compute_max_leaves(params, row_count) * column_count * (int(params["max_bins"]) + 1)
    return row_count <= max_rows and cell_count <= _MAX_HISTOGRAM_CELLS


def iter_raw_predictions(
    params: Mapping[str, Any], X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, n_classes: int
) -> Iterator[np.ndarray]:
    """Yield the raw test predictions after each iteration. The array is updated in place.

    `X` holds the training rows, followed by the test rows.
    """
    from truefold.fast_paths.reimplemented.histogram_grower import (
        BinnedData,
        BoostingTreeParams,
        compute_log_loss_derivatives,
        grow_tree,
    )

    row_count, y, max_bins = len(y), y.astype(float), int(params["max_bins"])
    bins, offsets = np.empty(X.shape, np.uint8), [0]
    for feature, column in enumerate(X.T):
        edges = compute_bin_edges(column[:row_count], weights, max_bins)
        bins[:, feature] = np.where(np.isnan(column), len(edges) + 1, np.searchsorted(edges, column))
        offsets.append(offsets[-1] + len(edges) + 2)
    binned = BinnedData(bins, np.array(offsets, np.uint64), np.isnan(X[:row_count]).any(axis=0))
    tree_params = BoostingTreeParams(
        int(params["max_depth"] or row_count),
        int(params["min_samples_leaf"]),
        float(params["l2_regularization"]),
        float(params["learning_rate"]),
    )
    raw = np.repeat(_compute_baseline_prediction(y, weights, n_classes)[:, None], len(X), axis=1)
    weights = np.ones(row_count) if weights is None else np.array(weights, float)
    derivatives = np.empty((len(raw), row_count, 2), np.float32)
    histograms = np.empty((compute_max_leaves(params, row_count), offsets[-1], 3))
    # scikit-learn sums the root's totals over the first feature's histogram, with NaN in bin `max_bins`.
    first_feature_bins = np.where(np.isnan(X[:row_count, 0]), max_bins, bins[:row_count, 0].astype(int))
    for _ in range(params["max_iter"]):
        if n_classes:
            compute_log_loss_derivatives(raw, y, weights, derivatives)
        else:
            derivatives[0, :, 0], derivatives[0, :, 1] = (raw[0, :row_count] - y) * weights, weights
        for tree_derivatives, tree_raw in zip(derivatives, raw, strict=True):
            gradient, hessian = (
                np.bincount(first_feature_bins, values, max_bins + 1).sum() for values in tree_derivatives.T
            )
            grow_tree(binned, tree_params, tree_derivatives, (gradient, hessian), histograms, tree_raw)
        yield raw[:, row_count:].T if n_classes > 2 else raw[0, row_count:]


@cache
def verify_grower(estimator_class: type, n_classes: int, *, weighted: bool) -> bool:
    """Return whether the compiled grower matches `estimator_class` bitwise on data with ties and NaN."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(300, 2)), rng.integers(4, size=(300, 2))])
    X[rng.random(len(X)) < 0.1, 1:3] = np.nan
    y = rng.integers(n_classes, size=200) if n_classes else rng.normal(size=200)
    weights = rng.integers(4, size=200) / 3 if weighted else None
    for max_bins in 2, 16, 255:  # Both below and above a column's number of distinct values.
        model = estimator_class(max_iter=4, max_bins=max_bins, max_leaf_nodes=12, min_samples_leaf=3)
        model.fit(X[:200], y, sample_weight=weights)
        *_, raw = iter_raw_predictions(model.get_params(), X, y, weights, n_classes)
        if not np.array_equal(raw, getattr(model, "decision_function", model.predict)(X[200:])):
            return False
    # Classification can hide a small difference in the bins that regression reveals.
    return not n_classes or verify_grower(HistGradientBoostingRegressor, 0, weighted=weighted)


def _compute_baseline_prediction(y: np.ndarray, weights: np.ndarray | None, n_classes: int) -> np.ndarray:
    eps = np.finfo(float).eps
    if n_classes <= 2:
        mean = np.average(y, weights=weights, keepdims=True)
        return logit(np.clip(mean, 10 * eps, 1 - 10 * eps)) if n_classes else mean
    priors = np.clip([np.average(y == label, weights=weights) for label in range(n_classes)], eps, 1 - eps)
    return np.log(priors / np.exp(np.log(priors).mean()))
