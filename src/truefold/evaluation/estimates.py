"""Compute each metric's score, confidence interval and baseline from the fits on the outer folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.folds import Fold
from truefold.core.predictions import Predictions, concatenate_predictions
from truefold.engine.responses import compute_score
from truefold.engine.tasks import FitResult
from truefold.evaluation.plan import Plan
from truefold.metrics.base import Metric
from truefold.metrics.baselines import Baseline, BaselinePredictors, compare_scores, split_by_fold
from truefold.metrics.bounds import clip_interval, compute_bounds, probe_bounds
from truefold.metrics.comparison import ScoredPredictions
from truefold.metrics.forecasts import ForecastTimeline
from truefold.metrics.intervals import (
    Interval,
    SamplingDesign,
    compute_fold_score_interval,
    compute_interval,
    compute_pooled_score,
)
from truefold.metrics.scorers import StoredPredictor
from truefold.metrics.series import find_series
from truefold.splits.rules.walk_forward import parse_span


@dataclass(frozen=True)
class Estimate:
    """The cross-validated score of one metric.

    Attributes:
        score: The score of the out-of-fold predictions.
        interval: The 95% confidence interval of `score`, as (low, high).
        baseline: The baseline's score on the same folds. None if the metric is undefined for every
            trivial predictor.
        fold_scores: The score of each outer fold. Empty if each fold is one row, and the metric is
            undefined for one row.
        higher_is_better: False for a loss, such as RMSE.
        beats_guessing: True if the model is significantly better than the baseline, False if it is
            significantly worse, and otherwise None.
        baseline_strategy: The predictor that gave `baseline`, such as "median".
    """

    score: float
    interval: Interval
    baseline: float | None
    fold_scores: tuple[float, ...]
    higher_is_better: bool
    beats_guessing: bool | None = None
    baseline_strategy: str | None = None


class CustomBaseline(NamedTuple):
    """The user's `baseline`, scored on the outer folds."""

    name: str
    fit_results: Sequence[FitResult]


def group_folds_by_repeat(folds: Sequence[Fold]) -> list[list[int]]:
    """Return the indices of the `folds` of each repeat."""
    return [list(indices) for _, indices in groupby(range(len(folds)), lambda index: folds[index].repeat)]


def pool_predictions_by_repeat(folds: Sequence[Fold], fit_results: Sequence[FitResult]) -> list[Predictions]:
    """Return the concatenated predictions of each repeat."""
    predictions = [result.predictions for result in fit_results if result.predictions is not None]
    return [
        concatenate_predictions([predictions[index] for index in indices])
        for indices in group_folds_by_repeat(folds)
    ]


def score_fit_results(
    plan: Plan, folds: Sequence[Fold], fit_results: Sequence[FitResult]
) -> ScoredPredictions:
    """Return the first metric's score over `folds`, aggregated in the same way as the outer score."""
    repeats = pool_predictions_by_repeat(folds, fit_results)
    return _score_metric(plan.metrics[0], 0, fit_results, repeats, make_sampling_design(plan))


def make_sampling_design(plan: Plan) -> SamplingDesign:
    """Return the resampling units and variance factors of `plan`. The factors come from simulation."""
    dataset, splits = plan.dataset, plan.splits
    groups, time = splits.bound_splitter.metadata.clusters, dataset.metadata.time
    if time is None and splits.bound_splitter.is_walk_forward:
        time = np.arange(len(dataset))
    sampling = SamplingDesign(
        groups, time, loss_inflation=1 + 4 * min(max(compute_aspect_ratio(plan) - 0.1, 0), 0.4)
    )
    if len(splits.outer) == 1:
        sampling = sampling.adjust_for_single_split(len(splits.outer[0].test))
    elif time is not None:
        sampling = replace(sampling, loss_inflation=1.25 * sampling.loss_inflation)
    return sampling.adjust_for_group_count(np.concatenate([fold.test for fold in splits.outer]))


def compute_aspect_ratio(plan: Plan) -> float:
    """Return min(rows, columns) / max(rows, columns). The variance of a fit is highest near 1."""
    sizes = dataframes.count_columns(plan.dataset.features), len(plan.dataset.metadata.scored_rows)
    return min(sizes) / max(sizes)


