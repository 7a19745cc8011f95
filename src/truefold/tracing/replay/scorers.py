"""Reconstruct the scorer that the program used, so that it can be applied to the corrected model."""

import operator
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor

from truefold.estimators.sklearn_compat import get_scorer_arguments
from truefold.tracing.recording import RecordedCall
from truefold.tracing.replay.errors import ReplayUnsupportedError
from truefold.tracing.replay.pipeline import get_search_space_param
from truefold.tracing.replay.row_alignment import HashedTable

_SCALAR_METRIC_BY_REPORT = {
    "classification_report": metrics.accuracy_score,
    "confusion_matrix": metrics.accuracy_score,
    "precision_recall_fscore_support": metrics.accuracy_score,
    "roc_curve": metrics.roc_auc_score,
    "precision_recall_curve": metrics.average_precision_score,
}
_METRIC_ABBREVIATIONS = {
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape",
    "matthews_corrcoef": "mcc",
}
_RMSE_PATTERN = re.compile(r"sqrt\(\s*[\w.]*mean_squared_error|mean_squared_error\(.*\)\s*\*\*\s*0?\.5")
_COMPARISONS = {">": operator.gt, ">=": operator.ge}


class ResponseSelector(NamedTuple):
    """The part of a model's output that a metric receives: a method, a column and a threshold."""

    method: str
    column: int | None = None
    threshold: tuple[str, float] | None = None

    def apply(self, output: Any) -> Any:
        values = output if self.column is None else np.asarray(output)[:, self.column]
        return (
            values if self.threshold is None else _COMPARISONS[self.threshold[0]](values, self.threshold[1])
        )

    def format_source(self, output: str) -> str:
        column = "" if self.column is None else f"[:, {self.column}]"
        return output + column + ("" if self.threshold is None else " {} {}".format(*self.threshold))


@dataclass(frozen=True)
class EstimatorReplayScorer:
    """A scorer that uses the `scoring` argument, or the model's `score` method if that is None."""

    name: str
    original_score: float
    scoring: Any = None

    def __call__(self, model: Any, X: Any, y: Any) -> float:
        return float(metrics.check_scoring(model, self.scoring)(model, X, y))


@dataclass(frozen=True)
class MetricReplayScorer:
    """A scorer that calls a metric function on the true values and the predictions."""

    name: str
    original_score: float
    function: Any
    response: ResponseSelector
    options: dict[str, Any] = field(default_factory=dict)
    is_swapped: bool = False  # Whether the program passed the predictions first.

    def __call__(self, model: Any, X: Any, y: Any) -> float:
        return self.score_output(y, getattr(model, self.response.method)(X))

    def score_output(self, y: Any, output: Any) -> float:
        arguments = y, self.response.apply(output)
        return float(self.function(*(arguments[::-1] if self.is_swapped else arguments), **self.options))


ReplayScorer = EstimatorReplayScorer | MetricReplayScorer


def build_replay_scorer(call: RecordedCall) -> ReplayScorer:
    """Return the scorer equivalent to `call`, with the score that `call` gave."""
    if call.options.get("sample_weight") is not None:
        raise ReplayUnsupportedError("the score uses sample_weight")
    if call.predicted_by:
        return _build_metric_scorer(call, call.predicted_by)
    if call.name == "score" and call.fitted_by:
        return EstimatorReplayScorer(_get_default_metric_name(call.fitted_by.estimator), float(call.output))
    if call.name == "__call__" and call.function is not None:
        return EstimatorReplayScorer(
            _get_scoring_name(call.function, None), float(call.output), call.function
        )
    if call.name in ("cross_val_score", "cross_validate"):
        key, scoring = _select_scoring(call.options.get("scoring"))
        scores = call.output[f"test_{key}"] if call.name == "cross_validate" else call.output
        return EstimatorReplayScorer(
            _get_scoring_name(scoring, call.estimator), float(np.mean(scores)), scoring
        )
    if call.best_score is not None:
        scoring = _select_scoring(call.estimator.scoring, call.estimator.refit)[1]
        return EstimatorReplayScorer(
            _get_default_metric_name(call.estimator), float(call.best_score), scoring
        )
    raise ReplayUnsupportedError("the score was computed manually")


