"""Fit logistic regression for every C in one batch, with the same L-BFGS iterations as scikit-learn."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight

from truefold.core import dataframes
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
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.fast_paths.arrays import compute_decision_margin, make_outputs_from_logits, to_float64_array
from truefold.fast_paths.reimplemented.lbfgs import BatchedLogLoss, is_low_density, run_batched_lbfgs

_MAX_SUBSETS_PER_BATCH, _MAX_DECISION_VALUES = 64, 2**23
_MIN_DECISION_MARGIN = 1e-8  # Below this margin, scikit-learn may predict another class.
_TIE_TOLERANCE = 1e-12
_PROJECTION_COUNT = 16


class LogisticRegressionFastPath(FastPath):
    name = "descents in lockstep"
    estimator_classes = ("sklearn.linear_model.LogisticRegression",)
    varying_params = frozenset({"C", "max_iter", "tol"})
    supported_params = frozenset({"class_weight", "fit_intercept", "l1_ratio", "random_state"})
    min_group_size = 1

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        params = step.params
        if params["l1_ratio"] != 0:
            return "its l1_ratio is set"
        is_valid = (
            (params["C"] == np.inf or (is_nonnegative_number(params["C"]) and params["C"] > 0))
            and is_nonnegative_number(params["tol"])
            and is_positive_integer(params["max_iter"])
            and isinstance(params["fit_intercept"], bool)
        )
        return None if is_valid else "its parameter values are not supported"

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        loss = _make_loss(steps[0], fold_data, _validate_features(fold_data.X))
        test_sets = [_validate_features(X) for X in fold_data.test_sets]
        test_wrappers = [
            _LogisticTestSet(X_original, X, loss.output_count)
            for X_original, X in zip(fold_data.test_sets, test_sets, strict=True)
        ]
        designs = [loss.make_design_matrix(X) for X in test_sets]
        for step_index, coefficients, converged in run_batched_lbfgs(steps, loss):
            step = steps[step_index]
            decisions = [X @ coefficients.reshape(loss.output_count, -1).T for X in designs]
            min_margin = min(compute_decision_margin(decision).min() for decision in decisions)
            if not min_margin > _MIN_DECISION_MARGIN:
                continue
            if not converged:
                message = f"lbfgs failed to converge after {step.params['max_iter']} iteration(s)."
                warnings.warn(f"{message} Increase max_iter or scale the data.", ConvergenceWarning, 2)
            fit_reference = cache(lambda step=step: fold_data.copy_data().fit_final_step(step))
            yield (
                step,
                [
                    wrapper.make_outputs(decision, fit_reference)
                    for wrapper, decision in zip(test_wrappers, decisions, strict=True)
                ],
            )
        raise FastPathNotApplicable("the solver's result depends on rounding")

    def compute_subset_outputs(
        self, steps: list[PipelineStep], subsets: SubsetBatch
    ) -> Iterator[SubsetOutputs]:
        """Solve all subsets together, by fixing the coefficients of the dropped columns at zero."""
        if not subsets.drops_columns:
            return
        X, *test_sets = map(to_float64_array, (subsets.fold_data.X, *subsets.fold_data.test_sets))
        subset_indices = np.intersect1d(
            np.concatenate(subsets.requested_subsets), np.flatnonzero(subsets.column_masks.any(axis=1))
        )
        values_per_subset = len(X) * len(subsets.fold_data.training_classes)
        batch_size = int(np.clip(_MAX_DECISION_VALUES // values_per_subset, 1, _MAX_SUBSETS_PER_BATCH))
        for start in range(0, len(subset_indices), batch_size):
            for step in steps:
                yield from _solve_subsets(
                    step, subsets, subset_indices[start : start + batch_size], X, test_sets
                )


def _solve_subsets(
    step: PipelineStep,
    subsets: SubsetBatch,
    subset_indices: np.ndarray,
    X: np.ndarray,
    test_sets: list[np.ndarray],
) -> Iterator[SubsetOutputs]:
    is_used = subsets.column_masks[subset_indices].any(axis=0)
    loss = _make_loss(step, subsets.fold_data, X[:, is_used], keep_all_columns=True)
    intercept = np.ones((len(subset_indices), int(step.params["fit_intercept"])), bool)
    is_free = np.tile(
        np.hstack([subsets.column_masks[subset_indices][:, is_used], intercept]), loss.output_count
    )
    # A run that did not converge is left to the reference path, which emits the warning.
    coefficients_by_subset = {
        subset_indices[solution.step_index]: solution.point
        for solution in run_batched_lbfgs([step] * len(is_free), loss, is_free)
        if solution.converged
    }
    for test_index, X_test in enumerate(test_sets):
        design, decisions_by_subset = loss.make_design_matrix(X_test[:, is_used]), {}
        for subset_index in np.intersect1d(
            list(coefficients_by_subset), subsets.requested_subsets[test_index]
        ).astype(int):
            # Unlike a matrix product, einsum gives identical results for identical rows.
            decisions = np.einsum(
                "rf,of->ro", design, coefficients_by_subset[subset_index].reshape(loss.output_count, -1)
            )
            X_subset = X_test.compress(subsets.column_masks[subset_index], axis=1)
            is_ranking_stable = subsets.needs_only_predict or _LogisticTestSet(
                X_subset, X_subset, loss.output_count
            ).is_ranking_stable(decisions[:, 0])
            if is_ranking_stable and compute_decision_margin(decisions).min() > _MIN_DECISION_MARGIN:
                decisions_by_subset[subset_index] = decisions
        if decisions_by_subset:
            yield SubsetOutputs(
                step,
                test_index,
                np.array(list(decisions_by_subset)),
                make_outputs_from_logits(np.vstack(list(decisions_by_subset.values()))),
            )


def _make_loss(
    step: PipelineStep, fold_data: FoldData, X: Any, *, keep_all_columns: bool = False
) -> BatchedLogLoss:
    if len(fold_data.training_classes) < 2:
        raise FastPathNotApplicable("the training set has fewer than two classes")
    if not (keep_all_columns or sparse.issparse(X)) and is_low_density(X):  # Typical of one-hot columns.
        X = sparse.csr_array(X)
    return BatchedLogLoss(
        X, fold_data.labels, _compute_sample_weights(step, fold_data), intercept=step.params["fit_intercept"]
    )


def _validate_features(X: dataframes.Features) -> Any:
    if not sparse.issparse(X):
        return to_float64_array(X)
    X_csr = sparse.csr_array(X)
    to_float64_array(X_csr.data[:, None])
    return X_csr


def _compute_sample_weights(step: PipelineStep, fold_data: FoldData) -> np.ndarray:
    weights = np.ones(len(fold_data.labels)) if fold_data.weights is None else fold_data.weights
    if (class_weight := step.params["class_weight"]) is not None:
        assert fold_data.dataset.classes is not None
        classes = fold_data.dataset.classes[fold_data.training_classes]
        class_weights = compute_class_weight(
            class_weight, classes=classes, y=classes[fold_data.labels], sample_weight=weights
        )
        weights = weights * class_weights[fold_data.labels]
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise FastPathNotApplicable("the weights are negative, infinite or all zero")
    return weights


class _LogisticTestSet:
    """A test set. If rounding could reorder its rows, ranking metrics use the reference estimator."""

    def __init__(self, X_original: dataframes.Features, X: Any, output_count: int) -> None:
        self._X_original, self._X, self._output_count = X_original, X, output_count

    def make_outputs(self, decisions: np.ndarray, fit_reference: Callable[[], Any]) -> ModelOutputs:
        outputs = make_outputs_from_logits(decisions)

        def get_ranking_output(method: str) -> np.ndarray:
            if not self.is_ranking_stable(decisions[:, 0]):
                return getattr(fit_reference(), method)(self._X_original)
            values = getattr(outputs, method)
            return values() if callable(values) else values

        # With two classes, ranking metrics use only decision_function.
        ranking_methods = ("decision_function", "predict_proba")[: 1 + (self._output_count > 1)]
        return outputs._replace(**{method: partial(get_ranking_output, method) for method in ranking_methods})

    def is_ranking_stable(self, values: np.ndarray) -> bool:
        """Return whether all near-ties in `values` are exact ties that scikit-learn would also produce."""
        order = values.argsort()
        tied = np.flatnonzero(np.diff(values[order]) <= _TIE_TOLERANCE)
        first, second = order[tied], order[tied + 1]
        return not len(tied) or (
            np.array_equal(values[first], values[second])
            and np.array_equal(self._random_projections[first], self._random_projections[second])
        )

    @cached_property
    def _random_projections(self) -> np.ndarray:
        """Random projections of the test rows.

        Two rows have equal projections if scikit-learn gives them equal decision values for any coefficients.
        """
        rng, shape = np.random.default_rng(0), (self._output_count, self._X.shape[1])
        return np.hstack(
            [self._X @ rng.random(shape).T for _ in range(-(-_PROJECTION_COUNT // self._output_count))]
        )


FAST_PATHS = (LogisticRegressionFastPath(),)
