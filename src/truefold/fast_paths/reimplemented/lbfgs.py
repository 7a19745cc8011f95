"""Batched L-BFGS for logistic regression, with the same iterations as SciPy's L-BFGS-B in scikit-learn.

Each run is a generator that yields a point and receives the loss and gradient there. Many runs therefore
advance together, and share the matrix products of each pass over the rows.
"""

import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.blas import daxpy, ddot, idamax

from truefold.engine.pipeline_spec import PipelineStep

_HISTORY_SIZE = 10
_MAX_LINE_SEARCH_STEPS = 20
_LINE_SEARCH_FTOL, _LINE_SEARCH_GTOL, _LINE_SEARCH_XTOL = 1e-3, 0.9, 0.1
# A smaller decrease of the loss is near the rounding error, which then decides when SciPy stops.
_MIN_RELATIVE_DECREASE = 1e-12
# Rounding errors grow with each iteration, and faster for an ill-conditioned loss. This limits the iteration
# count times log10 of the estimated condition number. It was calibrated against SciPy.
_MAX_ROUNDING_DRIFT = 150
_CHUNK_CELLS = 2**15  # Decision values per chunk, so that they fit in the CPU cache.
_MIN_DENSE_FRACTION = 0.2  # The density from which dense products are faster than sparse ones.
_UNSCALED_THRESHOLD = 20
_MAX_BATCH_COEFFICIENTS = 2**18  # Each takes about 200 bytes.


class UnstableOptimizationError(Exception):
    """SciPy's result would depend on rounding, or SciPy would restart or abort the optimization."""


class LineSearchPoint(NamedTuple):
    step: float
    loss: float
    slope: float

    def subtract_slope(self, slope: float) -> "LineSearchPoint":
        return LineSearchPoint(self.step, self.loss - self.step * slope, self.slope - slope)


LBFGSRun = Generator[np.ndarray, tuple[float, np.ndarray], tuple[np.ndarray, bool]]


def run_lbfgs(size: int, tol: float, max_iter: int) -> LBFGSRun:
    """Minimize from the zero vector, and return the last point and whether the run converged."""
    point = np.zeros(size)
    loss, gradient = yield point
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_HISTORY_SIZE)
    min_curvature, max_curvature = math.inf, 0.0
    for iteration in range(1, max_iter + 1):
        if abs(gradient[idamax(gradient)]) <= tol:
            return point, True
        direction = _compute_direction(gradient, history)
        start = LineSearchPoint(0, loss, ddot(gradient, direction))
        search = _run_line_search(start, 1 if history else 1 / math.sqrt(ddot(direction, direction)))
        step: float | None = next(search)
        while step is not None:
            point_delta = step * direction
            new_point = point + point_delta
            loss, new_gradient = yield new_point
            step = search.send(LineSearchPoint(step, loss, ddot(new_gradient, direction)))
        if start.loss - loss <= _MIN_RELATIVE_DECREASE * max(start.loss, 1):
            raise UnstableOptimizationError
        gradient_delta = new_gradient - gradient
        curvature = ddot(point_delta, gradient_delta)
        min_curvature = min(min_curvature, curvature / ddot(point_delta, point_delta))
        max_curvature = max(max_curvature, ddot(gradient_delta, gradient_delta) / curvature)
        if iteration * math.log10(max_curvature / min_curvature) > _MAX_ROUNDING_DRIFT:
            raise UnstableOptimizationError
        history.append((point_delta, gradient_delta, curvature))
        point, gradient = new_point, new_gradient
    return point, False


def _compute_direction(
    gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray, float]]
) -> np.ndarray:
    """Return the search direction, by the two-loop recursion."""
    direction, size, alphas = -gradient, len(gradient), []
    for point_delta, gradient_delta, curvature in reversed(history):
        alphas.append(alpha := ddot(point_delta, direction) / curvature)
        daxpy(gradient_delta, direction, size, -alpha)
    if history:
        _, gradient_delta, curvature = history[-1]
        direction *= curvature / ddot(gradient_delta, gradient_delta)
    for point_delta, gradient_delta, curvature in history:
        daxpy(point_delta, direction, size, alphas.pop() - ddot(gradient_delta, direction) / curvature)
    return direction


