"""Derive every `n_components` of PCA from one exact decomposition."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from truefold.core import dataframes
from truefold.engine.fast_path import FastPath, FastPathNotApplicable, StepOutput, is_positive_integer
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep
from truefold.fast_paths.arrays import to_float64_array


class PCAFastPath(FastPath):
    name = "one decomposition"
    estimator_classes = ("sklearn.decomposition.PCA",)
    varying_params = frozenset({"n_components"})
    supported_params = frozenset({"copy", "random_state", "svd_solver", "whiten"})

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        if step.params["svd_solver"] not in ("auto", "full", "covariance_eigh"):
            return "its solver is approximate"
        return (
            None
            if is_positive_integer(step.params["n_components"])
            else "its n_components is not a positive integer"
        )

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        row_count, column_count = to_float64_array(fold_data.X).shape
        exact_steps = [step for step in steps if _uses_exact_solver(step, row_count, column_count)]
        if len(exact_steps) < 2:
            raise FastPathNotApplicable("PCA uses its randomized solver at this size")
        transformed = fold_data.copy_data().apply_step(
            max(exact_steps, key=lambda step: step.params["n_components"])
        )
        for step in exact_steps:
            X, *test_sets = (
                _take_first_components(scores, step.params["n_components"])
                for scores in (transformed.X, *transformed.test_sets)
            )
            yield (
                step,
                replace(
                    transformed, X=X, y=dataframes.copy_features(transformed.y), test_sets=tuple(test_sets)
                ),
            )


def _uses_exact_solver(step: PipelineStep, row_count: int, column_count: int) -> bool:
    """Return whether PCA would use an exact solver, by the documented policy of svd_solver="auto"."""
    is_tall = column_count <= 1_000 and row_count >= 10 * column_count
    is_small = max(row_count, column_count) <= 500
    keeps_most_components = step.params["n_components"] >= 0.8 * min(row_count, column_count)
    return bool(step.params["svd_solver"] != "auto" or is_tall or is_small or keeps_most_components)


def _take_first_components(X: dataframes.Features, component_count: int) -> dataframes.Features:
    if isinstance(X, np.ndarray):
        return X[:, :component_count].copy(order="K")
    return dataframes.remove_columns(
        dataframes.copy_features(X), dataframes.get_column_names(X)[component_count:]
    )


FAST_PATHS = (PCAFastPath(),)
