"""Derive every `n_estimators` of a forest from the first trees of the largest."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.validation import check_array, validate_data

from truefold.core import dataframes
from truefold.engine.fast_path import FastPath, FastPathNotApplicable, StepOutput, is_positive_integer
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.fast_paths.arrays import fit_reference_estimator, iter_stages_at_sizes, make_outputs_from_proba
from truefold.fast_paths.reimplemented import compilation, forest

_MIN_TREES_FOR_REFERENCE_FIT = 10
_SECONDS_PER_TREE, _SECONDS_PER_CELL = 8e-4, 2e-7  # Estimated cost in scikit-learn.


class ForestFastPath(FastPath):
    name = "first trees of one forest"
    estimator_classes = tuple(
        f"sklearn.ensemble.{forest_type}{task}"
        for forest_type in ("RandomForest", "ExtraTrees")
        for task in ("Classifier", "Regressor")
    )
    varying_params = frozenset({"n_estimators"})
    supported_params = None
    min_group_size = 1
    releases_gil = True

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        return (
            None
            if is_positive_integer(step.params["n_estimators"])
            else "its n_estimators is not a positive integer"
        )

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        steps = sorted(steps, key=lambda step: step.params["n_estimators"])
        sizes = [step.params["n_estimators"] for step in steps]
        sums = _try_fast_tree_sums(steps[-1], fold_data, sizes)
        if sums is None:
            if len(steps) == 1:
                raise FastPathNotApplicable("there is no work to share")
            model = fit_reference_estimator(steps[-1], fold_data)
            X_test = _stack_test_sets(model, fold_data)
            sums = accumulate(forest.predict_tree(tree, X_test) for tree in model.estimators_)
        split_indices = np.cumsum([dataframes.count_rows(X) for X in fold_data.test_sets])[:-1]
        make_outputs = make_outputs_from_proba if len(fold_data.training_classes) else ModelOutputs
        for step, size, total in zip(steps, sizes, iter_stages_at_sizes(sums, sizes), strict=True):
            yield step, [make_outputs(predictions) for predictions in np.split(total / size, split_indices)]


def _try_fast_tree_sums(
    step: PipelineStep, fold_data: FoldData, sizes: list[int]
) -> Iterator[np.ndarray] | None:
    """Return the running sums of the trees' test predictions, or None if a full forest must be fitted.

    A reference forest of one tree validates the input, and the first sum must match its prediction.
    """
    params = step.params
    if (
        sizes[-1] < _MIN_TREES_FOR_REFERENCE_FIT
        or not isinstance(params["random_state"], int | np.integer)
        or params.get("class_weight") == "balanced_subsample"
        or (params["oob_score"] is not False and (params["oob_score"] is not True or not params["bootstrap"]))
    ):
        return None
    single_tree_forest = copy.copy(step.estimator)
    single_tree_forest.n_estimators, single_tree_forest.n_jobs, single_tree_forest.oob_score = 1, None, False
    reference_forest = fit_reference_estimator(replace(step, estimator=single_tree_forest), fold_data)
    X = check_array(fold_data.X, dtype=np.float32, accept_sparse="csc", ensure_all_finite=False)
    if sparse.issparse(X):
        X = X.sorted_indices()
    elif np.isnan(X).any():
        return None  # A tree detects missing values only with check_input=True.
    y = fold_data.labels if len(fold_data.training_classes) else fold_data.y_encoded
    forest_data = forest.ForestData(
        X,
        y,
        _compute_sample_weights(reference_forest, fold_data),
        _stack_test_sets(reference_forest, fold_data),
    )
    seconds = sizes[-1] * (
        _SECONDS_PER_TREE + _SECONDS_PER_CELL * len(y) * reference_forest.estimators_[0].max_features_
    )
    use_compiled = (
        compilation.should_load_compiled_module("forest_grower", seconds, sizes)
        and forest.can_use_grower(reference_forest, forest_data)
        and forest.verify_grower(reference_forest.__class__)
    )
    sums = (forest.iter_compiled_sums if use_compiled else forest.iter_sums_by_refitting)(
        reference_forest, forest_data, sizes[-1]
    )
    first_sum = next(sums)
    matches_reference = np.array_equal(
        first_sum, forest.predict_tree(reference_forest.estimators_[0], forest_data.X_test)
    )
    return chain([first_sum], sums) if matches_reference else None


def _compute_sample_weights(reference_forest: Any, fold_data: FoldData) -> np.ndarray | None:
    class_weight, labels = getattr(reference_forest, "class_weight", None), fold_data.labels
    if class_weight is None:
        return fold_data.weights
    if class_weight == "balanced":
        classes = np.arange(len(fold_data.training_classes))
        weights = compute_class_weight(
            class_weight, classes=classes, y=labels, sample_weight=fold_data.weights
        )[labels]
    else:
        weights = compute_sample_weight(class_weight, reference_forest.classes_[labels])
    return weights if fold_data.weights is None else fold_data.weights * weights


def _stack_test_sets(model: Any, fold_data: FoldData) -> Any:
    """Validate the test sets as the trees require, and stack them vertically."""
    ensure_finite = any(map(sparse.issparse, fold_data.test_sets)) or "allow-nan"
    matrices = [
        validate_data(
            model, X, reset=False, dtype=np.float32, accept_sparse="csr", ensure_all_finite=ensure_finite
        )
        for X in fold_data.test_sets
    ]
    return sparse.vstack(matrices, "csr") if any(map(sparse.issparse, matrices)) else np.vstack(matrices)


FAST_PATHS = (ForestFastPath(),)
