"""Compare scores of the same rows: paired tests, Holm's correction and the selection bias of the best."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, cycle, starmap
from math import isclose
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from truefold.core.predictions import Predictions
from truefold.metrics.base import Metric
from truefold.metrics.bounds import compute_bounds
from truefold.metrics.intervals import Interval, SamplingDesign, compute_pooled_score

SIGNIFICANCE_LEVEL = 0.05
_MAX_RESAMPLES = 200
_MAX_RESCORED_ROWS = 5_000_000  # This bounds the work on a large table, where the selection bias is tiny.


@dataclass(frozen=True)
class PairedDifference:
    """The difference between two scores, with its t-based 95% interval and two-sided p-value."""

    difference: float
    standard_error: float
    df: float
    max_difference: float = np.inf  # the width of the metric's range, which no difference can exceed

    @property
    def interval(self) -> Interval:
        margin = float(stdtrit(self.df, 0.975)) * self.standard_error
        limit = max(self.max_difference, abs(self.difference))
        return max(self.difference - margin, -limit), min(self.difference + margin, limit)

    @property
    def p_value(self) -> float:
        if not self.standard_error:
            return float(not self.difference)
        return float(2 * stdtr(self.df, -abs(self.difference) / self.standard_error))


@dataclass(frozen=True, eq=False)
class ScoredPredictions:
    """A score with its predictions. Two are comparable if their row indices refer to the same rows."""

    score: float
    metric: Metric
    repeats: list[Predictions]  # one for each repeat
    sampling: SamplingDesign
    fold_scores: tuple[float, ...] = ()
    result: Any = None

    @cached_property
    def rows(self) -> np.ndarray:
        """The sorted indices of the rows that any repeat scored."""
        return _collect_scored_rows(self.repeats)

    def compute_difference(self, other: "ScoredPredictions", sampling: SamplingDesign) -> PairedDifference:
        """Return this score minus that of `other`."""
        return compute_paired_differences([self, other], sampling)[0]


def compute_paired_differences(
    scores: Sequence[ScoredPredictions], sampling: SamplingDesign
) -> list[PairedDifference]:
    """Return the difference of each pair of `scores`, in the order of `itertools.combinations`."""
    pairs = list(combinations(scores, 2))
    by_fold = scores[-1].metric.response_method == "model"
    differences = (
        starmap(_compute_fold_score_difference, pairs)
        if by_fold
        else _compute_jackknife_differences(scores, sampling)
    )
    # Rounding error can be so consistent across rows that it would test as significant.
    return [
        replace(paired, difference=0.0) if is_tie(second.score + paired.difference, second.score) else paired
        for paired, (_, second) in zip(differences, pairs, strict=True)
    ]


def is_tie(first: float, second: float) -> bool:
    """Return whether two scores are equal up to rounding error."""
    return isclose(first, second, rel_tol=1e-9)


def _collect_scored_rows(repeats: Iterable[Predictions]) -> np.ndarray:
    return np.flatnonzero(np.bincount(np.concatenate([repeat.rows for repeat in repeats])))


def _compute_jackknife_differences(
    scores: Sequence[ScoredPredictions], sampling: SamplingDesign
) -> list[PairedDifference]:
    """Return the differences of all pairs, from a jackknife that drops the same unit from every score."""
    rows = _collect_scored_rows(repeat for model in scores for repeat in model.repeats)
    max_units = min(model.metric.max_units if model.metric.is_smooth else np.inf for model in scores)
    variances, min_unit_count = [], len(rows)
    for units in (np.arange(len(rows)), *sampling.list_clusterings(rows)):
        if units.max() >= max_units:
            units = np.random.default_rng(0).permutation(units.max() + 1)[units] % int(max_units)
        deviations = [
            [_compute_unit_deviations(model.metric, repeat, rows, units) for repeat in model.repeats]
            for model in scores
        ]
        variances.append(list(starmap(_compute_difference_variance, combinations(deviations, 2))))
        min_unit_count = min(min_unit_count, units.max() + 1)
    standard_errors = np.sqrt(sampling.inflation * np.max(variances, axis=0)).tolist()
    pooled = combinations([compute_pooled_score(model.metric, model.repeats) for model in scores], 2)
    low, high = compute_bounds(scores[0].metric, [repeat for model in scores for repeat in model.repeats])
    return [
        PairedDifference(a - b, error, max(min_unit_count - 1, 1), high - low)
        for (a, b), error in zip(pooled, standard_errors, strict=True)
    ]


def _compute_difference_variance(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    """Return the variance of a difference from each repeat's deviations. Repeats are averaged."""
    differences = (a - b for a, b in zip(cycle(first), second, strict=False))
    return float(np.mean([difference @ difference for difference in differences]))


