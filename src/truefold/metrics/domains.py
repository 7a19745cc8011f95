"""Reject a metric that is undefined for the targets, before any model is fitted."""

import warnings

import numpy as np

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.formatting import format_count
from truefold.core.predictions import Predictions
from truefold.metrics.base import Metric
from truefold.metrics.scorers import EstimatorScorer, StoredPredictor

_DIVERGENCE_RATIO = 1e9  # a division by machine epsilon in place of 0 gives about 1e15


def validate_targets(metric: Metric, dataset: Dataset, test_rows: np.ndarray | None = None) -> None:
    """Raise InputError if `metric` is undefined for a target of `dataset` with a nonzero score weight.

    This calls `metric` on sample targets, so it supports custom scorers. `test_rows` defaults to all rows.
    """
    if dataset.n_classes:
        return
    has_weight = np.ones(len(dataset), bool) if dataset.score_weights is None else dataset.score_weights > 0
    y_true = dataset.y_true[has_weight]
    y_test = y_true if test_rows is None else dataset.y_true[test_rows[has_weight[test_rows]]]
    prefix, advice = f"The metric {metric.name} is undefined for", "Use a metric such as mae or rmse."
    if metric.scale == "skill" and len(y_test) and not np.ptp(y_test):
        raise InputError(f"{prefix} a constant target, and every test row has {y_test[0]:g}. {advice}")
    if not (y_true <= 0).any() or not np.isfinite(control := _probe_target(metric, dataset, 1)):
        return
    if y_true.min() < 0 and not np.isfinite(_probe_target(metric, dataset, y_true.min())):
        rows = format_count(int((y_true < 0).sum()), "row")
        raise InputError(f"{prefix} negative targets: {rows}, down to {y_true.min():g}. {advice}")
    zero_count = int((y_true == 0).sum())
    if zero_count and not abs(_probe_target(metric, dataset, 0)) < _DIVERGENCE_RATIO * max(abs(control), 1):
        raise InputError(
            f"{prefix} zero targets, and the target is 0 in {format_count(zero_count, 'row')}. {advice}"
        )


def _probe_target(metric: Metric, dataset: Dataset, target: float) -> float:
    """Return the score of a few positive targets together with `target`, or NaN if the metric raises."""
    y_true = np.array([target, 2.0, 3.0, 4.0, 5.0])
    rows = np.arange(len(y_true)) % len(dataset)
    predictions = Predictions(rows, y_true, predicted=np.array([1.5, 2.5, 2.0, 4.5, 4.0]))
    try:
        with warnings.catch_warnings(action="ignore"):
            if not isinstance(metric, EstimatorScorer):
                return metric(predictions)
            estimator = StoredPredictor(predictions, None)
            return float(metric.scorer(estimator, dataframes.take(dataset.features, rows), y_true))
    except Exception:  # The caller also probes a positive target, which shows whether `target` is the cause.
        return np.nan