def _select_scoring(scoring: Any, preferred: Any = None) -> tuple[str, Any]:
    """Return (result key, scoring) for one metric of `scoring`: `preferred` if present, or else the first."""
    if not isinstance(scoring, Mapping | list | tuple | set):
        return "score", scoring
    first_key = min(scoring) if isinstance(scoring, set) else next(iter(scoring))
    key = preferred if preferred in scoring else first_key
    return key, scoring[key] if isinstance(scoring, Mapping) else key


def _get_scoring_name(scoring: Any, model: Any) -> str:
    if scoring is None:
        return _get_default_metric_name(model)
    arguments = get_scorer_arguments(scoring)
    function = arguments.score_func if arguments else scoring
    name = scoring if isinstance(scoring, str) else getattr(function, "__name__", "score")
    prefix = "neg_" if arguments and not arguments.greater_is_better else ""
    return prefix + _METRIC_ABBREVIATIONS.get(name, name.removesuffix("_score"))


def _get_default_metric_name(model: Any) -> str:
    if get_search_space_param(model):
        return _get_scoring_name(_select_scoring(model.scoring, model.refit)[1], model.estimator)
    return "accuracy" if is_classifier(model) else "r2" if is_regressor(model) else "score"


def _build_metric_scorer(call: RecordedCall, predict_call: RecordedCall) -> MetricReplayScorer:
    """Return a scorer whose response and argument order reproduce the recorded metric `call`."""
    predictions = HashedTable(call.predictions)
    response = next(
        (
            candidate
            for candidate in _iter_response_selectors(call, predict_call)
            if predictions.equals(HashedTable(candidate.apply(predict_call.output)))
        ),
        None,
    )
    if response is None:
        raise ReplayUnsupportedError("the predictions were modified manually")
    if isinstance(call.output, Real):
        for is_swapped in (False, True):
            name, original_score = _get_scoring_name(call.function, None), float(call.output)
            scorer = MetricReplayScorer(
                name, original_score, call.function, response, call.options, is_swapped
            )
            if np.isclose(scorer.score_output(call.y, predict_call.output), original_score, rtol=1e-6):
                return _convert_to_rmse(scorer, call)
    elif scalar_metric := _SCALAR_METRIC_BY_REPORT.get(call.name):
        return MetricReplayScorer(
            _get_scoring_name(scalar_metric, None),
            float(scalar_metric(call.y, call.predictions)),
            scalar_metric,
            response,
        )
    raise ReplayUnsupportedError(f"{call.name} did not return a single number")


def _convert_to_rmse(scorer: MetricReplayScorer, call: RecordedCall) -> MetricReplayScorer:
    """Return an RMSE scorer if the source line takes the root of `mean_squared_error`, or else `scorer`."""
    if call.name != "mean_squared_error" or not _RMSE_PATTERN.search(call.location.code):
        return scorer
    return replace(
        scorer,
        name="rmse",
        original_score=scorer.original_score**0.5,
        function=metrics.root_mean_squared_error,
    )


def _iter_response_selectors(call: RecordedCall, predict_call: RecordedCall) -> Iterator[ResponseSelector]:
    output = HashedTable(predict_call.output)
    method = (
        predict_call.options.get("method", "predict")
        if predict_call.name == "cross_val_predict"
        else predict_call.name
    )
    columns = [None, *reversed(range(output.width))] if output.data.ndim > 1 else [None]
    # Many thresholds give the same predictions, so read candidates from the source; the caller verifies them.
    comparisons = re.findall(r"(>=?)\s*(\d*\.?\d+)", f"{predict_call.location.code}\n{call.location.code}")
    for threshold in (None, *((comparison, float(literal)) for comparison, literal in comparisons)):
        yield from (ResponseSelector(method, column, threshold) for column in columns)
