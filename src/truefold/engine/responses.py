"""Convert a model's outputs on a test set to `Predictions`, and compute scores from them."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.formatting import to_single_line
from truefold.core.predictions import Predictions
from truefold.metrics.base import Metric
from truefold.metrics.scorers import EstimatorScorer

_ABSENT_CLASS_DECISION = -1e30  # The decision value of a class that is not in the training rows.
LazyOutput = np.ndarray | Callable[[], np.ndarray] | None


class ModelOutputs(NamedTuple):
    """A fast path's results for an estimator's methods: arrays, or functions that compute them on demand.

    Classes are indices into the training classes. None means that the estimator lacks the method.
    """

    predict: LazyOutput
    predict_proba: LazyOutput = None
    decision_function: LazyOutput = None


class Response:
    """Computes each output of a model on one test set on first use, and caches it."""

    def __init__(self, dataset: Dataset, training_classes: np.ndarray) -> None:
        self._dataset, self._training_classes = dataset, training_classes
        self._cache: dict[str, np.ndarray | None] = {}

    def _compute_output(self, method: str) -> np.ndarray | None:
        raise NotImplementedError

    def fill_predictions(
        self, template: Predictions, response_methods: Collection[str], threshold: float | None
    ) -> Predictions:
        """Return a copy of `template` filled with the model outputs for `response_methods`.

        The method "extras" requests the additional outputs that reports use.
        """
        needs_extras = "extras" in response_methods and self._dataset.classes is not None
        decision = proba = predicted = None
        if "rank" in response_methods:
            decision = self._get_output("decision_function")
        if needs_extras or "proba" in response_methods or ("rank" in response_methods and decision is None):
            proba = self._get_output("predict_proba")
        if needs_extras and proba is None and self._dataset.n_classes == 2:
            decision = self._get_output("decision_function")
        if proba is None and (
            "proba" in response_methods or ("rank" in response_methods and decision is None)
        ):
            raise ValueError("the metric needs probabilities, and the model has no predict_proba")
        if "predicted" in response_methods or "extras" in response_methods:
            predicted = self._get_output("predict") if threshold is None else self._apply_threshold(threshold)
        return Predictions(template.rows, template.y_true, template.weights, predicted, proba, decision)

    def _apply_threshold(self, threshold: float) -> np.ndarray:
        positive = self._dataset.positive
        assert positive is not None
        if (proba := self._get_output("predict_proba")) is not None:
            scores = proba[:, positive]
        elif (decision := self._get_output("decision_function")) is not None:
            scores = decision if positive else -decision
        else:
            raise ValueError("a threshold needs a model with predict_proba or decision_function")
        return np.where(scores >= threshold, positive, 1 - positive)

    def _get_output(self, method: str) -> np.ndarray | None:
        if method not in self._cache:
            values = self._compute_output(method)
            if values is not None and values.dtype.kind == "f" and not np.isfinite(values).all():
                raise ValueError(f"{method} gave values that are missing or infinite")
            if values is not None and method != "predict":
                values = self._align_classes(
                    values, 0 if method == "predict_proba" else _ABSENT_CLASS_DECISION
                )
            self._cache[method] = values
        return self._cache[method]

    def _align_classes(self, values: np.ndarray, fill_value: float) -> np.ndarray | None:
        """Return `values` with one column for each class of the dataset, or None if that is impossible."""
        training_classes, n_classes = self._training_classes, self._dataset.n_classes
        if values.size == len(values):
            if n_classes == 2:
                return values.reshape(-1)
            values = np.column_stack([-values, values])
        if values.shape[1] != len(training_classes):
            return None  # One decision value for each pair of classes.
        if len(training_classes) == n_classes and (training_classes[1:] > training_classes[:-1]).all():
            return values
        aligned = np.full((len(values), n_classes), fill_value, values.dtype)
        aligned[:, training_classes] = values
        return aligned


class ModelResponse(Response):
    def __init__(
        self, model: Any, X: dataframes.Features, dataset: Dataset, training_classes: np.ndarray
    ) -> None:
        has_classes = dataset.classes is not None and hasattr(model, "classes_")
        super().__init__(dataset, dataset.encode(model.classes_) if has_classes else training_classes)
        self._model, self._X = model, X

    def _compute_output(self, method: str) -> np.ndarray | None:
        if method != "predict" and not hasattr(self._model, method):
            return None
        output = getattr(self._model, method)(self._X)
        values = self._dataset.encode(output) if method == "predict" else np.asarray(output)
        if len(values) != dataframes.count_rows(self._X):
            raise ValueError(
                f"{method} gave {len(values):,} values for {dataframes.count_rows(self._X):,} rows"
            )
        if method == "predict" and self._dataset.classes is not None and values.min() < 0:
            invalid_label = np.ravel(output).tolist()[values.argmin()]
            raise ValueError(f"predict gave {invalid_label!r}, which is not a class")
        return values


class FastPathResponse(Response):
    def __init__(self, outputs: ModelOutputs, dataset: Dataset, training_classes: np.ndarray) -> None:
        super().__init__(dataset, training_classes)
        self._outputs = outputs

    def _compute_output(self, method: str) -> np.ndarray | None:
        output = getattr(self._outputs, method)
        values = output() if callable(output) else output
        if method != "predict":
            return values
        return (
            values.astype(float, copy=False)
            if self._dataset.classes is None
            else self._training_classes[values]
        )


def make_fast_path_responses(
    test_outputs: Sequence[ModelOutputs], dataset: Dataset, training_classes: np.ndarray
) -> list[Response]:
    return [FastPathResponse(outputs, dataset, training_classes) for outputs in test_outputs]


def make_empty_predictions(dataset: Dataset, rows: np.ndarray) -> Predictions:
    weights = dataset.score_weights
    return Predictions(rows, dataset.y_true[rows], None if weights is None else weights[rows])


def compute_score(
    metric: Metric, predictions: Predictions, model: Any, dataset: Dataset, fold_name: str
) -> float:
    """Compute `metric` on `predictions`. Raise InputError if that fails or the score is not finite."""
    try:
        if metric.response_method == "model" and isinstance(metric, EstimatorScorer):
            X, y = (dataframes.take(data, predictions.rows) for data in (dataset.features, dataset.target))
            is_weighted = predictions.weights is not None and metric.accepts_weights
            score_params = {"sample_weight": predictions.weights} if is_weighted else {}
            value = float(metric.scorer(model, X, y, **score_params))
        else:
            value = metric(predictions)
    except Exception as error:
        raise InputError(
            f"The metric {metric.name} failed on {fold_name}: {to_single_line(error)[:300]}"
        ) from error
    if not isfinite(value):
        raise InputError(f"The metric {metric.name} has no value on {fold_name}: it came out as {value}.")
    return value


def compute_scores(
    metrics: Sequence[Metric], predictions: Predictions, model: Any, dataset: Dataset, fold_name: str
) -> tuple[float, ...]:
    """Return one score for each of `metrics`. A metric that is listed twice is computed once."""
    scores: dict[int, float] = {}
    for metric in metrics:
        if id(metric) not in scores:
            scores[id(metric)] = compute_score(metric, predictions, model, dataset, fold_name)
    return tuple([scores[id(metric)] for metric in metrics])


def compute_stacked_scores(
    metric: Metric, stacked: Predictions, model_count: int, dataset: Dataset, fold_name: str
) -> list[float]:
    """Return the scores of `model_count` models whose predictions for the same rows are concatenated."""
    with suppress(Exception), np.errstate(all="ignore"):  # `compute_score` below reports any failure.
        if np.isfinite(raw := metric.compute_raw_scores(stacked, model_count)).all():
            return (metric.sign * raw).tolist()
    indices_by_model = np.arange(len(stacked.rows)).reshape(model_count, -1)
    return [
        compute_score(metric, stacked.take(indices), None, dataset, fold_name) for indices in indices_by_model
    ]
