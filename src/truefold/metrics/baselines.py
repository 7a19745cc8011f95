"""The best trivial predictor for a metric, and the test of whether a model beats it."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import isfinite
from typing import NamedTuple

import numpy as np
import pandas as pd

from truefold.core.dataset import Dataset
from truefold.core.folds import Fold
from truefold.core.predictions import Predictions
from truefold.metrics.base import Metric
from truefold.metrics.comparison import SIGNIFICANCE_LEVEL, ScoredPredictions, is_tie
from truefold.metrics.constants import ConstantFitter
from truefold.metrics.forecasts import ForecastTimeline, generate_forecasts
from truefold.metrics.intervals import Interval, SamplingDesign

_PERMUTED_ROWS = 20_000
_MAX_PERMUTATIONS = 10


class Baseline(NamedTuple):
    """The result of comparing a model with its baseline.

    The defaults apply if the metric is undefined for every trivial predictor.
    """

    score: float | None = None
    strategy: str | None = None  # the predictor's display name, such as "median"
    is_beaten: bool | None = None  # False if the model is worse; None if the difference is not significant
    is_forecast: bool = False  # True for a naive forecast, which is not fitted on the training rows


class _BaselineCandidate(NamedTuple):
    strategy: str
    repeats: list[Predictions]
    is_forecast: bool = False


@dataclass(frozen=True, eq=False)
class BaselinePredictors:
    """The predictors that use no features, on the folds that a model was scored on.

    `call_scorer` scores the predictions of one fold, for a metric that needs an estimator.
    """

    dataset: Dataset
    folds: Sequence[Fold]
    metric: Metric
    sampling: SamplingDesign
    timeline: ForecastTimeline | None = None
    call_scorer: Callable[[Predictions], float] | None = None

    def compare_model(self, model: ScoredPredictions, interval: Interval) -> Baseline:
        """Return the baseline, and whether `model` beats it. `interval` is that of the model's score."""
        if (best := self._find_best_candidate()) is None:
            return Baseline()
        candidate, baseline = best
        is_beaten = compare_scores(model, interval, baseline)
        if is_beaten and (
            self._is_constant(model)
            or not all(compare_scores(model, interval, control) for control in self._score_controls(model))
        ):
            is_beaten = None
        return Baseline(baseline.score, candidate.strategy, is_beaten, candidate.is_forecast)

    def _find_best_candidate(self) -> tuple[_BaselineCandidate, ScoredPredictions] | None:
        """Return the best strategy and its score. Of tied strategies, the simplest is returned."""
        best: tuple[_BaselineCandidate, ScoredPredictions] | None = None
        for candidate in self._generate_candidates():
            scored = self._score_predictions(candidate.repeats)
            if isfinite(scored.score) and (best is None or _is_better(scored, best[1])):
                best = candidate, scored
        return best

    @cached_property
    def _fitter(self) -> ConstantFitter:
        return ConstantFitter(self.dataset, self.metric, self._compute_score)

    @cached_property
    def _repeats(self) -> list[list[Fold]]:
        return [list(folds) for _, folds in groupby(self.folds, lambda fold: fold.repeat)]

    def _compute_score(self, predictions: Predictions) -> float:
        try:
            with warnings.catch_warnings(action="ignore"):  # The warnings do not concern the user's model.
                return (self.call_scorer or self.metric)(predictions)
        except Exception:  # A scorer may read an attribute of the user's model, or reject a prediction of 0.
            return np.nan

    def _score_predictions(self, repeats: list[Predictions]) -> ScoredPredictions:
        if self.metric.response_method != "model":
            score = float(np.mean([self._compute_score(repeat) for repeat in repeats]))
            return ScoredPredictions(score, self.metric, repeats, self.sampling)
        scores = tuple(self._compute_score(fold) for repeat in repeats for fold in split_by_fold(repeat))
        return ScoredPredictions(float(np.mean(scores)), self.metric, repeats, self.sampling, scores)

    def _predict_constants(self, folds: Sequence[Fold], values: np.ndarray) -> Predictions:
        index = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
        rows = np.concatenate([fold.test for fold in folds])
        return self._fitter.make_predictions(rows, values, index)._replace(fold=index)

    def _generate_candidates(self) -> Iterator[_BaselineCandidate]:
        """Yield the best constant and then, for time series, the per-series constants and forecasts."""
        strategy, values = self._fitter.fit_folds(self.folds)
        by_repeat = np.split(values, np.cumsum([len(folds) for folds in self._repeats])[:-1])
        constants = list(map(self._predict_constants, self._repeats, by_repeat))
        yield _BaselineCandidate(strategy, constants)
        if self.timeline is None:
            return
        y_true, is_regression = self.dataset.y_true, not self.dataset.n_classes
        pairs = list(zip(self._repeats, constants, strict=True))
        for series in np.zeros(len(y_true), int), *self.timeline.series:
            if series.any() and is_regression:
                statistic = "median" if strategy in ("median", "weighted median") else "mean"
                repeats = [self._predict_by_series(*pair, series, statistic) for pair in pairs]
                yield _BaselineCandidate(f"{statistic} of each series", repeats)
            for name, forecast in generate_forecasts(
                self.timeline, series, y_true, self._fitter.weights, average=is_regression
            ):
                repeats = [self._predict_forecast(*pair, forecast) for pair in pairs]
                yield _BaselineCandidate(name, repeats, is_forecast=True)

    def _predict_by_series(
        self, folds: list[Fold], constant: Predictions, series: np.ndarray, statistic: str
    ) -> Predictions:
        """Predict the training mean or median of each row's series, or `constant` for an unseen series."""
        y_true, weights, fold_values = self.dataset.y_true, self._fitter.weights, []
        for fold in folds:
            rows = fold.train[weights[fold.train] > 0]
            if statistic == "median":
                values = pd.Series(y_true[rows]).groupby(series[rows]).median()
            else:
                sums = pd.DataFrame({"total": (y_true * weights)[rows], "weight": weights[rows]})
                sums = sums.groupby(series[rows]).sum()
                values = sums["total"] / sums["weight"]
            fold_values.append(values.reindex(series[fold.test]).to_numpy())
        return _override_predicted(constant, np.concatenate(fold_values))

    def _predict_forecast(
        self, folds: list[Fold], constant: Predictions, forecast: np.ndarray
    ) -> Predictions:
        """Return `forecast` as predictions. A row without a forecast keeps the prediction of `constant`."""
        predictions = _override_predicted(constant, forecast[constant.rows])
        if constant.proba is None:
            return predictions
        assert predictions.predicted is not None
        if self.metric.response_method == "rank":
            proba = np.eye(self.dataset.n_classes)[predictions.predicted]
        else:
            proba = np.concatenate([self._estimate_transitions(fold, forecast) for fold in folds])
        proba = np.where(np.isnan(forecast[constant.rows])[:, None], constant.proba, proba)
        with_proba = self._fitter.make_predictions(constant.rows, proba, np.arange(len(proba)))
        return predictions._replace(proba=proba, decision=with_proba.decision)

    def _estimate_transitions(self, fold: Fold, forecast: np.ndarray) -> np.ndarray:
        """Return, for each test row, the class frequencies of the training rows with the same forecast."""
        class_count, weights = self.dataset.n_classes, self._fitter.weights
        previous, rows = np.nan_to_num(forecast, nan=class_count).astype(int), fold.train
        cells = previous[rows] * class_count + self.dataset.y_true[rows]
        counts = np.bincount(cells, weights[rows], (class_count + 1) * class_count).reshape(-1, class_count)
        counts = counts + counts.sum(axis=0) / np.count_nonzero(weights[rows])  # smoothed by the prior
        return (counts / counts.sum(axis=1, keepdims=True))[previous[fold.test]]

    def _score_controls(self, model: ScoredPredictions) -> Iterator[ScoredPredictions]:
        """Yield the trivial predictors that depend on the test rows, and so are not reported.

        They are the best constant on the test rows and, for class labels, random predictions with the
        model's class frequencies, which macro averages rank above any constant.
        """
        rows = np.flatnonzero(np.bincount(np.concatenate([fold.test for fold in self.folds])))
        value = self._fitter.fit_folds([Fold.from_indices(len(self.dataset), rows, rows)])[1]
        controls = [
            [self._predict_constants(folds, value.repeat(len(folds), axis=0)) for folds in self._repeats]
        ]
        if self.dataset.n_classes and self.metric.response_method == "predicted":
            rng, count = np.random.default_rng(0), np.clip(_PERMUTED_ROWS // len(rows), 1, _MAX_PERMUTATIONS)
            repeats = model.repeats * max(count // len(model.repeats), 1)
            controls.append(
                [
                    repeat._replace(predicted=rng.permutation(np.asarray(repeat.predicted)))
                    for repeat in repeats
                ]
            )
        yield from (control for control in map(self._score_predictions, controls) if isfinite(control.score))

    def _is_constant(self, model: ScoredPredictions) -> bool:
        """Return whether `model` predicts one value for all rows of a fold, in every fold.

        If each fold is one row or one group, any model may do so, and all folds are compared together.
        """
        if (
            self.metric.response_method == "model"
            and self.dataset.n_classes
            and model.repeats[0].proba is None
        ):
            return False  # The scorer may read probabilities, which were not stored.
        groups = self.sampling.groups
        by_fold = any(np.ptp(fold.test if groups is None else groups[fold.test]) for fold in self.folds)
        for predictions in model.repeats:
            first = np.zeros(len(predictions.rows), int)
            if by_fold and predictions.fold is not None:
                first = np.searchsorted(predictions.fold, predictions.fold)
            outputs = predictions.predicted, predictions.proba, predictions.decision
            stored_outputs = [output for output in outputs if output is not None]
            if not stored_outputs or any((output != output[first]).any() for output in stored_outputs):
                return False
        return True


def compare_scores(model: ScoredPredictions, interval: Interval, other: ScoredPredictions) -> bool | None:
    """Return whether `model` is better than `other`, or None if the difference is not significant."""
    if not (_is_better(model, other) or _is_better(other, model)):
        return None
    if interval[0] <= other.score <= interval[1]:
        # The errors of the two predictors may be correlated, so a paired test can still find a difference.
        with warnings.catch_warnings(action="ignore"):
            if not model.compute_difference(other, model.sampling).p_value < SIGNIFICANCE_LEVEL:
                return None
    return _is_better(model, other)


def split_by_fold(predictions: Predictions) -> list[Predictions]:
    """Return the predictions of each fold, from those of one repeat."""
    assert predictions.fold is not None
    indices = np.split(np.arange(len(predictions.rows)), np.flatnonzero(np.diff(predictions.fold)) + 1)
    return [predictions.take(fold_indices)._replace(fold=None) for fold_indices in indices]


def _is_better(first: ScoredPredictions, second: ScoredPredictions) -> bool:
    rounding_error = 0 if first.metric.scale == "loss" else 1e-12
    improvement = first.metric.direction * (first.score - second.score)
    return improvement > rounding_error and not is_tie(first.score, second.score)


def _override_predicted(predictions: Predictions, values: np.ndarray) -> Predictions:
    """Return `predictions` with the entries of `values` that are not NaN as its predicted values."""
    assert predictions.predicted is not None
    predicted = np.where(np.isnan(values), predictions.predicted, values)
    return predictions._replace(predicted=predicted.astype(predictions.predicted.dtype))