def _run_line_search(start: LineSearchPoint, step: float) -> Generator[float | None, LineSearchPoint, None]:
    """Run the Moré-Thuente line search on a convex loss. Yield step sizes, then None to accept the last."""
    best = other = start
    required_slope, bracketed, first_stage = _LINE_SEARCH_FTOL * start.slope, False, True
    min_step, max_step, widths = 0.0, 5 * step, [math.inf, math.inf]
    for _ in range(_MAX_LINE_SEARCH_STEPS if start.slope < 0 else 0):
        trial = yield step
        has_decreased = trial.loss <= start.loss + step * required_slope
        if has_decreased and abs(trial.slope) <= -_LINE_SEARCH_GTOL * start.slope:
            yield None
        first_stage &= not (has_decreased and trial.slope >= 0)
        slope_offset = required_slope if first_stage and trial.loss <= best.loss and not has_decreased else 0
        old, new = best.subtract_slope(slope_offset), trial.subtract_slope(slope_offset)
        step = _interpolate_step(old, new, other.step if bracketed else None, min_step, max_step)
        if new.loss > old.loss:
            other, bracketed = trial, True
        elif new.slope * old.slope < 0:
            best, other, bracketed = trial, best, True
        else:
            best = trial
        if bracketed:
            min_step, max_step = sorted((best.step, other.step))
            if max_step - min_step >= 0.66 * widths[-2]:
                step = (min_step + max_step) / 2
            widths.append(max_step - min_step)
            if not min_step < step < max_step or max_step - min_step <= _LINE_SEARCH_XTOL * max_step:
                break
        else:
            min_step, max_step = step + 1.1 * (step - best.step), step + 4 * (step - best.step)
    raise UnstableOptimizationError


def _interpolate_step(
    best: LineSearchPoint, new: LineSearchPoint, bracket_end: float | None, min_step: float, max_step: float
) -> float:
    """Return the next step size, by cubic and quadratic interpolation between `best` and `new`."""
    span = new.step - best.step
    theta = 3 * (best.loss - new.loss) / span + best.slope + new.slope
    gamma = math.copysign(math.sqrt(max(0, theta**2 - best.slope * new.slope)), span)
    ratio = (gamma + new.slope - theta) / (2 * gamma + new.slope - best.slope)
    cubic = new.step - ratio * span
    if new.loss > best.loss:
        quadratic = best.step + best.slope / ((best.loss - new.loss) / span + best.slope) / 2 * span
        return cubic if abs(cubic - best.step) < abs(quadratic - best.step) else (cubic + quadratic) / 2
    if new.slope * best.slope >= 0 and not abs(new.slope) < abs(best.slope):
        raise UnstableOptimizationError  # On a convex loss, only rounding keeps the slope from shrinking.
    secant = new.step - new.slope / (new.slope - best.slope) * span
    if new.slope * best.slope < 0:
        return cubic if abs(cubic - new.step) > abs(secant - new.step) else secant
    if ratio >= 0 or not gamma:
        cubic = max_step if span > 0 else min_step
    nearer, farther = sorted((secant, cubic), key=lambda step: abs(step - new.step))
    if bracket_end is None:
        return max(min_step, min(max_step, farther))
    return (min if span > 0 else max)(new.step + 0.66 * (bracket_end - new.step), nearer)


