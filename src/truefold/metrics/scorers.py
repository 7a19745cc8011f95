"""Adapters that make a scikit-learn scorer a `Metric`."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, make_scorer, r2_score
from sklearn.utils import Tags, TargetTags

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.predictions import Predictions
from truefold.metrics.base import Metric, MetricScale, ResponseMethod
from truefold.metrics.scorer_signatures import supports_sample_weight

_SKLEARN_SCORER_CLASS = type(make_scorer(accuracy_score))
_FIELD_BY_METHOD = {"predict": "predicted", "predict_proba": "proba", "decision_function": "decision"}
_RESPONSE_BY_METHODS: dict[tuple[str, ...], ResponseMethod] = {
    ("predict",): "predicted",
    ("predict_proba",): "proba",
    ("decision_function",): "rank",
    ("decision_function", "predict_proba"): "rank",
}
_RESAMPLE_COUNT = 200
_MIN_UNITS_PER_FOLD = 4  # to estimate a fold's variance from its own units
_TOLERANCE = 1e-9


class StoredPredictor(BaseEstimator):
    """A fitted estimator that returns stored predictions, so that a scorer can score them.

    It is a regressor if `classes` is None, and has only the prediction methods whose outputs are stored.
    `index` is the index of a pandas target, which `call_scorer` restores.
    """

    def __init__(
        self, predictions: Predictions, classes: np.ndarray | None, index: pd.Index | None = None
    ) -> None:
        self.predictions, self.classes, self.index = predictions, classes, index
        self.called_methods_: set[str] = set()
        if classes is not None:
            self.classes_ = classes

    def __sklearn_tags__(self) -> Tags:
        estimator_type = "regressor" if self.classes is None else "classifier"
        return Tags(estimator_type=estimator_type, target_tags=TargetTags(required=True))

    def __getattr__(self, method: str) -> Callable[[Any], np.ndarray]:
        values = getattr(self.predictions, _FIELD_BY_METHOD[method]) if method in _FIELD_BY_METHOD else None
        if values is None:
            raise AttributeError(f"there are no stored predictions for {method}")

        def get_response(X: Any) -> np.ndarray:
            self.called_methods_.add(method)
            response = values if X is None else _resize_response(values, dataframes.count_rows(X))
            return self._decode_labels(response) if method == "predict" else response

        get_response.__name__ = method
        return get_response

    def fit(self, X: Any, y: Any) -> Self:
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the default score of a scikit-learn estimator: R² or accuracy."""
        score_function = r2_score if self.classes is None else accuracy_score
        return float(score_function(y, self.predict(X), sample_weight=sample_weight))

    def call_scorer(self, scorer: Any) -> float:
        """Return the score of the stored predictions, for a `scorer` that does not read X."""
        weights = self.predictions.weights
        score_params = {} if weights is None else {"sample_weight": weights}
        y_true = self._decode_labels(self.predictions.y_true)
        if self.index is not None:
            y_true = pd.Series(y_true, self.index[self.predictions.rows], y_true.dtype)
        return float(scorer(self, None, y_true, **score_params))

    def try_scorer(self, scorer: Any) -> float:
        """Return the score, or NaN if `scorer` raises. The engine reports a failure on a real fold."""
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            return self.call_scorer(scorer)
        return np.nan

    def _decode_labels(self, values: np.ndarray) -> np.ndarray:
        return values if self.classes is None else self.classes[values]


def _resize_response(values: np.ndarray, row_count: int) -> np.ndarray:
    """Return `row_count` predictions. If a scorer predicts a subset of the rows, they must be constant."""
    if row_count == len(values):
        return values
    if (values != values[0]).any():
        raise ValueError(f"there are no stored predictions for these {row_count} rows")
    return values[np.zeros(row_count, int)]


@dataclass(frozen=True, kw_only=True)
class ScorerMetric(Metric):
    """A metric that a scikit-learn scorer computes."""

    task: Literal["binary", "classification", "regression", "any"] = "any"
    scale: MetricScale = "unbounded"
    scorer: Any
    accepts_weights: bool = True


def is_unweighted_scorer(metric: Metric) -> bool:
    """Return whether `metric` is a scorer that does not accept `sample_weight`."""
    return isinstance(metric, ScorerMetric) and not metric.accepts_weights


