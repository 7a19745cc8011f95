"""Brute-force nearest-neighbour search in cache-sized chunks, and vote counting for every k.

Squared distances are sums over columns, so one batched product serves many column subsets.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.neighbors import KDTree

from truefold.engine.fast_path import SubsetBatch, SubsetOutputs
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.fast_paths.arrays import make_outputs_from_proba, to_float64_array

EXTRA_NEIGHBORS = 4  # Queried beyond the largest k, to find where a tie ends.
MAX_TREE_INDEX_FEATURES = 15  # Above this, algorithm="auto" uses brute force.
CHUNK_CELLS = 2**16
_MAX_ROWS = 2_500  # Above this, a tree index on a few columns is faster than brute force.
_MAX_STORED_NEIGHBORS = 2**19  # In memory at once, over all subsets and test rows.


class NeighborQueryResult(NamedTuple):
    """The neighbours of each test row, in order of increasing distance."""

    indices: np.ndarray
    squared_distances: np.ndarray
    tolerance: np.ndarray  # Rounding may reorder squared distances that are closer than this.
    distances: np.ndarray | None = None  # As computed by the estimator itself.


def find_neighbors_brute_force(
    train: np.ndarray, test: np.ndarray, max_neighbors: int
) -> NeighborQueryResult:
    """Find the neighbours in several (train, test) problems, which are stacked along axis 0.

    The result concatenates the test rows of all problems. The low bits of each squared distance are replaced
    by the training row's index, so that one partition finds both.
    """
    problem_count, row_count, width = train.shape
    train_norms, test_norms = (np.einsum("aij,aij->ai", X, X) for X in (train, test))
    right, left = np.ones((problem_count, width + 2, row_count)), np.ones((*test.shape[:2], width + 2))
    right[:, :width], right[:, width] = train.transpose(0, 2, 1), train_norms
    left[..., :width], left[..., -1] = -2 * test, test_norms
    row_indices, mask = np.arange(row_count), (1 << (row_count - 1).bit_length()) - 1
    squares = np.empty((*test.shape[:2], max_neighbors))
    chunk_size = max(16, CHUNK_CELLS // (problem_count * row_count))
    for start in range(0, test.shape[1], chunk_size):
        block = left[:, start : start + chunk_size] @ right
        packed = block.view(np.int64)
        packed &= ~mask
        packed |= row_indices
        block.partition(max_neighbors - 1)
        squares[:, start : start + chunk_size] = block[..., :max_neighbors]
    squares = np.sort(squares.reshape(-1, max_neighbors))
    eps, farthest = np.finfo(float).eps, np.abs(squares[:, -1:])
    # A neighbour's squared norm is at most twice the sum of the test row's and their squared distance.
    cancellation_error = (3 * test_norms.reshape(-1, 1) + 2 * farthest) * (4 * eps * (width + 2))
    return NeighborQueryResult(
        squares.view(np.int64) & mask, squares, cancellation_error + farthest * (4 * eps * (mask + 1))
    )


class VoteCounter:
    """Accumulates the votes of the k nearest neighbours. Successive calls must not decrease k."""

    def __init__(
        self, neighbors: NeighborQueryResult, target: np.ndarray, n_classes: int, *, by_distance: bool
    ) -> None:
        self._votes, self._n_classes, self._counted_neighbors = target[neighbors.indices.T], n_classes, 0
        self._is_tied = np.diff(neighbors.squared_distances, axis=1) <= neighbors.tolerance
        self._weights = None
        if by_distance and neighbors.distances is not None:
            is_exact_match = neighbors.distances == 0  # Neighbours at distance 0 get all the weight.
            with np.errstate(divide="ignore"):
                self._weights = np.where(
                    is_exact_match.any(axis=1, keepdims=True), is_exact_match, 1 / neighbors.distances
                ).T
        self._sums = np.zeros((len(neighbors.indices), n_classes or 2))

    def find_tied_rows(self, k: int) -> np.ndarray:
        """Return the rows whose kth neighbour ties with a later one that could change the votes."""
        rows = np.flatnonzero(self._is_tied[:, k - 1])
        if not len(rows):
            return rows
        in_tie, votes = self._mask_tied_neighbors(rows, k), self._votes[:, rows].T
        return rows[in_tie[:, -1] | (in_tie & (votes != votes[:, k : k + 1])).any(axis=1)]

    def find_ambiguous_rows(self, k: int) -> np.ndarray:
        """Return the tied rows whose predicted class could change. Requires uniform weights."""
        rows = self.find_tied_rows(k)
        if not len(rows):
            return rows
        in_tie = self._mask_tied_neighbors(rows, k)
        one_hot_votes = self._votes[:, rows].T[..., None] == np.arange(self._n_classes)
        nearer = ~np.logical_or.accumulate(in_tie, axis=1)
        certain_votes, tied_votes = (
            (one_hot_votes & mask[..., None]).sum(axis=1) for mask in (nearer, in_tie)
        )
        remaining_votes = k - nearer.sum(axis=1, keepdims=True)
        tied_votes[in_tie[:, -1]] = k  # The tie may extend beyond the queried neighbours.
        max_votes = certain_votes + np.minimum(remaining_votes, tied_votes)
        min_votes = certain_votes + np.maximum(
            0, remaining_votes - (tied_votes.sum(axis=1, keepdims=True) - tied_votes)
        )
        candidate_counts = (max_votes >= min_votes.max(axis=1, keepdims=True)).sum(axis=1)
        return rows[candidate_counts > 1]

    def _mask_tied_neighbors(self, rows: np.ndarray, k: int) -> np.ndarray:
        """Return a mask of the neighbours whose distance ties with that of the kth."""
        tie_group = np.zeros((len(rows), len(self._votes)), int)
        tie_group[:, 1:] = np.cumsum(~self._is_tied[rows], axis=1)
        return tie_group == tie_group[:, k : k + 1]

    def count_votes(self, k: int) -> np.ndarray:
        """Return the class probabilities, or the regression predictions, from `k` neighbours."""
        sums, all_rows = self._sums, np.arange(len(self._sums))
        for rank in range(self._counted_neighbors, k):
            weight = 1 if self._weights is None else self._weights[rank]
            if self._n_classes:
                sums[all_rows, self._votes[rank]] += weight
            else:
                sums[:, 0] += self._votes[rank] * weight
                sums[:, 1] += weight
        self._counted_neighbors = k
        if not self._n_classes:
            return sums[:, 0] / sums[:, 1]
        return sums / (k if self._weights is None else sums.sum(axis=1, keepdims=True))


def solve_neighbors_subsets(steps: list[PipelineStep], subsets: SubsetBatch) -> Iterator[SubsetOutputs]:
    """Yield the outputs on the column subsets. `steps` must be Euclidean, uniform and sorted by k."""
    fold_data = subsets.fold_data
    steps = [
        step for step in steps if step.params["n_neighbors"] + EXTRA_NEIGHBORS < len(fold_data.y_encoded) // 2
    ]
    if not steps or len(fold_data.y_encoded) > _MAX_ROWS:
        return
    searcher = _SubsetNeighborSearch(subsets, steps[0])
    max_neighbors = steps[-1].params["n_neighbors"] + EXTRA_NEIGHBORS
    for test_index, requested in enumerate(subsets.requested_subsets):
        X = to_float64_array(fold_data.test_sets[test_index])
        batch_size = max(1, _MAX_STORED_NEIGHBORS // (max_neighbors * len(X)))
        for start in range(0, len(requested), batch_size):
            subset_indices = requested[start : start + batch_size]
            counter = searcher.make_vote_counter(subset_indices, X, max_neighbors)
            for step in steps:
                resolved_indices, outputs = searcher.compute_outputs(
                    counter, step.params["n_neighbors"], subset_indices, X
                )
                yield SubsetOutputs(step, test_index, resolved_indices, outputs)


class _SubsetNeighborSearch:
    """Neighbour search in the training rows, restricted to any subset of the columns."""

    def __init__(self, subsets: SubsetBatch, step: PipelineStep) -> None:
        fold_data = subsets.fold_data
        self._subsets, self._X = subsets, to_float64_array(fold_data.X)
        self._n_classes = len(fold_data.training_classes)
        self._target = fold_data.labels if self._n_classes else fold_data.y_encoded
        self._leaf_size, self._trees = step.params["leaf_size"], dict[int, KDTree]()
        widths, algorithm = subsets.column_masks.sum(axis=1), step.params["algorithm"]
        max_width = {"auto": MAX_TREE_INDEX_FEATURES, "kd_tree": np.inf}.get(algorithm, 0)
        self._has_tree = (
            (widths > 0) & (widths <= max_width) & subsets.drops_columns & subsets.is_bitwise_identical
        )

    def make_vote_counter(
        self, subset_indices: np.ndarray, X_test: np.ndarray, max_neighbors: int
    ) -> VoteCounter:
        neighbors = _find_subset_neighbors(
            self._X, X_test, self._subsets.column_masks[subset_indices], max_neighbors
        )
        if not self._subsets.drops_columns:  # A masked column adds no distance, but adds rounding error.
            norm = np.square(self._X).max(axis=0, initial=1).sum()
            rounding = 12 * np.finfo(float).eps * (self._X.shape[1] + 2) * norm
            neighbors = neighbors._replace(tolerance=neighbors.tolerance + rounding)
        return VoteCounter(neighbors, self._target, self._n_classes, by_distance=False)

    def compute_outputs(
        self, counter: VoteCounter, k: int, subset_indices: np.ndarray, X_test: np.ndarray
    ) -> tuple[np.ndarray, ModelOutputs]:
        """Return the subsets whose ties can be broken as the estimator would, and their outputs."""
        votes = counter.count_votes(k)
        labels_only = self._subsets.needs_only_predict and self._n_classes > 0
        tied = counter.find_ambiguous_rows(k) if labels_only else counter.find_tied_rows(k)
        batch_indices, rows = np.divmod(tied, len(X_test))
        is_resolved = np.ones(len(subset_indices), bool)
        with config_context(assume_finite=True):
            for batch_index in np.unique(batch_indices).tolist():
                is_resolved[batch_index] = self._has_tree[subset_indices[batch_index]]
                if is_resolved[batch_index]:
                    in_subset = batch_indices == batch_index
                    votes[tied[in_subset]] = self._predict_with_kd_tree(
                        subset_indices[batch_index], X_test[rows[in_subset]], k
                    )
        votes = votes[is_resolved.repeat(len(X_test))]
        outputs = make_outputs_from_proba(votes) if self._n_classes else ModelOutputs(votes)
        return subset_indices[is_resolved], outputs

    def _predict_with_kd_tree(self, subset_index: int, X_test: np.ndarray, k: int) -> np.ndarray:
        columns = self._subsets.column_masks[subset_index]
        if subset_index not in self._trees:
            self._trees[subset_index] = KDTree(self._X[:, columns], self._leaf_size, metric="euclidean")
        targets = self._target[self._trees[subset_index].query(X_test[:, columns], k, return_distance=False)]
        votes = targets[..., None] == np.arange(self._n_classes) if self._n_classes else targets
        return votes.sum(axis=1) / k


def _find_subset_neighbors(
    train: np.ndarray, test: np.ndarray, column_masks: np.ndarray, max_neighbors: int
) -> NeighborQueryResult:
    """Return the neighbours for each (subset, test row) pair, ordered by subset."""
    # Subsets are padded to one width with a column of zeros, so that one product serves several.
    width = column_masks.sum(axis=1).max()
    columns = np.argsort(~column_masks, axis=1, kind="stable")[:, :width]
    columns[~np.take_along_axis(column_masks, columns, 1)] = column_masks.shape[1]
    batch_size = max(1, CHUNK_CELLS // (len(train) * max(len(test), width)))
    train, test = (np.vstack([X.T, np.zeros(len(X))]) for X in (train, test))
    results = [
        find_neighbors_brute_force(train[batch].mT, test[batch].mT, max_neighbors)
        for batch in (columns[start : start + batch_size] for start in range(0, len(columns), batch_size))
    ]
    indices, squares, tolerance, _ = zip(*results, strict=True)
    return NeighborQueryResult(np.concatenate(indices), np.concatenate(squares), np.concatenate(tolerance))
