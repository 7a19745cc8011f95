"""Sequential minimal optimization (SMO), with libsvm's working set selection, shrinking and rounding.

The solver stops at a loose tolerance and rounding breaks its ties, so only identical arithmetic gives the
same model. The speedup comes from vectorization: every scan is branch-free, and finds its maximum among
integer keys that have the same order as the floats.

A variable's signed gradient is its gradient times minus its sign. Each step pairs a variable with a high
signed gradient and one with a low one. The active set is the first `active` elements of every array.
"""

from typing import Any

import numpy as np
from numba import njit

from truefold.fast_paths.kernels import SVMKernel
from truefold.fast_paths.reimplemented.svm_kernel_cache import KernelCache, cache_kernel_row

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_MIN_CURVATURE = 1e-12
_SHRINKING_INTERVAL = 1_000
_MIN_KEY: Any = -(2**63)
# Row indices of the solver state. UP_MASK is 0 for a variable in libsvm's set I_up, and otherwise -inf.
# LOW_MASK is 0 for a variable in I_low, and otherwise inf.
SIGNED_GRAD, LINEAR_TERM, BOUND_GRAD, ALPHA, SIGN, BOUND, DIAGONAL, UP_MASK, LOW_MASK = range(9)


def solve_dual(
    cache: KernelCache, kernel: SVMKernel, diagonal: np.ndarray, signs: np.ndarray, linear_term: np.ndarray,
    bounds: np.ndarray, tol: float, shrinking: bool,
) -> tuple[np.ndarray, float, bool]:  # fmt: skip
    """Return each row's dual coefficient, the intercept, and whether any upper bound was ever reached.

    Regression has two variables per row: variables i and i + row count belong to row i.
    """
    index, zeros = np.arange(len(signs), dtype=np.uint32) % len(diagonal), np.zeros(len(signs))
    up_mask, low_mask = np.where(signs > 0, 0, -np.inf), np.where(signs > 0, np.inf, 0)
    state = np.array(
        [linear_term, linear_term, zeros, zeros, signs, bounds, diagonal[index], up_mask, low_mask]
    )
    bounded = _run_smo(cache, kernel, state, index, tol, shrinking)
    signed_grad, up_mask, low_mask = state[SIGNED_GRAD], state[UP_MASK] == 0, state[LOW_MASK] == 0
    free = signed_grad[up_mask & low_mask]
    intercept = (
        free.cumsum()[-1] / len(free)
        if len(free)
        else (signed_grad[up_mask].max() + signed_grad[low_mask].min()) / 2
    )
    return np.bincount(index, state[ALPHA] * state[SIGN]), intercept, bounded


@_compiled
def _run_smo(
    cache: KernelCache, kernel: SVMKernel, state: np.ndarray, index: np.ndarray, tol: float, shrinking: bool
) -> bool:
    """Optimize `state` in place, and return whether any upper bound was ever reached."""
    size = active = len(index)
    signed_grad, alpha, sign = state[SIGNED_GRAD], state[ALPHA], state[SIGN]
    bound, diagonal = state[BOUND], state[DIAGONAL]
    up_mask, low_mask, bound_grad = state[UP_MASK], state[LOW_MASK], state[BOUND_GRAD]
    buffer, slots = cache.buffer, cache.slots
    keys = np.empty(size, np.int64)
    buffer_i, buffer_j = np.empty(size, np.float32), np.empty(size, np.float32)
    countdown, in_order = min(size, _SHRINKING_INTERVAL) + 1, size == len(slots)
    restored = bounded = checking = False
    while True:
        countdown -= not checking
        if countdown == 0:
            countdown = min(size, _SHRINKING_INTERVAL)
            if shrinking:
                highest, lowest = _compute_gradient_range(state, active)
                if not restored and highest - lowest <= 10 * tol:
                    _reconstruct_gradient(cache, kernel, state, index, active)
                    restored, active = True, size
                active, in_order = _shrink_active_set(state, index, active, highest, lowest), False

        i, j = _select_first_variable(signed_grad, up_mask, keys, active), -1
        if up_mask[i] == 0:
            if slots[index[i]] < 0:
                cache_kernel_row(cache, kernel, index[i], index[i])
            row_i = (
                buffer[slots[index[i]]]
                if in_order
                else _gather_row(buffer[slots[index[i]]], index, buffer_i, active)
            )
            j = _select_second_variable(signed_grad, low_mask, diagonal, row_i, keys, active, i, tol)
        if j < 0:
            if active == size:
                return bounded
            _reconstruct_gradient(cache, kernel, state, index, active)
            active, checking = size, True
            continue
        if checking:
            countdown, checking = 1, False
        if slots[index[j]] < 0:
            cache_kernel_row(cache, kernel, index[j], index[i])
        row_j = (
            buffer[slots[index[j]]]
            if in_order
            else _gather_row(buffer[slots[index[j]]], index, buffer_j, active)
        )

        curvature = diagonal[i] + diagonal[j] - 2.0 * row_i[j]
        step = (signed_grad[i] - signed_grad[j]) / (curvature if curvature > 0 else _MIN_CURVATURE)
        new_i, new_j = _update_alpha_pair(
            alpha[i], alpha[j], bound[i], bound[j], sign[i] * step, sign[i] == sign[j]
        )
        change_i, change_j = sign[i] * (new_i - alpha[i]), sign[j] * (new_j - alpha[j])
        for k in range(active):
            signed_grad[k] -= row_i[k] * change_i + row_j[k] * change_j
        for variable, new_alpha in ((i, new_i), (j, new_j)):
            is_upper_bound = new_alpha >= bound[variable]
            if is_upper_bound != (alpha[variable] >= bound[variable]):
                bounded = True
                change = sign[variable] * bound[variable] * (1 if is_upper_bound else -1)
                row = buffer[slots[index[variable]]]
                _subtract_scaled_row(
                    bound_grad, row if in_order else _gather_row(row, index, buffer_i, size), change
                )
            alpha[variable], is_lower_bound = new_alpha, new_alpha <= 0
            up_mask[variable] = -np.inf if (is_upper_bound if sign[variable] > 0 else is_lower_bound) else 0.0
            low_mask[variable] = np.inf if (is_lower_bound if sign[variable] > 0 else is_upper_bound) else 0.0


