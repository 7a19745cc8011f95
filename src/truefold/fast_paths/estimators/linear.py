"""Solve least squares, ridge, lasso and elastic net, optionally scaled, from shared cross-products."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from truefold.core.dataset import Dataset
from truefold.engine.fast_path import (
    FastPath,
    FastPathNotApplicable,
    StepOutput,
    SubsetBatch,
    SubsetOutputs,
    is_nonnegative_number,
    is_positive_integer,
)
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineSpec, PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.engine.tasks import FitTask
from truefold.fast_paths.arrays import to_float64_array
from truefold.fast_paths.gram import LinearModelBatch, solve_linear_subsets, uses_coordinate_descent
from truefold.fast_paths.moments import Moments, MomentsBatch, compute_moments, iter_training_moments
from truefold.fast_paths.reimplemented.transformer_chain import is_nan_only_imputer

_MAX_COLUMNS = 2_000
_MAX_CACHED_TEST_SETS, _MAX_CACHED_BYTES = 10, 2**26


class LinearModelFastPath(FastPath):
    name = "shared cross-products"
    estimator_classes = tuple(
        f"sklearn.linear_model.{name}"
        for name in ("LinearRegression", "Ridge", "RidgeClassifier", "Lasso", "ElasticNet")
    )
    varying_params = frozenset({"alpha", "l1_ratio", "max_iter", "tol"})
    supported_params = frozenset(
        {"copy_X", "fit_intercept", "n_jobs", "positive", "precompute", "random_state", "solver"}
    )
    releases_gil = True

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        params, is_iterative = step.params, uses_coordinate_descent(step)
        if params.get("solver", "auto") not in ("auto", "cholesky", "svd"):
            return "its solver is iterative"
        if not isinstance(params["fit_intercept"], bool) or not isinstance(
            params.get("precompute", True), bool
        ):
            return "its parameter values are not supported"
        if params["positive"] and not is_iterative:
            return "its positive is set"
        l1_ratio, max_iter = params.get("l1_ratio", 1), params.get("max_iter")
        is_valid = (
            is_nonnegative_number(params.get("alpha", 0))
            and is_nonnegative_number(l1_ratio)
            and l1_ratio <= 1
            and is_nonnegative_number(params["tol"])
        )
        if not is_valid or not (is_positive_integer(max_iter) or (max_iter is None and not is_iterative)):
            return "its alpha, l1_ratio, tol or max_iter is not supported"
        return "it has no L1 penalty" if is_iterative and not params["alpha"] * l1_ratio else None

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        X = to_float64_array(fold_data.X)
        test_sets = [to_float64_array(X_test) for X_test in fold_data.test_sets]
        if X.shape[1] > len(X):
            raise FastPathNotApplicable("there are more columns than rows")
        moments = _compute_fold_moments(X, fold_data)
        models = LinearModelBatch(
            MomentsBatch([0], moments),
            steps,
            None,
            X.shape[1],
            is_classifier=len(fold_data.training_classes) > 0,
        )
        yield from (
            (steps[step_index], outputs)
            for step_index, outputs in models.iter_outputs(0, test_sets, range(len(steps)))
        )

    def compute_subset_outputs(
        self, steps: list[PipelineStep], subsets: SubsetBatch
    ) -> Iterator[SubsetOutputs]:
        X = to_float64_array(subsets.fold_data.X)
        constant_is_intercept = not (subsets.drops_columns or steps[0].params["fit_intercept"])
        if not constant_is_intercept and X.shape[1] <= _MAX_COLUMNS:
            yield from solve_linear_subsets(steps, subsets, _compute_fold_moments(X, subsets.fold_data))

    def compute_fold_outputs(
        self, dataset: Dataset, tasks: list[FitTask], specs: list[PipelineSpec]
    ) -> Iterator[tuple[FitTask, PipelineSpec, Sequence[ModelOutputs]]]:
        specs_by_key: dict[Any, list[PipelineSpec]] = {}
        for spec in specs:
            *transformers, final_step = spec.steps
            active_steps = tuple(
                step for step in transformers if not (step.is_skipped or is_nan_only_imputer(step.estimator))
            )
            if len(active_steps) <= 1 and all(
                type(step.estimator) is StandardScaler for step in active_steps
            ):
                key = active_steps, type(final_step.estimator), final_step.params["fit_intercept"]
                specs_by_key.setdefault(key, []).append(spec)
        if not specs_by_key:
            return
        try:
            X = to_float64_array(dataset.features)
        except FastPathNotApplicable:
            return
        # Several training sets share each test set, so its rows are cached.
        take_rows = lru_cache(_MAX_CACHED_TEST_SETS if X.nbytes < _MAX_CACHED_BYTES else 0)(
            lambda index_bytes: X[np.frombuffer(index_bytes, np.intp)]
        )
        for (active_steps, *_), group_specs in specs_by_key.items():
            group_tasks = [task for task in tasks if any(spec in task.pending for spec in group_specs)]
            group_tasks = [task for task in group_tasks if _is_supported_task(task, dataset, X.shape[1])]
            Y = (
                _encode_ridge_targets(dataset.y_true, dataset.n_classes)
                if dataset.n_classes
                else dataset.y_true[:, None]
            )
            steps = [spec.steps[-1] for spec in group_specs]
            scaler = active_steps[0].estimator if active_steps else None
            for batch in iter_training_moments(
                X, Y, dataset.weights, [task.folds[0] for task in group_tasks]
            ):
                models = LinearModelBatch(
                    batch, steps, scaler, X.shape[1], is_classifier=dataset.n_classes > 0
                )
                for batch_index, task in enumerate(
                    group_tasks[task_index] for task_index in batch.fold_indices
                ):
                    requested_indices = [
                        spec_index for spec_index, spec in enumerate(group_specs) if spec in task.pending
                    ]
                    test_sets = [take_rows(fold.test.astype(np.intp).tobytes()) for fold in task.folds]
                    for spec_index, outputs in models.iter_outputs(batch_index, test_sets, requested_indices):
                        yield task, group_specs[spec_index], outputs


def _is_supported_task(task: FitTask, dataset: Dataset, column_count: int) -> bool:
    """Return whether the training set has at least `column_count` rows and contains every class."""
    fold = task.folds[0]
    return fold.n_train >= column_count and (
        dataset.n_classes <= 2 or len(np.unique(dataset.y_true[fold.train])) == dataset.n_classes
    )


def _compute_fold_moments(X: np.ndarray, fold_data: FoldData) -> Moments:
    Y = (
        _encode_ridge_targets(fold_data.labels, len(fold_data.training_classes))
        if len(fold_data.training_classes)
        else fold_data.y_encoded[:, None]
    )
    return compute_moments(X, Y, fold_data.weights)


def _encode_ridge_targets(labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the regression targets of RidgeClassifier: 1 for the row's class and -1 for the others."""
    return np.where(labels[:, None] == np.arange(n_classes == 2, n_classes), 1.0, -1.0)


FAST_PATHS = (LinearModelFastPath(),)