def _compute_unit_deviations(
    metric: Metric, predictions: Predictions, rows: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Return the jackknife deviation of each unit, which is 0 for a unit without rows in `predictions`."""
    scored_units, unit_codes = np.unique(units[np.searchsorted(rows, predictions.rows)], return_inverse=True)
    deviations = metric.compute_deviations(predictions, unit_codes)
    if not metric.is_smooth:  # There is one per bootstrap resample, and all models draw the same resamples.
        return deviations
    unit_deviations = np.zeros(units.max() + 1)
    unit_deviations[scored_units] = deviations
    return unit_deviations


def _compute_fold_score_difference(first: ScoredPredictions, second: ScoredPredictions) -> PairedDifference:
    """Return the difference with Nadeau and Bengio's correction, for scores that cannot be pooled."""
    a, b = np.array(first.fold_scores), np.array(second.fold_scores)
    is_paired = len(a) == len(b)
    variance = np.var(a - b, ddof=1) if is_paired else np.var(a, ddof=len(a) > 1) + np.var(b, ddof=1)
    # This ratio does not shrink with more repeats, so repeats cannot make every difference significant.
    test_size = sum(len(repeat.rows) for repeat in second.repeats) / len(b)
    test_train_ratio = test_size / (second.rows[-1] + 1 - test_size)
    if second.sampling.time is not None:  # A walk-forward fold trains on about half of the other rows.
        test_train_ratio *= 2
    return PairedDifference(
        float(a.mean() - b.mean()), float(np.sqrt(variance * (1 / len(b) + test_train_ratio))), len(b) - 1
    )


def adjust_p_values_holm(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` adjusted by Holm's method, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def estimate_selection_bias(ranked: Sequence[ScoredPredictions], seed: int) -> float:
    """Return the selection bias of the first model's score, to be subtracted from it (BBC-CV).

    Each bootstrap resample selects its own best model, which is scored on the out-of-bag rows. That is
    compared with the first model on the same rows, so the bias is 0 if the first is always selected.
    """
    best, direction = ranked[0], ranked[0].metric.direction
    rows_per_resample = len(ranked) * sum(len(repeat.rows) for repeat in best.repeats)
    resample_count = int(np.clip(_MAX_RESCORED_ROWS // rows_per_resample, 10, _MAX_RESAMPLES))
    losses = []
    with np.errstate(divide="ignore", invalid="ignore"):  # A resample may lack a class.
        for draw_counts in _iter_bootstrap_counts(best, resample_count, seed):
            selected = max(ranked, key=lambda model: direction * _score_resample(model, draw_counts))
            out_of_bag = (draw_counts == 0).astype(int)
            losses.append(
                0
                if selected is best
                else _score_resample(best, out_of_bag) - _score_resample(selected, out_of_bag)
            )
    finite_losses = [direction * loss for loss in losses if np.isfinite(loss)]
    return direction * max(float(np.mean(finite_losses)), 0) if finite_losses else 0


def _iter_bootstrap_counts(model: ScoredPredictions, resample_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield each bootstrap resample's draw counts: per row, or per fold for an estimator scorer.

    Groups and time blocks are drawn as units. A resample without out-of-bag rows is skipped.
    """
    if model.metric.response_method == "model":
        indices = units = np.arange(len(model.fold_scores))
    else:
        indices = model.rows
        units = min([np.arange(len(indices)), *model.sampling.list_clusterings(indices)], key=np.max)
    rng, n_units = np.random.default_rng(seed), units.max() + 1
    for _ in range(resample_count):
        unit_counts = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)
        if not unit_counts.all():
            draw_counts = np.zeros(indices[-1] + 1, int)
            draw_counts[indices] = unit_counts[units]
            yield draw_counts


def _score_resample(model: ScoredPredictions, draw_counts: np.ndarray) -> float:
    if model.metric.response_method == "model":
        return float(np.average(model.fold_scores, weights=draw_counts))
    resampled = [
        repeat.take(np.arange(len(repeat.rows)).repeat(draw_counts[repeat.rows])) for repeat in model.repeats
    ]
    return float(np.mean([model.metric(repeat) if len(repeat.rows) else np.nan for repeat in resampled]))


@dataclass(frozen=True)
class Pair:
    """The paired test of two models.

    Attributes:
        a: The name of the model with the better score.
        b: The name of the other model.
        difference: The score of `a` minus the score of `b`.
        interval: The 95% confidence interval of `difference`, not adjusted for multiple comparisons.
        p_value: The p-value, adjusted for all pairs by Holm's method.
        verdict: The conclusion of the test at the 5% level, as text.
    """

    a: str
    b: str
    difference: float
    interval: Interval
    p_value: float
    verdict: str


def compare_all_pairs(ranked: Mapping[str, ScoredPredictions]) -> tuple[Pair, ...]:
    """Return the paired test of each pair of models in `ranked`, which is sorted from best to worst."""
    scores = list(ranked.values())
    differences, pairs = compute_paired_differences(scores, scores[0].sampling), []
    p_values = adjust_p_values_holm([paired.p_value for paired in differences])
    for (a, b), paired, p_value in zip(combinations(ranked, 2), differences, p_values, strict=True):
        verdict = f"{a} is better" if p_value < SIGNIFICANCE_LEVEL else "cannot tell apart"
        pairs.append(Pair(a, b, paired.difference, paired.interval, p_value, verdict))
    return tuple(pairs)
