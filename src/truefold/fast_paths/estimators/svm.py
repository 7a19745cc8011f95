"""Share one kernel matrix among the SVM fits for every C and epsilon."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.utils.class_weight import compute_class_weight

from truefold.core import dataframes
from truefold.engine.fast_path import (
    FastPath,
    FastPathNotApplicable,
    StepOutput,
    is_nonnegative_number,
    is_positive_integer,
)
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.fast_paths.arrays import to_float64_array
from truefold.fast_paths.kernels import (
    KERNEL_TYPES,
    RADIAL,
    SVMKernel,
    compute_test_pairwise_terms,
    compute_train_pairwise_terms,
)

# In squared rows times candidates. Below this, loading the compiled solver costs more than it saves.
_MIN_WORK_FOR_COMPILED_SOLVER = 4e6
_MAX_KERNEL_CELLS = 2**22  # For a full kernel matrix, including the test rows.
_SAMPLE_SIZE = 100  # Rows used to estimate the fraction of support vectors.
_MAX_KERNEL_VALUE = 1e30  # libsvm stores the kernel in single precision.

StepsByKernel = dict[SVMKernel, list[PipelineStep]]


class SVMFastPath(FastPath):
    name = "one kernel"
    estimator_classes = tuple(f"sklearn.svm.{name}" for name in ("SVC", "SVR", "NuSVC", "NuSVR"))
    varying_params = frozenset({"C", "epsilon", "gamma", "nu"})
    supported_params = frozenset(
        {"cache_size", "class_weight", "coef0", "degree", "kernel", "random_state", "shrinking", "tol"}
    )
    releases_gil = True

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        params = step.params
        if not isinstance(params["kernel"], str) or params["kernel"] not in KERNEL_TYPES:
            return "its kernel is not supported"
        positive_params = [params.get(name, 1) for name in ("C", "nu", "tol", "cache_size")]
        is_valid = (
            all(is_nonnegative_number(value) and value > 0 for value in positive_params)
            and params.get("nu", 1) <= 1
            and is_nonnegative_number(params.get("epsilon", 0))
            and (is_nonnegative_number(params["gamma"]) or params["gamma"] in ("scale", "auto"))
            and isinstance(params["coef0"], Real)
            and is_nonnegative_number(abs(params["coef0"]))
            and is_positive_integer(params["degree"])
            and isinstance(params["shrinking"], bool)
        )
        return None if is_valid else "its parameter values are not supported"

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        X, *test_sets = (
            np.ascontiguousarray(to_float64_array(_cast_to_float64(features)))
            for features in (fold_data.X, *fold_data.test_sets)
        )
        variance, max_squared_norm = X.var(), np.vecdot(X, X).max()
        steps_by_kernel: StepsByKernel = {}
        for step in sorted(steps, key=lambda step: step.params.get("C", 1)):
            kernel = SVMKernel.from_params(step.params, X.shape[1], variance)
            steps_by_kernel.setdefault(kernel, []).append(step)
        if not all(
            max(max_squared_norm, kernel.compute_upper_bound(max_squared_norm)) < _MAX_KERNEL_VALUE
            for kernel in steps_by_kernel
        ):
            raise FastPathNotApplicable("the kernel's values are too large")
        is_classifier = "class_weight" in steps[0].params
        if is_classifier != bool(fold_data.dataset.n_classes) or len(fold_data.training_classes) == 1:
            raise FastPathNotApplicable("the target type does not match the model")
        target = fold_data.labels if is_classifier else fold_data.y_encoded.astype(float)
        weights = np.ones(len(X)) if fold_data.weights is None else fold_data.weights.astype(float)
        class_weights = _compute_class_weights(steps[0], fold_data) if is_classifier else None
        has_weight = weights > 0  # libsvm drops rows with zero weight.
        if not has_weight.any() or (
            is_classifier and len(np.unique(target[has_weight])) < len(fold_data.training_classes)
        ):
            raise FastPathNotApplicable("a class has no weight")
        problem = X[has_weight], target[has_weight], weights[has_weight], class_weights
        if "nu" not in steps[0].params and len(X) ** 2 * len(steps) >= _MIN_WORK_FOR_COMPILED_SOLVER:
            from truefold.fast_paths.reimplemented import svm_models

            if svm_models.verify_solver():
                params_by_kernel = {
                    kernel: [step.params for step in group] for kernel, group in steps_by_kernel.items()
                }
                decisions = svm_models.compute_decision_values(
                    *problem, params_by_kernel, np.concatenate(test_sets)
                )
                split_indices = np.cumsum([len(X_test) for X_test in test_sets[:-1]], dtype=int)
                ordered_steps = (step for group in steps_by_kernel.values() for step in group)
                n_classes = len(fold_data.training_classes)
                for step, values in zip(ordered_steps, decisions, strict=True):
                    yield step, [_make_outputs(part, n_classes) for part in np.split(values, split_indices)]
                return
        yield from _solve_with_libsvm(*problem, steps_by_kernel, test_sets)


def _cast_to_float64(X: dataframes.Features) -> dataframes.Features:
    """Convert a float32 array to float64, as scikit-learn does for libsvm."""
    return X.astype(float) if isinstance(X, np.ndarray) and X.dtype == np.float32 else X


def _compute_class_weights(step: PipelineStep, fold_data: FoldData) -> np.ndarray:
    if step.params["class_weight"] is None:
        return np.ones(len(fold_data.training_classes))
    assert fold_data.dataset.classes is not None
    classes = fold_data.dataset.classes[fold_data.training_classes]
    weights = compute_class_weight(step.params["class_weight"], classes=classes, y=classes[fold_data.labels])
    if not all(is_nonnegative_number(weight) and weight > 0 for weight in weights):
        raise FastPathNotApplicable("a class has no weight")
    return weights


def _solve_with_libsvm(
    X: np.ndarray, target: np.ndarray, weights: np.ndarray, class_weights: np.ndarray | None,
    steps_by_kernel: StepsByKernel, test_sets: list[np.ndarray],
) -> Iterator[StepOutput]:  # fmt: skip
    """Fit each step with libsvm on a shared, precomputed kernel matrix."""
    if len(X) * (len(X) + sum(map(len, test_sets))) > _MAX_KERNEL_CELLS:
        raise FastPathNotApplicable("the kernel matrix would be too large")
    if len(X) > 2 * _SAMPLE_SIZE and _estimate_kernel_row_reuse(X, target, steps_by_kernel) < 2:
        raise FastPathNotApplicable("a full kernel matrix would be slower with so few support vectors")
    radial = next(iter(steps_by_kernel)).kernel_type == RADIAL
    pairwise_terms = [
        compute_train_pairwise_terms(X, radial=radial),
        *(compute_test_pairwise_terms(X_test, X, radial=radial) for X_test in test_sets),
    ]
    overrides: dict[str, Any] = {"kernel": "precomputed"}
    if class_weights is not None:
        overrides["class_weight"] = dict(enumerate(class_weights))
    for kernel, steps in steps_by_kernel.items():
        train_kernel, *test_kernels = map(kernel.evaluate, pairwise_terms)
        for step in steps:
            with config_context(assume_finite=True, skip_parameter_validation=True):
                model = type(step.estimator)(**{**step.params, **overrides}).fit(
                    train_kernel, target, weights
                )
            methods = [getattr(model, name, None) for name in ModelOutputs._fields]
            yield (
                step,
                [
                    ModelOutputs(*(method and partial(method, test_kernel) for method in methods))
                    for test_kernel in test_kernels
                ],
            )


def _estimate_kernel_row_reuse(X: np.ndarray, target: np.ndarray, steps_by_kernel: StepsByKernel) -> float:
    """Estimate the mean number of fits in `steps_by_kernel` in which a row of `X` is a support vector."""
    steps = [step for group in steps_by_kernel.values() for step in group]
    sample = np.argsort(target)[np.linspace(0, len(X) - 1, _SAMPLE_SIZE, dtype=int)]
    median_step = steps[len(steps) // 2]
    if "nu" in median_step.params:
        return sum(step.params["nu"] for step in steps)
    unweighted = {"class_weight": None} if "class_weight" in median_step.params else {}
    model = type(median_step.estimator)(**{**median_step.params, **unweighted}).fit(X[sample], target[sample])
    return len(steps) * len(model.support_) / _SAMPLE_SIZE


def _make_outputs(values: np.ndarray, n_classes: int) -> ModelOutputs:
    """Convert libsvm's one-vs-one decision `values`, or its regression values, to scikit-learn's outputs."""
    if not n_classes:
        return ModelOutputs(values[:, 0])
    if n_classes == 2:
        return ModelOutputs((values[:, 0] <= 0).astype(int), None, -values[:, 0])
    first, second = np.eye(n_classes)[np.transpose(list(combinations(range(n_classes), 2)))]

    def count_votes(first_wins: np.ndarray) -> np.ndarray:
        return first_wins @ (first - second) + second.sum(axis=0)

    def compute_ovr_decision() -> np.ndarray:
        confidence = values @ (first - second)
        return count_votes(values >= 0) + confidence / (3 * (np.abs(confidence) + 1))

    return ModelOutputs(lambda: count_votes(values > 0).argmax(axis=1), None, compute_ovr_decision)


FAST_PATHS = (SVMFastPath(),)