@_compiled
def _update_alpha_pair(
    a: float, b: float, bound_a: float, bound_b: float, step: float, same_sign: bool
) -> tuple[float, float]:
    """Return `a` and `b` after `step`, clipped to their box constraints along the step's direction."""
    if same_sign:
        total, a, b = a + b, a + step, b - step
        if total > bound_a:
            a, b = (bound_a, total - bound_a) if a > bound_a else (a, b)
        elif b < 0:
            a, b = total, 0.0
        if total > bound_b:
            return (total - bound_b, bound_b) if b > bound_b else (a, b)
        return (0.0, total) if a < 0 else (a, b)
    difference, a, b = a - b, a + step, b + step
    if difference > 0:
        a, b = (difference, 0.0) if b < 0 else (a, b)
    elif a < 0:
        a, b = 0.0, -difference
    if difference > bound_a - bound_b:
        return (bound_a, bound_a - difference) if a > bound_a else (a, b)
    return (bound_b + difference, bound_b) if b > bound_b else (a, b)


@_compiled
def _select_first_variable(
    signed_grad: np.ndarray, up_mask: np.ndarray, keys: np.ndarray, active: int
) -> int:
    """Return the last of the variables in I_up with the highest signed gradient."""
    best = _MIN_KEY
    for k in range(active):
        bits = np.float64(signed_grad[k] + up_mask[k]).view(np.int64)
        keys[k] = key = bits ^ ((bits >> 63) & ~_MIN_KEY)
        best = max(best, key)
    return _find_last_index(keys, active, best)


@_compiled
def _select_second_variable(
    signed_grad: np.ndarray, low_mask: np.ndarray, diagonal: np.ndarray, row: np.ndarray, keys: np.ndarray,
    active: int, i: int, tol: float,
) -> int:  # fmt: skip
    """Return the variable with the highest gain when paired with `i`, or -1 if all are within `tol`."""
    best, violation_count, highest, diagonal_i = _MIN_KEY, 0, signed_grad[i], diagonal[i]
    for k in range(active):
        violation, curvature = highest - signed_grad[k] - low_mask[k], diagonal_i + diagonal[k] - 2.0 * row[k]
        gain = np.float64(violation * violation / (curvature if curvature > 0 else _MIN_CURVATURE)).view(
            np.int64
        )
        keys[k] = key = gain if violation > 0 else _MIN_KEY
        best = max(best, key)
        violation_count += violation >= tol
    return _find_last_index(keys, active, best) if violation_count else -1


@_compiled
def _find_last_index(keys: np.ndarray, active: int, key: int) -> int:
    last = 0
    for k in range(active):
        last = max(last, k & -int(keys[k] == key))
    return last


@_compiled
def _gather_row(row: np.ndarray, index: np.ndarray, out: np.ndarray, count: int) -> np.ndarray:
    for k in range(count):
        out[k] = row[index[k]]
    return out


@_compiled
def _subtract_scaled_row(values: np.ndarray, row: np.ndarray, factor: float) -> None:
    for k in range(len(values)):
        values[k] -= factor * row[k]


@_compiled
def _compute_gradient_range(state: np.ndarray, active: int) -> tuple[float, float]:
    highest, lowest = -np.inf, np.inf
    for k in range(active):
        highest = max(highest, state[SIGNED_GRAD, k] + state[UP_MASK, k])
        lowest = min(lowest, state[SIGNED_GRAD, k] + state[LOW_MASK, k])
    return highest, lowest


@_compiled
def _shrink_active_set(
    state: np.ndarray, index: np.ndarray, active: int, highest: float, lowest: float
) -> int:
    """Swap the variables that are fixed at a bound out of the active set, and return its new size."""
    k = 0
    while k < active:
        signed_grad = state[SIGNED_GRAD, k]
        if (state[LOW_MASK, k] and signed_grad < lowest) or (state[UP_MASK, k] and signed_grad > highest):
            active -= 1
            index[k], index[active] = index[active], index[k]
            for field in range(len(state)):
                state[field, k], state[field, active] = state[field, active], state[field, k]
        else:
            k += 1
    return active


@_compiled
def _reconstruct_gradient(
    cache: KernelCache, kernel: SVMKernel, state: np.ndarray, index: np.ndarray, active: int
) -> None:
    """Recompute the signed gradients of the variables that shrinking removed from the active set."""
    signed_grad, inactive = state[SIGNED_GRAD][active:], index[active:]
    for k in range(len(signed_grad)):
        signed_grad[k] = state[BOUND_GRAD, active + k] + state[LINEAR_TERM, active + k]
    for free in range(active if len(signed_grad) else 0):
        if state[UP_MASK, free] == state[LOW_MASK, free]:
            if cache.slots[index[free]] < 0:
                cache_kernel_row(cache, kernel, index[free], index[free])
            row, coefficient = cache.buffer[cache.slots[index[free]]], state[SIGN, free] * state[ALPHA, free]
            for k in range(len(signed_grad)):
                signed_grad[k] -= coefficient * row[inactive[k]]
