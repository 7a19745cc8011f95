"""Grow the same decision tree as scikit-learn, for data on which every sum is an exact integer.

Such sums do not depend on their order, so a node's rows are sorted with a bitmap of precomputed ranks.
Only the random draws and the rounding of the last few operations must follow scikit-learn's.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import boolean, njit
from numba.extending import intrinsic

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_inlined = njit(inline="always")
_FEATURE_THRESHOLD = np.float32(1e-7)
_EPSILON = float(np.finfo(float).eps)
_RAND_MAX = 2**31 - 1
_ONE = np.uint64(1)


class TreeData(NamedTuple):
    """Feature-major data. Each training row adds its weight times its target to the total of its label."""

    values: np.ndarray
    ranks: np.ndarray
    test_values: np.ndarray
    labels: np.ndarray
    targets: np.ndarray
    is_classifier: bool


class ForestTreeParams(NamedTuple):
    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_impurity_decrease: float
    random_splits: bool  # True for extra trees.


def _define_cttz(_: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(boolean, True))

    return word(word), generate_code


_count_trailing_zeros: Any = intrinsic(_define_cttz)  # One CPU instruction, which Numba does not expose.


@_inlined
def _advance_rng_state(state: int) -> int:
    """Advance scikit-learn's xorshift generator. The random number is the state's low 31 bits."""
    state = state or 1
    state ^= (state << 13) & 0xFFFFFFFF
    state ^= state >> 17
    return state ^ (state << 5) & 0xFFFFFFFF


@_inlined
def _compute_proxy_improvement(
    is_classifier: bool, left: float, left_weight: float, right: float, right_weight: float
) -> float:
    """Return a split's proxy impurity improvement, from each child's sum of squared totals."""
    if not is_classifier:
        return left / left_weight + right / right_weight
    left_gini = 1.0 - left / (left_weight * left_weight)
    return -right_weight * (1.0 - right / (right_weight * right_weight)) - left_weight * left_gini


@_compiled
def _compute_node_stats(
    data: TreeData, weights: np.ndarray, rows: np.ndarray, totals: np.ndarray
) -> tuple[float, ...]:
    """Fill in a node's totals, and return its weight, sum of squared totals and impurity."""
    totals[:] = 0
    weight = second_moment = squares = 0.0
    for row in rows:
        weighted_target = weights[row] * data.targets[row]
        totals[data.labels[row]] += weighted_target
        second_moment += weighted_target * data.targets[row]
        weight += weights[row]
    for total in totals:
        squares += total * total
    if data.is_classifier:
        return weight, squares, 1.0 - squares / (weight * weight)
    return weight, squares, second_moment / weight - (totals[0] / weight) ** 2


@_inlined
def _sort_by_rank(
    rows: np.ndarray, ranks: np.ndarray, bitmap: tuple[np.ndarray, ...], ordered: np.ndarray
) -> None:
    """Write `rows` to `ordered` by ascending rank, using a two-level bitmap that is left cleared.

    `words` has one bit per rank, and `used` has one bit per nonzero word.
    """
    used, words, row_by_rank = bitmap
    for row in rows:
        rank = np.uint64(ranks[row])
        row_by_rank[rank] = row
        words[rank >> np.uint64(6)] |= _ONE << (rank & np.uint64(63))
        used[rank >> np.uint64(12)] |= _ONE << (rank >> np.uint64(6) & np.uint64(63))
    output_index = np.uint64(0)
    for group in range(len(used)):
        used_bits, used[group] = used[group], 0
        while used_bits:
            word_index = np.uint64(64 * group) + _count_trailing_zeros(used_bits)
            word, words[word_index] = words[word_index], 0
            used_bits &= used_bits - _ONE
            while word:
                ordered[output_index] = row_by_rank[
                    (word_index << np.uint64(6)) + _count_trailing_zeros(word)
                ]
                word &= word - _ONE
                output_index += _ONE


@_inlined
def _partition_rows(rows: np.ndarray, values: np.ndarray, threshold: float) -> int:
    """Move the rows with a value <= `threshold` to the front, without branching, and return their count."""
    count = 0
    for index in range(len(rows)):
        row = rows[index]
        rows[index], rows[count] = rows[count], row
        count += values[row] <= threshold
    return count


