"""Fit many SVC or SVR candidates with the compiled solver, and predict with matrix products."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.svm import SVC

from truefold.fast_paths.kernels import POLYNOMIAL, RADIAL, SVMKernel
from truefold.fast_paths.reimplemented import svm_solver
from truefold.fast_paths.reimplemented.svm_kernel_cache import KernelCache, compute_exact_decisions

_CHUNK_CELLS = 2**16
_MAX_RELATIVE_ERROR = 1e-8  # Of a decision value, relative to the interquartile range.

SVMCandidates = Sequence[Mapping[str, Any]]


@cache
def verify_solver() -> bool:
    """Return whether the solver matches the installed libsvm, which may use fused multiply-add."""
    X, labels = np.random.default_rng(0).normal(size=(60, 11)), np.arange(60) % 2
    model = SVC(C=3.0, gamma=0.1).fit(X, labels)
    params_by_kernel = {SVMKernel(RADIAL, 0.1, 0.0, 3): [model.get_params()]}
    (solution,) = _iter_dual_solutions(
        X, labels, np.ones(60), np.ones(2), params_by_kernel, np.argsort(labels, kind="stable")
    )
    return bool(solution[1][0] == -model.intercept_[0])


def compute_decision_values(
    X: np.ndarray, target: np.ndarray, weights: np.ndarray, class_weights: np.ndarray | None,
    params_by_kernel: Mapping[SVMKernel, SVMCandidates], X_test: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Return decision values of shape (candidates, test rows, class pairs).

    A positive value favours the pair's first class. For regression the last axis has length 1.
    """
    if class_weights is None:
        problems = [np.arange(len(X))]
    else:
        class_rows = [np.flatnonzero(target == label) for label in range(len(class_weights))]
        problems = [np.concatenate(pair) for pair in combinations(class_rows, 2)]
    pair_decisions = []
    for rows in problems:
        solutions = list(_iter_dual_solutions(X, target, weights, class_weights, params_by_kernel, rows))
        pair_decisions.append(
            _predict_decisions(
                X[rows], X_test, params_by_kernel, solutions, is_ranked=class_weights is not None
            )
        )
    return np.stack(pair_decisions, axis=-1)


def _iter_dual_solutions(
    X: np.ndarray, target: np.ndarray, weights: np.ndarray, class_weights: np.ndarray | None,
    params_by_kernel: Mapping[SVMKernel, SVMCandidates], rows: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:  # fmt: skip
    """Yield, for each kernel, each candidate's dual coefficients for `rows`, and its intercept."""
    kernel_cache = KernelCache.from_features(X[rows], len(params_by_kernel))
    target, weights = target[rows], weights[rows]
    for kernel, candidates in params_by_kernel.items():
        diagonal, solutions = kernel_cache.reset(kernel), []
        # (C, solution) by epsilon, where no bound was reached, so any larger C has the same solution.
        unbounded: dict[Any, tuple[float, Any]] = {}
        for params in candidates:
            C, epsilon = float(params["C"]), float(params.get("epsilon", 0))
            if class_weights is None:
                signs, bounds = np.repeat([1.0, -1.0], len(target)), np.tile(weights * C, 2)
                linear_term = np.concatenate([target - epsilon, target + epsilon])
            else:
                signs = linear_term = np.where(target == target[0], 1.0, -1.0)
                bounds = weights * (C * class_weights[target])
            sufficient_C, solution = unbounded.get(epsilon, (np.inf, None))
            if sufficient_C > C:
                options = float(params["tol"]), params["shrinking"]
                *solution, bounded = svm_solver.solve_dual(
                    kernel_cache, kernel, diagonal, signs, linear_term, bounds, *options
                )
                unbounded |= {} if bounded else {epsilon: (C, solution)}
            solutions.append(solution)
        coefficients, intercepts = map(np.array, zip(*solutions, strict=True))
        yield coefficients, intercepts


def _predict_decisions(
    X: np.ndarray, X_test: np.ndarray, params_by_kernel: Mapping[SVMKernel, SVMCandidates],
    solutions: list[tuple[np.ndarray, np.ndarray]], *, is_ranked: bool,
) -> np.ndarray:  # fmt: skip
    """Return the decision values for `X_test`.

    Values whose magnitude, sign or rank is sensitive to rounding are recomputed with libsvm's arithmetic.
    """
    support = np.flatnonzero(np.any([coefficients.any(axis=0) for coefficients, _ in solutions], axis=0))
    X = X[support]
    solutions = [(coefficients[:, support], intercepts) for coefficients, intercepts in solutions]
    decisions = [np.empty((len(intercepts), len(X_test))) for _, intercepts in solutions]
    radial = next(iter(params_by_kernel)).kernel_type == RADIAL
    left, right = (X_test - X.mean(axis=0), X - X.mean(axis=0)) if radial and len(X) else (X_test, X)
    left_squares, right_squares = np.vecdot(left, left), np.vecdot(right, right)
    if radial:
        left = np.column_stack([left, left_squares, np.ones(len(left))])
        right = np.column_stack([-2 * right, np.ones(len(right)), right_squares])
    chunk_size = max(16, _CHUNK_CELLS // max(1, len(X)))
    for start in range(0, len(X_test), chunk_size):
        pairwise_terms = right @ left[start : start + chunk_size].T
        for kernel, (coefficients, intercepts), values in zip(
            params_by_kernel, solutions, decisions, strict=True
        ):
            values[:, start : start + chunk_size] = (
                coefficients @ kernel.evaluate(pairwise_terms) + intercepts[:, None]
            )
    max_squared_norm = max(left_squares.max(), right_squares.max(initial=0))
    for kernel, (coefficients, intercepts), values in zip(
        params_by_kernel, solutions, decisions, strict=True
    ):
        growth = (
            kernel.degree
            if kernel.kernel_type == POLYNOMIAL
            else kernel.gamma * max_squared_norm + abs(kernel.coef0)
        )
        rounding = 4 * np.finfo(float).eps * (1 + growth) * kernel.compute_upper_bound(max_squared_norm)
        errors = rounding * (np.abs(coefficients).sum(axis=1) + np.abs(intercepts))
        for dual_coef, intercept, decision, error in zip(
            coefficients, intercepts, values, errors, strict=True
        ):
            if len(inexact := _find_inexact_indices(decision, error, is_ranked=is_ranked)):
                is_support = dual_coef != 0
                exact = compute_exact_decisions(kernel, X_test[inexact], X[is_support], dual_coef[is_support])
                decision[inexact] = exact + intercept
    return np.concatenate(decisions)


def _find_inexact_indices(values: np.ndarray, error: float, *, is_ranked: bool) -> np.ndarray:
    """Return the indices of the `values` that must be recomputed, given the rounding bound `error`.

    These are all indices if `error` is large relative to the interquartile range. Otherwise, with
    `is_ranked`, they are those of the values within `error` of zero or of another value.
    """
    order = values.argsort()
    ascending = values[order]
    if not error <= _MAX_RELATIVE_ERROR * (ascending[-1 - len(order) // 4] - ascending[len(order) // 4]):
        return order
    if not is_ranked:
        return order[:0]
    is_inexact, is_close = np.abs(ascending) <= error, ascending[1:] - ascending[:-1] <= error
    is_inexact[1:] |= is_close
    is_inexact[:-1] |= is_close
    return order[is_inexact]
