"""The coefficient of determination, R²."""

from dataclasses import dataclass, replace

import numpy as np

from truefold.core.predictions import Predictions
from truefold.metrics.base import ConstantStrategy, Metric, get_sample_weights, sum_excluding_unit


@dataclass(frozen=True, kw_only=True)
class R2Metric(Metric):
    best_constant: ConstantStrategy | None = "mean"
    is_squared_error: bool = True
    # If the target has a trend, the overall mean is so poor a reference that any forecast has a high R².
    center_per_fold: bool = False

    def to_walk_forward(self) -> "R2Metric":
        return replace(self, center_per_fold=True)

    def _center_targets(self, predictions: Predictions, weights: np.ndarray) -> np.ndarray:
        y_true, fold = predictions.y_true, predictions.fold
        if self.center_per_fold and fold is not None:
            return y_true - np.bincount(fold, y_true * weights)[fold] / np.bincount(fold, weights)[fold]
        return y_true - y_true @ weights / weights.sum()

    def compute_raw_score(self, predictions: Predictions) -> float:
        weights = get_sample_weights(predictions)
        residual_ss = np.square(predictions.y_true - predictions.predicted) @ weights
        total_ss = np.square(self._center_targets(predictions, weights)) @ weights
        return float(1 - residual_ss / total_ss if total_ss else residual_ss == 0)

    def compute_jackknife_scores(
        self, predictions: Predictions, units: np.ndarray, n_units: int
    ) -> np.ndarray:
        weights = get_sample_weights(predictions)
        centered = self._center_targets(predictions, weights)
        remaining_squares = sum_excluding_unit(centered**2 * weights, units)
        remaining_sum = sum_excluding_unit(centered * weights, units)
        total_ss = remaining_squares - remaining_sum**2 / sum_excluding_unit(weights, units)
        residual_ss = sum_excluding_unit(
            np.square(predictions.y_true - predictions.predicted) * weights, units
        )
        return 1 - residual_ss / total_ss


METRICS = (
    R2Metric(name="r2", aliases=("r2_score", "r²"), task="regression", scale="skill", max_units=np.inf),
)
