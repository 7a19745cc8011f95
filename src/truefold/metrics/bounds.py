"""The range of values that a score can take, to which its confidence interval is clipped."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations

import numpy as np

from truefold.core.predictions import Predictions
from truefold.metrics.base import MeanMetric, Metric

Bounds = tuple[float, float]
_MAX_PROBED_CLASSES = 6
_TOLERANCE = 1e-9


def compute_bounds(metric: Metric, repeats: Sequence[Predictions]) -> Bounds:
    """Return the lowest and highest reported score, for targets and predictions like those of `repeats`."""
    low, high = -np.inf, np.inf
    if metric.scale == "fraction":
        low, high = metric.lower_bound, 1
    elif metric.scale == "loss":
        low, high = (
            0,
            _find_extreme_score(metric.compute_raw_score, _generate_worst_cases(metric, repeats), max, high),
        )
    elif metric.scale == "skill":
        high = 1
        if not metric.n_classes:
            low = _find_extreme_score(metric.compute_raw_score, _shift_predictions(repeats), min, low)
    return (low, high) if metric.sign > 0 else (-high, 0 - low)


def probe_bounds(
    call_scorer: Callable[[Predictions], float], predictions: Predictions, class_count: int
) -> Bounds:
    """Return the bounds of an estimator scorer, inferred from its scores of perfect and worst predictions."""
    y_true = predictions.y_true
    best = _try_score(call_scorer, _make_one_hot_predictions(predictions, y_true, class_count))
    if not min(abs(best), abs(best - 1)) < _TOLERANCE:  # such as a profit, which depends on the sample
        return -np.inf, np.inf
    if not class_count:
        worst = _find_extreme_score(call_scorer, _shift_predictions([predictions]), min, -np.inf)
        return worst if worst < best else -np.inf, round(best)
    misclassified = _make_one_hot_predictions(predictions, (y_true + 1) % class_count, class_count)
    worst = _try_score(call_scorer, misclassified)
    is_known = min(abs(worst), abs(worst + 1)) < _TOLERANCE and worst < best - _TOLERANCE
    return round(worst) if is_known else -np.inf, round(best)


def clip_interval(interval: Bounds, bounds: Bounds, score: float) -> Bounds:
    """Return `interval` clipped to `bounds`. A bound that `score` itself violates is ignored."""
    (low, high), (lowest, highest) = interval, bounds
    if score >= lowest - _TOLERANCE:
        low = max(low, min(lowest, score))
    if score <= highest + _TOLERANCE:
        high = min(high, max(highest, score))
    return float(low), float(high)


def _generate_worst_cases(metric: Metric, repeats: Sequence[Predictions]) -> Iterator[Predictions]:
    """Yield predictions in which every row has the same extreme error."""
    is_mean = isinstance(metric, MeanMetric)
    template = repeats[0].take(np.arange(1))._replace(weights=None) if is_mean else repeats[0]
    pairs: Sequence[tuple[float, ...]] = ()
    if not metric.n_classes:
        y_true, predicted = _pool_values(repeats)
        # A relative error is largest at the target that is nearest to 0.
        targets = {y_true.min(), y_true.max(), y_true[np.abs(y_true).argmin()]}
        pairs = [(target, value) for target in targets for value in (predicted.min(), predicted.max())]
    elif is_mean:
        pairs = [(0, 1)]
    elif metric.n_classes <= _MAX_PROBED_CLASSES:
        pairs = list(permutations(range(metric.n_classes), 2))
    for pair in pairs:
        y_true, predicted = (np.full(len(template.rows), value) for value in pair)
        yield _make_one_hot_predictions(template._replace(y_true=y_true), predicted, metric.n_classes)


def _shift_predictions(repeats: Sequence[Predictions]) -> Iterator[Predictions]:
    """Yield predictions that are offset from every target by the maximum error, in each direction."""
    if repeats[0].predicted is not None:
        y_true, predicted = _pool_values(repeats)
        error = max(y_true.max() - predicted.min(), predicted.max() - y_true.min())
        yield from (repeats[0]._replace(predicted=repeats[0].y_true + offset) for offset in (error, -error))
        # A score such as the explained variance ignores a constant offset.
        signs = np.where(repeats[0].y_true > np.median(y_true), -1, 1)
        yield repeats[0]._replace(predicted=repeats[0].y_true + 2 * error * signs)


def _pool_values(repeats: Sequence[Predictions]) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated targets and predictions of the rows with a nonzero weight."""
    weighted_repeats = [
        repeat if repeat.weights is None else repeat.take(np.flatnonzero(repeat.weights))
        for repeat in repeats
    ]
    predicted = [repeat.predicted for repeat in weighted_repeats if repeat.predicted is not None]
    return np.concatenate([repeat.y_true for repeat in weighted_repeats]), np.concatenate(predicted)


def _make_one_hot_predictions(template: Predictions, predicted: np.ndarray, class_count: int) -> Predictions:
    """Return `template` with the values `predicted`, and a probability of 1 for each predicted class."""
    if not class_count:
        return template._replace(predicted=predicted)
    proba = (predicted[:, None] == np.arange(class_count)).astype(float)
    decision = 2 * proba[:, 1] - 1 if class_count == 2 else proba
    return template._replace(predicted=predicted, proba=proba, decision=decision)


def _find_extreme_score(
    compute_score: Callable[[Predictions], float],
    cases: Iterator[Predictions],
    select: Callable[[list[float]], float],
    default: float,
) -> float:
    """Return the min or max (`select`) of the scores of `cases`, or `default` if any is undefined."""
    scores = [_try_score(compute_score, case) for case in cases]
    return select(scores) if scores and np.isfinite(scores).all() else default


def _try_score(compute_score: Callable[[Predictions], float], predictions: Predictions) -> float:
    try:
        with warnings.catch_warnings(action="ignore"):
            return compute_score(predictions)
    except Exception:  # A user's scorer may reject synthetic predictions.
        return np.nan
