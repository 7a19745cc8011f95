"""Share one kernel matrix among SVMs inside TransformedTargetRegressor or CalibratedClassifierCV."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import check_cv
from sklearn.preprocessing import StandardScaler

from truefold.core import dataframes
from truefold.engine.fast_path import FastPath, FastPathNotApplicable, FastPathRouter, StepOutput
from truefold.engine.fold_data import FoldData
from truefold.engine.internal_cv import make_internal_cv_params
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.fast_paths.arrays import make_outputs_from_proba
from truefold.fast_paths.estimators.svm import SVMFastPath


class _WrappedSVMFastPath(FastPath):
    name = SVMFastPath.name
    supported_params = None
    releases_gil = True
    estimator_param: ClassVar[str]  # The parameter that holds the SVM.

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        if step.params[self.estimator_param] is None:
            return f"its {self.estimator_param} has no shortcut"
        match = FastPathRouter([SVMFastPath()]).match_step(self._make_svm_step(step))
        return match if isinstance(match, str) else None

    def _make_svm_step(self, step: PipelineStep) -> PipelineStep:
        estimator = step.params[self.estimator_param]
        return PipelineStep(step.name, estimator, estimator.get_params())

    def _iter_svm_outputs(
        self, steps: list[PipelineStep], fold_data: FoldData, method: str
    ) -> Iterator[tuple[PipelineStep, list[Any]]]:
        wrappers = {self._make_svm_step(step): step for step in steps}
        if len({type(svm_step.estimator) for svm_step in wrappers}) > 1:
            raise FastPathNotApplicable("the SVMs are of different classes")
        for svm_step, test_outputs in SVMFastPath().compute_outputs(list(wrappers), fold_data):
            assert not isinstance(test_outputs, FoldData)
            responses = (getattr(output, method) for output in test_outputs)
            yield wrappers[svm_step], [output() if callable(output) else output for output in responses]


class TransformedTargetSVMFastPath(_WrappedSVMFastPath):
    estimator_classes = ("sklearn.compose.TransformedTargetRegressor",)
    estimator_param = "regressor"
    varying_params = frozenset(
        {"regressor", "transformer", *(f"regressor__{name}" for name in ("C", "epsilon", "gamma"))}
    )

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        params = step.params
        if type(params["transformer"]) is not StandardScaler or params["func"] or params["inverse_func"]:
            return "its target transformer is not just a StandardScaler"
        return super().get_unsupported_reason(step)

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        target = np.array(fold_data.y).reshape(-1, 1)
        scaler = clone(steps[0].params["transformer"]).set_output(transform="default").fit(target)
        scaled = replace(fold_data, y_encoded=scaler.transform(target)[:, 0])
        for step, test_predictions in self._iter_svm_outputs(steps, scaled, "predict"):
            yield (
                step,
                [
                    ModelOutputs(scaler.inverse_transform(predicted[:, None])[:, 0])
                    for predicted in test_predictions
                ],
            )


class CalibratedSVMFastPath(_WrappedSVMFastPath):
    estimator_classes = ("sklearn.calibration.CalibratedClassifierCV",)
    estimator_param = "estimator"
    varying_params = frozenset({"estimator", "estimator__C", "estimator__gamma"})

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        params = step.params
        if params["method"] != "sigmoid" or params["ensemble"] not in ("auto", True):
            return "it does not use method='sigmoid' with an ensemble"
        return super().get_unsupported_reason(step)

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        cv = make_internal_cv_params(steps[0], fold_data.rows, fold_data.splitter).get(
            "cv", steps[0].params["cv"]
        )
        folds = list(check_cv(cv, fold_data.labels, classifier=True).split(fold_data.X, fold_data.labels))
        if any(
            len(np.unique(fold_data.labels[rows])) < len(fold_data.training_classes)
            for fold in folds
            for rows in fold
        ):
            raise FastPathNotApplicable("a class is missing from a calibration fold")
        probas_by_step: dict[PipelineStep, list[list[np.ndarray]]] = {step: [] for step in steps}
        for train, calibration_rows in folds:
            train_data = _take_rows(fold_data, train)
            calibration_data = _take_rows(fold_data, calibration_rows)
            train_data = replace(train_data, test_sets=(calibration_data.X, *fold_data.test_sets))
            for step, (decisions, *test_decisions) in self._iter_svm_outputs(
                steps, train_data, "decision_function"
            ):
                calibrator = CalibratedClassifierCV(
                    _PrecomputedDecisionClassifier(), cv=[(np.arange(len(decisions)),) * 2]
                )
                with config_context(enable_metadata_routing=False):
                    calibrator.fit(decisions, calibration_data.labels, calibration_data.weights)
                probas_by_step[step].append(
                    [calibrator.predict_proba(test_decision) for test_decision in test_decisions]
                )
        for step, probas in probas_by_step.items():
            yield (
                step,
                [
                    make_outputs_from_proba(np.mean(test_probas, axis=0))
                    for test_probas in zip(*probas, strict=True)
                ],
            )


def _take_rows(fold_data: FoldData, rows: np.ndarray) -> FoldData:
    take = partial(dataframes.take, rows=rows)
    weights = None if fold_data.weights is None else fold_data.weights[rows]
    return replace(
        fold_data,
        X=take(fold_data.X),
        y=take(fold_data.y),
        y_encoded=fold_data.y_encoded[rows],
        weights=weights,
        rows=None,
    )


class _PrecomputedDecisionClassifier(ClassifierMixin, BaseEstimator):
    """Returns its input as the decision values, so that scikit-learn calibrates precomputed values."""

    def fit(
        self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None
    ) -> "_PrecomputedDecisionClassifier":
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return X


FAST_PATHS = TransformedTargetSVMFastPath(), CalibratedSVMFastPath()
