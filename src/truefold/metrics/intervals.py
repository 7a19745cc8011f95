"""The pooled score and its 95% confidence interval."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from truefold.core.folds import Fold
from truefold.core.predictions import Predictions
from truefold.metrics.base import Metric, get_sample_weights
from truefold.metrics.bounds import clip_interval, compute_bounds

Interval = tuple[float, float]
MIN_RELIABLE_GROUPS = 20
_TIME_BLOCK_COUNT = 10
_LARGE_SAMPLE_ROWS = 50_000
_LARGE_SAMPLE_BLOCKS = 20
_MIN_GROUPS_PER_FOLD = 4


@dataclass(frozen=True)
class SamplingDesign:
    """The dependence between the scored rows, and the factors that correct the variance for it."""

    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    # A variance factor. In cross-validation each row also trains other folds, which resampling cannot detect.
    inflation: float = 2
    # A further variance factor for losses and R², which are unbounded and less reliable on small samples.
    loss_inflation: float = 1
    evaluation_count: int = 1  # The Bonferroni correction: the interval holds for this many scores together.

    def adjust_for_single_split(self, row_count: int) -> "SamplingDesign":
        """Return the design for one test set of `row_count` rows.

        Test rows are not used for training, which halves `inflation`. A small test set may contain no
        outliers, and so underestimate the variance.
        """
        return replace(
            self, inflation=self.inflation / 2, loss_inflation=self.loss_inflation * (1 + 25 / row_count)
        )

    def adjust_for_group_count(self, rows: np.ndarray) -> "SamplingDesign":
        """Return a design with a higher `inflation` if `rows` has too few groups for a reliable variance."""
        if self.groups is None:
            return self
        group_count = np.count_nonzero(np.bincount(self.groups[rows]))
        return replace(self, inflation=self.inflation * max(1, MIN_RELIABLE_GROUPS / group_count) ** 0.5)

    def list_clusterings(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the unit index of each of `rows` by group and by time block, if there are several."""
        clusterings = []
        if self.groups is not None:
            clusterings.append(self.groups[rows])
        if self.time is not None:
            time_ranks = np.searchsorted(np.sort(self.time[rows]), self.time[rows])
            clusterings.append(time_ranks * _TIME_BLOCK_COUNT // len(rows))
        encoded = (np.unique(units, return_inverse=True)[1] for units in clusterings)
        return [units for units in encoded if units.max() > 0]


@dataclass(frozen=True)
class VarianceEstimate:
    """The variance of a score, and the degrees of freedom of that estimate."""

    variance: float
    unit_count: int
    tail_df: float  # lower than `unit_count` - 1 if a few units dominate the variance

    @classmethod
    def from_deviations(
        cls, by_row: np.ndarray, *by_cluster: np.ndarray, unit_count: int
    ) -> "VarianceEstimate":
        """Return the estimate from the set of deviations that has the largest variance."""
        squares = max((deviations**2 for deviations in (*by_cluster, by_row)), key=np.sum)
        variance = float(squares.sum())
        concentration = np.square(squares / variance).sum() - 1 / len(squares) if variance else 0
        return cls(
            variance, unit_count, min(unit_count - 1, 2 / concentration if concentration > 0 else np.inf)
        )


def estimate_variance(metric: Metric, predictions: Predictions, sampling: SamplingDesign) -> VarianceEstimate:
    """Return the largest variance of the raw score over rows, groups and time blocks."""
    if len(predictions.rows) > _LARGE_SAMPLE_ROWS and metric.max_units <= Metric.max_units:
        # This metric rescores all rows for each unit. With large blocks, the jackknife suits a median too.
        metric = replace(metric, is_smooth=True, max_units=_LARGE_SAMPLE_BLOCKS)
    clusterings = [np.arange(len(predictions.rows)), *sampling.list_clusterings(predictions.rows)]
    unit_count = min(clustering.max() + 1 for clustering in clusterings)
    if metric.is_smooth:
        unit_count = min(unit_count, metric.max_units)
    return VarianceEstimate.from_deviations(
        *(metric.compute_deviations(predictions, clustering) for clustering in clusterings),
        unit_count=max(int(unit_count), 2),
    )


def compute_pooled_score(metric: Metric, repeats: Sequence[Predictions]) -> float:
    """Return the mean over `repeats` of the score of each repeat's pooled predictions."""
    return float(np.mean([metric(repeat) for repeat in repeats]))


def compute_interval(metric: Metric, repeats: Sequence[Predictions], sampling: SamplingDesign) -> Interval:
    """Return the 95% confidence interval of the pooled score, clipped to the range of `metric`."""
    endpoints = [*_compute_raw_interval(metric, repeats, sampling)]
    if metric.required_classes and _has_few_groups_per_fold(repeats[0], sampling):
        endpoints += _compute_raw_interval(
            metric, [repeat._replace(fold=None) for repeat in repeats], sampling
        )
    signed_endpoints = [metric.sign * float(endpoint) for endpoint in endpoints]
    return clip_interval(
        (min(signed_endpoints), max(signed_endpoints)),
        compute_bounds(metric, repeats),
        compute_pooled_score(metric, repeats),
    )


def _has_few_groups_per_fold(predictions: Predictions, sampling: SamplingDesign) -> bool:
    """Return whether folds have so few groups that AUC mostly ranks rows within a group, which biases it."""
    if sampling.groups is None or predictions.fold is None:
        return False
    group_count = len(np.unique(sampling.groups[predictions.rows]))
    return group_count < _MIN_GROUPS_PER_FOLD * (predictions.fold.max() + 1)


def _compute_raw_interval(
    metric: Metric, repeats: Sequence[Predictions], sampling: SamplingDesign
) -> Interval:
    """Return the interval of the raw score. Repeats reuse rows, so they do not reduce the variance."""
    estimates = [estimate_variance(metric, repeat, sampling) for repeat in repeats]
    variance = float(np.mean([estimate.variance for estimate in estimates]))
    tail_df = float(np.mean([estimate.tail_df for estimate in estimates]))
    t, tail_t = (
        _compute_t_quantile(df, sampling.evaluation_count)
        for df in (min(estimate.unit_count for estimate in estimates) - 1, tail_df)
    )
    raw, predictions = metric.sign * compute_pooled_score(metric, repeats), repeats[0]
    if metric.scale == "fraction" and metric.lower_bound <= raw <= 1:
        width = 1 - metric.lower_bound
        fraction = (raw - metric.lower_bound) / width
        effective_size = _compute_binomial_sample_size(
            metric, fraction, variance / width**2, predictions, sampling
        )
        low, high = _compute_wilson_interval(fraction, effective_size / sampling.inflation, t)
        return min(raw, metric.lower_bound + width * low), max(raw, metric.lower_bound + width * high)
    inflation = sampling.inflation * sampling.loss_inflation
    if metric.scale == "loss":
        low, high = _compute_log_scale_interval(raw, inflation * variance, tail_t)
        return low, max(high, _compute_loss_with_extra_error(metric, raw, predictions))
    if metric.scale != "unbounded" and raw <= 1:
        variance += (3 * (1 - raw) / len(predictions.rows)) ** 2
        low, high = _compute_log_scale_interval(1 - raw, inflation * variance, tail_t)
        return min(raw, 1 - high), max(raw, 1 - low)
    margin = t * np.sqrt(inflation * variance)
    return raw - margin, raw + margin


def _compute_binomial_sample_size(
    metric: Metric, fraction: float, variance: float, predictions: Predictions, sampling: SamplingDesign
) -> float:
    """Return the number of Bernoulli trials for which a proportion `fraction` has this `variance`.

    If the variance is 0, return the size of the smallest class or the number of groups.
    """
    weights = get_sample_weights(predictions)
    max_size = min_size = compute_effective_sample_size(weights)
    if not metric.supports_single_row and metric.n_classes:
        min_size = float(
            np.min(_compute_effective_class_sizes(predictions.y_true, weights), initial=max_size)
        )
        max_size = (
            max(min_size, 4 * min_size * (1 - min_size / max_size)) if metric.n_classes == 2 else max_size
        )
    if variance > 1e-20 and 0 < fraction < 1:
        return min(fraction * (1 - fraction) / variance, max_size)
    if metric.is_precision and metric.n_classes:
        assert predictions.predicted is not None
        min_size = float(
            np.min(_compute_effective_class_sizes(predictions.predicted, weights), initial=min_size)
        )
    if sampling.groups is None:
        return min_size
    return min(min_size, len(np.unique(sampling.groups[predictions.rows])))


def compute_effective_sample_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size of `weights`."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _compute_effective_class_sizes(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums, squares = np.bincount(labels, weights), np.bincount(labels, weights**2)
    return sums[squares > 0] ** 2 / squares[squares > 0]


def _compute_loss_with_extra_error(metric: Metric, loss: float, predictions: Predictions) -> float:
    """Return `loss` with the label of one more row changed, since a sample may omit rare errors."""
    if not metric.n_classes:
        return loss
    row_fraction = 1 / compute_effective_sample_size(get_sample_weights(predictions))
    mislabeled_loss = metric.compute_raw_score(
        predictions._replace(y_true=(predictions.y_true + 1) % metric.n_classes)
    )
    return max(loss, loss + row_fraction * (mislabeled_loss - loss))


def _compute_wilson_interval(fraction: float, sample_size: float, t: float) -> Interval:
    k = t**2 / sample_size
    margin = np.sqrt(k * fraction * (1 - fraction) + k**2 / 4)
    return max(0, (fraction + k / 2 - margin) / (1 + k)), min(1, (fraction + k / 2 + margin) / (1 + k))


def _compute_log_scale_interval(loss: float, variance: float, t: float) -> Interval:
    if loss <= 0:
        return loss, loss
    factor = np.exp(min(t * np.sqrt(variance) / loss, 50))
    return loss / factor, loss * factor


def compute_fold_score_interval(scores: Sequence[float], folds: Sequence[Fold]) -> Interval:
    """Return Nadeau and Bengio's corrected interval, for a score that cannot be pooled."""
    test_train_ratio = sum(len(fold.test) for fold in folds) / sum(fold.n_train for fold in folds)
    margin = _compute_t_quantile(len(scores) - 1) * np.sqrt(
        np.var(scores, ddof=1) * (1 / len(scores) + test_train_ratio)
    )
    return float(np.mean(scores) - margin), float(np.mean(scores) + margin)


def _compute_t_quantile(df: float, evaluation_count: int = 1) -> float:
    return float(stdtrit(df, 1 - 0.025 / evaluation_count))
