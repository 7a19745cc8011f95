"""Rows of an SVM kernel matrix, computed on demand and cached within a memory limit.

libsvm stores them in float32. Each entry is therefore estimated with vectorized code, and computed as
libsvm does only where the estimate's error could change its rounding.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from truefold.fast_paths import kernels
from truefold.fast_paths.kernels import RADIAL, SIGMOID, SVMKernel

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_compiled_with_fma = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
_compute_integer_power = _compiled(kernels.compute_integer_power)

_CACHE_BYTES = 2**28
_MIN_WORK_FOR_GRAM_MATRIX = 50  # In columns times kernels.
_EPS = 2.0**-52
_EXP_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(order) for order in range(12, -1, -1))
_LN2 = math.log(2)


class KernelCache(NamedTuple):
    """A first-in, first-out cache of kernel matrix rows, limited to `_CACHE_BYTES`."""

    X: np.ndarray
    columns: np.ndarray  # The transpose of X, or empty if `gram` is used.
    gram: np.ndarray  # The dot products of all row pairs, shared by all kernels; or empty.
    squared_norms: np.ndarray
    buffer: np.ndarray
    slots: np.ndarray  # For each row, its slot in `buffer`, or -1.
    slot_rows: np.ndarray  # For each slot, its row, or -1.
    insert_count: np.ndarray  # One element: the number of insertions so far.

    @classmethod
    def from_features(cls, X: np.ndarray, n_kernels: int) -> "KernelCache":
        row_count = len(X)
        capacity = min(row_count, max(2, _CACHE_BYTES // (4 * row_count)))
        buffer, unused = np.empty((capacity, row_count), np.float32), np.full(row_count, -1)
        use_gram = (
            X.shape[1] * n_kernels >= _MIN_WORK_FOR_GRAM_MATRIX
            and buffer.nbytes + 8 * row_count**2 <= _CACHE_BYTES
        )
        columns, gram = (np.empty((0, 0)), X @ X.T) if use_gram else (X.T.copy(), np.empty((0, 0)))
        return cls(
            X,
            columns,
            gram,
            _compute_squared_norms(X),
            buffer,
            unused,
            unused[:capacity].copy(),
            np.zeros(1, int),
        )

    def reset(self, kernel: SVMKernel) -> np.ndarray:
        """Clear the cached rows, and return the diagonal of `kernel`, which stays in float64."""
        self.slots[:], self.slot_rows[:], self.insert_count[:] = -1, -1, 0
        return _compute_diagonal(kernel, self.squared_norms)


@_compiled
def cache_kernel_row(cache: KernelCache, kernel: SVMKernel, row: int, pinned_row: int) -> None:
    """Compute and cache kernel row `row`, evicting the oldest row other than `pinned_row`."""
    capacity = len(cache.slot_rows)
    if cache.slot_rows[cache.insert_count[0] % capacity] == pinned_row:
        cache.insert_count[0] += 1
    slot = cache.insert_count[0] % capacity
    cache.insert_count[0] += 1
    if cache.slot_rows[slot] >= 0:
        cache.slots[cache.slot_rows[slot]] = -1
    cache.slot_rows[slot], cache.slots[row] = row, slot
    X, squared_norms, values = cache.X, cache.squared_norms, cache.buffer[slot]
    products = cache.gram[row] if len(cache.gram) else np.dot(X[row], cache.columns)
    if _estimate_kernel_row(kernel, X.shape[1], products, squared_norms[row], squared_norms, values):
        for other in range(len(values)):
            if np.isnan(values[other]):
                product = np.dot(X[row], X[other])
                values[other] = _evaluate_kernel(
                    kernel,
                    squared_norms[row] + squared_norms[other] - 2 * product
                    if kernel.kernel_type == RADIAL
                    else product,
                )


@_compiled
def compute_exact_decisions(
    kernel: SVMKernel, X_test: np.ndarray, X: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Return the decision values without the intercept, rounded as in libsvm."""
    sums, difference = np.zeros(len(X_test)), np.empty(X.shape[1])
    for row in range(len(X_test)):
        for other in range(len(X)):
            if kernel.kernel_type == RADIAL:
                for column in range(len(difference)):
                    difference[column] = X_test[row, column] - X[other, column]
                pairwise_term = np.dot(difference, difference)
            else:
                pairwise_term = np.dot(X_test[row], X[other])
            sums[row] += coefficients[other] * _evaluate_kernel(kernel, pairwise_term)
    return sums


@_compiled
def _evaluate_kernel(kernel: SVMKernel, pairwise_term: float) -> float:
    if kernel.kernel_type == RADIAL:
        return math.exp(-kernel.gamma * pairwise_term)
    base = kernel.gamma * pairwise_term + kernel.coef0
    return math.tanh(base) if kernel.kernel_type == SIGMOID else _compute_integer_power(base, kernel.degree)


@_compiled
def _compute_squared_norms(X: np.ndarray) -> np.ndarray:
    squared_norms = np.empty(len(X))
    for row in range(len(X)):
        squared_norms[row] = np.dot(X[row], X[row])
    return squared_norms


@_compiled
def _compute_diagonal(kernel: SVMKernel, squared_norms: np.ndarray) -> np.ndarray:
    diagonal = np.empty(len(squared_norms))
    for row in range(len(squared_norms)):
        diagonal[row] = _evaluate_kernel(kernel, 0.0 if kernel.kernel_type == RADIAL else squared_norms[row])
    return diagonal


@_compiled_with_fma
def _estimate_kernel_row(
    kernel: SVMKernel,
    width: int,
    products: np.ndarray,
    squared_norm: float,
    squared_norms: np.ndarray,
    out: np.ndarray,
) -> int:
    """Fill `out`, with NaN where the float32 rounding is uncertain, and return the number of NaNs."""
    gamma = kernel.gamma
    unit_error = gamma * (width + 8) * _EPS  # The argument's error per unit of the rows' squared norms.
    if kernel.kernel_type == RADIAL:
        for k in range(len(out)):
            norm_sum = squared_norm + squared_norms[k]
            exponent, error = gamma * (2 * products[k] - norm_sum), unit_error * norm_sum + 32 * _EPS
            value = _approximate_exp(exponent)
            low, high = np.float32(value - value * error), np.float32(value + value * error)
            out[k] = low if (low == high) & (error < 1) else np.float32(np.nan)
    else:
        for k in range(len(out)):
            base = gamma * products[k] + kernel.coef0
            error = unit_error * (squared_norm + squared_norms[k]) + 4 * _EPS * abs(kernel.coef0)
            if kernel.kernel_type == SIGMOID:
                value = math.tanh(base)
                low, high = np.float32(value - error), np.float32(value + error)
            else:
                low = np.float32(_compute_integer_power(base - error, kernel.degree))
                high = np.float32(_compute_integer_power(base + error, kernel.degree))
            out[k] = low if low == high and abs(base) > error else np.float32(np.nan)
    inexact_count = 0
    for k in range(len(out)):
        inexact_count += out[k] != out[k]
    return inexact_count


@_compiled_with_fma
def _approximate_exp(x: float) -> float:
    """Approximate exp(x) with a vectorizable Taylor series. `x` is clipped to at least -200."""
    x = x if x > -200 else -200.0
    exponent = np.floor(x * (1 / _LN2) + 0.5)
    remainder, series = x - exponent * _LN2, 0.0
    for term in _EXP_TAYLOR_COEFFICIENTS:
        series = series * remainder + term
    return series * np.int64((np.int32(exponent) + 1023) << 52).view(np.float64)
