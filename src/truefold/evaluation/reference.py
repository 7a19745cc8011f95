"""Score the user's `baseline` on the outer folds: an estimator, or a prediction for each row."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from truefold.core.candidates import Candidate
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.formatting import format_count, format_list, quote_value
from truefold.core.predictions import Predictions
from truefold.engine.engine import Engine
from truefold.engine.responses import compute_scores, make_empty_predictions
from truefold.engine.tasks import FitRequest, FitResult
from truefold.evaluation.estimates import CustomBaseline
from truefold.evaluation.inputs import normalize_label
from truefold.evaluation.plan import Plan
from truefold.metrics.base import Metric
from truefold.metrics.scorers import StoredPredictor


def score_custom_baseline(plan: Plan, make_engine: Callable[[Plan], Engine]) -> CustomBaseline | None:
    """Return the scored `baseline` of `plan`, or None if the user gave none."""
    estimator, dataset = plan.options.baseline, plan.dataset
    try:
        if estimator is not None:
            engine = make_engine(
                replace(plan, model=estimator, options=replace(plan.options, model=estimator))
            )
            candidate = Candidate(masked_features=plan.masked_features)
            engine.validate_candidates([candidate])
            requests = [FitRequest(candidate, fold, keep_predictions=True) for fold in plan.splits.outer]
            return CustomBaseline(type(estimator).__name__, engine.run_requests(requests))
        if dataset.baseline_predictions is None:
            return None
        name = (
            f"column {quote_value(dataset.role_columns['baseline'])}"
            if "baseline" in dataset.role_columns
            else "given values"
        )
        return CustomBaseline(name, _score_values(plan, dataset.baseline_predictions))
    except InputError as error:
        raise InputError(f"baseline: {error}") from error


def _score_values(plan: Plan, values: np.ndarray) -> list[FitResult]:
    """Score the precomputed predictions `values`, and return a result for each outer fold."""
    dataset, folds = plan.dataset, plan.splits.outer
    tested_rows = np.unique(np.concatenate([fold.test for fold in folds]))
    predictions = parse_reference(dataset, values, tested_rows, plan.metrics)
    fit_results = []
    for fold in folds:
        fold_predictions = predictions.take(np.searchsorted(tested_rows, fold.test))
        predictor = StoredPredictor(fold_predictions, dataset.classes)
        scores = compute_scores(plan.metrics, fold_predictions, predictor, dataset, fold.name)
        fit_results.append(FitResult(scores, fold_predictions))
    return fit_results


def parse_reference(
    dataset: Dataset, values: np.ndarray, rows: np.ndarray, metrics: Sequence[Metric]
) -> Predictions:
    """Return `values[rows]` as predictions. Raise InputError unless all of `metrics` can score them."""
    predictions = _parse_predictions(dataset, values, rows)
    for metric in metrics:
        if predictions.proba is None and dataset.n_classes and metric.response_method != "rank":
            raise InputError(f"{metric.name} needs class labels or probabilities from 0 to 1, not scores.")
    return predictions


def _parse_predictions(dataset: Dataset, values: np.ndarray, rows: np.ndarray) -> Predictions:
    """Parse `values[rows]` as numbers, as class labels, or as scores of the positive class."""
    values, predictions = values[rows], make_empty_predictions(dataset, rows)
    numbers = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float, na_value=np.nan)
    is_valid = np.isfinite(numbers)
    if dataset.classes is not None:
        labels = _encode_labels(values, dataset)
        if (labels >= 0).all():
            return predictions._replace(predicted=labels, proba=np.eye(dataset.n_classes)[labels])
        if dataset.positive is None or not is_valid.any():
            is_valid = labels >= 0
    if not is_valid.all():
        expected = (
            "a number" if dataset.classes is None else f"one of the classes {format_list(dataset.classes)}"
        )
        first_invalid = is_valid.argmin()
        raise InputError(
            f"the prediction is not {expected} in {format_count(int((~is_valid).sum()), 'test row')}: "
            f"row {dataset.source_rows[rows[first_invalid]]} has {format_list([values[first_invalid]])}."
        )
    if dataset.positive is None:
        return predictions._replace(predicted=numbers)
    if numbers.min() < 0 or numbers.max() > 1:
        return predictions._replace(decision=numbers if dataset.positive else -numbers)
    proba = np.column_stack([1 - numbers, numbers] if dataset.positive else [numbers, 1 - numbers])
    return predictions._replace(predicted=proba.argmax(axis=1), proba=proba)


def _encode_labels(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Return the class index of each value, accepting variants of a label, or -1 if it matches no class."""
    assert dataset.classes is not None
    codes, distinct_values = pd.factorize(values, use_na_sentinel=False)
    index_by_label = {normalize_label(label): index for index, label in enumerate(dataset.classes.tolist())}
    exact_indices = dataset.encode(np.asarray(distinct_values))
    normalized_indices = np.array(
        [index_by_label.get(normalize_label(value), -1) for value in distinct_values]
    )
    return np.where(exact_indices >= 0, exact_indices, normalized_indices)[codes]
