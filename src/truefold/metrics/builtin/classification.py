"""Metrics of predicted class labels, computed from the confusion counts of each class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from truefold.core.predictions import Predictions
from truefold.metrics.base import ConstantStrategy, MeanMetric, Metric

# A function of the true positive, predicted and actual counts. The last axis is the class.
ConfusionFormula = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
AverageMode = Literal["binary", "macro", "micro", "weighted", "present", "none"]


@dataclass(frozen=True, kw_only=True)
class ConfusionMetric(Metric):
    formula: ConfusionFormula
    average: AverageMode
    max_units: float = 2_000
    best_constant: ConstantStrategy | None = "most frequent class"

    def _count_outcomes(self, predictions: Predictions, units: np.ndarray | int, n_units: int) -> np.ndarray:
        """Return the true positive, predicted and actual counts, with shape (3, n_units, n_classes)."""
        y_true, predicted, weights = predictions.y_true, predictions.predicted, predictions.weights
        assert predicted is not None
        is_correct = y_true == predicted
        offset, cell_count = units * self.n_classes, n_units * self.n_classes
        weighted_labels = (
            (y_true, is_correct if weights is None else is_correct * weights),
            (predicted, weights),
            (y_true, weights),
        )
        counts = [
            np.bincount(labels + offset, label_weights, cell_count)
            for labels, label_weights in weighted_labels
        ]
        return np.array(counts, float).reshape(3, n_units, self.n_classes)

    def _compute_from_counts(self, counts: np.ndarray) -> np.ndarray:
        if self.average == "micro":
            return self.formula(*counts.sum(axis=-1))
        values = self.formula(*counts)
        if self.average == "none":
            return values
        if self.average == "binary":
            return values[:, self.positive]
        _, pred_sum, true_sum = counts
        weights = {"macro": pred_sum + true_sum > 0, "weighted": true_sum, "present": true_sum > 0}[
            self.average
        ]
        return (values * weights).sum(axis=-1) / weights.sum(axis=-1)

    def compute_raw_score(self, predictions: Predictions) -> float:
        return float(self._compute_from_counts(self._count_outcomes(predictions, 0, 1))[0])

    def compute_jackknife_scores(
        self, predictions: Predictions, units: np.ndarray, n_units: int
    ) -> np.ndarray:
        counts = self._count_outcomes(predictions, units, n_units)
        return self._compute_from_counts(counts.sum(axis=1, keepdims=True) - counts)


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, with 0 where `denominator` is 0, as scikit-learn does."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator != 0)


def _compute_mcc(tp_sum: np.ndarray, pred_sum: np.ndarray, true_sum: np.ndarray) -> np.ndarray:
    total = true_sum.sum(axis=-1)
    variance_product = (total**2 - (pred_sum**2).sum(axis=-1)) * (total**2 - (true_sum**2).sum(axis=-1))
    return _divide_or_zero(
        tp_sum.sum(axis=-1) * total - (pred_sum * true_sum).sum(axis=-1),
        np.sqrt(np.maximum(variance_product, 0)),
    )


def _is_correct(predictions: Predictions) -> np.ndarray:
    return predictions.y_true == predictions.predicted


def _compute_precision(tp_sum: np.ndarray, pred_sum: np.ndarray, true_sum: np.ndarray) -> np.ndarray:
    return _divide_or_zero(tp_sum, pred_sum)


def _compute_recall(tp_sum: np.ndarray, pred_sum: np.ndarray, true_sum: np.ndarray) -> np.ndarray:
    return _divide_or_zero(tp_sum, true_sum)


def _compute_f1(tp_sum: np.ndarray, pred_sum: np.ndarray, true_sum: np.ndarray) -> np.ndarray:
    return _divide_or_zero(2 * tp_sum, pred_sum + true_sum)


def _compute_jaccard(tp_sum: np.ndarray, pred_sum: np.ndarray, true_sum: np.ndarray) -> np.ndarray:
    return _divide_or_zero(tp_sum, pred_sum + true_sum - tp_sum)


_PER_CLASS_FORMULAS: dict[str, ConfusionFormula] = {
    "precision": _compute_precision,
    "recall": _compute_recall,
    "f1": _compute_f1,
    "jaccard": _compute_jaccard,
}
_AVERAGES: tuple[AverageMode, ...] = ("binary", "macro", "micro", "weighted")


def _make_averaged_metric(name: str, formula: ConfusionFormula, average: AverageMode) -> ConfusionMetric:
    is_binary = average == "binary"
    return ConfusionMetric(
        name=name if is_binary else f"{name}_{average}",
        task="binary" if is_binary else "classification",
        formula=formula,
        average=average,
        best_constant="positive class" if is_binary else "most frequent class",
        is_precision=formula is _compute_precision,
        supports_threshold_tuning=average != "micro" and formula not in (_compute_precision, _compute_recall),
    )


METRICS = (
    MeanMetric(
        name="accuracy",
        task="classification",
        compute_row_values=_is_correct,
        best_constant="most frequent class",
        supports_threshold_tuning=False,
    ),
    ConfusionMetric(
        name="balanced_accuracy", task="classification", formula=_compute_recall, average="present"
    ),
    ConfusionMetric(
        name="mcc",
        aliases=("matthews_corrcoef",),
        task="classification",
        formula=_compute_mcc,
        average="none",
        lower_bound=-1,
    ),
    *(
        _make_averaged_metric(name, formula, average)
        for name, formula in _PER_CLASS_FORMULAS.items()
        for average in _AVERAGES
    ),
)
