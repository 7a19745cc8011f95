"""One fold's data after some steps of a pipeline, and the reference path for fitting the next step."""

import copy
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.folds import Fold
from truefold.engine.fold_rows import InputSpec, select_rows
from truefold.engine.internal_cv import make_internal_cv_params
from truefold.engine.pipeline_spec import SELECT_STEP_NAME, PipelineStep
from truefold.estimators.column_restriction import restrict_columns
from truefold.estimators.early_stopping import configure_early_stopping
from truefold.estimators.labels import encode_label_params
from truefold.estimators.libraries import is_resampler
from truefold.estimators.weights import WeightRoute
from truefold.splits.nested import BoundSplitter
from truefold.steps import NumberedLabels


@dataclass(frozen=True, eq=False)
class FoldData:
    """The training set (`X`, `y`) and the test sets, as transformed by `fitted_steps`."""

    dataset: Dataset
    splitter: BoundSplitter
    X: dataframes.Features
    y: Any  # The original labels.
    y_encoded: np.ndarray
    weights: np.ndarray | None
    rows: np.ndarray | None  # Indices into the dataset. None after a resampling step.
    test_sets: tuple[dataframes.Features, ...]  # Followed by the validation set, if there is one.
    fitted_steps: tuple[tuple[str, Any], ...] = ()
    fast_path_names: tuple[str, ...] = ()  # The fast paths used so far.
    validation_rows: np.ndarray | None = None  # For early stopping. No step is fitted on them.

    @classmethod
    def from_fold(
        cls,
        dataset: Dataset,
        splitter: BoundSplitter,
        fold: Fold,
        test_rows: list[np.ndarray],
        input_spec: InputSpec | None = None,
    ) -> "FoldData":
        """Return the data of `fold` before the first step, with one test set for each of `test_rows`."""
        input_spec = input_spec or InputSpec()
        rows, validation_rows = select_rows(input_spec, fold.train, dataset, splitter)
        test_rows = test_rows if validation_rows is None else [*test_rows, validation_rows]
        X, *test_sets = (dataframes.take(dataset.features, indices) for indices in (rows, *test_rows))
        if input_spec.is_pairwise:
            X, *test_sets = (
                matrix.iloc[:, rows] if hasattr(matrix, "iloc") else matrix[:, rows]
                for matrix in (X, *test_sets)
            )
        weights = None if dataset.weights is None else dataset.weights[rows]
        y = dataframes.take(dataset.target, rows)
        return cls(
            dataset,
            splitter,
            X,
            y,
            dataset.y_true[rows],
            weights,
            rows,
            tuple(test_sets),
            validation_rows=validation_rows,
        )

    @property
    def depth(self) -> int:
        return len(self.fitted_steps)

    @cached_property
    def training_classes(self) -> np.ndarray:
        """The indices of the classes that occur in the training rows."""
        return np.flatnonzero(np.bincount(self.y_encoded)) if self.dataset.n_classes else np.empty(0, int)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each training row's class, as an index into `training_classes`."""
        return np.searchsorted(self.training_classes, self.y_encoded)

    def copy_data(self) -> "FoldData":
        """Copy the data for one branch of the step tree, because a step may modify its input in place."""
        X, y, *tests = (dataframes.copy_features(data) for data in (self.X, self.y, *self.test_sets))
        return replace(self, X=X, y=y, test_sets=tuple(tests))

    def apply_step(self, step: PipelineStep) -> "FoldData":
        """Fit the transformer or resampler `step` as `Pipeline` does, and return the transformed data."""
        if step.is_skipped:
            return replace(self, fitted_steps=(*self.fitted_steps, (step.name, step.estimator)))
        cv_params = make_internal_cv_params(step, self.rows, self.splitter)
        estimator = _clone_with_cv(step, cv_params)
        if self.depth and self.fitted_steps[0][0] == SELECT_STEP_NAME and step.droppable_columns:
            restrict_columns(estimator, dataframes.get_column_names(self.X))
        fitted_steps = (*self.fitted_steps, (step.name, estimator))
        if is_resampler(estimator):
            X, y = estimator.fit_resample(self.X, self.y)
            return replace(
                self, X=X, y=y, y_encoded=self.dataset.encode(y), rows=None, fitted_steps=fitted_steps
            )
        y = self.y
        if step.needs_encoded_labels and self.dataset.classes is not None:
            y = self.labels
            self._encode_label_params(estimator)
        with self._route_weights(step, estimator) as fit_params:
            if hasattr(estimator, "fit_transform"):
                X = estimator.fit_transform(self.X, y, **fit_params)
            else:
                X = estimator.fit(self.X, y, **fit_params).transform(self.X)
        _restore_cv_params(estimator, step, cv_params)
        return replace(
            self, X=X, test_sets=tuple(map(estimator.transform, self.test_sets)), fitted_steps=fitted_steps
        )

    def fit_final_step(self, step: PipelineStep) -> Any:
        """Return a fitted clone of the last step."""
        if step.inner_steps:
            return self._fit_pipeline(step)
        cv_params = make_internal_cv_params(step, self.rows, self.splitter)
        model = estimator = _clone_with_cv(step, cv_params)
        if self._needs_label_encoding(step):
            self._encode_label_params(estimator)
            model = NumberedLabels(estimator)
        with self._route_weights(step, estimator) as fit_params:
            if (rows := self.validation_rows) is not None:
                y = dataframes.take(self.dataset.target, rows)
                weights = (
                    self.dataset.weights[rows] if fit_params and self.dataset.weights is not None else None
                )
                fit_params |= configure_early_stopping(estimator, self.y, self.test_sets[-1], y, weights)
            model.fit(self.X, self.y, **fit_params)
        _restore_cv_params(estimator, step, cv_params)
        if model is not estimator:
            _restore_cv_params(model.estimator_, step, cv_params)
        return model

    def _fit_pipeline(self, step: PipelineStep) -> Any:
        """Fit the nested pipeline `step` stepwise, routing weights and transforming the validation set."""
        *transformers, final_step = step.inner_steps
        # The test sets stay untransformed: the fitted pipeline transforms them.
        fold_data = replace(
            self, test_sets=() if self.validation_rows is None else self.test_sets[-1:], fitted_steps=()
        )
        for transformer in transformers:
            fold_data = fold_data.apply_step(transformer)
        pipeline = copy.copy(step.estimator)
        pipeline.steps = [*fold_data.fitted_steps, (final_step.name, fold_data.fit_final_step(final_step))]
        return pipeline

    def _route_weights(self, step: PipelineStep, estimator: Any) -> AbstractContextManager[dict[str, Any]]:
        route = WeightRoute((), step.follows_requests) if self.weights is None else step.weight_route
        return route.apply(estimator, self.weights)

    def _needs_label_encoding(self, step: PipelineStep) -> bool:
        """Return whether `step` must be fitted on the labels 0, 1, 2... instead of the original ones."""
        if (classes := self.dataset.classes) is None:
            return False
        # A library may encode the training labels but not those of the validation set.
        if step.needs_encoded_labels or (step.validation_spec and step.validation_spec.is_required):
            labels = np.unique(self.y)
            return labels.dtype.kind not in "iuf" or not np.array_equal(labels, np.arange(len(labels)))
        return classes.dtype.kind == "f" and bool((classes % 1).any())

    def _encode_label_params(self, estimator: Any) -> None:
        assert self.dataset.classes is not None
        encode_label_params(estimator, self.dataset.classes, self.dataset.classes[self.training_classes])


def _clone_with_cv(step: PipelineStep, cv_params: dict[str, Any]) -> Any:
    estimator = clone(step.estimator, safe=False)
    return estimator.set_params(**cv_params) if cv_params else estimator


def _restore_cv_params(estimator: Any, step: PipelineStep, cv_params: dict[str, Any]) -> None:
    """Restore the original `cv` parameters, because index pairs would be wrong in a refit on other data."""
    if cv_params:
        estimator.set_params(**{key: step.params[key] for key in cv_params})