@dataclass(frozen=True, kw_only=True)
class PredictionScorer(ScorerMetric):
    """A scorer from `make_scorer`, which needs only the predictions."""

    classes: np.ndarray | None = field(repr=False)
    index: pd.Index | None = field(default=None, repr=False)  # of a pandas target, which the scorer may read
    # An unknown function may rank rows or sum over them, so pooling the folds could change its meaning.
    averages_folds: bool = True
    is_user_defined: bool = True  # False for one of scikit-learn's that was given by name
    is_smooth: bool = False

    @property
    def required_classes(self) -> tuple[int, ...]:
        return tuple(range(self.n_classes)) if self.response_method == "rank" else ()

    @property
    def supports_single_row(self) -> bool:
        return self.scale == "loss"

    def compute_raw_score(self, predictions: Predictions) -> float:
        fold_indices = self._split_by_fold(predictions)
        if len(fold_indices) == 1:
            return self._compute_raw_score(predictions)
        # The engine has scored every real fold. A fold of a resample may have no score, and is skipped.
        scores = np.array([self._try_raw_score(predictions.take(indices)) for indices in fold_indices])
        return float(scores[np.isfinite(scores)].mean()) if np.isfinite(scores).any() else np.nan

    def compute_deviations(self, predictions: Predictions, units: np.ndarray) -> np.ndarray:
        fold_indices = self._split_by_fold(predictions)
        fold_units = [np.unique(units[indices], return_inverse=True)[1] for indices in fold_indices]
        unit_counts = [int(codes.max()) + 1 for codes in fold_units]
        are_independent = sum(unit_counts) == units.max() + 1 and min(unit_counts) >= _MIN_UNITS_PER_FOLD
        with warnings.catch_warnings(
            action="ignore"
        ):  # The warnings concern resamples, not the user's folds.
            if self.is_smooth or not (are_independent and 1 < len(fold_indices) <= _RESAMPLE_COUNT / 2):
                return super().compute_deviations(predictions, units)
            # The variances of independent folds add up, so each resample needs to score one fold only.
            rng = np.random.default_rng(0)
            draw_counts = np.bincount(np.arange(_RESAMPLE_COUNT) % len(fold_indices))
            deviations = [
                self._bootstrap_fold(predictions.take(indices), codes, draw_count, rng)
                for indices, codes, draw_count in zip(fold_indices, fold_units, draw_counts, strict=True)
            ]
        return np.concatenate(deviations) / len(fold_indices)

    def _bootstrap_fold(
        self, predictions: Predictions, units: np.ndarray, draw_count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return `draw_count` bootstrap deviations whose squares sum to the variance of a fold's score."""
        unit_count, indices = int(units.max()) + 1, np.arange(len(units))
        draws = rng.multinomial(unit_count, np.full(unit_count, 1 / unit_count), draw_count)
        scores = np.array(
            [self._try_raw_score(predictions.take(indices.repeat(draw[units]))) for draw in draws]
        )
        is_defined = np.isfinite(scores)
        if is_defined.sum() < 2:
            return np.zeros(draw_count)
        scale = np.sqrt(unit_count / (unit_count - 1) / (is_defined.sum() - 1))
        return np.where(is_defined, scores - scores[is_defined].mean(), 0) * scale

    def _split_by_fold(self, predictions: Predictions) -> list[np.ndarray]:
        """Return the indices of each fold's predictions, or one array of all indices if folds are pooled."""
        if not self.averages_folds or predictions.fold is None:
            return [np.arange(len(predictions.rows))]
        order = np.argsort(predictions.fold, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(predictions.fold[order])) + 1)

    def _compute_raw_score(self, predictions: Predictions) -> float:
        if not self.accepts_weights:
            predictions = predictions._replace(weights=None)
        elif predictions.weights is not None:  # The scorer may reject the target of a row of weight 0.
            predictions = predictions.take(np.flatnonzero(predictions.weights))
        score = StoredPredictor(predictions, self.classes, self.index).call_scorer(self.scorer)
        return -score if self.scale == "loss" else score

    def _try_raw_score(self, predictions: Predictions) -> float:
        with suppress(ValueError, ZeroDivisionError):
            return self._compute_raw_score(predictions)
        return np.nan


@dataclass(frozen=True, kw_only=True)
class EstimatorScorer(ScorerMetric):
    """A function of (estimator, X, y), which can only be called while the fitted estimator exists."""

    response_method: ResponseMethod = "model"

    @property
    def supports_single_row(self) -> bool:
        return True


def infer_scorer_pos_label(scorer: Any, classes: np.ndarray) -> Any:
    """Return which of the two `classes` a scorer from `make_scorer` treats as positive, or None.

    Such a scorer raises for an estimator that lacks the class, and its score changes if the classes swap.
    """
    if not isinstance(scorer, _SKLEARN_SCORER_CLASS):
        return None
    # The predictions are much more accurate for one class than for the other.
    y_true, y_pred = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [7, 2, 1, 2], axis=1)
    probe = _make_one_hot_predictions(y_true, y_pred, 2)
    swapped = _make_one_hot_predictions(1 - y_true, 1 - y_pred, 2)
    labels = classes.tolist()
    unknown_label = max(labels) + ("?" if isinstance(labels[0], str) else 1)
    score_by_label = {
        label: StoredPredictor(probe, np.array([label, unknown_label])).try_scorer(scorer) for label in labels
    }
    accepted_labels = [label for label, score in score_by_label.items() if np.isfinite(score)]
    probe_score, swapped_score = (
        StoredPredictor(predictions, classes).try_scorer(scorer) for predictions in (probe, swapped)
    )
    is_asymmetric = abs(probe_score - swapped_score) > _TOLERANCE
    return accepted_labels[0] if len(accepted_labels) == 1 and is_asymmetric else None


