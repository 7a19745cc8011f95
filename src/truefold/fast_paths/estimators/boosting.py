"""Derive every iteration count of scikit-learn's gradient boosting from the stages of the longest fit."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.class_weight import compute_sample_weight

from truefold.core import dataframes
from truefold.engine.fast_path import FastPath, FastPathNotApplicable, StepOutput, is_positive_integer
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.fast_paths.arrays import (
    encode_predictions,
    fit_reference_estimator,
    iter_stages_at_sizes,
    make_outputs_from_logits,
)
from truefold.fast_paths.reimplemented import compilation, histogram

_SECONDS_PER_LEAF, _SECONDS_PER_CELL = 6e-5, 5e-9  # Estimated cost of one tree in scikit-learn.
_MAX_ABS_VALUE = 1e30


class StagedBoostingFastPath(FastPath):
    """Early stopping depends only on past iterations, so a shorter fit is a prefix of the longest."""

    name = "staged predictions"
    supported_params: ClassVar[frozenset[str] | None] = None
    iteration_param: ClassVar[str]

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        is_valid = is_positive_integer(step.params[self.iteration_param])
        return None if is_valid else f"its {self.iteration_param} is not a positive integer"

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        steps = sorted(steps, key=lambda step: step.params[self.iteration_param])
        outputs_by_test_set = self._compute_staged_outputs(
            steps[-1], fold_data, [step.params[self.iteration_param] for step in steps]
        )
        return ((step, outputs) for step, *outputs in zip(steps, *outputs_by_test_set, strict=True))

    def _compute_staged_outputs(
        self, largest_step: PipelineStep, fold_data: FoldData, sizes: list[int]
    ) -> list[list[ModelOutputs]]:
        """Return the outputs at each of `sizes`, for each test set."""
        model = fit_reference_estimator(largest_step, fold_data)
        return [_make_staged_outputs(model, X, sizes) for X in fold_data.test_sets]


class GradientBoostingFastPath(StagedBoostingFastPath):
    estimator_classes = (
        "sklearn.ensemble.GradientBoostingClassifier",
        "sklearn.ensemble.GradientBoostingRegressor",
    )
    iteration_param = "n_estimators"
    varying_params = frozenset({iteration_param})


class HistGradientBoostingFastPath(StagedBoostingFastPath):
    estimator_classes = (
        "sklearn.ensemble.HistGradientBoostingClassifier",
        "sklearn.ensemble.HistGradientBoostingRegressor",
    )
    iteration_param = "max_iter"
    varying_params = frozenset({iteration_param})


class CompiledHistGradientBoostingFastPath(HistGradientBoostingFastPath):
    """Grows the trees with compiled code for `supported_params`, which is faster even for one candidate."""

    supported_params = frozenset({
        "class_weight", "early_stopping", "l2_regularization", "learning_rate", "max_bins", "max_depth",
        "max_leaf_nodes", "min_samples_leaf", "random_state",
    })  # fmt: skip
    min_group_size = 1
    releases_gil = True

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        early_stopping = step.params["early_stopping"]
        is_supported = (early_stopping is False or early_stopping == "auto") and histogram.has_valid_params(
            step.params
        )
        return (
            super().get_unsupported_reason(step) if is_supported else "its parameter values are not supported"
        )

    def _compute_staged_outputs(
        self, largest_step: PipelineStep, fold_data: FoldData, sizes: list[int]
    ) -> list[list[ModelOutputs]]:
        staged_predictions = _try_compiled_grower(largest_step, fold_data, sizes)
        if staged_predictions is None:
            if len(sizes) == 1:
                raise FastPathNotApplicable("there is no work to share")
            return super()._compute_staged_outputs(largest_step, fold_data, sizes)
        split_indices = np.cumsum([dataframes.count_rows(X) for X in fold_data.test_sets])[:-1]
        by_size = [
            np.split(raw.copy(), split_indices) for raw in iter_stages_at_sizes(staged_predictions, sizes)
        ]
        make_outputs = make_outputs_from_logits if len(fold_data.training_classes) else ModelOutputs
        return [list(map(make_outputs, test_predictions)) for test_predictions in zip(*by_size, strict=True)]


def _try_compiled_grower(
    step: PipelineStep, fold_data: FoldData, sizes: list[int]
) -> Iterator[np.ndarray] | None:
    """Return the raw test predictions of each iteration, or None if the compiled grower does not apply."""
    estimator_class: Any = type(step.estimator)
    params, n_classes, row_count = step.params, len(fold_data.training_classes), len(fold_data.y_encoded)
    matrices = fold_data.X, *fold_data.test_sets
    if fold_data.validation_rows is not None:
        return None
    if (
        n_classes == 1
        or is_classifier(step.estimator) != bool(n_classes)
        or not all(map(_is_dense_numeric, matrices))
    ):
        return None
    column_count = dataframes.count_columns(fold_data.X)
    tree_count = sizes[-1] * (n_classes if n_classes > 2 else 1)
    if not histogram.can_use_grower(params, row_count, column_count):
        return None
    seconds = tree_count * (
        _SECONDS_PER_LEAF * histogram.compute_max_leaves(params, row_count)
        + _SECONDS_PER_CELL * row_count * column_count
    )
    if not compilation.should_load_compiled_module("histogram_grower", seconds, sizes):
        return None
    X = np.vstack(matrices, dtype=float)
    y, weights = fold_data.labels if n_classes else fold_data.y_encoded, fold_data.weights
    if params.get("class_weight") is not None:
        class_weights = compute_sample_weight(params["class_weight"], y.astype(float))
        weights = class_weights if weights is None else weights * class_weights
    is_weighted = weights is not None
    if _has_supported_values(X, y, weights) and histogram.verify_grower(
        estimator_class, min(n_classes, 3), weighted=is_weighted
    ):
        return histogram.iter_raw_predictions(params, X, y, weights, n_classes)
    return None


def _has_supported_values(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> bool:
    """Return whether no column is all NaN, no weight is negative, and all magnitudes are below the limit."""
    is_missing = np.isnan(X[: len(y)])
    if (is_missing if weights is None else is_missing[weights > 0]).all(axis=0).any():
        return False
    max_abs_value = max(np.nanmax(X), -np.nanmin(X), np.abs(y).max())
    return bool(max_abs_value < _MAX_ABS_VALUE and (weights is None or weights.min() >= 0))


def _is_dense_numeric(X: dataframes.Features) -> bool:
    """Return whether `X` is a dense numeric matrix without categorical columns."""
    if isinstance(X, pd.DataFrame):
        has_valid_names = len({type(name) for name in X.columns}) == 1 and X.columns.is_unique
        return has_valid_names and all(
            isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes
        )
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf" and X.size > 0


def _make_staged_outputs(model: Any, X: dataframes.Features, sizes: list[int]) -> list[ModelOutputs]:
    @cache
    def predict_stages(method: str) -> list[np.ndarray]:
        return list(iter_stages_at_sizes(getattr(model, f"staged_{method}")(X), sizes))

    def get_output(method: str, size_index: int) -> np.ndarray:
        values = predict_stages(method)[size_index]
        return encode_predictions(model, values) if method == "predict" else values

    return [
        ModelOutputs(
            *(
                partial(get_output, name, size_index) if hasattr(model, name) else None
                for name in ModelOutputs._fields
            )
        )
        for size_index in range(len(sizes))
    ]


FAST_PATHS = (
    GradientBoostingFastPath(),
    CompiledHistGradientBoostingFastPath(),
    HistGradientBoostingFastPath(),
)
