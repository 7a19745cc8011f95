"""Detect rows that were duplicated with added noise: they are unusually close to each other."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from truefold.audits.context import TableSample
from truefold.audits.detectors.neighbors import (
    find_nearest_neighbors,
    mark_continuous_columns,
    standardize_sample,
)

_MIN_JUMP_RATIO = 2.5  # distance to the nearest unrelated row, over distance to the farthest near-duplicate
_MAX_RADIUS_FACTOR = 4  # times the median distance between near-duplicates
_NEIGHBOR_COUNT = 24
_SCREENING_SAMPLE_SIZE = 400
_MIN_DUPLICATE_FRACTION = 0.03


def find_jitter_clusters(sample: TableSample) -> np.ndarray | None:
    """Return the near-duplicate cluster id of each row, or None if chance explains the close pairs."""
    is_continuous = mark_continuous_columns(sample)
    if is_continuous.sum() < 2 or len(sample.rows) < 3 * _NEIGHBOR_COUNT:
        return None
    points, rng = standardize_sample(sample), np.random.default_rng(0)
    query_indices = rng.permutation(len(points))[:_SCREENING_SAMPLE_SIZE]
    distances, _ = find_nearest_neighbors(points, query_indices, _NEIGHBOR_COUNT)
    fraction = _mark_near_duplicates(distances).any(axis=1).mean()
    if fraction < _MIN_DUPLICATE_FRACTION:
        return None
    if fraction < 4 * _estimate_chance_fraction(distances, points, is_continuous, query_indices, rng):
        return None
    distances, neighbors = find_nearest_neighbors(points, np.arange(len(points)), _NEIGHBOR_COUNT)
    is_duplicate = _mark_near_duplicates(distances)
    # The noise has a single scale. Unrelated rows that are merely isolated are farther apart.
    radius = _MAX_RADIUS_FACTOR * np.median(distances[:, :-1][is_duplicate])
    row, rank = np.nonzero(is_duplicate & (distances[:, :-1] <= radius))
    neighbor = neighbors[row, rank]
    # A near-duplicate has the same target, or nearly the same in regression.
    tolerance = 0 if sample.n_classes else 0.25 * sample.y_true.std()
    has_same_target = np.abs(sample.y_true[row] - sample.y_true[neighbor]) <= tolerance
    if has_same_target.mean() < 0.9:
        return None
    adjacency = sparse.coo_array(
        (np.ones(has_same_target.sum()), (row[has_same_target], neighbor[has_same_target])),
        shape=(len(points),) * 2,
    )
    return connected_components(adjacency, directed=False)[1]


def _mark_near_duplicates(distances: np.ndarray) -> np.ndarray:
    """Return a mask of each row's neighbors that precede the last large gap in the sorted `distances`."""
    median_distance = np.median(distances[:, -1])
    is_jump = (distances[:, 1:] > _MIN_JUMP_RATIO * distances[:, :-1]) & (
        distances[:, :-1] < median_distance / _MIN_JUMP_RATIO
    )
    precedes_jump = np.logical_or.accumulate(is_jump[:, ::-1], axis=1)[:, ::-1]
    # Exact duplicates are reported by the duplicates check.
    return precedes_jump & (distances[:, :-1] > 0)


def _estimate_chance_fraction(
    distances: np.ndarray,
    points: np.ndarray,
    is_continuous: np.ndarray,
    query_indices: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Estimate the fraction of rows that have a distance jump by chance.

    Jumps are common if the intrinsic dimension is low, or if categorical columns form small clusters.
    """
    positive_distances = distances[distances[:, -9] > 0]
    # In d dimensions, the number of rows within a distance grows as its dth power.
    log_distance_ratio = (
        max(np.log(positive_distances[:, -1] / positive_distances[:, -9]).mean(), 1e-3)
        if len(positive_distances)
        else np.inf
    )
    intrinsic_dimension = np.log(_NEIGHBOR_COUNT / (_NEIGHBOR_COUNT - 8)) / log_distance_ratio
    shuffled = points.copy()
    shuffled[:, is_continuous] = rng.permuted(points[:, is_continuous], axis=0)
    shuffled_distances, _ = find_nearest_neighbors(shuffled, query_indices, _NEIGHBOR_COUNT)
    shuffled_fraction = _mark_near_duplicates(shuffled_distances).any(axis=1).mean()
    return max(_MIN_JUMP_RATIO**-intrinsic_dimension, shuffled_fraction)
