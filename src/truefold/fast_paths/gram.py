"""Solve batches of linear models from the means and cross-products of their training rows.

The cross-products of a column subset are a submatrix of those of all columns, so subsets share them too.
Coefficients that would not match scikit-learn's are NaN.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn import config_context

from truefold.engine.fast_path import SubsetBatch, SubsetOutputs
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.fast_paths.arrays import compute_decision_margin, make_outputs_from_decision, to_float64_array
from truefold.fast_paths.moments import Moments, MomentsBatch

_MAX_CONDITION_NUMBER = 1e7  # Leaves eight significant digits.
_MIN_ALPHAS_FOR_EIGH = 8
_PREDICTION_BATCH_BYTES = 2**23
_CENTERING_THRESHOLD = 100  # The distance of a column's mean from zero, in standard deviations.
_MAX_BATCH_CELLS = 2**19
_MIN_DECISION_MARGIN = 1e-9  # Below this margin, scikit-learn may predict another class.


def solve_ridge(gram: np.ndarray, Xy: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """Return ridge coefficients of shape (row sets, alphas, features, targets)."""
    if len(alphas) >= _MIN_ALPHAS_FOR_EIGH:
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        shifted = eigenvalues[:, None, :] + alphas[:, None]
        if (shifted[:, :, 0] * _MAX_CONDITION_NUMBER > shifted[:, :, -1]).all():
            rotated = (eigenvectors.transpose(0, 2, 1) @ Xy)[:, None] / shifted[..., None]
            flat = eigenvectors @ rotated.transpose(0, 2, 1, 3).reshape(*gram.shape[:2], -1)
            return flat.reshape(*gram.shape[:2], len(alphas), -1).transpose(0, 2, 1, 3)
    # Unlike the eigendecomposition, elimination is accurate for columns of very different scales.
    return np.stack([_solve_normal_equations(gram, Xy, alpha) for alpha in alphas], axis=1)


def _solve_normal_equations(gram: np.ndarray, Xy: np.ndarray, alpha: float) -> np.ndarray:
    system = gram + alpha * np.eye(gram.shape[1])
    diagonal = np.diagonal(system, axis1=1, axis2=2)
    try:
        # `alpha` often bounds the condition number. Otherwise the Cholesky pivots measure collinearity.
        is_stable = alpha * _MAX_CONDITION_NUMBER > diagonal.max(axis=1)
        if not is_stable.all():
            pivots = np.diagonal(np.linalg.cholesky(system), axis1=1, axis2=2)
            is_stable = (pivots**2 * _MAX_CONDITION_NUMBER > diagonal).all(axis=1)
        return np.where(is_stable[:, None, None], np.linalg.solve(system, Xy), np.nan)
    except np.linalg.LinAlgError:
        return np.full_like(Xy, np.nan)


def solve_least_squares(gram: np.ndarray, Xy: np.ndarray, rcond: float) -> np.ndarray:
    """Return least-squares coefficients, or NaN where the Gram matrix is nearly rank-deficient.

    `LinearRegression` drops singular values below `rcond` times the largest, which this does not reproduce.
    """
    eigenvalues = np.linalg.eigvalsh(gram)
    is_full_rank = eigenvalues[:, 0] > eigenvalues[:, -1] * max(100 * rcond**2, 1e-12)
    return np.where(is_full_rank[:, None, None], _solve_normal_equations(gram, Xy, 0), np.nan)


def solve_elastic_net(
    gram: np.ndarray,
    Xy: np.ndarray,
    y_sum_of_squares: float,
    weight: float,
    candidates: Sequence[Mapping[str, Any]],
) -> np.ndarray:
    """Return elastic net coefficients of shape (candidates, features, targets) for one row set.

    Each fit is initialized at zero, as in scikit-learn, because a warm start would converge to a different
    solution within the tolerance.
    """
    from sklearn.linear_model import enet_path

    # The solver reads only the shape of X and the norm of y, so one row can represent the mean of all.
    X, y = np.zeros((1, len(gram))), np.sqrt([y_sum_of_squares / weight])
    gram, Xy = np.ascontiguousarray(gram / weight), np.ascontiguousarray(Xy[:, 0] / weight)
    rng = np.random.RandomState(0)  # Unused by cyclic descent, but slow to create in every call.
    with config_context(skip_parameter_validation=True):
        paths = [
            enet_path(
                X, y, alphas=[params["alpha"]], l1_ratio=params.get("l1_ratio", 1.0), precompute=gram, Xy=Xy,
                positive=params["positive"], tol=params["tol"], max_iter=params["max_iter"],
                check_input=False, random_state=rng,
            )
            for params in candidates
        ]  # fmt: skip
    return np.array([coefficients for _, coefficients, _ in paths])


class LinearModelBatch:
    """One linear model per step and row set, with the scaler absorbed into the coefficients."""

    def __init__(
        self, batch: MomentsBatch, steps: list[PipelineStep], scaler: Any, width: int, *, is_classifier: bool
    ) -> None:
        weight, mean, products = batch.moments
        shift, scale, is_stable = _compute_scaler_params(batch, scaler, width)
        if not steps[0].params["fit_intercept"]:
            origin = np.hstack([shift, np.zeros_like(mean[:, width:])])
            deviations = mean - origin
            mean = origin
            products = products + weight[:, None, None] * deviations[:, :, None] * deviations[:, None, :]
        gram = products[:, :width, :width] / (scale[:, :, None] * scale[:, None, :])
        Xy = products[:, :width, width:] / scale[:, :, None]
        candidates = [step.params for step in steps]
        if uses_coordinate_descent(steps[0]):
            problems = zip(gram, Xy, products[:, -1, -1], weight, strict=True)
            solutions = np.array([solve_elastic_net(*problem, candidates) for problem in problems])
        elif "alpha" in candidates[0]:
            solutions = solve_ridge(gram, Xy, np.array([params["alpha"] for params in candidates], float))
        else:
            solutions = np.stack(
                [solve_least_squares(gram, Xy, params["tol"]) for params in candidates], axis=1
            )
        # Shape: (row sets, steps, targets, features).
        scaled = solutions.reshape(len(gram), len(steps), *Xy.shape[1:]).mT
        self._coefficients = scaled / scale[:, None, None, :]
        self._is_exact = (np.isfinite(self._coefficients).all(axis=(2, 3)) & is_stable[:, None]).tolist()
        self._X_offset, self._y_offset = mean[:, :width], mean[:, width:, None]
        self._is_classifier = is_classifier
        squares = np.diagonal(products, axis1=1, axis2=2)[:, :width]
        self._needs_centering = (
            (weight[:, None] * self._X_offset**2 > _CENTERING_THRESHOLD**2 * squares).any(axis=1).tolist()
        )

    def iter_outputs(
        self, batch_index: int, test_sets: list[np.ndarray], step_indices: Sequence[int]
    ) -> Iterator[tuple[int, list[ModelOutputs]]]:
        """Yield (step index, outputs per test set) for the exact fits on the row set `batch_index`."""
        exact_indices = [step_index for step_index in step_indices if self._is_exact[batch_index][step_index]]
        y_offset = self._y_offset[batch_index]
        X_offset, needs_centering = self._X_offset[batch_index], self._needs_centering[batch_index]
        # Near the origin, adjusting the intercept is accurate enough, and saves a pass over the rows.
        centered = [(X - X_offset).T if needs_centering else X.T for X in test_sets]
        chunk_size = max(1, _PREDICTION_BATCH_BYTES // (8 * len(y_offset) * len(test_sets[0])))
        for start in range(0, len(exact_indices), chunk_size):
            chunk_indices = exact_indices[start : start + chunk_size]
            flat = self._coefficients[batch_index].take(chunk_indices, axis=0).reshape(-1, len(centered[0]))
            intercepts = (
                y_offset
                if needs_centering
                else y_offset - (flat @ X_offset).reshape(len(chunk_indices), -1, 1)
            )
            values = [
                (flat @ X).reshape(len(chunk_indices), len(y_offset), -1) + intercepts for X in centered
            ]
            for row, step_index in enumerate(chunk_indices):
                yield step_index, [self._make_outputs(test_values[row]) for test_values in values]

    def predict_subsets(
        self, step_index: int, batch_indices: np.ndarray, X_subsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return predictions of shape (fits, targets, rows), and a mask of the fits that are exact.

        `X_subsets` has shape (fits, features, rows).
        """
        centered = X_subsets - self._X_offset[batch_indices, :, None]
        # Unlike a matrix product, einsum gives identical results for identical rows.
        values = np.einsum("atf,afr->atr", self._coefficients[batch_indices, step_index], centered)
        is_exact = np.array([self._is_exact[index][step_index] for index in batch_indices], bool)
        return values + self._y_offset[batch_indices], is_exact

    def _make_outputs(self, values: np.ndarray) -> ModelOutputs:
        if self._is_classifier:
            return make_outputs_from_decision(values[0] if len(values) == 1 else values.T)
        return ModelOutputs(values[0])


