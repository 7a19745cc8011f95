"""Fit the constant prediction that is best for a metric, on the training rows of each fold."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

from truefold.core.dataset import Dataset
from truefold.core.folds import Fold
from truefold.core.predictions import Predictions
from truefold.metrics.base import Metric

_MAX_SEARCH_ROWS = 20_000
_MAX_SEARCHES = 20
_MAX_CANDIDATE_CLASSES = 50
_QUANTILE_LEVELS = 0, 0.02, 0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9, 0.98, 1
_TOLERANCE = 1e-10

# The name of a strategy, and its prediction: a number, or a probability for each class.
ConstantPrediction = tuple[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class ConstantFitter:
    """Finds the constant prediction that is best for `metric`.

    `compute_score` returns the reported score of predictions, or NaN if it is undefined.
    """

    dataset: Dataset
    metric: Metric
    compute_score: Callable[[Predictions], float]

    @cached_property
    def weights(self) -> np.ndarray:
        """The score weight of each row, and 0 for a row that is never scored."""
        scored_rows, score_weights = self.dataset.metadata.scored_rows, self.dataset.score_weights
        weights = np.zeros(len(self.dataset))
        weights[scored_rows] = 1 if score_weights is None else score_weights[scored_rows]
        return weights

    def fit_folds(self, folds: Sequence[Fold]) -> ConstantPrediction:
        """Return the strategy's name, and the constants with one entry for each of `folds`."""
        y_true, weights, strategy = self.dataset.y_true, self.weights, self.metric.best_constant
        with np.errstate(divide="ignore", invalid="ignore"):
            match strategy:
                case "mean":
                    return strategy, _compute_means(y_true, weights, folds)
                case "log mean":
                    logarithms = np.log1p(np.where(weights > 0, y_true, 0))
                    return strategy, np.expm1(_compute_means(logarithms, weights, folds))
                case "median":
                    return strategy, _compute_medians(y_true, weights, folds)
                case "weighted median":
                    return strategy, _compute_medians(
                        y_true, np.where(y_true, weights / abs(y_true), 0), folds
                    )
                case "class prior":
                    return strategy, self._compute_priors(folds)
                case "most frequent class":
                    return strategy, self._encode_classes(self._compute_priors(folds).argmax(axis=1))
                case "positive class":
                    classes = np.full(len(folds), self.metric.positive)
                    return self._describe_class(self.metric.positive), self._encode_classes(classes)
            return self._search_fold_constants(folds)

    def make_predictions(self, rows: np.ndarray, values: np.ndarray, index: np.ndarray) -> Predictions:
        """Predict the constant `values[index[i]]` for `rows[i]`."""
        dataset, weights = self.dataset, self.dataset.score_weights
        template = Predictions(rows, dataset.y_true[rows], None if weights is None else weights[rows])
        if not dataset.n_classes:
            return template._replace(predicted=values[index])
        predicted = values.argmax(axis=1)[index]
        if self.metric.response_method == "predicted":
            return template._replace(predicted=predicted)
        proba = values[index]
        decision = 2 * proba[:, 1] - 1 if dataset.n_classes == 2 else proba
        return template._replace(predicted=predicted, proba=proba, decision=decision)

    def _compute_priors(self, folds: Sequence[Fold]) -> np.ndarray:
        """Return the weighted class frequencies of each fold's training rows."""

        def sum_weights(rows: np.ndarray | slice) -> np.ndarray:
            return np.bincount(self.dataset.y_true[rows], self.weights[rows], self.dataset.n_classes)

        totals = np.maximum(sum_weights(slice(None)) - [sum_weights(fold.excluded_rows) for fold in folds], 0)
        return totals / totals.sum(axis=1, keepdims=True)

    def _encode_classes(self, classes: np.ndarray) -> np.ndarray:
        """Return the class indices `classes` as one-hot probabilities."""
        return (classes[:, None] == np.arange(self.dataset.n_classes)).astype(float)

    def _describe_class(self, index: int) -> str:
        assert self.dataset.classes is not None
        return f"always {self.dataset.classes.tolist()[index]!r}"

    def _search_fold_constants(self, folds: Sequence[Fold]) -> ConstantPrediction:
        """Search for the best constant of each of `folds`.

        With more than `_MAX_SEARCHES` folds, consecutive folds share a search on their common training rows.
        """
        constants: list[ConstantPrediction] = []
        for block in np.array_split(np.arange(len(folds)), min(len(folds), _MAX_SEARCHES)):
            is_common = self.weights > 0
            for index in block:
                is_common[folds[index].excluded_rows] = False
            if is_common.any():
                constants += [self._search_best_constant(np.flatnonzero(is_common))] * len(block)
            else:
                constants += [self._search_best_constant(folds[index].train) for index in block]
        names, values = zip(*constants, strict=True)
        return Counter(names).most_common(1)[0][0], np.array(values)

    def _search_best_constant(self, rows: np.ndarray) -> ConstantPrediction:
        if len(rows) > _MAX_SEARCH_ROWS:  # A systematic sample keeps the distribution of the target.
            sample = ((np.arange(_MAX_SEARCH_ROWS) + 0.5) * len(rows) / _MAX_SEARCH_ROWS).astype(int)
            rows = np.sort(rows[np.argsort(self.dataset.y_true[rows])[sample]])

        def compute_loss(value: np.ndarray | float) -> float:
            score = self.compute_score(self.make_predictions(rows, np.array([value]), np.zeros_like(rows)))
            if self.metric.scale != "loss":  # If all constants score 0, rounding error must not select one.
                score = round(score, 12)
            return -self.metric.direction * score if np.isfinite(score) else np.inf

        y_true, weights = self.dataset.y_true[rows], self.weights[rows]
        if not self.dataset.n_classes:
            return _search_regression_constant(y_true, weights, compute_loss)
        candidates = self._list_class_candidates(np.bincount(y_true, weights, self.dataset.n_classes))
        return candidates[_find_first_minimum([compute_loss(value) for _, value in candidates])]

    def _list_class_candidates(self, totals: np.ndarray) -> list[ConstantPrediction]:
        classes = np.argsort(-totals, kind="stable")[:_MAX_CANDIDATE_CLASSES]
        certain = list(zip(map(self._describe_class, classes), self._encode_classes(classes), strict=True))
        if self.metric.response_method == "predicted":
            return certain
        grid = np.linspace(0.1, 0.9, 9) if len(totals) == 2 else ()
        uncertain = [("constant probability", np.array([1 - proba, proba])) for proba in grid]
        return [("class prior", totals / totals.sum()), *certain, *uncertain]


