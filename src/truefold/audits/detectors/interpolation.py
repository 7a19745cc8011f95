"""Detect rows made by SMOTE and its variants, which lie on a segment between two rows of their class."""

from dataclasses import dataclass

import numpy as np

from truefold.audits.context import TableSample
from truefold.audits.detectors.neighbors import (
    find_nearest_neighbors,
    mark_continuous_columns,
    standardize_sample,
)

_NEIGHBOR_COUNT = 24
_MAX_PAIRS = 8
_SCREENING_SAMPLE_SIZE = 150
_MIN_SYNTHETIC_FRACTION = 0.1
# Probability of an equally close fit by chance. The lenient limit applies once oversampling is established.
_STRICT_P_VALUE, _LENIENT_P_VALUE = 1e-4, 2e-3
_CONVERGENCE_FRACTION = 1e-3  # stop after a pass that finds a smaller fraction of synthetic rows
_CHUNK_SIZE = 2_000
_MAX_CLASSES = 12


def find_interpolated_rows(sample: TableSample) -> np.ndarray | None:
    """Return a mask of the synthetic rows of `sample`, or None if there is no evidence of oversampling."""
    is_usable = mark_continuous_columns(sample) & ~np.isnan(sample.values[:2_000]).any(axis=0)
    if not sample.n_classes or is_usable.sum() < 3:
        return None
    sample = sample.drop_columns(name for name, keep in zip(sample.names, is_usable, strict=True) if not keep)
    values = np.nan_to_num(sample.values) if np.isnan(sample.values).any() else sample.values
    detector = _InterpolationDetector(values, standardize_sample(sample), _infer_rounding_steps(values))
    sizes = np.bincount(sample.y_true)
    labels = [label for label in np.argsort(-sizes)[:_MAX_CLASSES] if sizes[label] > _NEIGHBOR_COUNT]
    rows_by_class = [np.flatnonzero(sample.y_true == label) for label in labels]
    fractions = [
        detector.mark_interpolated(
            rows, _STRICT_P_VALUE, stride=len(rows) // _SCREENING_SAMPLE_SIZE + 1
        ).mean()
        for rows in rows_by_class
    ]
    # Linearly dependent columns make rows collinear in every class. Oversampling leaves one class unchanged.
    if len(fractions) < 2 or max(fractions) < _MIN_SYNTHETIC_FRACTION or min(fractions) > max(fractions) / 5:
        return None
    is_synthetic = np.zeros(len(values), bool)
    for rows, fraction in zip(rows_by_class, fractions, strict=True):
        if fraction >= _MIN_SYNTHETIC_FRACTION / 5:
            is_synthetic[np.setdiff1d(rows, detector.find_original_rows(rows))] = True
    return is_synthetic


@dataclass(frozen=True, eq=False)
class _InterpolationDetector:
    """Tests whether rows lie on a segment between two of their nearest neighbors."""

    raw: np.ndarray  # original units, in which SMOTE selected the neighbors
    scaled: np.ndarray  # standardized, so that all columns contribute equally to a direction
    rounding_steps: np.ndarray  # the maximum rounding error of each column

    def find_original_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the `rows` that are not interpolated.

        Several passes are needed, because synthetic rows displace the endpoints from the nearest neighbors.
        """
        while len(rows) > 3 and (is_synthetic := self.mark_interpolated(rows, _LENIENT_P_VALUE)).any():
            rows = rows[~is_synthetic]
            if is_synthetic.mean() < _CONVERGENCE_FRACTION:
                break
        return rows

    def mark_interpolated(self, rows: np.ndarray, max_p_value: float, stride: int = 1) -> np.ndarray:
        """Return a mask over `rows[::stride]` of those that lie between two other `rows`."""
        query_indices, n_neighbors = np.arange(0, len(rows), stride), min(_NEIGHBOR_COUNT, len(rows) - 1)
        is_synthetic = np.zeros(len(query_indices), bool)
        for space in (self.raw, self.scaled):
            if not len(pending := np.flatnonzero(~is_synthetic)):
                break
            points = space[rows]
            points -= points[0]  # Distances lose precision far from the origin.
            neighbors = rows[find_nearest_neighbors(points, query_indices[pending], n_neighbors)[1]]
            for start in range(0, len(pending), _CHUNK_SIZE):
                chunk = slice(start, start + _CHUNK_SIZE)
                is_synthetic[pending[chunk]] = self._is_on_segment(
                    rows[query_indices[pending[chunk]]], neighbors[chunk], max_p_value
                )
        return is_synthetic

    def _is_on_segment(self, rows: np.ndarray, neighbors: np.ndarray, max_p_value: float) -> np.ndarray:
        start, end = (
            self.raw[endpoints] / self.rounding_steps
            for endpoints in self._find_opposite_pairs(rows, neighbors)
        )
        segment, offset = end - start, self.raw[rows, None] / self.rounding_steps - start
        projection = (segment * offset).sum(axis=2) / (np.square(segment).sum(axis=2) + 1e-20)
        is_close = (np.abs(offset - projection[..., None] * segment) <= 1.5).all(axis=2)
        column_p_values = np.minimum(1, 3 / np.maximum(np.abs(segment), 1e-9))
        # The most precise column only determines the position along the segment, so it is no evidence.
        p_values = np.sort(column_p_values, axis=2)[..., 1:].prod(axis=2)
        return (is_close & (projection > 0) & (projection < 1) & (p_values < max_p_value)).any(axis=1)

    def _find_opposite_pairs(self, rows: np.ndarray, neighbors: np.ndarray) -> list[np.ndarray]:
        """Return, for each row, the pairs of its `neighbors` whose directions are most nearly opposite."""
        directions = self.scaled[neighbors] - self.scaled[rows, None]
        directions /= np.linalg.norm(directions, axis=2, keepdims=True) + 1e-20
        first, second = np.triu_indices(neighbors.shape[1], 1)
        cosines = (directions @ directions.transpose(0, 2, 1))[:, first, second]
        pair_indices = np.argsort(cosines, axis=1)[:, :_MAX_PAIRS]
        return [np.take_along_axis(neighbors, indices[pair_indices], 1) for indices in (first, second)]


def _infer_rounding_steps(values: np.ndarray) -> np.ndarray:
    """Return the step to which each column was rounded or truncated."""
    sampled_values = values[:: len(values) // 1_000 + 1]
    steps = 1e-6 * np.abs(sampled_values).max(axis=0)
    for decimals in range(6, -1, -1):
        is_rounded = np.isclose(sampled_values, sampled_values.round(decimals), rtol=1e-12, atol=0)
        steps[is_rounded.all(axis=0)] = 10.0**-decimals
    return steps
