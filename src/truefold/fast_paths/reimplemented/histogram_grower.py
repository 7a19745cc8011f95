"""Grow the same tree as scikit-learn's histogram boosting, accumulating every sum in the same order.

It is faster because it does not return to Python between nodes, a histogram holds only the bins in use,
and most splits are rejected without a division.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_inlined = njit(inline="always")
_FEATURE_BLOCK_SIZE = 32
_MIN_HESSIAN = 1e-3
_GAIN_RTOL = 1e-9  # Far above the rounding error of an estimated gain.

# A leaf's training and test rows are index ranges. It stores its best split until that is applied.
LEAF_DTYPE = np.dtype(
    [
        (name, int)
        for name in ("start", "end", "test_start", "test_end", "depth", "feature", "bin", "missing_left")
    ]
    + [(name, float) for name in ("gradient", "hessian", "value", "gain", "left_gradient", "left_hessian")]
)


class BinnedData(NamedTuple):
    bins: np.ndarray  # Training rows, then test rows. A feature's last bin is for missing values.
    offsets: np.ndarray  # The start of each feature's bins in a histogram, then the total size.
    has_missing: np.ndarray  # For each feature, in the training rows.


class BoostingTreeParams(NamedTuple):
    max_depth: int
    min_samples_leaf: int
    l2_regularization: float
    learning_rate: float


@_compiled
def compute_log_loss_derivatives(
    raw: np.ndarray, y: np.ndarray, weights: np.ndarray, derivatives: np.ndarray
) -> None:
    """Fill in the gradient and hessian for each tree of a round and each row."""
    exponentials = np.empty(len(raw))
    for row in range(len(y)):
        if len(raw) > 1:
            max_raw, total = raw[:, row].max(), 0.0
            for label in range(len(raw)):
                exponentials[label] = math.exp(raw[label, row] - max_raw)
                total += exponentials[label]
            for label in range(len(raw)):
                proba = exponentials[label] / total
                derivatives[label, row, 0] = (proba - (y[row] == label)) * weights[row]
                derivatives[label, row, 1] = proba * (1 - proba) * weights[row]
        elif raw[0, row] > -37:
            odds = math.exp(-raw[0, row])
            derivatives[0, row, 0] = (1 - y[row] - y[row] * odds) / (1 + odds) * weights[row]
            derivatives[0, row, 1] = odds / (1 + odds) ** 2 * weights[row]
        else:
            proba = math.exp(raw[0, row])
            derivatives[0, row, 0] = (proba - y[row]) * weights[row]
            derivatives[0, row, 1] = proba * weights[row]


@_compiled
def _build_histogram(
    binned: BinnedData, derivatives: np.ndarray, rows: np.ndarray, histogram: np.ndarray
) -> None:
    """Fill in each bin's gradient, hessian and number of rows."""
    bins, offsets = binned.bins, binned.offsets
    for first in range(0, bins.shape[1], _FEATURE_BLOCK_SIZE):
        last = min(first + _FEATURE_BLOCK_SIZE, bins.shape[1])
        histogram[offsets[first] : offsets[last]].fill(0)
        for row in rows:
            gradient, hessian = np.float64(derivatives[row, 0]), np.float64(derivatives[row, 1])
            for feature in range(np.uint64(first), np.uint64(last)):
                cell = offsets[feature] + np.uint64(bins[row, feature])
                histogram[cell, 0] += gradient
                histogram[cell, 1] += hessian
                histogram[cell, 2] += 1


@_inlined
def _compute_leaf_value(gradient: float, hessian: float, params: BoostingTreeParams) -> float:
    return -gradient / (hessian + params.l2_regularization + 1e-15)


