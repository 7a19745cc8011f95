"""The base classes of metrics.

A unit is the row, group or time block that resampling keeps together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from truefold.core.predictions import Predictions

ResponseMethod = Literal["predicted", "proba", "rank", "model"]
# The range of a raw score: [lower_bound, 1], [0, inf), (-inf, 1], or unknown.
MetricScale = Literal["fraction", "loss", "skill", "unbounded"]
ConstantStrategy = Literal[
    "mean", "log mean", "median", "weighted median", "class prior", "most frequent class", "positive class"
]
_RESAMPLE_COUNT = 200


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A function of predictions. Calling it returns the reported score: `sign` times the raw score."""

    name: str
    aliases: tuple[str, ...] = ()
    task: Literal["binary", "classification", "regression", "any"]
    response_method: ResponseMethod = "predicted"
    scale: MetricScale = "fraction"
    lower_bound: float = 0
    sign: int = 1  # -1 for a negated loss, such as neg_mean_absolute_error
    max_units: float = 100  # Above this count, the jackknife merges the units into this many random blocks.
    is_smooth: bool = True  # False for medians and maxima, which need the bootstrap
    best_constant: ConstantStrategy | None = None  # None where the baseline must search for it
    is_precision: bool = False  # The denominator counts the rows predicted as a class.
    is_squared_error: bool = False  # The score is a function of the mean squared error.
    # False for accuracy and micro averages, which the default threshold maximizes, and for precision and
    # recall, which an extreme threshold maximizes.
    supports_threshold_tuning: bool = True
    positive: int = 1  # the index of the positive class
    n_classes: int = 0  # 0 for regression

    def compute_raw_score(self, predictions: Predictions) -> float:
        """Return the score of `predictions` without negation, so that a loss is positive."""
        raise NotImplementedError

    def __call__(self, predictions: Predictions) -> float:
        return self.sign * self.compute_raw_score(predictions)

    @property
    def direction(self) -> int:
        """1 if a higher reported score is better, otherwise -1."""
        return -self.sign if self.scale == "loss" else self.sign

    @property
    def is_normalized(self) -> bool:
        """Whether the score has no unit, and is 1 for perfect predictions."""
        return self.scale in ("fraction", "skill")

    @property
    def required_classes(self) -> tuple[int, ...]:
        """The indices of the classes that a test fold must contain to have a score."""
        return ()

    @property
    def supports_single_row(self) -> bool:
        """Whether the score of a single row is meaningful."""
        return False

    def to_walk_forward(self) -> "Metric":
        """Return the variant of this metric that pools walk-forward folds."""
        return self

    def compute_raw_scores(self, stacked: Predictions, model_count: int) -> np.ndarray:
        """Return the raw score of each model, from their concatenated predictions for the same rows."""
        indices_by_model = np.arange(len(stacked.rows)).reshape(model_count, -1)
        return np.array([self.compute_raw_score(stacked.take(indices)) for indices in indices_by_model])

    def compute_jackknife_scores(
        self, predictions: Predictions, units: np.ndarray, n_units: int
    ) -> np.ndarray:
        """Return the raw score without each unit in turn. `units` has the unit index of each row."""
        return np.array(
            [
                self.compute_raw_score(predictions.take(np.flatnonzero(units != unit)))
                for unit in range(n_units)
            ]
        )

    def compute_deviations(self, predictions: Predictions, units: np.ndarray) -> np.ndarray:
        """Return jackknife or bootstrap deviations, whose squares sum to the variance of the raw score."""
        rng, n_units = np.random.default_rng(0), int(units.max()) + 1
        if self.is_smooth and n_units > self.max_units:
            units, n_units = rng.permutation(n_units)[units] % int(self.max_units), int(self.max_units)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.is_smooth:
                scores = self.compute_jackknife_scores(predictions, units, n_units)
            else:
                draws = (
                    rng.multinomial(n_units, np.full(n_units, 1 / n_units)) for _ in range(_RESAMPLE_COUNT)
                )
                rows = np.arange(len(units))
                scores = np.array(
                    [self.compute_raw_score(predictions.take(rows.repeat(draw[units]))) for draw in draws]
                )
        # The score is undefined without the only unit that contains a class, so that unit adds no variance.
        is_defined = np.isfinite(scores)
        if not is_defined.any():
            return np.zeros(len(scores))
        deviations = np.where(is_defined, scores - scores[is_defined].mean(), 0)
        return deviations * np.sqrt((n_units - 1) / n_units if self.is_smooth else 1 / _RESAMPLE_COUNT)


@dataclass(frozen=True, kw_only=True)
class MeanMetric(Metric):
    """The weighted mean of one value per row, raised to `power`."""

    compute_row_values: Callable[[Predictions], np.ndarray]
    power: float = 1
    max_units: float = np.inf

    @property
    def supports_single_row(self) -> bool:
        return True

    def compute_raw_score(self, predictions: Predictions) -> float:
        values, weights = self.compute_row_values(predictions), predictions.weights
        mean = values.sum() / len(values) if weights is None else values @ weights / weights.sum()
        return float(mean) ** self.power

    def compute_raw_scores(self, stacked: Predictions, model_count: int) -> np.ndarray:
        values = self.compute_row_values(stacked).reshape(model_count, -1)
        weights = None if stacked.weights is None else stacked.weights[: values.shape[1]]
        return np.average(values, axis=1, weights=weights) ** self.power

    def compute_jackknife_scores(
        self, predictions: Predictions, units: np.ndarray, n_units: int
    ) -> np.ndarray:
        weights = get_sample_weights(predictions)
        return (
            sum_excluding_unit(self.compute_row_values(predictions) * weights, units)
            / sum_excluding_unit(weights, units)
        ) ** self.power


def get_sample_weights(predictions: Predictions) -> np.ndarray:
    """Return the weights of `predictions`, or ones if it has none."""
    return np.ones(len(predictions.y_true)) if predictions.weights is None else predictions.weights


def sum_excluding_unit(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return, for each unit, the sum of `values` over all other units."""
    sums = np.bincount(units, values)
    return sums.sum() - sums