def compute_estimates(
    plan: Plan,
    fit_results: Sequence[FitResult],
    repeats: list[Predictions],
    custom_baseline: CustomBaseline | None = None,
) -> dict[str, Estimate]:
    """Return the estimate of each metric by name. `repeats` has the pooled predictions of `fit_results`."""
    folds, sampling = plan.splits.outer, make_sampling_design(plan)
    timeline = _make_timeline(plan, sampling)
    estimates = {}
    for index, metric in enumerate(plan.metrics):
        model = _score_metric(metric, index, fit_results, repeats, sampling)
        scores, call_scorer = model.fold_scores, None
        if metric.response_method == "model":
            call_scorer = partial(_call_scorer, metric, plan.dataset)
            bounds = _compute_score_bounds(metric, plan.dataset, repeats)
            score_interval = clip_interval(compute_fold_score_interval(scores, folds), bounds, model.score)
        else:
            score_interval = compute_interval(metric, repeats, sampling)
        trivial = BaselinePredictors(plan.dataset, folds, metric, sampling, timeline, call_scorer)
        baseline = trivial.compare_model(model, score_interval)
        if baseline.is_beaten and isinstance(plan.model, DummyClassifier | DummyRegressor):
            baseline = baseline._replace(is_beaten=None)  # On folds of one row, its predictions may vary.
        if custom_baseline is not None:
            custom_repeats = pool_predictions_by_repeat(folds, custom_baseline.fit_results)
            custom = _score_metric(metric, index, custom_baseline.fit_results, custom_repeats, sampling)
            baseline = compare_with_reference(model, score_interval, baseline, custom, custom_baseline.name)
        if not metric.supports_single_row and all(len(fold.test) == 1 for fold in folds):
            scores = ()
        estimates[metric.name] = Estimate(
            model.score,
            score_interval,
            baseline.score,
            scores,
            metric.direction > 0,
            baseline.is_beaten,
            baseline.strategy,
        )
    return estimates


def compare_with_reference(
    model: ScoredPredictions, interval: Interval, trivial: Baseline, reference: ScoredPredictions, name: str
) -> Baseline:
    """Compare `model` with `reference`, and return the result as a `Baseline` called `name`.

    `is_beaten` is True only if `model` also beats the `trivial` baseline, where that has a score.
    """
    outcomes = {compare_scores(model, interval, reference)}
    if trivial.score is not None:
        outcomes.add(trivial.is_beaten)
    return Baseline(reference.score, name, min(outcomes, key=[False, None, True].index))


def shift_estimate(plan: Plan, repeats: list[Predictions], estimate: Estimate, offset: float) -> Estimate:
    """Return the first metric's `estimate` shifted by `offset` and clipped to the metric's range.

    The test against the baseline ignores `offset`, so the shifted interval must also exclude the baseline.
    """
    lowest, highest = _compute_score_bounds(plan.metrics[0], plan.dataset, repeats)
    shifted = np.array([estimate.score, *estimate.interval]) + offset
    limits = min(lowest, estimate.interval[0]), max(highest, estimate.interval[1])
    score, low, high = shifted.clip(*limits).tolist()
    is_beaten, baseline = estimate.beats_guessing, estimate.baseline
    if is_beaten and baseline is not None:
        is_beaten = bool(low > baseline if estimate.higher_is_better else high < baseline) or None
    return replace(estimate, score=score, interval=(low, high), beats_guessing=is_beaten)


def compare_surrogate_with_baseline(dataset: Dataset, surrogate: ScoredPredictions) -> Baseline:
    """Compare an audit's `surrogate` model with the trivial baseline on the same test folds."""
    rows, time, timeline = surrogate.rows, surrogate.sampling.time, None
    test_sets = [fold_predictions.rows for fold_predictions in split_by_fold(surrogate.repeats[0])]
    train_sets = [rows if time is None else np.flatnonzero(time < time[test].min()) for test in test_sets]
    if time is not None:
        timeline = ForecastTimeline(
            time, series=_list_series_assignments(dataset, time, surrogate.sampling.groups)
        )
    folds = [
        Fold.from_indices(len(dataset), train, test)
        for train, test in zip(train_sets, test_sets, strict=True)
    ]
    trivial = BaselinePredictors(dataset, folds, surrogate.metric, surrogate.sampling, timeline)
    return trivial.compare_model(
        surrogate, compute_interval(surrogate.metric, surrogate.repeats, surrogate.sampling)
    )


def _score_metric(
    metric: Metric,
    index: int,
    fit_results: Sequence[FitResult],
    repeats: list[Predictions],
    sampling: SamplingDesign,
) -> ScoredPredictions:
    """Return the overall score of `metric`, which is entry `index` of each fit's scores."""
    scores = tuple(result.scores[index] for result in fit_results)
    value = (
        float(np.mean(scores)) if metric.response_method == "model" else compute_pooled_score(metric, repeats)
    )
    return ScoredPredictions(value, metric, repeats, sampling, scores)


def _make_timeline(plan: Plan, sampling: SamplingDesign) -> ForecastTimeline | None:
    if sampling.time is None:
        return None
    metadata, gap = plan.dataset.metadata, parse_span("gap", plan.gap)
    series = _list_series_assignments(plan.dataset, sampling.time, metadata.groups)
    return ForecastTimeline(sampling.time, gap, metadata.outcome_end, series)


def _list_series_assignments(
    dataset: Dataset, time: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    return find_series(dataset.features if dataset.series is None else dataset.series[:, None], time, groups)


def _call_scorer(metric: Metric, dataset: Dataset, predictions: Predictions) -> float:
    """Return the score of `predictions` for a `metric` whose scorer needs an estimator."""
    return compute_score(
        metric, predictions, StoredPredictor(predictions, dataset.classes), dataset, "a fold"
    )


def _compute_score_bounds(metric: Metric, dataset: Dataset, repeats: list[Predictions]) -> Interval:
    if metric.response_method != "model":
        return compute_bounds(metric, repeats)
    return probe_bounds(partial(_call_scorer, metric, dataset), repeats[0], dataset.n_classes)