@_inlined
def _scan_bins(
    cells: np.ndarray, leaf: np.void, params: BoostingTreeParams, feature: int, missing_left: bool
) -> None:
    """Evaluate a split after each bin in `cells`, from the right if `missing_left`, and update `leaf`."""
    total_gradient, total_hessian, loss = leaf["gradient"], leaf["hessian"], leaf["gradient"] * leaf["value"]
    min_count = float(params.min_samples_leaf)
    max_count = float(leaf["end"] - leaf["start"] - params.min_samples_leaf)
    gain_bound, penalty = (leaf["gain"] - loss) * (1 - _GAIN_RTOL), params.l2_regularization + 1e-15
    gradient = hessian = count = 0.0
    for step in range(len(cells)):
        cell = np.uint64(len(cells) - 1 - step if missing_left else step)
        gradient += cells[cell, 0]
        hessian += cells[cell, 1]
        count += cells[cell, 2]
        if count < min_count:
            continue
        if count > max_count:
            break
        other_gradient, other_hessian = total_gradient - gradient, total_hessian - hessian
        denominator, other_denominator = hessian + penalty, other_hessian + penalty
        if (
            gradient**2 * other_denominator + other_gradient**2 * denominator
            < gain_bound * denominator * other_denominator
            or hessian < _MIN_HESSIAN
        ):
            continue
        if other_hessian < _MIN_HESSIAN:
            break
        left, right = (gradient, hessian), (other_gradient, other_hessian)
        if missing_left:
            left, right = right, left
        gain = (
            loss
            - left[0] * _compute_leaf_value(left[0], left[1], params)
            - right[0] * _compute_leaf_value(right[0], right[1], params)
        )
        if gain > leaf["gain"]:
            leaf["gain"], leaf["feature"] = gain, feature
            leaf["bin"], leaf["missing_left"] = cell, missing_left
            leaf["left_gradient"], leaf["left_hessian"] = left
            gain_bound = (gain - loss) * (1 - _GAIN_RTOL)


@_compiled
def _find_best_split(
    binned: BinnedData, histogram: np.ndarray, leaf: np.void, params: BoostingTreeParams
) -> None:
    for feature, has_missing in enumerate(binned.has_missing):
        first_bin, missing_bin = np.int64(binned.offsets[feature]), np.int64(binned.offsets[feature + 1]) - 1
        _scan_bins(histogram[first_bin : missing_bin - 1 + has_missing], leaf, params, feature, False)
        if has_missing:
            _scan_bins(histogram[first_bin + 1 : missing_bin], leaf, params, feature, True)


@_compiled
def _partition_rows(binned: BinnedData, rows: np.ndarray, leaf: np.void, buffer: np.ndarray) -> int:
    """Stably partition `rows` in place by the split of `leaf`, and return the size of the left child."""
    feature, threshold_bin = leaf["feature"], leaf["bin"]
    missing_bin = (
        np.int64(binned.offsets[feature + 1] - binned.offsets[feature]) - 1 if leaf["missing_left"] else -1
    )
    column, left, right = binned.bins[:, feature], 0, 0
    for row in rows:
        rows[left] = buffer[right] = row
        goes_left = (column[row] <= threshold_bin) | (column[row] == missing_bin)
        left, right = left + goes_left, right + 1 - goes_left
    for index in range(right):
        rows[left + index] = buffer[index]
    return left


