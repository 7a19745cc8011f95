"""Resolve `metric`, `positive` and a search object's `scoring` into inner and outer CV metrics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from truefold.core.dataset import Dataset
from truefold.core.formatting import format_list
from truefold.evaluation.inputs import assign_positive_class
from truefold.metrics.base import Metric
from truefold.metrics.registry import (
    get_default_metric,
    get_search_positive_label,
    resolve_metrics,
    resolve_positive_label,
)
from truefold.metrics.scorer_signatures import expand_dict_scorer
from truefold.metrics.scorers import PredictionScorer
from truefold.splits.nested import NestedSplits

MIN_ROWS_TO_AVERAGE = 5  # A scorer is pooled over test folds that are typically smaller.


def resolve_metric(
    metric: Any, positive: Any, scorings: Sequence[Any], dataset: Dataset, *, one_row_folds: bool
) -> tuple[Any, Any, list[str]]:
    """Return the metric to report, the positive label or None for the default, and notes on the choice.

    `scorings` has each model's search `scoring`, or None. If they agree, that is the default metric.
    """
    notes = []
    distinct_scorings = list({repr(scoring): scoring for scoring in scorings if scoring is not None}.values())
    if metric is not None:
        metric = expand_dict_scorer(metric, dataset)
    elif len(distinct_scorings) == 1:
        (metric,) = distinct_scorings
    elif distinct_scorings:
        notes.append("Each search tunes on its own scoring. They differ, so the default metric is reported.")
    search_labels = {get_search_positive_label(scoring, dataset) for scoring in distinct_scorings} - {None}
    positive = resolve_positive_label(metric, positive, dataset)
    if positive is None and len(search_labels) == 1:
        (positive,) = search_labels
    reported_index = assign_positive_class(dataset, positive).positive
    if other_labels := [label for label in search_labels if dataset.encode([label])[0] != reported_index]:
        notes.append(
            f"The search tunes with {format_list(other_labels)} as the positive class, as in scikit-learn. "
            "To change that, give it a scorer with pos_label."
        )
    return (
        get_default_metric(dataset, has_single_row_folds=one_row_folds) if metric is None else metric,
        positive,
        notes,
    )


def get_selection_metrics(
    scoring: Any, metric: Any, reported_metrics: tuple[Metric, ...], dataset: Dataset
) -> tuple[Metric, ...]:
    """Return the metrics for a search's `scoring`, or `reported_metrics` if it is None or `metric`."""
    if scoring is None:
        return reported_metrics
    label = get_search_positive_label(scoring, dataset)
    search_dataset = dataset if label is None else assign_positive_class(dataset, label)
    if scoring is metric and search_dataset.positive == dataset.positive:
        return reported_metrics
    return resolve_metrics(scoring, search_dataset)


def adapt_metric_to_folds(metric: Metric, splits: NestedSplits) -> Metric:
    """Return `metric` as it must be aggregated over the outer folds of `splits`."""
    test_sizes = [len(fold.test) for fold in splits.outer]
    if isinstance(metric, PredictionScorer) and np.median(test_sizes) < MIN_ROWS_TO_AVERAGE:
        metric = replace(metric, averages_folds=False)
    return (
        metric.to_walk_forward() if splits.bound_splitter.is_walk_forward and max(test_sizes) > 1 else metric
    )