def _search_regression_constant(
    y_true: np.ndarray, weights: np.ndarray, compute_loss: Callable[[float], float]
) -> ConstantPrediction:
    """Return the constant that minimizes `compute_loss` on `y_true`.

    The mean, the median and a grid of quantiles are evaluated, and the best is refined by a local search.
    """
    mean = y_true @ weights / weights.sum()
    median = _compute_medians(y_true, weights, [Fold.from_all_rows(len(y_true))])[0]
    values = [mean, median, *np.unique(np.quantile(y_true, _QUANTILE_LEVELS))]
    losses = [compute_loss(value) for value in values]
    grid, best = np.unique(values), values[_find_first_minimum(losses)]
    index = int(np.searchsorted(grid, best))
    low, high = grid[max(index - 1, 0)], grid[min(index + 1, len(grid) - 1)]
    if low < high and np.isfinite(min(losses)):
        fraction = minimize_scalar(
            lambda position: compute_loss(low + position * (high - low)),
            bounds=(0, 1),
            options={"xatol": 1e-3},
        ).x
        refined = low + fraction * (high - low)
        # A piecewise linear loss has its minimum at one of the targets.
        values += [y_true[np.abs(y_true - refined).argmin()], refined]
        losses += [compute_loss(value) for value in values[-2:]]
    index = _find_first_minimum(losses)
    return ("mean", "median", "best constant")[min(index, 2)], values[index]


def _find_first_minimum(losses: Sequence[float]) -> int:
    return int(np.isclose(losses, min(losses), rtol=_TOLERANCE, atol=0).argmax())


def _compute_means(values: np.ndarray, weights: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Return the weighted mean of each fold's training rows, in time proportional to the excluded rows."""
    index = np.repeat(np.arange(len(folds)), [len(fold.excluded_rows) for fold in folds])
    left_out = np.concatenate([fold.excluded_rows for fold in folds])
    center = values @ weights / weights.sum()
    weighted = (values - center) * weights
    totals = weighted.sum() - np.bincount(index, weighted[left_out], len(folds))
    return center + totals / (weights.sum() - np.bincount(index, weights[left_out], len(folds)))


def _compute_medians(values: np.ndarray, weights: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Return the weighted median of each fold's training rows, from one sort of all rows."""
    order = np.argsort(values)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    cumulative, medians = np.cumsum(weights[order]), []
    for fold in folds:
        # The excluded rows divide the sorted rows into segments. The first to reach half has the median.
        removed = np.sort(ranks[fold.excluded_rows])
        offsets = np.append(0, np.cumsum(weights[order[removed]]))
        segment_ends = np.append(removed, len(order))
        segment_totals = np.where(segment_ends > 0, cumulative[segment_ends - 1], 0) - offsets
        halves = segment_totals[-1] / 2 * np.array([1 - _TOLERANCE, 1 + _TOLERANCE])
        segments = (segment_totals >= halves[:, None]).argmax(axis=1)
        middle = np.searchsorted(cumulative, halves + offsets[segments]).clip(max=len(order) - 1)
        medians.append(values[order[middle]].mean())
    return np.array(medians)
