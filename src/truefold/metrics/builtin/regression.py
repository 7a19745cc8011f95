"""Error metrics for regression."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from truefold.core.predictions import Predictions
from truefold.metrics.base import MeanMetric, Metric


def _compute_squared_errors(predictions: Predictions) -> np.ndarray:
    return np.square(predictions.y_true - predictions.predicted)


def _compute_absolute_errors(predictions: Predictions) -> np.ndarray:
    return np.abs(predictions.y_true - predictions.predicted)


def _compute_relative_errors(predictions: Predictions) -> np.ndarray:
    return _compute_absolute_errors(predictions) / np.maximum(np.abs(predictions.y_true), np.finfo(float).eps)


def _compute_squared_log_errors(predictions: Predictions) -> np.ndarray:
    assert predictions.predicted is not None
    values = np.array([predictions.y_true, predictions.predicted])
    if predictions.weights is not None:
        values[:, predictions.weights == 0] = 0
    if values.min() <= -1:
        raise ValueError("a logarithmic error needs targets and predictions above -1")
    return np.square(np.log1p(values[0]) - np.log1p(values[1]))


@dataclass(frozen=True, kw_only=True)
class _MedianAbsoluteErrorMetric(Metric):
    def compute_raw_score(self, predictions: Predictions) -> float:
        errors = _compute_absolute_errors(predictions)
        if predictions.weights is None:
            return float(np.median(errors))
        low = np.quantile(errors, 0.5, weights=predictions.weights, method="inverted_cdf")
        high = -np.quantile(-errors, 0.5, weights=predictions.weights, method="inverted_cdf")
        return float(low + high) / 2

    @property
    def supports_single_row(self) -> bool:
        return True


_make_error_metric = partial(MeanMetric, task="regression", scale="loss")
METRICS = (
    _make_error_metric(
        name="rmse",
        aliases=("root_mean_squared_error",),
        compute_row_values=_compute_squared_errors,
        best_constant="mean",
        is_squared_error=True,
        power=0.5,
    ),
    _make_error_metric(
        name="mse",
        aliases=("mean_squared_error",),
        compute_row_values=_compute_squared_errors,
        best_constant="mean",
        is_squared_error=True,
    ),
    _make_error_metric(
        name="mae",
        aliases=("mean_absolute_error",),
        compute_row_values=_compute_absolute_errors,
        best_constant="median",
    ),
    _make_error_metric(
        name="mape",
        aliases=("mean_absolute_percentage_error",),
        compute_row_values=_compute_relative_errors,
        best_constant="weighted median",
    ),
    _make_error_metric(
        name="rmsle",
        aliases=("root_mean_squared_log_error",),
        compute_row_values=_compute_squared_log_errors,
        best_constant="log mean",
        power=0.5,
    ),
    _make_error_metric(
        name="msle",
        aliases=("mean_squared_log_error",),
        compute_row_values=_compute_squared_log_errors,
        best_constant="log mean",
    ),
    _MedianAbsoluteErrorMetric(
        name="medae", aliases=("median_absolute_error",), task="regression", scale="loss", is_smooth=False
    ),
)