def is_regression_scorer(scorer: Any) -> bool:
    """Return whether a named scikit-learn scorer accepts continuous targets. Clustering scorers warn."""
    values = np.array([0.5, 1.5, 2.5])
    with suppress(Exception), warnings.catch_warnings(action="error"):
        StoredPredictor(Predictions(np.arange(3), values, predicted=values), None).call_scorer(scorer)
        return True
    return False


def make_metric_from_scorer(scorer: Any, name: str, dataset: Dataset) -> Metric:
    """Return a metric whose response method and scale are inferred by scoring perfect and poor predictions.

    `name` is that of the score function, or scikit-learn's name for the scorer.
    """
    perfect, poor = _make_probe_predictions(dataset)
    index = dataset.target.index if isinstance(dataset.target, pd.Series) else None

    def try_scorer(predictions: Predictions) -> float:
        predictions = predictions._replace(rows=predictions.rows % len(dataset))
        return StoredPredictor(predictions, dataset.classes, index).try_scorer(scorer)

    best, worst = try_scorer(perfect), try_scorer(poor)
    if best < worst:
        raise InputError(
            f"The metric {name} scores poor predictions above perfect ones, so it is a loss. "
            "Use make_scorer(..., greater_is_better=False), or a name such as 'rmse'."
        )
    response_method = _get_response_method(scorer, perfect, dataset.classes)
    common_fields: dict[str, Any] = {
        "name": name,
        "scorer": scorer,
        "accepts_weights": supports_sample_weight(scorer),
        # A scorer's formula is opaque, so these follow from scikit-learn's naming convention.
        "is_precision": "precision" in name and response_method == "predicted",
        "is_squared_error": bool(re.search("mse|squared_error|r2", name)),
        "supports_threshold_tuning": not re.search("^(accuracy|precision|recall)|_micro$", name),
    }
    if response_method == "model":
        return EstimatorScorer(**common_fields)
    metric = PredictionScorer(
        **common_fields, response_method=response_method, classes=dataset.classes, index=index
    )
    if abs(best - 1) >= _TOLERANCE:
        return replace(metric, scale="loss", sign=-1) if abs(best) < _TOLERANCE and worst < 0 else metric
    if dataset.n_classes:
        misclassified = (perfect.y_true + 1) % dataset.n_classes
        lowest = try_scorer(_make_one_hot_predictions(perfect.y_true, misclassified, dataset.n_classes))
        if -1 - _TOLERANCE <= lowest <= worst:  # Agreement and correlation coefficients can be negative.
            return replace(metric, scale="fraction", lower_bound=0 if lowest > -_TOLERANCE else -1)
    return replace(metric, scale="skill")


def _get_response_method(scorer: Any, predictions: Predictions, classes: np.ndarray | None) -> ResponseMethod:
    """Return which stored output `scorer` reads, or "model" if that depends on the estimator's methods."""
    if not isinstance(scorer, _SKLEARN_SCORER_CLASS):
        return "model"
    methods: list[str] = []  # in the scorer's order of preference
    while True:
        predictor = StoredPredictor(predictions, classes)
        predictor.try_scorer(scorer)
        if not predictor.called_methods_:
            return _RESPONSE_BY_METHODS.get(tuple(methods), "model")
        methods.append(predictor.called_methods_.pop())
        predictions = predictions._replace(**{_FIELD_BY_METHOD[methods[-1]]: None})  # type: ignore[arg-type]


def _make_probe_predictions(dataset: Dataset) -> tuple[Predictions, Predictions]:
    """Return perfect predictions and poor predictions for the task of `dataset`."""
    if dataset.classes is None:
        y_true = np.unique(dataset.y_true[:200])
        perfect = Predictions(np.arange(len(y_true)), y_true, predicted=y_true)
        return perfect, perfect._replace(predicted=y_true[::-1])
    y_true = np.tile(np.arange(dataset.n_classes), 4)
    # Only half are wrong, since clustering scores do not distinguish swapped labels from perfect ones.
    half_misclassified = np.where(
        np.arange(len(y_true)) < len(y_true) / 2, y_true, (y_true + 1) % dataset.n_classes
    )
    perfect = _make_one_hot_predictions(y_true, y_true, dataset.n_classes)
    return perfect, _make_one_hot_predictions(y_true, half_misclassified, dataset.n_classes)


def _make_one_hot_predictions(y_true: np.ndarray, predicted: np.ndarray, n_classes: int) -> Predictions:
    proba = np.eye(n_classes)[predicted]
    decision = 2 * proba[:, 1] - 1 if n_classes == 2 else proba
    return Predictions(np.arange(len(y_true)), y_true, None, predicted, proba, decision)
