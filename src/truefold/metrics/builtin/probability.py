"""Metrics of predicted probabilities: log loss and the Brier score."""

from functools import partial

import numpy as np

from truefold.core.predictions import Predictions
from truefold.metrics.base import MeanMetric


def _get_true_class_proba(predictions: Predictions) -> np.ndarray:
    assert predictions.proba is not None
    return predictions.proba[np.arange(len(predictions.y_true)), predictions.y_true]


def _compute_log_losses(predictions: Predictions) -> np.ndarray:
    proba = _get_true_class_proba(predictions)
    eps = np.finfo(proba.dtype).eps
    return -np.log(np.clip(proba, eps, 1 - eps), dtype=float)


def _compute_brier_losses(predictions: Predictions) -> np.ndarray:
    assert predictions.proba is not None
    proba = predictions.proba.astype(float, copy=False)
    true_proba = _get_true_class_proba(predictions).astype(float)
    if proba.shape[1] == 2:
        return np.square(1 - true_proba)
    return np.square(proba).sum(axis=1) - true_proba**2 + np.square(1 - true_proba)


_make_loss_metric = partial(
    MeanMetric, task="classification", response_method="proba", scale="loss", best_constant="class prior"
)
METRICS = (
    _make_loss_metric(name="log_loss", aliases=("logloss",), compute_row_values=_compute_log_losses),
    _make_loss_metric(name="brier", aliases=("brier_score",), compute_row_values=_compute_brier_losses),
)