@_compiled
def _sift_up(heap: np.ndarray, index: Any, leaf_index: Any, leaves: np.ndarray) -> None:
    """Sift `leaf_index` up the `heap` from `index`, breaking ties between gains as `heapq` does."""
    while index and leaves[leaf_index]["gain"] > leaves[heap[(index - 1) // 2]]["gain"]:
        heap[index], index = heap[(index - 1) // 2], (index - 1) // 2
    heap[index] = leaf_index


@_compiled
def _pop_heap(heap: np.ndarray, heap_size: Any, leaves: np.ndarray) -> int:
    top, index = heap[0], np.int64(0)
    while 2 * index + 1 < heap_size:
        child = 2 * index + 1
        child += child + 1 < heap_size and leaves[heap[child]]["gain"] <= leaves[heap[child + 1]]["gain"]
        heap[index], index = heap[child], child
    _sift_up(heap, index, heap[heap_size], leaves)
    return top


@_inlined
def _can_split(leaf: np.void, params: BoostingTreeParams) -> bool:
    return leaf["depth"] < params.max_depth and leaf["end"] - leaf["start"] >= 2 * params.min_samples_leaf


@_compiled
def grow_tree(
    binned: BinnedData,
    params: BoostingTreeParams,
    derivatives: np.ndarray,
    totals: tuple[float, float],
    histograms: np.ndarray,
    raw: np.ndarray,
) -> None:
    """Grow a tree best first, with at most `len(histograms)` leaves, and add its predictions to `raw`."""
    rows, buffer = np.arange(len(raw)).astype(np.uint32), np.empty(len(raw), np.uint32)
    leaves, heap = np.zeros(len(histograms), LEAF_DTYPE), np.empty(len(histograms), np.int64)
    root, leaf_count, heap_size = leaves[0], np.int64(1), np.int64(0)
    root["end"], root["test_start"], root["test_end"] = len(derivatives), len(derivatives), len(raw)
    root["gradient"], root["hessian"] = totals
    if _can_split(root, params) and root["hessian"] >= _MIN_HESSIAN:
        _build_histogram(binned, derivatives, rows[: len(derivatives)], histograms[0])
        _find_best_split(binned, histograms[0], root, params)
        heap[0], heap_size = 0, np.int64(root["gain"] > 0)
    while heap_size and leaf_count < len(leaves):
        heap_size -= 1
        # The larger child reuses the parent's index, and its histogram after subtracting the sibling's.
        larger, smaller, leaf_count = _pop_heap(heap, heap_size, leaves), leaf_count, leaf_count + 1
        parent = leaves[larger]
        middle = parent["start"] + _partition_rows(
            binned, rows[parent["start"] : parent["end"]], parent, buffer
        )
        excess = 2 * middle - parent["start"] - parent["end"]
        if not binned.has_missing[parent["feature"]]:
            parent["missing_left"] = excess > 0
        test_rows = rows[parent["test_start"] : parent["test_end"]]
        test_middle = parent["test_start"] + _partition_rows(binned, test_rows, parent, buffer)
        leaves[smaller] = parent
        children = (smaller, larger) if excess < 0 else (larger, smaller)
        left, right = leaves[children[0]], leaves[children[1]]
        left["end"], right["start"] = middle, middle
        left["test_end"], right["test_start"] = test_middle, test_middle
        left["gradient"], left["hessian"] = left["left_gradient"], left["left_hessian"]
        right["gradient"] -= left["gradient"]
        right["hessian"] -= left["hessian"]
        for leaf in (left, right):
            leaf["depth"] += 1
            leaf["value"], leaf["gain"] = _compute_leaf_value(leaf["gradient"], leaf["hessian"], params), 0.0
        if leaf_count == len(leaves) or not _can_split(leaves[larger], params):
            continue
        _build_histogram(
            binned, derivatives, rows[leaves[smaller]["start"] : leaves[smaller]["end"]], histograms[smaller]
        )
        parent_cells, child_cells = histograms[larger].ravel(), histograms[smaller].ravel()
        for cell in range(len(parent_cells)):
            parent_cells[cell] -= child_cells[cell]
        for leaf_index in children:
            if _can_split(leaves[leaf_index], params):
                _find_best_split(binned, histograms[leaf_index], leaves[leaf_index], params)
            if leaves[leaf_index]["gain"] > 0:
                _sift_up(heap, heap_size, leaf_index, leaves)
                heap_size += 1
    for leaf in leaves[:leaf_count]:
        update = leaf["value"] * params.learning_rate
        for row in rows[leaf["start"] : leaf["end"]]:
            raw[row] += update
        for row in rows[leaf["test_start"] : leaf["test_end"]]:
            raw[row] += update
