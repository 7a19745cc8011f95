"""Residuals, the confusion matrix, and ROC, precision-recall and calibration curves of test predictions."""

from typing import Any

import numpy as np

from truefold.core.dataset import Dataset
from truefold.core.predictions import Predictions
from truefold.metrics.base import get_sample_weights

_MAX_CURVE_CELLS = 200_000
_MAX_CURVE_POINTS = 150
_MAX_SCATTER_POINTS = 500
_MAX_CLASSES = 30
_MAX_CALIBRATION_BINS = 10


def compute_curves(dataset: Dataset, predictions: Predictions) -> dict[str, Any]:
    """Return the plot data that can be computed from `predictions`. Multiclass curves are micro-averaged."""
    if dataset.classes is None:
        sample = _subsample_predictions(predictions, _MAX_SCATTER_POINTS)
        errors = sample.y_true - sample.predicted
        return {"residuals": {"truth": sample.y_true, "predicted": sample.predicted, "residual": errors}}
    positive = None if dataset.positive is None else dataset.classes[dataset.positive]
    curves = {"positive": positive, "confusion": _compute_confusion_matrix(dataset.classes, predictions)}
    if predictions.proba is None and (predictions.decision is None or dataset.positive is None):
        return curves
    sample = _subsample_predictions(
        predictions, _MAX_CURVE_CELLS // (1 if dataset.positive is not None else dataset.n_classes)
    )
    labels = range(dataset.n_classes) if dataset.positive is None else [dataset.positive]
    y_score = np.concatenate([sample.get_class_scores(label) for label in labels])
    is_positive = np.concatenate([sample.y_true == label for label in labels])
    if 0 < is_positive.sum() < len(is_positive):
        curves |= _compute_ranking_curves(
            y_score, is_positive, np.tile(get_sample_weights(sample), len(labels))
        )
    if sample.proba is not None:
        class_index = sample.proba.argmax(axis=1) if dataset.positive is None else dataset.positive
        proba = sample.proba[np.arange(len(sample.y_true)), class_index]
        curves["calibration"] = _compute_calibration_curve(
            proba, sample.y_true == class_index, get_sample_weights(sample)
        )
    return curves


def _subsample_predictions(predictions: Predictions, max_rows: int) -> Predictions:
    size = len(predictions.rows)
    return (
        predictions
        if size <= max_rows
        else predictions.take(np.random.default_rng(0).choice(size, max_rows, replace=False))
    )


def _compute_ranking_curves(
    y_score: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    """Return the x and y values of the ROC and precision-recall curves."""
    threshold_ids = np.unique(-y_score, return_inverse=True)[1]
    tps, fps = (np.cumsum(np.bincount(threshold_ids, weights * mask)) for mask in (is_positive, ~is_positive))
    recall, fpr = tps / tps[-1], fps / fps[-1]
    # Points are spaced evenly along the curve, so that a rare class keeps its steep start.
    indices = np.searchsorted(recall + fpr, np.linspace(0, 2, _MAX_CURVE_POINTS))
    kept = np.unique(indices.clip(max=len(tps) - 1))
    kept = kept[tps[kept] + fps[kept] > 0]
    precision = tps[kept] / (tps[kept] + fps[kept])
    return {
        "roc": [np.append(0, fpr[kept]), np.append(0, recall[kept])],
        "precision_recall": [np.append(0, recall[kept]), np.append(precision[0], precision)],
    }


def _compute_calibration_curve(
    proba: np.ndarray, y_true: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """Return the mean predicted probability and the observed frequency in each quantile bin."""
    bin_count = int(np.clip(len(proba) // 25, 2, _MAX_CALIBRATION_BINS))
    bins = np.searchsorted(np.quantile(proba, np.linspace(0, 1, bin_count + 1)[1:-1]), proba)
    totals = np.bincount(bins, weights)
    return [
        np.bincount(bins, weights * values)[totals > 0] / totals[totals > 0] for values in (proba, y_true)
    ]


def _compute_confusion_matrix(classes: np.ndarray, predictions: Predictions) -> Any:
    """Return the nonzero cells of the confusion matrix, for the `_MAX_CLASSES` most frequent classes."""
    class_counts = np.bincount(predictions.y_true, minlength=len(classes))
    shown = np.sort(np.argsort(-class_counts, kind="stable")[:_MAX_CLASSES])
    index_of = dict(zip(shown.tolist(), range(len(shown)), strict=True))
    pairs, counts = np.unique(predictions.y_true * len(classes) + predictions.predicted, return_counts=True)
    cells = [
        {
            "truth": index_of[actual],
            "predicted": index_of[predicted],
            "rows": rows,
            "share": rows / class_counts[actual],
        }
        for actual, predicted, rows in zip(*np.divmod(pairs, len(classes)), counts, strict=True)
        if actual in index_of and predicted in index_of
    ]
    axis_label = (
        "true" if len(shown) == len(classes) else f"true (the {len(shown)} commonest of {len(classes)})"
    )
    return {"classes": classes[shown], "cells": cells, "which": axis_label}