def _compute_scaler_params(
    batch: MomentsBatch, scaler: Any, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the shift and scale of `scaler`, and a mask of the row sets where both are stable."""
    total_weight, mean = batch.moments.weight[:, None], batch.moments.mean[:, :width]
    variance = np.diagonal(batch.moments.cross_products, axis1=1, axis2=2)[:, :width] / np.where(
        total_weight, total_weight, 1
    )
    # A variance within the mean's rounding error marks a constant column, which is not scaled.
    rounding = np.square(total_weight * mean * np.finfo(float).eps)
    is_ambiguous = (variance > rounding / 4) & (variance < np.maximum(4 * rounding, 1e-16 * mean**2))
    shift = mean if scaler is not None and scaler.with_mean else np.zeros_like(mean)
    with_std = scaler is not None and scaler.with_std
    scale = np.where(variance > rounding, np.sqrt(np.abs(variance)), 1) if with_std else np.ones_like(mean)
    return shift, scale, ~is_ambiguous.any(axis=1) & (batch.moments.weight > 0)


def uses_coordinate_descent(step: PipelineStep) -> bool:
    return "selection" in step.params


def solve_linear_subsets(
    steps: list[PipelineStep], subsets: SubsetBatch, total_moments: Moments
) -> Iterator[SubsetOutputs]:
    """Yield the outputs of `steps` on the column subsets, given the moments of all columns."""
    fold_data = subsets.fold_data
    test_sets = [to_float64_array(X_test) for X_test in fold_data.test_sets]
    is_classifier = len(fold_data.training_classes) > 0
    for subset_indices, columns in _group_subsets_by_width(subsets, max(map(len, test_sets))):
        moments = _select_column_moments(total_moments, columns, subsets.column_masks.shape[1])
        models = LinearModelBatch(
            MomentsBatch([], moments), steps, None, columns.shape[1], is_classifier=is_classifier
        )
        for test_index, X in enumerate(test_sets):
            batch_indices = np.flatnonzero(np.isin(subset_indices, subsets.requested_subsets[test_index]))
            X_subsets = X.T[columns[batch_indices]]
            for step_index, step in enumerate(steps):
                values, is_exact = models.predict_subsets(step_index, batch_indices, X_subsets)
                if is_classifier:
                    is_exact &= compute_decision_margin(values).min(axis=1) > _MIN_DECISION_MARGIN
                    is_exact &= subsets.needs_only_predict or _is_ranking_stable(values[:, 0], X_subsets)
                flat = values[is_exact].mT.reshape(-1, values.shape[1])
                flat = flat[:, 0] if flat.shape[1] == 1 else flat
                yield SubsetOutputs(
                    step,
                    test_index,
                    subset_indices[batch_indices[is_exact]],
                    make_outputs_from_decision(flat) if is_classifier else ModelOutputs(flat),
                )


def _group_subsets_by_width(
    subsets: SubsetBatch, test_row_count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (subset indices, column indices) for batches of subsets with the same column count."""
    widths = subsets.column_masks.sum(axis=1)
    for width in np.unique(widths[(widths > 0) & (widths < len(subsets.fold_data.y_encoded))]):
        same_width = np.flatnonzero(widths == width)
        batch_size = max(1, _MAX_BATCH_CELLS // ((width + 1) * (width + test_row_count)))
        for subset_indices in np.split(same_width, range(batch_size, len(same_width), batch_size)):
            yield (
                subset_indices,
                subsets.column_masks[subset_indices].nonzero()[1].reshape(len(subset_indices), width),
            )


def _select_column_moments(total: Moments, columns: np.ndarray, width: int) -> Moments:
    targets = np.tile(np.arange(width, total.mean.shape[1]), (len(columns), 1))
    indices = np.hstack([columns, targets])
    products = total.cross_products[0][indices[:, :, None], indices[:, None, :]]
    return Moments(total.weight.repeat(len(indices)), total.mean[0][indices], products)


def _is_ranking_stable(decisions: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return, for each subset, whether all near-ties in `decisions` are between identical rows."""
    order = decisions.argsort(axis=1)
    is_close = np.diff(np.take_along_axis(decisions, order, 1)) <= _MIN_DECISION_MARGIN
    rows_differ = np.diff(np.take_along_axis(columns, order[:, None], 2)).any(axis=1)
    return (is_close & rows_differ).sum(axis=1) == 0