@_compiled
def grow_tree(
    data: TreeData, params: ForestTreeParams, weights: np.ndarray, state: int, sums: np.ndarray
) -> None:
    """Grow a tree depth first, partitioning the test rows too, and add its predictions to `sums`."""
    feature_count, row_count = data.values.shape
    train, test = np.flatnonzero(weights).astype(np.uint32), np.arange(len(sums)).astype(np.uint32)
    features, constants = np.arange(feature_count), np.arange(feature_count)
    bitmap = (
        np.zeros(row_count // 4096 + 1, np.uint64),
        np.zeros(row_count // 64 + 1, np.uint64),
        np.empty(row_count, np.uint32),
    )
    ordered, totals, left_totals = np.empty_like(train), np.empty(sums.shape[1]), np.empty(sums.shape[1])
    labels, targets, is_classifier = data.labels, data.targets, data.is_classifier
    total_weight = weights.sum()
    min_leaf = params.min_samples_leaf
    stack = [(0, len(train), 0, len(test), 0, 0)]
    while stack:
        start, end, test_start, test_end, depth, known_constants = stack.pop()
        rows, count = train[start:end], end - start
        weight, squares, impurity = _compute_node_stats(data, weights, rows, totals)
        may_split = depth < params.max_depth and count >= params.min_samples_split and impurity > _EPSILON
        best_improvement, best_feature, best_threshold = -np.inf, -1, 0.0
        # Features are drawn without replacement, and those known to be constant are kept at the front.
        undrawn, visited, redrawn, new_constants = feature_count, 0, 0, 0
        while (
            may_split
            and undrawn > known_constants + new_constants
            and visited < max(params.max_features, new_constants + redrawn + 1)
        ):
            visited += 1
            state = _advance_rng_state(state)
            index = redrawn + (state & _RAND_MAX) % (undrawn - new_constants - redrawn)
            if index < known_constants:
                features[redrawn], features[index] = features[index], features[redrawn]
                redrawn += 1
                continue
            index += new_constants
            feature = features[index]
            values = data.values[feature]
            if params.random_splits:
                low = high = values[rows[0]]
                for row in rows:
                    low, high = min(low, values[row]), max(high, values[row])
            else:
                _sort_by_rank(rows, data.ranks[feature], bitmap, ordered)
                low, high = values[ordered[0]], values[ordered[count - 1]]
            if high <= low + _FEATURE_THRESHOLD:
                features[index], features[known_constants + new_constants] = (
                    features[known_constants + new_constants],
                    feature,
                )
                new_constants += 1
                continue
            undrawn -= 1
            features[index], features[undrawn] = features[undrawn], feature
            if params.random_splits:
                state = _advance_rng_state(state)
                threshold = (np.float64(high) - np.float64(low)) * (state & _RAND_MAX) / _RAND_MAX + low
                threshold = np.float64(low) if threshold == high else threshold
                improvement = _evaluate_threshold(
                    data, weights, rows, values, threshold, min_leaf, left_totals
                )
            else:
                improvement, threshold = -np.inf, 0.0
                left_totals[:] = 0
                left, right, left_weight = 0.0, squares, 0.0
                for last in range(count - min_leaf):
                    row = ordered[last]
                    label, weighted_target = labels[row], weights[row] * targets[row]
                    left += weighted_target * (2 * left_totals[label] + weighted_target)
                    right -= weighted_target * (2 * (totals[label] - left_totals[label]) - weighted_target)
                    left_totals[label] += weighted_target
                    left_weight += weights[row]
                    below, above = values[row], values[ordered[last + 1]]
                    if last + 1 >= min_leaf and above > below + _FEATURE_THRESHOLD:
                        candidate = _compute_proxy_improvement(
                            is_classifier, left, left_weight, right, weight - left_weight
                        )
                        if candidate > best_improvement and candidate > improvement:
                            improvement, threshold = candidate, below / 2.0 + above / 2.0
            if improvement > best_improvement:
                best_improvement, best_feature, best_threshold = improvement, feature, threshold
        if may_split:
            for index in range(known_constants):
                features[index] = constants[index]
            for index in range(known_constants, known_constants + new_constants):
                constants[index] = features[index]
        if best_feature >= 0:
            middle = start + _partition_rows(rows, data.values[best_feature], best_threshold)
            left_weight, _, left = _compute_node_stats(data, weights, train[start:middle], left_totals)
            right_weight, _, right = _compute_node_stats(data, weights, train[middle:end], left_totals)
            decrease = impurity - right_weight / weight * right - left_weight / weight * left
            if weight / total_weight * decrease + _EPSILON >= params.min_impurity_decrease:
                test_rows = test[test_start:test_end]
                test_middle = test_start + _partition_rows(
                    test_rows, data.test_values[best_feature], best_threshold
                )
                stack.append((middle, end, test_middle, test_end, depth + 1, known_constants + new_constants))
                stack.append(
                    (start, middle, test_start, test_middle, depth + 1, known_constants + new_constants)
                )
                continue
        for label in range(len(totals)):
            leaf_value = totals[label] / weight
            for row in test[test_start:test_end]:
                sums[row, label] += leaf_value


@_compiled
def _evaluate_threshold(
    data: TreeData,
    weights: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    threshold: float,
    min_leaf: int,
    totals: np.ndarray,
) -> float:
    """Return the proxy improvement of a split at `threshold`, or -inf if a child is below `min_leaf`."""
    count = _partition_rows(rows, values, threshold)
    if min(count, len(rows) - count) < min_leaf:
        return -np.inf
    left_weight, left, _ = _compute_node_stats(data, weights, rows[:count], totals)
    right_weight, right, _ = _compute_node_stats(data, weights, rows[count:], totals)
    return _compute_proxy_improvement(data.is_classifier, left, left_weight, right, right_weight)