class BatchedLogLoss:
    """The mean logistic loss and its gradient, for many coefficient vectors in one pass over the rows.

    Each vector is a flattened (outputs, used columns) matrix, with the intercept as the last column.
    """

    def __init__(self, X: Any, labels: np.ndarray, weights: np.ndarray, *, intercept: bool) -> None:
        n_classes, self._intercept = labels.max() + 1, intercept
        self.output_count = 1 if n_classes == 2 else n_classes
        self._used_columns, self._is_dense = None, True
        if sparse.issparse(X):
            # An all-zero column, as most hashed features are, has no gradient, so its coefficient stays 0.
            used = np.flatnonzero(np.bincount(X.indices))
            self._used_columns = used if len(used) < X.shape[1] else None
            self._is_dense = X.nnz >= _MIN_DENSE_FRACTION * X.shape[0] * len(used)
        self.total_weight = weights.sum()
        self._X, self._labels = self.make_design_matrix(X), labels
        self._normalized_weights = weights / self.total_weight
        self._signs = 1.0 - 2 * labels
        self.is_penalized = np.tile(
            np.arange(self._X.shape[1]) < self._X.shape[1] - intercept, self.output_count
        )

    @property
    def is_unscaled(self) -> bool:
        """Whether several columns have a mean magnitude far above 1, in a sample of the rows."""
        return bool(np.count_nonzero(abs(_subsample_rows(self._X)).mean(axis=0) > _UNSCALED_THRESHOLD) > 1)

    def make_design_matrix(self, X: Any) -> Any:
        """Return the used columns of `X`, followed by a column of ones if there is an intercept."""
        if self._used_columns is not None:
            X = X[:, self._used_columns]
        if not self._is_dense:
            ones = np.ones((X.shape[0], int(self._intercept)))
            return sparse.hstack([sparse.csr_array(X), sparse.csr_array(ones)], "csr")
        design = np.empty((X.shape[0], X.shape[1] + self._intercept), order="F")
        design[:, X.shape[1] :] = 1
        if sparse.issparse(X):
            X.toarray(out=design[:, : X.shape[1]])
        else:
            design[:, : X.shape[1]] = X
        return design

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flat = points.reshape(-1, self._X.shape[1])
        losses, gradients = np.zeros(len(points)), np.zeros_like(flat)
        chunk_size = max(256, _CHUNK_CELLS // len(flat)) if self._is_dense else len(self._labels)
        for start in range(0, len(self._labels), chunk_size):
            rows = slice(start, start + chunk_size)
            X = self._X[rows] if self._is_dense else self._X
            decisions = np.ascontiguousarray(flat @ X.T)
            loss, derivatives = (
                self._compute_binary_loss if self.output_count == 1 else self._compute_multinomial_loss
            )(decisions, rows)
            losses += loss
            gradients += derivatives @ X
        return losses, gradients.reshape(points.shape)

    def _compute_binary_loss(self, decisions: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        signs, weights = self._signs[rows], self._normalized_weights[rows]
        decisions *= signs
        excess = 0
        if decisions.max() > 500:  # Above 500 the loss is linear, and the odds could overflow.
            excess = np.maximum(decisions - 500, 0) @ weights
            np.minimum(decisions, 500, out=decisions)
        odds = np.exp(decisions, out=decisions)
        total = odds + 1
        odds /= total
        odds *= signs * weights
        return np.log(total, out=total) @ weights + excess, odds

    def _compute_multinomial_loss(self, decisions: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        labels, weights = self._labels[rows], self._normalized_weights[rows]
        weighted_one_hot = (labels == np.arange(self.output_count)[:, None]) * weights
        values = decisions.reshape(-1, *weighted_one_hot.shape)
        values -= values.max(axis=1, keepdims=True)
        true_logits = values.reshape(len(values), -1) @ weighted_one_hot.ravel()
        totals = np.exp(values, out=values).sum(axis=1)
        values *= (weights / totals)[:, None]
        values -= weighted_one_hot
        return np.log(totals) @ weights - true_logits, decisions


def _subsample_rows(X: Any) -> Any:
    return X[:: max(1, X.shape[0] // 50)]


def is_low_density(X: np.ndarray) -> bool:
    return X.size > _CHUNK_CELLS and bool(np.mean(_subsample_rows(X) != 0) < _MIN_DENSE_FRACTION / 2)


class LBFGSResult(NamedTuple):
    step_index: int  # The index into `steps`.
    point: np.ndarray
    converged: bool


def run_batched_lbfgs(
    steps: Sequence[PipelineStep], loss: BatchedLogLoss, is_free: np.ndarray | None = None
) -> Iterator[LBFGSResult]:
    """Yield the result of each step, omitting runs that might not match SciPy's.

    `is_free` has one row per step, which marks the coefficients that are not fixed at zero.
    """
    step_indices = list(range(len(steps)))
    if loss.is_unscaled:  # Most runs are then too long to be exact, so try the most regularized alone first.
        step_indices.remove(first := min(step_indices, key=lambda index: steps[index].params["C"]))
        if not step_indices or not (results := list(_run_batch([first], steps, loss, is_free))):
            return
        yield from results
    batch_size = max(1, _MAX_BATCH_COEFFICIENTS // len(loss.is_penalized))
    for start in range(0, len(step_indices), batch_size):
        yield from _run_batch(step_indices[start : start + batch_size], steps, loss, is_free)


def _run_batch(
    step_indices: list[int], steps: Sequence[PipelineStep], loss: BatchedLogLoss, is_free: np.ndarray | None
) -> Iterator[LBFGSResult]:
    runs = {
        n: run_lbfgs(len(loss.is_penalized), steps[n].params["tol"], steps[n].params["max_iter"])
        for n in step_indices
    }
    pending_points = {index: next(run) for index, run in runs.items()}
    while pending_points:
        step_indices, points = list(pending_points), np.array(list(pending_points.values()))
        losses, gradients = loss(points)
        if is_free is not None:
            gradients *= is_free[step_indices]
        inverse_penalties = np.array([[steps[n].params["C"] * loss.total_weight] for n in step_indices])
        penalty_gradients = points * loss.is_penalized / inverse_penalties
        evaluations = zip(
            (losses + np.vecdot(penalty_gradients, points) / 2).tolist(),
            gradients + penalty_gradients,
            strict=True,
        )
        for index, evaluation in zip(step_indices, evaluations, strict=True):
            try:
                pending_points[index] = runs[index].send(evaluation)
            except StopIteration as stop:
                del pending_points[index]
                yield LBFGSResult(index, *stop.value)
            except (UnstableOptimizationError, ArithmeticError):
                del pending_points[index]
