"""Ranking metrics: ROC AUC and average precision."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from truefold.core.predictions import Predictions
from truefold.metrics.base import ConstantStrategy, Metric, get_sample_weights, sum_excluding_unit

_MAX_FOLDS_FOR_DIRECT_COUNT = 20


@dataclass(frozen=True, kw_only=True)
class RocAucMetric(Metric):
    """The fraction of (positive, negative) pairs that are concordant: the positive has the higher score.

    Only pairs within a fold count. Holding out positives lowers a fold's predicted scores, so pairs
    across folds would bias the AUC below 0.5 on random data.
    """

    weight_by_support: bool = False
    best_constant: ConstantStrategy | None = "class prior"
    max_units: float = np.inf

    @property
    def required_classes(self) -> tuple[int, ...]:
        return tuple(range(self.n_classes))

    def _average_over_classes(self, predictions: Predictions, units: np.ndarray | None) -> np.ndarray:
        labels = [self.positive] if self.n_classes == 2 else list(range(self.n_classes))
        class_aucs = [_compute_auc(predictions, label, units) for label in labels]
        if len(class_aucs) == 1:
            return class_aucs[0]
        if not self.weight_by_support:
            return np.mean(class_aucs, axis=0)
        class_weights = [get_sample_weights(predictions) * (predictions.y_true == label) for label in labels]
        support = np.array(
            [
                weights.sum() if units is None else sum_excluding_unit(weights, units)
                for weights in class_weights
            ]
        )
        return (support * class_aucs).sum(axis=0) / support.sum(axis=0)

    def compute_raw_score(self, predictions: Predictions) -> float:
        return float(self._average_over_classes(predictions, None))

    def compute_raw_scores(self, stacked: Predictions, model_count: int) -> np.ndarray:
        if self.n_classes > 2 or stacked.weights is not None:
            return super().compute_raw_scores(stacked, model_count)
        ranks = rankdata(stacked.get_class_scores(self.positive).reshape(model_count, -1), axis=1)
        is_positive = stacked.y_true[: ranks.shape[1]] == self.positive
        positive_count = is_positive.sum()
        concordant_counts = ranks[:, is_positive].sum(axis=1) - positive_count * (positive_count + 1) / 2
        return concordant_counts / (positive_count * (len(is_positive) - positive_count))

    def compute_jackknife_scores(
        self, predictions: Predictions, units: np.ndarray, n_units: int
    ) -> np.ndarray:
        return self._average_over_classes(predictions, units)


def _compute_auc(predictions: Predictions, label: int, units: np.ndarray | None) -> np.ndarray:
    """Return the AUC of class `label` against the rest; with `units`, the AUC without each unit in turn."""
    rank, positive, fold = predictions.get_class_scores(label), predictions.y_true == label, predictions.fold
    n_folds = 1 if fold is None else fold.max() + 1
    if units is None and predictions.weights is None and n_folds <= _MAX_FOLDS_FOR_DIRECT_COUNT:
        fold_masks = [np.True_] if fold is None else (fold == fold_index for fold_index in range(n_folds))
        counts = np.sum(
            [_count_concordant_pairs(rank[mask & positive], rank[mask & ~positive]) for mask in fold_masks],
            axis=0,
        )
        return counts[0] / counts[1]
    weights = get_sample_weights(predictions)
    fold = np.zeros(len(rank), int) if fold is None else fold
    concordant, pairs = _compute_pair_weights(rank, positive, weights, fold)
    if units is None:
        return concordant.sum() / pairs.sum()
    # Each pair is counted from both of its rows; a pair inside a unit must be dropped only once.
    unit_concordant, unit_pairs = np.zeros((2, len(rank)))
    if units.max() + 1 < len(units):
        cells = np.unique(units * (fold.max() + 1) + fold, return_inverse=True)[1]
        unit_concordant, unit_pairs = _compute_pair_weights(rank, positive, weights, cells)

    def sum_remaining_pairs(row_pairs: np.ndarray, within_unit: np.ndarray) -> np.ndarray:
        return sum_excluding_unit(row_pairs, units) - np.bincount(units, row_pairs - within_unit)

    remaining_pairs = sum_remaining_pairs(pairs, unit_pairs)
    return np.where(
        remaining_pairs > 1e-9 * pairs.sum(),
        sum_remaining_pairs(concordant, unit_concordant) / remaining_pairs,
        np.nan,
    )


def _count_concordant_pairs(positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
    """Return the number of concordant pairs, with a tie as a half, and of all pairs. Sorts in place."""
    positives.sort()
    negatives.sort()
    below = negatives.searchsorted(positives, "left").sum() + negatives.searchsorted(positives, "right").sum()
    return below / 2, len(positives) * len(negatives)


def _compute_pair_weights(
    rank: np.ndarray, positive: np.ndarray, weights: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, the weight of its concordant pairs and of all its pairs within its cell."""
    levels = np.unique(rank, return_inverse=True)[1]
    n_levels = levels.max() + 1
    keys, ties = np.unique(cells * n_levels + levels, return_inverse=True)
    starts = np.searchsorted(keys // n_levels, keys // n_levels)

    def sum_lower_and_total(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tied = np.bincount(ties, weights * mask)
        before = np.cumsum(tied) - tied
        return (before - before[starts] + tied / 2)[ties], np.bincount(cells, weights * mask)[cells]

    negatives_below, negatives = sum_lower_and_total(~positive)
    positives_below, positives = sum_lower_and_total(positive)
    concordant = np.where(positive, negatives_below, positives - positives_below)
    return weights * concordant, weights * np.where(positive, negatives, positives)


@dataclass(frozen=True, kw_only=True)
class AveragePrecisionMetric(Metric):
    best_constant: ConstantStrategy | None = "class prior"

    @property
    def required_classes(self) -> tuple[int, ...]:
        return (self.positive,)

    def _compute_average_precisions(
        self, predictions: Predictions, units: np.ndarray, dropped_units: range
    ) -> np.ndarray:
        """Return the average precision without each of `dropped_units` in turn."""
        ties = np.unique(-predictions.get_class_scores(self.positive), return_inverse=True)[1]
        areas = []
        for unit in dropped_units:
            weights = get_sample_weights(predictions) * (units != unit)
            true_positives = np.bincount(ties, weights * (predictions.y_true == self.positive))
            predicted_positives = np.maximum(np.cumsum(np.bincount(ties, weights)), np.finfo(float).tiny)
            areas.append(
                true_positives @ (np.cumsum(true_positives) / predicted_positives) / true_positives.sum()
            )
        return np.array(areas)

    def compute_raw_score(self, predictions: Predictions) -> float:
        return float(self._compute_average_precisions(predictions, np.ones(1, int), range(1))[0])

    def compute_jackknife_scores(
        self, predictions: Predictions, units: np.ndarray, n_units: int
    ) -> np.ndarray:
        return self._compute_average_precisions(predictions, units, range(n_units))


METRICS = (
    RocAucMetric(name="roc_auc", aliases=("auc", "auroc"), task="binary", response_method="rank"),
    RocAucMetric(name="roc_auc_ovr", task="classification", response_method="proba"),
    RocAucMetric(
        name="roc_auc_ovr_weighted", task="classification", response_method="proba", weight_by_support=True
    ),
    AveragePrecisionMetric(
        name="average_precision", aliases=("ap", "pr_auc"), task="binary", response_method="rank"
    ),
)
