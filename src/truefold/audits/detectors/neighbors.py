"""Nearest-neighbor search on the rows of a table; approximate for large tables."""

import numpy as np
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from truefold.audits.context import FeatureType, TableSample

_MAX_BRUTE_FORCE_PAIRS = 4e8
_SKETCH_DIMENSIONS = 10
_CHUNK_SIZE = 20_000


def mark_continuous_columns(sample: TableSample) -> np.ndarray:
    """Return a mask of the numeric columns that have enough distinct values to measure distances."""
    sorted_values = np.sort(sample.values[:: len(sample.values) // 500 + 1], axis=0)
    return (sample.types == FeatureType.NUMERIC) & ((np.diff(sorted_values, axis=0) > 0).sum(axis=0) >= 15)


def standardize_sample(sample: TableSample) -> np.ndarray:
    """Return the values of `sample` with zero mean and unit variance.

    Category codes are hashed first, so that their order does not affect distances.
    """
    points = np.empty(sample.values.shape, np.float32)
    for column_index, values in enumerate(sample.values.T):
        if sample.types[column_index] in (FeatureType.CATEGORICAL, FeatureType.TEXT):
            values = values * 0.6180339887 % 1
        non_missing = values[~np.isnan(values)]
        mean, std = (non_missing.mean(), non_missing.std() or 1) if len(non_missing) else (0, 1)
        points[:, column_index] = np.nan_to_num((values - mean) / std)
    return points


def find_nearest_neighbors(
    points: np.ndarray, query_indices: np.ndarray, n_neighbors: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (distances, indices) of the `n_neighbors` nearest other points of each of `query_indices`.

    A large table is searched in a low-dimensional projection, in which very close points remain close.
    """
    if len(points) * len(query_indices) <= _MAX_BRUTE_FORCE_PAIRS:
        index = NearestNeighbors(n_neighbors=n_neighbors + 1, algorithm="brute").fit(points)
        neighbors = index.kneighbors(points[query_indices], return_distance=False)
    else:
        directions = np.linalg.svd(points[:: len(points) // 5_000 + 1], full_matrices=False)[2]
        sketch = points @ directions[:_SKETCH_DIMENSIONS].T
        tree = KDTree(sketch, balanced_tree=False)
        neighbors = tree.query(sketch[query_indices], n_neighbors + 1, eps=3, workers=-1)[1]
    distances = np.empty(neighbors.shape, np.float32)
    for start in range(0, len(query_indices), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        distances[chunk] = np.linalg.norm(
            points[neighbors[chunk]] - points[query_indices[chunk], None], axis=2
        )
    distances[neighbors == query_indices[:, None]] = np.inf
    order = np.argsort(distances, axis=1, kind="stable")[:, :n_neighbors]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(neighbors, order, 1)
